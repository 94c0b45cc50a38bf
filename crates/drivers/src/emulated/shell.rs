//! One command of the emulated shell, on a thread of its own.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bashkit::{Bash, ExecOptions, ExecutionLimits, LimitExceeded, SessionLimits, StreamData};
use bytes::Bytes;
use futures_util::FutureExt;
use parking_lot::Mutex;
use skillpen_sandbox::{Command, Exit, Limits, Process, Resource, SandboxError};
use tokio::io::{AsyncRead, AsyncReadExt, DuplexStream};
use tokio::sync::{mpsc, oneshot};
use tokio_util::io::StreamReader;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::files::{Files, is_full};

/// The interpreter recurses.
const STACK_BYTES: usize = 64 << 20;
/// The host keeps the real deadline.
const NO_DEADLINE: Duration = Duration::from_hours(24);
const KILLED: u8 = 137;

pub(super) struct Job {
    is_cancelled: Arc<AtomicBool>,
    _ending: DropGuard,
}

impl Drop for Job {
    fn drop(&mut self) {
        self.is_cancelled.store(true, Relaxed);
    }
}

#[derive(Clone)]
struct Outputs {
    stdout: mpsc::UnboundedSender<Bytes>,
    stderr: mpsc::UnboundedSender<Bytes>,
    reached: Arc<Mutex<Option<Resource>>>,
}

pub(super) async fn start(
    command: &Command,
    files: &Files,
    limits: Limits,
    reached: Arc<Mutex<Option<Resource>>>,
) -> Result<(Job, Process), SandboxError> {
    static COUNT: AtomicU64 = AtomicU64::new(1);
    let (script, options) = script_of(command, files).await?;
    let bash = build(command, files, limits);
    let (stdin, input) = tokio::io::duplex(64 << 10);
    let ((to_stdout, stdout), (to_stderr, stderr)) = (pipe(), pipe());
    let to_stderr = if command.merge_output { to_stdout.clone() } else { to_stderr };
    let outputs = Outputs { stdout: to_stdout, stderr: to_stderr, reached };
    let (ending, (ended, status)) = (CancellationToken::new(), oneshot::channel());
    let job = Job { is_cancelled: bash.cancellation_token(), _ending: ending.clone().drop_guard() };

    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let running = run(bash, &script, options, input, outputs, limits.memory_bytes);
        let _ = ended.send(runtime.block_on(ending.run_until_cancelled(running)).unwrap_or(KILLED));
    })?;
    let exit = status.map(|status| {
        let status = status.map_err(|_| SandboxError::Lost("its interpreter failed".into()))?;
        Ok(Exit { status, is_by_signal: false, cpu_time: Duration::ZERO, largest_process_bytes: 0 })
    });
    let id = COUNT.fetch_add(1, Relaxed);
    Ok((job, Process { id, pid: 0, stdin: Box::new(stdin), stdout, stderr, exit: exit.boxed() }))
}

/// Reads the command as bash would.
async fn script_of(
    command: &Command,
    files: &Files,
) -> Result<(String, ExecOptions), SandboxError> {
    if !matches!(command.program.rsplit('/').next(), Some("bash" | "sh")) {
        return Err(SandboxError::Failed(format!(
            "{}: the virtual driver runs only bash",
            command.program
        )));
    }
    let words: Vec<_> =
        command.args.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let mut words = words.into_iter().peekable();
    let mut script = String::new();
    while let Some(option) = words.next_if(|word| word != "-c" && word.starts_with('-')) {
        script += &format!("set {option}; ");
    }
    let first = words.next().unwrap_or_default();
    let name = if first == "-c" {
        script += &words.next().unwrap_or_default();
        words.next().unwrap_or("bash".into())
    } else {
        script += &String::from_utf8_lossy(&files.read(first.as_ref()).await?);
        first
    };
    Ok((script, ExecOptions::new().arg0(name).positional(words)))
}

fn build(command: &Command, files: &Files, limits: Limits) -> Bash {
    let bytes = limits.memory_bytes as usize;
    let execution = ExecutionLimits {
        max_work_units: u64::MAX,
        max_aggregate_input_bytes: u64::MAX,
        max_live_intermediate_bytes: limits.memory_bytes,
        max_commands: usize::MAX,
        max_loop_iterations: usize::MAX,
        max_total_loop_iterations: usize::MAX,
        timeout: NO_DEADLINE,
        // The interpreter keeps all output, besides passing it on.
        max_stdout_bytes: bytes / 4,
        max_stderr_bytes: bytes / 4,
        max_background_jobs: limits.processes as usize,
        ..ExecutionLimits::default()
    };
    let builder = Bash::builder()
        .fs(files.system.clone())
        .cwd(&command.folder)
        .username("user")
        .hostname("sandbox");
    let builder =
        builder.limits(execution).session_limits(SessionLimits::unlimited()).max_memory(bytes);
    command.env.iter().fold(builder, |builder, (name, value)| builder.env(name, value)).build()
}

/// The interpreter takes its input whole, so it starts once that has ended.
async fn run(
    mut bash: Bash,
    script: &str,
    options: ExecOptions,
    input: DuplexStream,
    outputs: Outputs,
    most_bytes: u64,
) -> u8 {
    let mut stdin = Vec::new();
    let read = input.take(most_bytes).read_to_end(&mut stdin).await;
    if read.is_ok_and(|count| count as u64 == most_bytes) {
        return outputs.stop_at(Resource::Memory);
    }
    let streamed = outputs.clone();
    let options = options.stdin(stdin).streaming(Box::new(
        move |stdout: &StreamData, stderr: &StreamData| {
            streamed.write(stdout.as_bytes(), stderr.as_bytes());
        },
    ));
    match bash.exec_with_options(script, options).await {
        Ok(result) if result.stdout_truncated || result.stderr_truncated => {
            outputs.stop_at(Resource::Memory)
        }
        Ok(result) => result.exit_code as u8,
        Err(error) => {
            outputs.write(b"", format!("bash: {error}\n").as_bytes());
            match error {
                bashkit::Error::ResourceLimit(
                    LimitExceeded::Memory(_) | LimitExceeded::ExecutionBudget(_),
                ) => outputs.stop_at(Resource::Memory),
                bashkit::Error::ResourceLimit(LimitExceeded::MaxConcurrentJobs(_)) => {
                    outputs.stop_at(Resource::Processes)
                }
                _ => 2,
            }
        }
    }
}

impl Outputs {
    fn write(&self, stdout: &[u8], stderr: &[u8]) {
        if is_full(&String::from_utf8_lossy(stderr)) {
            self.reached.lock().get_or_insert(Resource::Scratch);
        }
        for (pipe, bytes) in [(&self.stdout, stdout), (&self.stderr, stderr)] {
            let _ = pipe.send(Bytes::copy_from_slice(bytes));
        }
    }

    fn stop_at(&self, resource: Resource) -> u8 {
        *self.reached.lock() = Some(resource);
        KILLED
    }
}

fn pipe() -> (mpsc::UnboundedSender<Bytes>, Box<dyn AsyncRead + Send + Unpin>) {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let pieces = futures_util::stream::poll_fn(move |context| {
        receiver.poll_recv(context).map(|piece| piece.map(Ok::<_, io::Error>))
    });
    (sender, Box::new(StreamReader::new(pieces)))
}
