//! Runs one command to its end, against a deadline that the host keeps.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use crate::{Command, Process, Resource, Sandbox, SandboxError, Usage};

/// How long a helper such as `tee` may go on writing after the command itself has ended.
const OUTPUT_GRACE: Duration = Duration::from_millis(200);
/// How long a sandbox gets to kill its processes, and a reader to take the output of a cut run.
const CLEAN_UP: Duration = Duration::from_secs(3);

/// Releasing this one only counts a sandbox's processes.
pub const NO_PROCESS: u64 = u64::MAX;

/// Each output is shut down when the command's has ended.
pub struct Streams<'a> {
    pub stdin: &'a mut (dyn AsyncRead + Send + Unpin),
    pub stdout: &'a mut (dyn AsyncWrite + Send + Unpin),
    pub stderr: &'a mut (dyn AsyncWrite + Send + Unpin),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Ending {
    Exited(u8),
    /// With the exit status, unless the host ended the command.
    Exhausted(Resource, Option<u8>),
    TimedOut,
    Cancelled,
    Lost(String),
}

/// Whether a command has its sandbox to itself.
#[derive(Debug, Clone, Copy)]
pub enum Tenancy {
    /// Every process ends with it.
    Sole,
    /// What it leaves behind lives on, unless it was cut short.
    Shared,
    /// The same, and its outputs stay open for whoever reads them next.
    Background,
}

#[derive(Debug)]
pub struct Outcome {
    pub ending: Ending,
    pub duration: Duration,
    pub usage: Usage,
    /// The processes that outlived the command, or `u32::MAX` if a shared sandbox did not say.
    pub survivors: u32,
}

/// Fails only if the command did not start. Afterwards the sandbox has its files and no process.
pub async fn supervise(
    sandbox: &dyn Sandbox,
    command: &Command,
    streams: Streams<'_>,
    limit: Duration,
    cancel: impl Future<Output = ()>,
) -> Result<Outcome, SandboxError> {
    let process = sandbox.spawn(command).await?;
    Ok(oversee(sandbox, process, Tenancy::Sole, streams, limit, cancel).await)
}

/// As [`supervise`], for a process that has been spawned.
pub async fn oversee(
    sandbox: &dyn Sandbox,
    process: Process,
    tenancy: Tenancy,
    streams: Streams<'_>,
    limit: Duration,
    cancel: impl Future<Output = ()>,
) -> Outcome {
    let started = Instant::now();
    let Process { id, stdin, stdout, stderr, exit, .. } = process;
    let mut cancel = pin!(cancel.fuse());
    let mut input = pin!(feed(streams.stdin, stdin).fuse());
    let output =
        async { tokio::join!(drain(stdout, streams.stdout), drain(stderr, streams.stderr)) };
    let mut output = Box::pin(futures_util::future::maybe_done(output));
    let copying = async {
        tokio::join!(&mut input, &mut output);
        std::future::pending().await
    };

    let mut counted = None;
    let ending = tokio::select! {
        biased;
        () = &mut cancel => Ending::Cancelled,
        exit = exit => match exit {
            Ok(exit) => Ending::Exited(counted.insert(exit).status),
            Err(error) => Ending::Lost(error.to_string()),
        },
        () = sleep_while_running(limit) => Ending::TimedOut,
        resource = sandbox.exceeded(limit) => Ending::Exhausted(resource, None),
        ending = copying => ending,
    };
    let duration = started.elapsed();

    if counted.is_some() {
        let _ = timeout(OUTPUT_GRACE, &mut output).await;
    }
    let _ = timeout(CLEAN_UP, sandbox.measure()).await;
    let mut usage = sandbox.usage();
    // A sandbox that fails at this is killed whole when its owner stops it.
    let survivors = match tenancy {
        Tenancy::Sole => {
            timeout(CLEAN_UP, sandbox.end_processes()).await.ok().and_then(Result::ok).unwrap_or(0)
        }
        Tenancy::Shared | Tenancy::Background => {
            let stays_open = matches!(tenancy, Tenancy::Background) && counted.is_some();
            let released =
                sandbox.release(if stays_open { NO_PROCESS } else { id }, counted.is_none());
            timeout(CLEAN_UP, released).await.ok().and_then(Result::ok).unwrap_or(u32::MAX)
        }
    };
    let patience = match (counted, tenancy) {
        (Some(_), Tenancy::Background) if survivors > 0 => Duration::ZERO,
        // A finished command's output waits for its reader, as in a pipeline.
        (Some(_), _) => limit.max(CLEAN_UP),
        (None, _) => CLEAN_UP,
    };
    tokio::select! {
        biased;
        () = output.as_mut() => {}
        () = &mut cancel => {}
        () = sleep(patience) => {}
    }
    let is_cut = output.as_mut().take_output().is_none();
    drop(output);
    if is_cut && patience.is_zero() {
        let closing = async { tokio::join!(streams.stdout.shutdown(), streams.stderr.shutdown()) };
        let _ = timeout(CLEAN_UP, closing).await;
    }

    // An emulated process counts nothing.
    if let Some(counted) =
        counted.filter(|counted| counted.largest_process_bytes > 0 || !counted.cpu_time.is_zero())
    {
        usage.cpu_time = usage.cpu_time.max(Some(counted.cpu_time));
        usage.memory_peak_bytes = usage.memory_peak_bytes.or(Some(counted.largest_process_bytes));
    }
    Outcome { ending: blame(ending, usage.reached), duration, usage, survivors }
}

/// Time that this process spends stopped, as after Ctrl-Z, hardly counts.
async fn sleep_while_running(mut left: Duration) {
    const STEP: Duration = Duration::from_millis(250);
    while !left.is_zero() {
        let began = tokio::time::Instant::now();
        sleep(left.min(STEP)).await;
        left = left.saturating_sub(began.elapsed().min(2 * STEP));
    }
}

/// A script can cope with a refused fork or write, but not with a process that was killed.
fn blame(ending: Ending, reached: Option<Resource>) -> Ending {
    match (ending, reached) {
        (Ending::Exited(status), Some(Resource::Memory)) => {
            Ending::Exhausted(Resource::Memory, Some(status))
        }
        (Ending::Exited(status @ 1..), Some(resource)) => Ending::Exhausted(resource, Some(status)),
        (Ending::Lost(_), Some(Resource::Memory)) => Ending::Exhausted(Resource::Memory, None),
        (ending, _) => ending,
    }
}

/// Either end may close early, as in any pipeline.
async fn feed(
    from: &mut (dyn AsyncRead + Send + Unpin),
    mut to: Box<dyn AsyncWrite + Send + Unpin>,
) {
    let _ = tokio::io::copy(from, &mut to).await;
    let _ = to.shutdown().await;
}

/// If the reader has gone, dropping `from` gives the command its SIGPIPE.
async fn drain(from: Box<dyn AsyncRead + Send + Unpin>, to: &mut (dyn AsyncWrite + Send + Unpin)) {
    let _ = tokio::io::copy_buf(&mut tokio::io::BufReader::with_capacity(1 << 16, from), to).await;
    let _ = to.shutdown().await;
}
