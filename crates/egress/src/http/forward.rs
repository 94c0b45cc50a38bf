//! Passes one request on to its origin, and the response back.

use std::io;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::{
    ACCEPT_ENCODING, CONTENT_LENGTH, EXPECT, HOST, HeaderMap, HeaderValue, PROXY_AUTHORIZATION,
    SEC_WEBSOCKET_EXTENSIONS, TE, TRANSFER_ENCODING, UPGRADE,
};
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use tokio::task::JoinSet;

use super::{Body, Session, Stop, response, tunnel, websocket};
use crate::Mask;
use crate::dial::{self, DialError, Dialled};
use crate::egress::RequestError;
use crate::policy::{HTTP, Origin};

/// A connection to an origin, kept for the session's next request.
pub(super) struct Upstream {
    origin: Origin,
    sender: SendRequest<Incoming>,
    http_proxy: Option<Intercept>,
    _connection: JoinSet<hyper::Result<()>>,
}

impl Session {
    pub(super) async fn forward(
        &mut self,
        origin: Origin,
        mut request: Request<Incoming>,
    ) -> Result<Response<Body>, Stop> {
        let egress = self.egress.clone();
        let failed = |error| egress.record(&origin.target, DialError::Failed(error));
        let mut kept = self.upstream.take().filter(|upstream| upstream.origin == origin);
        if let Some(upstream) = &mut kept
            && upstream.sender.ready().await.is_err()
        {
            kept = None;
        }
        let is_reused = kept.is_some();
        let upstream = match kept {
            Some(upstream) => upstream,
            None => self.open(&origin).await?,
        };
        let upstream = self.upstream.insert(upstream);

        let client = hyper::upgrade::on(&mut request);
        let (mut head, body) = request.into_parts();
        upstream.address(&mut head).map_err(|error| failed(io::Error::other(error)))?;
        let is_bound = egress.secrets.are_bound_to(&origin.target);
        if is_bound {
            ask_for_readable_answer(&mut head.headers);
            egress.secrets.put_in(&mut head, &origin, &egress.problems);
        }
        let mut answer = match upstream.sender.send_request(Request::from_parts(head, body)).await {
            Ok(answer) => answer,
            Err(_) if is_reused => return Err(Stop::HangUp),
            Err(error) => return Err(failed(io::Error::other(error)).into()),
        };

        let mask = is_bound.then(|| egress.mask().clone());
        if answer.status() == StatusCode::SWITCHING_PROTOCOLS {
            self.sequel =
                Some(Box::pin(join(client, hyper::upgrade::on(&mut answer), mask.clone())));
        }
        match mask {
            Some(mask) => Ok(response::masked(answer, &mask).map_err(failed)?),
            None => Ok(answer.map(|body| body.map_err(io::Error::other).boxed_unsync())),
        }
    }

    async fn open(&mut self, origin: &Origin) -> Result<Upstream, RequestError> {
        let (egress, target) = (&self.egress, &origin.target);
        let Dialled { mut stream, http_proxy } = match self.dialled.take() {
            Some(stream) => Dialled { stream, http_proxy: None },
            None => egress.dial(target, !origin.tls).await?,
        };
        if origin.tls {
            let secured = dial::secure(&egress.host_network, stream, &target.host).await;
            stream = secured.map_err(|error| egress.record(target, error))?;
        }
        let mut client = Builder::new();
        client.preserve_header_case(true).title_case_headers(true);
        let opened = client.handshake(TokioIo::new(stream)).await;
        let (sender, connection) =
            opened.map_err(|error| egress.record(target, io::Error::other(error).into()))?;
        let mut task = JoinSet::new();
        task.spawn(connection.with_upgrades());
        Ok(Upstream { origin: origin.clone(), sender, http_proxy, _connection: task })
    }
}

impl Upstream {
    /// Rewrites the head for this connection, and drops what was meant for the last one.
    fn address(&self, head: &mut Parts) -> hyper::http::Result<()> {
        let (target, headers) = (&self.origin.target, &mut head.headers);
        for name in [PROXY_AUTHORIZATION.as_str(), "proxy-connection", EXPECT.as_str()] {
            headers.remove(name);
        }
        // With both, two servers could disagree on where the request ends.
        if headers.contains_key(TRANSFER_ENCODING) {
            headers.remove(CONTENT_LENGTH);
        }
        if !headers.contains_key(HOST) {
            headers.insert(HOST, target.entry().try_into()?);
        }
        let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let mut uri = format!("{}{query}", head.uri.path());
        if let Some(proxy) = &self.http_proxy {
            headers.extend(proxy.basic_auth().map(|value| (PROXY_AUTHORIZATION, value.clone())));
            let authority = if target.port == HTTP { target.entry() } else { target.to_string() };
            // `OPTIONS *` has no path, and its star must not become part of the host's name.
            uri = format!("http://{authority}{}", uri.trim_start_matches('*'));
        }
        head.uri = uri.try_into()?;
        Ok(())
    }
}

/// A value cannot be masked in what is compressed, or in an unknown protocol.
fn ask_for_readable_answer(headers: &mut HeaderMap) {
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    headers.remove(TE);
    headers.remove(SEC_WEBSOCKET_EXTENSIONS);
    if !headers.get_all(UPGRADE).iter().all(websocket::is_named_by) {
        headers.remove(UPGRADE);
    }
}

async fn join(client: OnUpgrade, server: OnUpgrade, mask: Option<Mask>) {
    let Ok((client, server)) = tokio::try_join!(client, server) else { return };
    let (client, server) = (Box::new(TokioIo::new(client)), Box::new(TokioIo::new(server)));
    match mask {
        Some(mask) => websocket::carry(client, server, &mask).await,
        None => tunnel::splice(client, server).await,
    }
}
