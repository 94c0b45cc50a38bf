//! Requests to a remote server. They leave as a sandbox's do: through an egress proxy of their own,
//! which judges each address and fills in bound secrets.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{AUTHORIZATION, HOST, HeaderMap, HeaderName, HeaderValue, LOCATION};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use secrecy::ExposeSecret;
use skillpen_egress::{Egress, Mask};
use skillpen_mcp::{Fault, HttpBody, HttpSender};
use skillpen_sandbox::{Destination, SandboxNetwork};
use url::{Host, Position, Url};

use super::stage::plain_variables;
use super::{Server, lock};
use crate::{Error, Service, Variable};

const MOST_KEPT: usize = 32;
const MOST_REDIRECTS: usize = 3;

/// Sends requests wherever one policy allows.
pub(super) struct Courier {
    egress: Arc<Egress>,
    connections: Mutex<Vec<SendRequest<Full<Bytes>>>>,
}

pub(super) struct Remote {
    pub url: Url,
    courier: Courier,
    headers: HeaderMap,
    service: Weak<Service>,
    server: Server,
    /// The access token of a sign-in.
    token: Mutex<Option<String>>,
}

impl Service {
    pub(super) async fn web_for(self: &Arc<Self>, server: &Server) -> Result<Remote, Error> {
        let (entry, secrets) = (&server.spec, self.secrets_for(server).await?);
        let token = self.access_token(server, None).await?;
        if !is_private(&entry.address()?) && (!secrets.is_empty() || token.is_some()) {
            return Err(Error::denied(
                format!("the secrets of `{}` would cross the network in the clear", server.name),
                "Use an https:// URL.",
            ));
        }
        let is_bare_token = secrets.iter().any(|secret| {
            secret.variable.eq_ignore_ascii_case("authorization")
                && !secret.value.expose_secret().trim().contains(' ')
        });
        let courier = Courier::new(self.egress(self.reach_of(server)?, secrets)?);
        let values: BTreeMap<_, _> =
            plain_variables(entry).chain(courier.egress.secret_variables()).collect();
        let mut headers = HeaderMap::new();
        for (name, written) in &entry.headers {
            let name_sent = HeaderName::try_from(name).map_err(Error::internal)?;
            let text = match (written, values.get(name).map_or("", |value| value.trim())) {
                (Variable::Plain(text), _) => entry.expand(text, &values),
                (_, secret) if is_bare_token && name_sent == AUTHORIZATION => {
                    format!("Bearer {secret}")
                }
                (_, secret) => secret.to_owned(),
            };
            let value = HeaderValue::try_from(text.trim()).map_err(|_| {
                Error::invalid(
                    format!("the header {name} has a line break or a control character"),
                    "Remove it.",
                )
            })?;
            headers.insert(name_sent, value);
        }
        let url =
            Url::parse(entry.expand(entry.url.as_deref().unwrap_or_default(), &values).trim());
        let (url, token) = (url.map_err(Error::internal)?, Mutex::new(token));
        Ok(Remote {
            url,
            courier,
            headers,
            service: Arc::downgrade(self),
            server: server.clone(),
            token,
        })
    }
}

/// Whether nobody on the way can read what is sent there.
pub(super) fn is_private(url: &Url) -> bool {
    url.scheme() == "https"
        || url.scheme() == "http"
            && match url.host() {
                Some(Host::Ipv4(address)) => address.is_loopback(),
                Some(Host::Ipv6(address)) => address.is_loopback(),
                host => host == Some(Host::Domain("localhost")),
            }
}

impl Remote {
    pub fn mask(&self) -> Mask {
        self.courier.egress.mask().clone()
    }
}

#[async_trait]
impl HttpSender for Remote {
    async fn send(&self, mut request: Request<Bytes>) -> Result<Response<HttpBody>, Fault> {
        for (name, value) in &self.headers {
            request.headers_mut().entry(name).or_insert_with(|| value.clone());
        }
        let with = |token: &Option<String>| {
            let mut request = request.clone();
            let value = token
                .as_ref()
                .and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok());
            value.map(|value| request.headers_mut().insert(AUTHORIZATION, value));
            self.courier.send(request)
        };
        let token = lock(&self.token).clone();
        let response = with(&token).await?;
        let service =
            self.service.upgrade().filter(|_| response.status() == StatusCode::UNAUTHORIZED);
        let (Some(service), Some(refused)) = (service, &token) else { return Ok(response) };
        let Ok(renewed @ Some(_)) = service.access_token(&self.server, Some(refused)).await else {
            return Ok(response);
        };
        lock(&self.token).clone_from(&renewed);
        with(&renewed).await
    }
}

impl Courier {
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
            let location = response
                .headers()
                .get(LOCATION)
                .filter(|_| matches!(response.status().as_u16(), 307 | 308));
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
                let (ours, proxys) = tokio::io::duplex(1 << 16);
                let (sender, connection) =
                    handshake(TokioIo::new(ours)).await.map_err(unreachable)?;
                let proxy = self.egress.clone().carry(Destination::Proxy, Box::new(proxys));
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
        let mut connections = lock(&self.connections);
        if connections.len() < MOST_KEPT {
            connections.push(sender);
        }
        Ok(response.map(|body| body.into_data_stream().map_err(io::Error::other).boxed()))
    }

    fn idle_connection(&self) -> Option<SendRequest<Full<Bytes>>> {
        let mut connections = lock(&self.connections);
        connections.retain(|sender| !sender.is_closed());
        let place = connections.iter().rposition(SendRequest::is_ready)?;
        Some(connections.remove(place))
    }
}

fn unreachable(cause: impl std::fmt::Display) -> Fault {
    Fault::Other(format!("could not be reached: {cause}"))
}
