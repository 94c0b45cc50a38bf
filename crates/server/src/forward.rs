//! Carries a request over a connection into a sandbox, and its answer back. WebSockets pass too.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{CONNECTION, UPGRADE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::Response;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use skillpen_sandbox::Duplex;
use tokio_util::sync::CancellationToken;

use crate::origin::text;

/// Cancelling `open` ends the connection, and the connection's end cancels it.
pub(crate) async fn forward(
    connection: Box<dyn Duplex>,
    mut request: Request,
    open: CancellationToken,
) -> hyper::Result<Response> {
    let in_use = Arc::new(open.clone().drop_guard());
    let (mut sender, carrying) =
        hyper::client::conn::http1::handshake(TokioIo::new(connection)).await?;
    let carrier = in_use.clone();
    tokio::spawn(open.clone().run_until_cancelled_owned(async move {
        let _ = carrying.with_upgrades().await;
        drop(carrier);
    }));

    let outer = hyper::upgrade::on(&mut request);
    end_hop(request.headers_mut());
    let mut response = sender.send_request(request).await?;
    end_hop(response.headers_mut());
    if let Some(splicing) = splice(outer, &mut response) {
        tokio::spawn(open.run_until_cancelled_owned(async move {
            splicing.await;
            drop(in_use);
        }));
    }
    Ok(response.map(Body::new))
}

/// Joins the two connections, if the answer has switched protocols.
pub(crate) fn splice(
    outer: OnUpgrade,
    response: &mut Response<Incoming>,
) -> Option<impl Future<Output = ()> + use<>> {
    let is_switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    let inner = is_switching.then(|| hyper::upgrade::on(response))?;
    Some(async move {
        if let Ok((outer, inner)) = tokio::try_join!(outer, inner) {
            let (mut outer, mut inner) = (TokioIo::new(outer), TokioIo::new(inner));
            let _ = tokio::io::copy_bidirectional(&mut outer, &mut inner).await;
        }
    })
}

/// Drops the headers that speak of one connection, but for an upgrade.
pub(crate) fn end_hop(headers: &mut HeaderMap) {
    let named = text(headers, CONNECTION.as_str()).to_ascii_lowercase();
    let always = ["connection", "keep-alive", "proxy-connection", "proxy-authorization", "te"];
    for name in named.split(',').map(str::trim).chain(always).filter(|name| *name != UPGRADE) {
        headers.remove(name);
    }
    if headers.contains_key(UPGRADE) {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    }
}
