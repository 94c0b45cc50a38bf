//! Requests to a remote server, or to the issuer of its tokens.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use hyper::header::{HeaderMap, LOCATION};
use hyper::{Request, Response};
use skillpen_egress::{Egress, EgressClient};
use skillpen_mcp::{Fault, HttpBody};
use url::{Host, Url};

const MOST_REDIRECTS: usize = 3;

pub(crate) struct HttpClient {
    client: EgressClient,
    /// The server's address, and the headers for every request to its origin.
    pub url: Url,
    pub headers: HeaderMap,
}

impl HttpClient {
    pub fn new(egress: Arc<Egress>, url: Url, headers: HeaderMap) -> Self {
        Self { client: EgressClient::new(egress), url, headers }
    }

    pub fn egress(&self) -> &Egress {
        &self.client.egress
    }

    /// A redirect is followed only within the origin, since the request may hold credentials.
    pub async fn send(&self, mut request: Request<Bytes>) -> Result<Response<HttpBody>, Fault> {
        let mut url = Url::parse(&request.uri().to_string()).map_err(unreachable)?;
        for (name, value) in self.headers.iter().filter(|_| url.origin() == self.url.origin()) {
            request.headers_mut().entry(name).or_insert_with(|| value.clone());
        }
        for _ in 0..=MOST_REDIRECTS {
            let response = self.client.send(request.clone()).await.map_err(unreachable)?;
            let is_redirect = matches!(response.status().as_u16(), 307 | 308);
            let location = response.headers().get(LOCATION).filter(|_| is_redirect);
            let Some(next) = location.and_then(|location| url.join(location.to_str().ok()?).ok())
            else {
                return Ok(
                    response.map(|body| body.into_data_stream().map_err(io::Error::other).boxed())
                );
            };
            if next.origin() != url.origin() {
                let origin = next.origin().ascii_serialization();
                return Err(Fault::Other(format!("redirects to {origin}, which is not followed")));
            }
            (*request.uri_mut(), url) = (next.as_str().parse().map_err(unreachable)?, next);
        }
        Err(Fault::Other("redirects too often".into()))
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
