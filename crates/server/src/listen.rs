//! Accepts connections, within bounds on their number and on how long a request may take to arrive.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use skillpen_policy::{Error, Pool, share};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::repoll::in_place;
use crate::settings::Settings;

const MOST_CONNECTIONS: u64 = 8192;
/// A connection whose peer has taken nothing for so long is closed.
#[cfg(target_os = "linux")]
const UNREAD_MS: u32 = 120_000;
/// Also how long a connection may lie idle, which is longer than proxies let theirs.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const LAST_ANSWERS: Duration = Duration::from_secs(5);

pub(crate) struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    pub async fn bind(settings: &Settings) -> Result<Self, Error> {
        let tls = match (&settings.tls_certificate, &settings.tls_key) {
            (Some(certificate), Some(key)) => {
                Some(acceptor(certificate, key).map_err(|error| {
                    Error::invalid(
                        format!("the TLS certificate or key cannot be used: {error}"),
                        "Give a PEM chain and its PEM key.",
                    )
                })?)
            }
            (None, None) => None,
            _ => {
                return Err(Error::invalid(
                    "TLS needs both a certificate and a key",
                    "Set server.tls_certificate and server.tls_key.",
                ));
            }
        };
        let unusable = |error: io::Error| {
            Error::invalid(
                format!("skillpen cannot listen on {}: {error}", settings.listen),
                "Choose another address with --listen HOST:PORT.",
            )
        };
        let address = match settings.listen.parse::<u16>() {
            Ok(port) => format!("127.0.0.1:{port}"),
            Err(_) => settings.listen.clone(),
        };
        let socket = TcpListener::bind(address).await.map_err(unusable)?;
        Ok(Self { address: socket.local_addr().map_err(unusable)?, socket, tls })
    }

    /// The listener for sandboxes' bytes. Previews are found through the console, so unless
    /// `is_dialled` any port will do.
    pub async fn for_sandboxes(
        &self,
        settings: &Settings,
        is_dialled: bool,
    ) -> Result<Self, Error> {
        let must_be_there = is_dialled || settings.preview_domain.is_some();
        let listener = self.beside(settings, &settings.sandbox_listen, 1, must_be_there).await;
        listener.map_err(|error| {
            Error::invalid(error.message, "Choose another address with --sandbox-listen HOST:PORT.")
        })
    }

    /// The listener for other replicas, who find its port in the database.
    pub async fn for_replicas(&self, settings: &Settings) -> Result<Self, Error> {
        let listener = self.beside(settings, &settings.replica_listen, 2, false).await;
        listener.map_err(|error| Error::invalid(error.message, "Change server.replica_listen."))
    }

    pub fn with_tls(self, tls: TlsAcceptor) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// A first port that the system chose has no next ones.
    async fn beside(
        &self,
        settings: &Settings,
        given: &Option<String>,
        port_offset: u16,
        must_be_there: bool,
    ) -> Result<Self, Error> {
        let is_chosen =
            settings.listen.rsplit(':').next().and_then(|port| port.parse().ok()) == Some(0);
        let port = if is_chosen { 0 } else { self.address.port().wrapping_add(port_offset) };
        let at = |port| SocketAddr::new(self.address.ip(), port).to_string();
        let bind = async |listen| Self::bind(&Settings { listen, ..settings.clone() }).await;
        match bind(given.clone().unwrap_or_else(|| at(port))).await {
            Err(_) if given.is_none() && !must_be_there => bind(at(0)).await,
            bound => bound,
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    pub async fn serve(self, router: Router, until: impl Future<Output = ()>) {
        let (connections, closing) = (TaskTracker::new(), CancellationToken::new());
        let pool = Pool::new(MOST_CONNECTIONS, share(MOST_CONNECTIONS));
        let accepting = async {
            loop {
                let (stream, peer) = match self.socket.accept().await {
                    Ok(accepted) => accepted,
                    Err(error) => {
                        tracing::warn!(%error, "a connection could not be accepted");
                        sleep(Duration::from_millis(100)).await;
                        continue;
                    }
                };
                let Some(permit) = pool.try_take(&peer.ip().to_string(), 1) else { continue };
                let _ = stream.set_nodelay(true);
                #[cfg(target_os = "linux")]
                let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, UNREAD_MS);
                let (tls, router, closing) = (self.tls.clone(), router.clone(), closing.clone());
                connections.spawn(async move {
                    match tls {
                        None => serve_connection(stream, router, closing).await,
                        Some(tls) => {
                            if let Ok(Ok(stream)) =
                                Box::pin(timeout(HANDSHAKE_TIMEOUT, tls.accept(stream))).await
                            {
                                Box::pin(serve_connection(stream, router, closing)).await;
                            }
                        }
                    }
                    drop(permit);
                });
            }
        };
        tokio::select! {
            () = accepting => {}
            () = until => {}
        }
        drop(self.socket);
        closing.cancel();
        connections.close();
        let _ = timeout(LAST_ANSWERS, connections.wait()).await;
    }
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    router: Router,
    closing: CancellationToken,
) {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(128 << 10);
    let (stream, service) = (TokioIo::new(stream), TowerToHyperService::new(router));
    let mut connection = pin!(builder.serve_connection(stream, service).with_upgrades());
    if closing.run_until_cancelled(in_place(connection.as_mut())).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, Box<dyn std::error::Error>> {
    let chain = CertificateDer::pem_file_iter(certificate)?.collect::<Result<_, _>>()?;
    let config = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    )
    .with_protocol_versions(&[&rustls::version::TLS13])?
    .with_no_client_auth()
    .with_single_cert(chain, PrivateKeyDer::from_pem_file(key)?)?;
    Ok(Arc::new(config).into())
}
