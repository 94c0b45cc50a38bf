//! A process's stdin and stdout as a byte stream, which outlasts a pause.

use std::sync::Arc;

use parking_lot::Mutex;
use skillpen_guest::Peer;
use skillpen_sandbox::SandboxError;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, WriteHalf};
use tokio::sync::RwLock;
use tokio_util::task::AbortOnDropHandle;

use super::control::Refusal;
use super::envd::{Envd, Event, Events};

const MOST_AT_ONCE: usize = 512 << 10;

/// Input is sent under a read lock, so the write lock holds it back.
pub(super) type InputLock = Arc<RwLock<()>>;

pub(super) struct Stream {
    envd: Arc<Envd>,
    user: &'static str,
    pid: u64,
    received: Arc<Received>,
    receiving: Mutex<Option<AbortOnDropHandle<()>>>,
    _sending: AbortOnDropHandle<()>,
}

struct Received {
    output: tokio::sync::Mutex<WriteHalf<DuplexStream>>,
    last_stderr: Mutex<Vec<u8>>,
}

impl Stream {
    pub async fn start(
        envd: &Arc<Envd>,
        input_lock: &InputLock,
        user: &'static str,
        words: &[&str],
    ) -> Result<(Self, Peer), SandboxError> {
        let (pid, events) =
            envd.start(user, words).await.map_err(|refusal| refusal.of("start the guest"))?;
        let (ours, theirs) = tokio::io::duplex(MOST_AT_ONCE);
        let (mut input, output) = tokio::io::split(theirs);
        let received = Arc::new(Received { output: output.into(), last_stderr: Mutex::default() });
        let (sender, input_lock, to_close) = (envd.clone(), input_lock.clone(), received.clone());
        let sending = tokio::spawn(async move {
            let mut bytes = Vec::with_capacity(MOST_AT_ONCE);
            while input.read_buf(&mut bytes).await.is_ok_and(|count| count > 0) {
                let _open = input_lock.read().await;
                if sender.send_input(user, pid, &bytes).await.is_err() {
                    break;
                }
                bytes.clear();
            }
            let _ = to_close.output.lock().await.shutdown().await;
        });
        let stream = Self {
            envd: envd.clone(),
            user,
            pid,
            received,
            receiving: Mutex::default(),
            _sending: AbortOnDropHandle::new(sending),
        };
        stream.receive(events);
        let (reader, writer) = tokio::io::split(ours);
        match Peer::greet(reader, writer).await {
            Err(SandboxError::Lost(reason)) => Err(SandboxError::unavailable(
                format!(
                    "the guest did not start: {reason}. {}",
                    String::from_utf8_lossy(&stream.received.last_stderr.lock()).trim()
                ),
                "The guest must be static, and built for the provider's kind of processor.",
            )),
            peer => Ok((stream, peer?)),
        }
    }

    pub fn detach(&self) {
        *self.receiving.lock() = None;
    }

    pub async fn attach(&self) -> Result<(), Refusal> {
        self.envd.reconnect(self.user, self.pid).await.map(|events| self.receive(events))
    }

    /// What a broken stream dropped cannot be had again, so that ends the connection.
    fn receive(&self, mut events: Events) {
        let received = self.received.clone();
        *self.receiving.lock() = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            while let Ok(Some(event)) = events.next().await {
                match event {
                    Event::Stdout(bytes) => {
                        drop(received.output.lock().await.write_all(&bytes).await)
                    }
                    Event::Stderr(bytes) => *received.last_stderr.lock() = bytes,
                    Event::Started(_) => {}
                }
            }
            let _ = received.output.lock().await.shutdown().await;
        })));
    }
}
