//! The processes that a caller started. They outlive its connection, and several may listen to one.

use std::collections::BTreeMap;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::json;
use skillpen_sandbox::{Command, Exit, Process, SandboxError, Signal, Window};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::io::ReaderStream;

use super::{E2bInstance, E2bSandboxes};

/// How long a process's descendants may hold its outputs open after it has ended.
const OUTPUT_GRACE: Duration = Duration::from_millis(200);
const CHUNKS_AHEAD: usize = 4;

#[derive(Debug, Clone, Default)]
pub struct Launch {
    pub program: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub folder: String,
    pub tag: Option<String>,
    pub terminal: Option<Window>,
    pub keeps_stdin: bool,
    pub timeout: Option<Duration>,
}

#[derive(Debug, Clone)]
pub enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
    Ended(Exit),
    TimedOut,
}

pub struct Running {
    pub pid: u32,
    pub launch: Launch,
    /// Names it to [`E2bInstance::inside`].
    pub id: u64,
    stdin: tokio::sync::Mutex<Option<Box<dyn AsyncWrite + Send + Unpin>>>,
    /// `None` once it has ended.
    listeners: Mutex<Option<Vec<mpsc::Sender<Output>>>>,
}

impl E2bSandboxes {
    /// The receiver closes without a last word if the sandbox ends first.
    pub async fn launch(
        &self,
        instance: &Arc<E2bInstance>,
        launch: Launch,
    ) -> io::Result<(Arc<Running>, mpsc::Receiver<Output>)> {
        // Arguments often hold keys, so the audit log does not get them.
        let details = json!({ "program": launch.program, "terminal": launch.terminal.is_some() });
        let launched = instance.launch(launch).await;
        let outcome = if launched.is_ok() { "succeeded" } else { "failed" };
        self.policy.record(&instance.owner, "sandbox.command", &instance.id, outcome, details);
        launched
    }
}

impl E2bInstance {
    pub fn processes(&self) -> Vec<Arc<Running>> {
        self.processes.lock().values().cloned().collect()
    }

    pub(super) async fn launch(
        self: &Arc<Self>,
        launch: Launch,
    ) -> io::Result<(Arc<Running>, mpsc::Receiver<Output>)> {
        super::terms::check_variables(&launch.env)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
        let mut env = self.variables.clone();
        env.extend(launch.env.clone());
        let command = Command {
            program: launch.program.clone(),
            args: launch.args.iter().map(Into::into).collect(),
            env: env.into_iter().collect(),
            folder: launch.folder.clone(),
            ..Command::default()
        };
        let Process { id, pid, stdin, stdout, stderr, exit } =
            self.inside().launch(&command, launch.terminal).await?;
        let stdin = (launch.keeps_stdin || launch.terminal.is_some()).then_some(stdin).into();
        let (listener, received) = mpsc::channel(CHUNKS_AHEAD);
        let running =
            Arc::new(Running { pid, launch, id, stdin, listeners: Some(vec![listener]).into() });
        self.processes.lock().insert(pid, running.clone());
        let (instance, followed) = (self.clone(), running.clone());
        tokio::spawn(async move {
            let outputs = async {
                tokio::join!(
                    followed.relay(stdout, Output::Stdout),
                    followed.relay(stderr, Output::Stderr)
                );
            };
            let ending = instance.follow(&followed, outputs, exit);
            let last = instance.closed.run_until_cancelled(ending).await.flatten();
            let last = last.filter(|_| !instance.closed.is_cancelled());
            instance.processes.lock().retain(|_, other| other.id != id);
            drop(instance);
            let listeners = followed.listeners.lock().take().unwrap_or_default();
            if let Some(last) = last {
                tell(&listeners, last).await;
            }
        });
        Ok((running, received))
    }

    async fn follow(
        &self,
        running: &Running,
        outputs: impl Future<Output = ()>,
        mut exit: BoxFuture<'static, Result<Exit, SandboxError>>,
    ) -> Option<Output> {
        let (drained, is_drained) = tokio::sync::oneshot::channel();
        let outputs = async {
            outputs.await;
            let _ = drained.send(());
        };
        let ending = async {
            let mut limit = pin!(self.run_for(running.launch.timeout.unwrap_or(Duration::MAX)));
            let last = tokio::select! {
                exit = &mut exit => Output::Ended(exit.ok()?),
                () = &mut limit => {
                    let _ = self.inside().signal(running.id, Signal::Kill).await;
                    Output::TimedOut
                }
            };
            if timeout(OUTPUT_GRACE, is_drained).await.is_err() {
                let kill = matches!(last, Output::TimedOut);
                self.sandbox.release(running.id, kill).await.ok()?;
            }
            Some(last)
        };
        tokio::join!(outputs, ending).1
    }
}

impl Running {
    /// What it writes from now on. `None` if it has ended.
    pub fn listen(&self) -> Option<mpsc::Receiver<Output>> {
        let (listener, received) = mpsc::channel(CHUNKS_AHEAD);
        let mut listeners = self.listeners.lock();
        listeners.as_mut()?.retain(|listener| !listener.is_closed());
        listeners.as_mut()?.push(listener);
        Some(received)
    }

    pub async fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let closed = || io::Error::new(io::ErrorKind::BrokenPipe, "stdin is not enabled or closed");
        self.stdin.lock().await.as_mut().ok_or_else(closed)?.write_all(bytes).await
    }

    pub async fn close_stdin(&self) {
        self.stdin.lock().await.take();
    }

    async fn relay(&self, output: impl AsyncRead + Unpin, kind: fn(Bytes) -> Output) {
        let mut chunks = ReaderStream::with_capacity(output, 32 << 10);
        while let Some(Ok(chunk)) = chunks.next().await {
            let listeners = self.listeners.lock().clone().unwrap_or_default();
            tell(&listeners, kind(chunk)).await;
        }
    }
}

/// A slow listener holds the process up, as a pipe would. With none, the output is dropped.
async fn tell(listeners: &[mpsc::Sender<Output>], output: Output) {
    futures_util::future::join_all(listeners.iter().map(|listener| listener.send(output.clone())))
        .await;
}
