//! Opens connections from this machine. Each starts from a permit.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http_body_util::Empty;
use hyper::Request;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use skillpen_sandbox::Duplex;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::policy::{Denial, HTTP, HTTPS, Host, LOCALHOST, Listed, Permit, ProxyPermit, Target};
use crate::{EgressError, HostNetwork, NetworkPolicy};

const PATIENCE: Duration = Duration::from_secs(30);
/// Behind a proxy, a lookup of an outside name may never be answered.
const PATIENCE_BEHIND_PROXY: Duration = Duration::from_secs(2);
/// How long one address is tried alone, before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);

pub(crate) type Stream = Box<dyn Duplex>;

pub(crate) struct Dialled {
    pub stream: Stream,
    /// Set if the stream leads to this proxy, which takes whole URLs, and not to the target.
    pub http_proxy: Option<Intercept>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum DialError {
    #[error("was refused: {0}")]
    Refused(#[from] Denial),
    #[error("could not be reached: {0}")]
    Failed(#[from] io::Error),
    #[error("could not be reached: {0}")]
    Settings(#[from] EgressError),
}

pub(crate) async fn dial(
    policy: &NetworkPolicy,
    host_network: &HostNetwork,
    target: &Target,
    is_plain_http: bool,
) -> Result<Dialled, DialError> {
    let listed = policy.listed(target)?;
    let dialling = async {
        let Some(proxy) = host_network.proxy_for(target, is_plain_http)? else {
            return Ok(Dialled { stream: direct(&listed).await?, http_proxy: None });
        };
        let resolved = timeout(PATIENCE_BEHIND_PROXY, resolve(&listed)).await;
        let permit =
            listed.permit_for_proxy(&resolved.ok().and_then(Result::ok).unwrap_or_default())?;
        let stream = reach_proxy(host_network, &proxy).await?;
        // Most proxies open tunnels to port 443 alone.
        if is_plain_http && permit.target() == target {
            return Ok(Dialled { stream, http_proxy: Some(proxy) });
        }
        Ok(Dialled { stream: open_tunnel(stream, &proxy, permit).await?, http_proxy: None })
    };
    timeout(PATIENCE, dialling).await.map_err(io::Error::from)?
}

/// Starts TLS, and checks the certificate against this machine's roots.
pub(crate) async fn secure(
    host_network: &HostNetwork,
    stream: Stream,
    host: &Host,
) -> Result<Stream, DialError> {
    let name = ServerName::try_from(host.bare()).map_err(io::Error::other)?;
    let handshake = TlsConnector::from(host_network.tls()?).connect(name, stream);
    Ok(Box::new(timeout(PATIENCE, handshake).await.map_err(io::Error::from)?.map_err(explained)?))
}

fn explained(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => io::Error::other(format!(
            "{error}. The certificate must name the host, come from an authority that this machine trusts, and not be marked as an authority's own (CA:TRUE)"
        )),
        _ => error,
    }
}

async fn resolve(listed: &Listed<'_>) -> io::Result<Vec<IpAddr>> {
    Ok(match &listed.target().host {
        host if host.is_localhost() => LOCALHOST.to_vec(),
        Host::Address(address) => vec![*address],
        Host::Name(name) => {
            tokio::net::lookup_host((name.as_str(), 0)).await?.map(|found| found.ip()).collect()
        }
    })
}

async fn direct(listed: &Listed<'_>) -> Result<Stream, DialError> {
    let judged: Vec<_> =
        resolve(listed).await?.into_iter().map(|found| listed.permit(found)).collect();
    if let (Some(Err(denial)), true) = (judged.first(), judged.iter().all(Result::is_err)) {
        return Err((*denial).into());
    }
    Ok(first_to_answer(judged.iter().flatten().map(Permit::address).collect()).await?)
}

async fn first_to_answer(addresses: Vec<SocketAddr>) -> io::Result<Stream> {
    let (mut untried, mut attempts) = (addresses.into_iter(), FuturesUnordered::new());
    let mut failure = None;
    loop {
        attempts.extend(untried.next().map(TcpStream::connect));
        match timeout(HEAD_START, attempts.next()).await {
            Ok(Some(Ok(stream))) => {
                return stream.set_nodelay(true).map(|()| Box::new(stream) as _);
            }
            Ok(Some(Err(error))) => drop(failure.get_or_insert(error)),
            Ok(None) => return Err(failure.unwrap_or(io::ErrorKind::AddrNotAvailable.into())),
            Err(_) => {}
        }
    }
}

/// The operator chose the proxy, so its own address needs no permit.
async fn reach_proxy(host_network: &HostNetwork, proxy: &Intercept) -> Result<Stream, DialError> {
    let (uri, is_tls) = (proxy.uri(), proxy.uri().scheme_str() == Some("https"));
    let host = uri.host().and_then(Host::parse);
    let host = host.ok_or_else(|| EgressError::Proxy("the proxy setting".into()))?;
    let port = uri.port_u16().unwrap_or(if is_tls { HTTPS } else { HTTP });
    let stream = async {
        let addresses = tokio::net::lookup_host((host.bare(), port)).await?.collect();
        first_to_answer(addresses).await
    };
    let stream = stream
        .await
        .map_err(|error| io::Error::other(format!("the proxy {host}:{port}: {error}")))?;
    if is_tls { secure(host_network, stream, &host).await } else { Ok(stream) }
}

async fn open_tunnel(stream: Stream, proxy: &Intercept, permit: ProxyPermit) -> io::Result<Stream> {
    let target = permit.target().to_string();
    let mut request = Request::connect(&target).header(HOST, &target);
    if let Some(credentials) = proxy.basic_auth() {
        request = request.header(PROXY_AUTHORIZATION, credentials);
    }
    let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
    let mut client = hyper::client::conn::http1::Builder::new();
    let handshake = client.title_case_headers(true).handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
    // It ends with the upgrade, or when `sender` is dropped.
    tokio::spawn(connection.with_upgrades());
    let response = sender.send_request(request).await.map_err(io::Error::other)?;
    if !response.status().is_success() {
        return Err(io::Error::other(format!(
            "the proxy answered {} for {target}",
            response.status()
        )));
    }
    Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(io::Error::other)?)))
}
