//! Connections to other replicas. An error says whether the request may have arrived.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use skillpen_store::Peer;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::sync::CancellationToken;

use crate::forward::{end_hop, splice};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Well within the time after which the other end closes it.
const IDLE_FOR: Duration = Duration::from_secs(30);

pub(super) struct ConnectionPool {
    connector: TlsConnector,
    /// By the replica's id.
    all: Mutex<HashMap<String, Arc<PeerConnections>>>,
}

#[derive(Default)]
struct PeerConnections {
    idle: Mutex<Vec<(Instant, SendRequest<Body>)>>,
    gone: CancellationToken,
}

pub(super) struct SendError {
    /// If none of it was sent.
    pub request: Option<Box<Request>>,
    pub cause: String,
}

impl ConnectionPool {
    pub fn new(connector: TlsConnector) -> Self {
        Self { connector, all: Mutex::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.all.lock().is_empty()
    }

    pub fn keep_only(&self, present: &[Peer]) {
        self.all.lock().retain(|id, connections| {
            connections.idle.lock().retain(|(since, _)| since.elapsed() < IDLE_FOR);
            let is_present = present.iter().any(|peer| peer.id == *id);
            if !is_present {
                connections.gone.cancel();
            }
            is_present
        });
    }

    pub async fn send(&self, peer: &Peer, mut request: Request) -> Result<Response, SendError> {
        let connections = self.all.lock().entry(peer.id.clone()).or_default().clone();
        let mut sender = match self.sender(peer, &connections).await {
            Ok(sender) => sender,
            Err(error) => {
                let request = Some(request.into());
                return Err(SendError { request, cause: error.to_string() });
            }
        };
        let upgrade = request.extensions().get::<OnUpgrade>().cloned();
        end_hop(request.headers_mut());
        let mut response = sender.try_send_request(request).await.map_err(|mut failure| {
            let request = failure.take_message().map(Box::new);
            SendError { request, cause: failure.into_error().to_string() }
        })?;
        end_hop(response.headers_mut());
        if let Some(splicing) = upgrade.and_then(|outer| splice(outer, &mut response)) {
            tokio::spawn(connections.gone.clone().run_until_cancelled_owned(splicing));
        }
        tokio::spawn(async move {
            if sender.ready().await.is_ok() {
                connections.idle.lock().push((Instant::now(), sender));
            }
        });
        Ok(response.map(Body::new))
    }

    async fn sender(
        &self,
        peer: &Peer,
        connections: &PeerConnections,
    ) -> io::Result<SendRequest<Body>> {
        let idle = std::iter::from_fn(|| connections.idle.lock().pop())
            .find(|(since, sender)| since.elapsed() < IDLE_FOR && sender.is_ready());
        if let Some((_, sender)) = idle {
            return Ok(sender);
        }
        let connecting = async {
            let stream = TcpStream::connect(&peer.address).await?;
            stream.set_nodelay(true)?;
            let name = super::tls::name_of(&peer.id).try_into().map_err(io::Error::other)?;
            self.connector.connect(name, stream).await
        };
        let stream = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await??;
        let (sender, connection) =
            handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        let gone = connections.gone.clone();
        tokio::spawn(gone.run_until_cancelled_owned(connection.with_upgrades()));
        Ok(sender)
    }
}
