//! Calls and streams over the one byte stream. The guest is untrusted: anything out of turn or
//! past its credit ends the connection.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::BytesMut;
use parking_lot::{Mutex, MutexGuard};
use skillpen_sandbox::SandboxError;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::stream::{Inbound, Outbound, StreamReader, StreamWriter};
use crate::framing;
use crate::protocol::{
    CallError, CallId, Flow, GuestFrame, HostFrame, MOST_CONNECTIONS, Reply, Request, StreamId,
    WINDOW, version,
};

/// How long the guest may take over a call that does not wait for a process.
const PATIENCE: Duration = Duration::from_secs(60);
const LONGEST_MESSAGE: usize = 300;
/// More than every window together. Only a guest that answers without reading gets past it.
const MOST_UNSENT: usize = 2 * MOST_CONNECTIONS * WINDOW;

pub(super) struct Connection {
    link: Link,
    _tasks: JoinSet<()>,
}

#[derive(Clone)]
pub(super) struct Link {
    state: Arc<Mutex<State>>,
    /// Unbounded, but credit and the callers' own windows limit what is queued.
    outbox: mpsc::UnboundedSender<Vec<u8>>,
    unsent_bytes: Arc<AtomicUsize>,
}

#[derive(Default)]
pub(super) struct State {
    next_id: u64,
    calls: HashMap<CallId, oneshot::Sender<Result<Reply, CallError>>>,
    pub inbound: HashMap<StreamId, Inbound>,
    pub outbound: HashMap<StreamId, Outbound>,
    pub lost: Option<String>,
}

impl Connection {
    pub async fn open(
        reader: impl AsyncRead + Send + Unpin + 'static,
        writer: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Result<Self, SandboxError> {
        let mut frames = Frames { reader, buffer: BytesMut::new() };
        match timeout(PATIENCE, frames.next()).await {
            Ok(Ok(GuestFrame::Hello { version: theirs })) if theirs == version() => {}
            Ok(Ok(GuestFrame::Hello { version: theirs })) => {
                return Err(SandboxError::Unavailable {
                    reason: format!(
                        "the sandbox's guest is version {}, not {}",
 shortened(&theirs), version()
                    ),
                    hint: "Make it anew with `skillpen image build` for docker and kubernetes, or `skillpen image guest` for e2b.".into(),
                });
            }
            Ok(Err(reason)) => return Err(SandboxError::Lost(reason)),
            _ => return Err(SandboxError::Lost("the guest did not greet".into())),
        }
        let (outbox, queued) = mpsc::unbounded_channel();
        let link = Link { state: Arc::default(), outbox, unsent_bytes: Arc::default() };
        let mut tasks = JoinSet::new();
        tasks.spawn(send_all(queued, writer, link.unsent_bytes.clone()));
        tasks.spawn(receive_all(frames, link.clone()));
        Ok(Self { link, _tasks: tasks })
    }

    /// Sends at once. `subject` names the thing in an error.
    pub fn call(
        &self,
        subject: &str,
        request: Request,
    ) -> impl Future<Output = Result<Reply, SandboxError>> + use<> {
        let (id, reply) = self.expect(subject);
        let sent = self.link.send(&HostFrame::Call(id, request));
        async move {
            sent.map_err(|error| SandboxError::Failed(error.to_string()))?;
            timeout(PATIENCE, reply)
                .await
                .map_err(|_| SandboxError::Lost("the guest stopped answering".into()))?
        }
    }

    /// A call that the guest answers when something happens, however long that takes.
    pub async fn wait_for(&self, request: Request) -> Result<Reply, SandboxError> {
        let (id, reply) = self.expect("the network");
        let sent = self.link.send(&HostFrame::Call(id, request));
        sent.map_err(|error| SandboxError::Failed(error.to_string()))?;
        reply.await
    }

    /// Reserves a call that the guest will answer when something happens.
    pub fn expect(
        &self,
        subject: &str,
    ) -> (CallId, impl Future<Output = Result<Reply, SandboxError>> + use<>) {
        let (answer, reply) = oneshot::channel();
        let mut state = self.link.state();
        let id = state.new_id();
        if state.lost.is_none() {
            state.calls.insert(id, answer);
        }
        let (link, subject) = (self.link.clone(), subject.to_owned());
        (id, async move {
            match reply.await {
                Ok(Ok(reply)) => Ok(reply),
                Ok(Err(CallError { full: true, .. })) => Err(SandboxError::Full(subject)),
                Ok(Err(failure)) => {
                    Err(SandboxError::Failed(format!("{subject}: {}", shortened(&failure.message))))
                }
                Err(_) => Err(SandboxError::Lost(link.state().lost.clone().unwrap_or_default())),
            }
        })
    }

    /// For a reserved call that will never be answered.
    pub fn forget(&self, call: CallId) {
        self.link.state().calls.remove(&call);
    }

    pub fn reader(&self) -> StreamReader {
        StreamReader::new(self.link.clone())
    }

    pub fn writer(&self) -> StreamWriter {
        StreamWriter::new(self.link.clone())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.link.state().lose("it was stopped".into());
    }
}

impl Link {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn flow(&self, id: StreamId, flow: Flow) {
        // No flow is larger than a window, so each fits a frame.
        let _ = self.send(&HostFrame::Flow(id, flow));
    }

    fn send(&self, frame: &HostFrame) -> Result<(), framing::FrameError> {
        let frame = framing::encode(frame)?;
        self.unsent_bytes.fetch_add(frame.len(), Relaxed);
        // If the stream is broken, the receiving task tells every waiter.
        let _ = self.outbox.send(frame);
        Ok(())
    }
}

impl State {
    pub fn new_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id
    }

    fn accept(&mut self, frame: GuestFrame) -> Result<(), &'static str> {
        match frame {
            GuestFrame::Hello { .. } => return Err("the guest greeted twice"),
            GuestFrame::Reply(id, reply) => {
                let answer =
                    self.calls.remove(&id).ok_or("the guest answered a call that was not made")?;
                // The caller may have stopped waiting.
                let _ = answer.send(reply);
            }
            GuestFrame::Flow(id, flow) => {
                match (flow, self.inbound.get_mut(&id), self.outbound.get_mut(&id)) {
                    (Flow::Data(bytes), Some(inbound), _) => inbound.push(&bytes)?,
                    (Flow::End, Some(inbound), _) => inbound.end(),
                    (Flow::Credit(count), _, Some(outbound)) => outbound.credit(count)?,
                    (Flow::Refuse, _, Some(outbound)) => outbound.refuse(),
                    // For a stream that the host has dropped.
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn lose(&mut self, reason: String) {
        self.lost.get_or_insert(reason);
        self.calls.clear();
        self.inbound.values_mut().for_each(Inbound::wake);
        self.outbound.values_mut().for_each(Outbound::wake);
    }
}

struct Frames<R> {
    reader: R,
    buffer: BytesMut,
}

impl<R: AsyncRead + Unpin> Frames<R> {
    async fn next(&mut self) -> Result<GuestFrame, String> {
        loop {
            if let Some(frame) =
                framing::decode(&mut self.buffer).map_err(|error| error.to_string())?
            {
                return Ok(frame);
            }
            self.buffer.reserve(self.buffer.len().max(4096));
            if self.reader.read_buf(&mut self.buffer).await.unwrap_or(0) == 0 {
                return Err("its guest ended".into());
            }
        }
    }
}

async fn receive_all(mut frames: Frames<impl AsyncRead + Unpin>, link: Link) {
    let reason = loop {
        if let Err(reason) = frames.next().await.and_then(|frame| Ok(link.state().accept(frame)?)) {
            break reason;
        }
        if link.unsent_bytes.load(Relaxed) > MOST_UNSENT {
            break "the guest asks for more than it reads".to_owned();
        }
    };
    link.state().lose(reason);
}

async fn send_all(
    mut queued: mpsc::UnboundedReceiver<Vec<u8>>,
    mut writer: impl AsyncWrite + Unpin,
    unsent_bytes: Arc<AtomicUsize>,
) {
    let mut frames = Vec::new();
    while queued.recv_many(&mut frames, 16).await > 0 {
        if writer.write_all(&frames.concat()).await.is_err() || writer.flush().await.is_err() {
            return;
        }
        unsent_bytes.fetch_sub(frames.drain(..).map(|frame| frame.len()).sum(), Relaxed);
    }
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_MESSAGE)]
}

/// A stand-in plays a guest that has been taken over, which no real one will do on request.
#[cfg(test)]
mod tests {
    use super::*;

    fn hello(version: &str) -> Vec<u8> {
        framing::encode(&GuestFrame::Hello { version: version.into() }).unwrap()
    }

    /// The reason that a call fails for, once the guest has sent these bytes. Streams 1 and 2 are
    /// open for reading and writing, and the call is number 3.
    async fn fate_after(bytes: Vec<u8>) -> Result<Reply, String> {
        let (ours, mut theirs) = tokio::io::duplex(2 * WINDOW);
        let (reader, writer) = tokio::io::split(ours);
        theirs.write_all(&hello(&version())).await.unwrap();
        let connection = Connection::open(reader, writer).await.unwrap();
        let _streams = (connection.reader(), connection.writer());
        let reply = connection.call("it", Request::EndProcesses);
        theirs.write_all(&bytes).await.unwrap();
        theirs
            .write_all(&framing::encode(&GuestFrame::Reply(3, Ok(Reply::Done))).unwrap())
            .await
            .unwrap();
        reply.await.map_err(|error| error.to_string())
    }

    #[tokio::test]
    async fn a_guest_that_breaks_the_protocol_is_cut_off() {
        let frame = |frame| framing::encode(&frame).unwrap();
        let data = |size| frame(GuestFrame::Flow(1, Flow::Data(vec![0; size].into())));
        assert_eq!(fate_after(data(WINDOW)).await, Ok(Reply::Done));
        for (bytes, reason) in [
            (data(WINDOW + 1), "credit"),
            (frame(GuestFrame::Flow(2, Flow::Credit(1))), "never sent"),
            (frame(GuestFrame::Reply(9, Ok(Reply::Done))), "not made"),
            (hello(&version()), "twice"),
            (u32::MAX.to_le_bytes().to_vec(), "past the limit"),
            (vec![1, 0, 0, 0, 99], "malformed"),
        ] {
            let fate = fate_after(bytes).await;
            assert!(fate.as_ref().is_err_and(|error| error.contains(reason)), "{reason}: {fate:?}");
        }
    }

    #[tokio::test]
    async fn a_guest_that_gives_credit_without_reading_is_cut_off() {
        let (ours, mut theirs) = tokio::io::duplex(WINDOW);
        let (reader, writer) = tokio::io::split(ours);
        theirs.write_all(&hello(&version())).await.unwrap();
        let connection = Connection::open(reader, writer).await.unwrap();
        let (mut stream, window) = (connection.writer(), vec![0; WINDOW]);
        let credit = GuestFrame::Flow(stream.id(), Flow::Credit(WINDOW as u32));
        let mut sent = 0;
        while stream.write_all(&window).await.is_ok() {
            sent += WINDOW;
            assert!(sent < MOST_UNSENT + 8 * WINDOW);
            theirs.write_all(&framing::encode(&credit).unwrap()).await.unwrap();
        }
        assert!(sent >= MOST_UNSENT);
    }

    #[tokio::test]
    async fn a_guest_of_another_release_is_refused() {
        let opened =
            Connection::open(std::io::Cursor::new(hello("0.0.0")), tokio::io::sink()).await;
        assert!(
            matches!(opened, Err(SandboxError::Unavailable { reason, .. }) if reason.contains("0.0.0"))
        );
    }
}
