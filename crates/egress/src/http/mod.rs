//! Serves a script's HTTP: as its proxy, or in the place of a host whose traffic must be read.

mod forward;
mod response;
mod tunnel;
mod websocket;

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HOST, HeaderValue};
use hyper::http::uri::Authority;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::sync::Mutex;

use self::forward::Upstream;
pub(crate) use self::tunnel::from_listener;
use crate::Egress;
use crate::dial::Stream;
use crate::egress::RequestError;
use crate::policy::{HTTP, HTTPS, Host, Origin, Target};

type Body = UnsyncBoxBody<Bytes, io::Error>;

/// One connection from a script.
struct Session {
    egress: Arc<Egress>,
    /// Where every request goes. Without it, each request names its own.
    origin: Option<Origin>,
    /// Already open to `origin`, for the first request.
    dialled: Option<Stream>,
    upstream: Option<Upstream>,
    /// What takes the connection over once it has stopped being HTTP.
    sequel: Option<BoxFuture<'static, ()>>,
}

enum Stop {
    /// The script gets an error status, and the reason.
    Answer(RequestError),
    /// The script's connection closes as the server's did, so that its own retries apply.
    HangUp,
}

impl From<RequestError> for Stop {
    fn from(failure: RequestError) -> Self {
        Self::Answer(failure)
    }
}

pub(crate) fn serve_proxy(egress: Arc<Egress>, client: Stream) -> BoxFuture<'static, ()> {
    serve(Session { egress, origin: None, dialled: None, upstream: None, sequel: None }, client)
}

fn serve_origin(
    egress: Arc<Egress>,
    origin: Origin,
    client: Stream,
    dialled: Option<Stream>,
) -> BoxFuture<'static, ()> {
    serve(Session { egress, origin: Some(origin), dialled, upstream: None, sequel: None }, client)
}

fn serve(session: Session, client: Stream) -> BoxFuture<'static, ()> {
    let session = Arc::new(Mutex::new(session));
    let shared = session.clone();
    let service = service_fn(move |request| -> BoxFuture<'static, io::Result<Response<Body>>> {
        let session = shared.clone();
        Box::pin(async move {
            match session.lock().await.answer(request).await {
                Ok(response) => Ok(response),
                Err(Stop::Answer(failure)) => Ok(explain(failure)),
                Err(Stop::HangUp) => Err(io::ErrorKind::ConnectionAborted.into()),
            }
        })
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    server.half_close(true).preserve_header_case(true).auto_date_header(false);
    let connection = server.serve_connection(TokioIo::new(client), service).with_upgrades();
    Box::pin(async move {
        let ended = connection.await;
        let sequel = session.lock().await.sequel.take();
        if let (Ok(()), Some(sequel)) = (ended, sequel) {
            sequel.await;
        }
    })
}

impl Session {
    async fn answer(&mut self, request: Request<Incoming>) -> Result<Response<Body>, Stop> {
        let origin = match &self.origin {
            Some(origin) => origin.clone(),
            None if request.method() == Method::CONNECT => return self.connect(request).await,
            None => {
                let tls = request.uri().scheme_str() == Some("https");
                Origin { target: self.target_of(&request, if tls { HTTPS } else { HTTP })?, tls }
            }
        };
        if !names_only(&request, &origin.target) {
            let message = format!(
                "A request to {} was not sent, because its Host header or URL names another host.",
                origin.target
            );
            self.egress.problems.add(&message);
            return Err(RequestError { message, refused: true }.into());
        }
        self.forward(origin, request).await
    }

    async fn connect(&mut self, request: Request<Incoming>) -> Result<Response<Body>, Stop> {
        let (egress, target) = (self.egress.clone(), self.target_of(&request, HTTPS)?);
        let server = egress.dial(&target, false).await?.stream;
        self.sequel = Some(Box::pin(async move {
            if let Ok(client) = hyper::upgrade::on(request).await {
                tunnel::carry(egress, target, Box::new(TokioIo::new(client)), server).await;
            }
        }));
        Ok(Response::new(whole(Bytes::new())))
    }

    fn target_of(
        &self,
        request: &Request<Incoming>,
        usual_port: u16,
    ) -> Result<Target, RequestError> {
        let uri = request.uri();
        match (uri.host(), uri.scheme_str()) {
            (Some(host), None | Some("http" | "https")) => {
                self.egress.parse_target(host, uri.port_u16().unwrap_or(usual_port))
            }
            _ => Err(RequestError {
                message: "This is a proxy. Send CONNECT, or a whole http:// URL.".to_owned(),
                refused: true,
            }),
        }
    }
}

/// A server that hosts many sites picks one by these, whatever name was dialled.
fn names_only(request: &Request<Incoming>, target: &Target) -> bool {
    let agrees = |authority: &Authority| {
        Host::parse(authority.host()).is_some_and(|host| host.is(&target.host))
            && authority.port_u16().is_none_or(|port| port == target.port)
    };
    let header_agrees = |value: &HeaderValue| {
        let text = value.as_bytes();
        !text.contains(&b'@') && Authority::try_from(text).is_ok_and(|named| agrees(&named))
    };
    request.method() != Method::CONNECT
        && request.uri().authority().is_none_or(agrees)
        && request.headers().get_all(HOST).iter().all(header_agrees)
}

fn explain(failure: RequestError) -> Response<Body> {
    let mut response = Response::new(whole(format!("skillpen: {}\n", failure.message).into()));
    *response.status_mut() =
        if failure.refused { StatusCode::FORBIDDEN } else { StatusCode::BAD_GATEWAY };
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}

fn whole(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(|never| match never {}).boxed_unsync()
}
