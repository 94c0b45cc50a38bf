//! An HTTP client whose requests leave as a sandbox's do: through an egress proxy of their own, which
//! judges each address and fills in bound secrets.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{HOST, HeaderValue, LOCATION};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use skillpen_egress::Egress;
use skillpen_mcp::{Fault, HttpBody};
use skillpen_sandbox::{Destination, SandboxNetwork};
use url::{Host, Position, Url};

const MOST_KEPT: usize = 32;
const MOST_REDIRECTS: usize = 3;

/// Sends requests wherever one policy allows.
pub(crate) struct HttpClient {
    pub egress: Arc<Egress>,
    connections: Mutex<Vec<SendRequest<Full<Bytes>>>>,
}

impl HttpClient {
    pub fn new(egress: Arc<Egress>) -> Self {
        Self { egress, connections: Mutex::default() }
    }

    /// A redirect is followed only within the origin, since the request may hold credentials.
    pub async fn send(&self, mut request: Request<Bytes>) -> Result<Response<HttpBody>, Fault> {
        let mut url = Url::parse(&request.uri().to_string()).map_err(unreachable)?;
        let host = HeaderValue::try_from(&url[Position::BeforeHost..Position::AfterPort]);
        request.headers_mut().insert(HOST, host.map_err(unreachable)?);
        for _ in 0..=MOST_REDIRECTS {
            let response = self.send_once(request.clone()).await?;
            let is_redirect = matches!(response.status().as_u16(), 307 | 308);
            let location = response.headers().get(LOCATION).filter(|_| is_redirect);
            let Some(next) = location.and_then(|location| url.join(location.to_str().ok()?).ok())
            else {
                return Ok(response);
            };
            if next.origin() != url.origin() {
                let origin = next.origin().ascii_serialization();
                return Err(Fault::Other(format!("redirects to {origin}, which is not followed")));
            }
            (*request.uri_mut(), url) = (next.as_str().parse().map_err(unreachable)?, next);
        }
        Err(Fault::Other("redirects too often".into()))
    }

    async fn send_once(&self, request: Request<Bytes>) -> Result<Response<HttpBody>, Fault> {
        let mut sender = match self.idle_connection() {
            Some(sender) => sender,
            None => {
                let (ours, theirs) = tokio::io::duplex(1 << 16);
                let (sender, connection) =
                    handshake(TokioIo::new(ours)).await.map_err(unreachable)?;
                let proxy = self.egress.clone().carry(Destination::Proxy, Box::new(theirs));
                tokio::spawn(async move {
                    let (mut proxy, mut connection) = (proxy, std::pin::pin!(connection));
                    // The proxy would wait for an answer that nobody wants any more.
                    tokio::select! {
                        _ = &mut connection => {}
                        () = &mut proxy => drop(connection.await),
                    }
                });
                sender
            }
        };
        let response = sender.send_request(request.map(Full::new)).await.map_err(unreachable)?;
        let mut connections = self.connections.lock();
        if connections.len() < MOST_KEPT {
            connections.push(sender);
        }
        Ok(response.map(|body| body.into_data_stream().map_err(io::Error::other).boxed()))
    }

    fn idle_connection(&self) -> Option<SendRequest<Full<Bytes>>> {
        let mut connections = self.connections.lock();
        connections.retain(|sender| !sender.is_closed());
        let place = connections.iter().rposition(SendRequest::is_ready)?;
        Some(connections.remove(place))
    }
}

fn unreachable(cause: impl std::fmt::Display) -> Fault {
    Fault::Other(format!("could not be reached: {cause}"))
}

/// Whether nobody on the way can read what is sent there.
pub(crate) fn is_private(url: &Url) -> bool {
    url.scheme() == "https"
        || url.scheme() == "http"
            && match url.host() {
                Some(Host::Ipv4(address)) => address.is_loopback(),
                Some(Host::Ipv6(address)) => address.is_loopback(),
                host => host == Some(Host::Domain("localhost")),
            }
}
