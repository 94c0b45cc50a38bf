//! Carries a request to a port of a sandbox, and its answer back. WebSockets pass too.

use std::io::ErrorKind;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{CONNECTION, UPGRADE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use hyper_util::rt::TokioIo;
use skillpen_service::e2b::Machine;

use super::fault::{Answer, Fault};
use super::{ACCESS_TOKEN, SANDBOX_ID, SANDBOX_PORT, TRAFFIC_TOKEN};
use crate::origin::text;

pub(super) async fn serve(machine: &Arc<Machine>, port: u16, mut request: Request) -> Answer {
    let connection = machine.dial(port).await.map_err(|error| match error.kind() {
        ErrorKind::ConnectionAborted => Fault::ended(),
        ErrorKind::Unsupported => Fault::invalid(error),
        // The SDKs look for the words `port is not open`.
        _ => Fault::new(
            StatusCode::BAD_GATEWAY,
            format!("the sandbox is running but its port is not open: {port}"),
        ),
    })?;
    let failed = |error: hyper::Error| {
        Fault::new(StatusCode::BAD_GATEWAY, format!("port {port} gave no HTTP answer: {error}"))
    };
    let (mut sender, carrying) =
        hyper::client::conn::http1::handshake(TokioIo::new(connection)).await.map_err(failed)?;
    tokio::spawn(machine.closed.clone().run_until_cancelled_owned(carrying.with_upgrades()));

    let outer = hyper::upgrade::on(&mut request);
    // Whatever listens there is not to learn the caller's keys.
    for name in [ACCESS_TOKEN, TRAFFIC_TOKEN, SANDBOX_ID, SANDBOX_PORT] {
        request.headers_mut().remove(name);
    }
    end_hop(request.headers_mut());
    let mut response = sender.send_request(request).await.map_err(failed)?;
    end_hop(response.headers_mut());
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let inner = hyper::upgrade::on(&mut response);
        tokio::spawn(machine.closed.clone().run_until_cancelled_owned(async {
            let (outer, inner) = tokio::try_join!(outer, inner).ok()?;
            tokio::io::copy_bidirectional(&mut TokioIo::new(outer), &mut TokioIo::new(inner))
                .await
                .ok()
        }));
    }
    Ok(response.map(Body::new))
}

/// Drops the headers that speak of one connection, but for an upgrade.
fn end_hop(headers: &mut HeaderMap) {
    let named = text(headers, CONNECTION.as_str()).to_ascii_lowercase();
    let always = ["connection", "keep-alive", "proxy-connection", "proxy-authorization", "te"];
    for name in named.split(',').map(str::trim).chain(always).filter(|name| *name != UPGRADE) {
        headers.remove(name);
    }
    if headers.contains_key(UPGRADE) {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    }
}
