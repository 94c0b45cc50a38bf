//! The stream to a pod's guest or sidecar, through a relay in the sidecar's container.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use kube::client::Connection;
use skillpen_guest::Peer;
use skillpen_sandbox::SandboxError;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::timeout;

use super::api::Api;
use super::manifest::SIDECAR;
use crate::static_guest::IN_IMAGE;

/// Each message begins with the number of its channel.
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const BUFFER: usize = 64 << 10;
/// Load balancers cut connections that lie idle for a minute.
const LONGEST_SILENCE: Duration = Duration::from_secs(25);

/// The stream closes when the last copy of the peer is dropped.
pub(super) async fn greet(api: &Api, pod: &str, container: &str) -> Result<Peer, SandboxError> {
    let connection = api.exec(pod, SIDECAR, [IN_IMAGE, "relay", container]).await?;
    let (ours, theirs) = tokio::io::duplex(BUFFER);
    tokio::spawn(carry(connection, theirs));
    let (reader, writer) = tokio::io::split(ours);
    Peer::greet(reader, writer).await
}

/// kube's own loop stops reading while it writes, and the guest counts on a host that always reads.
async fn carry(connection: Connection, peer: DuplexStream) {
    let (mut to_pod, mut from_pod) = connection.into_stream().split();
    let (mut from_peer, mut to_peer) = tokio::io::split(peer);
    let sending = async {
        let mut buffer = vec![0; BUFFER];
        loop {
            let count = match timeout(LONGEST_SILENCE, from_peer.read(&mut buffer)).await {
                Ok(Ok(0) | Err(_)) => return,
                Ok(Ok(count)) => count,
                Err(_) => 0,
            };
            if to_pod.send([&[STDIN], &buffer[..count]].concat().into()).await.is_err() {
                return;
            }
        }
    };
    let receiving = async {
        while let Some(Ok(message)) = from_pod.next().await {
            if message.is_binary()
                && let [STDOUT, bytes @ ..] = &message.into_data()[..]
                && to_peer.write_all(bytes).await.is_err()
            {
                return;
            }
        }
    };
    tokio::select! {
        () = sending => {}
        () = receiving => {}
    }
}
