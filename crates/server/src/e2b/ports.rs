//! A request to a port of a sandbox.

use std::io::ErrorKind;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use skillpen_runs::e2b::E2bInstance;

use super::error::{Answer, E2bError};
use super::{ACCESS_TOKEN, SANDBOX_ID, SANDBOX_PORT, TRAFFIC_TOKEN};
use crate::cookies;
use crate::forward::forward;

pub(super) async fn serve(instance: &Arc<E2bInstance>, port: u16, mut request: Request) -> Answer {
    let connection = instance.dial(port).await.map_err(|error| match error.kind() {
        ErrorKind::ConnectionAborted => E2bError::ended(),
        ErrorKind::Unsupported => E2bError::invalid(error),
        // The SDKs look for the words `port is not open`.
        _ => E2bError::new(
            StatusCode::BAD_GATEWAY,
            format!("the sandbox is running but its port is not open: {port}"),
        ),
    })?;
    // Whatever listens there is not to learn the caller's keys.
    for name in [ACCESS_TOKEN, TRAFFIC_TOKEN, SANDBOX_ID, SANDBOX_PORT] {
        request.headers_mut().remove(name);
    }
    cookies::remove_ours(request.headers_mut());
    let forwarded = forward(connection, request, instance.closed.child_token()).await;
    forwarded.map_err(|error| {
        E2bError::new(StatusCode::BAD_GATEWAY, format!("port {port} gave no HTTP answer: {error}"))
    })
}
