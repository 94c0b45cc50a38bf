//! Lets a script go on after its command has returned.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use skillpen_egress::Mask;
use skillpen_sandbox::{Exit, Process};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::OutputLog;
use crate::launch::RunningSandbox;

/// A script that does not end is left to itself after this long, or soon after it opens a port.
const LONGEST_START: Duration = Duration::from_secs(10);
const AFTER_FIRST_PORT: Duration = Duration::from_secs(3);
const PORT_PACE: Duration = Duration::from_millis(100);
const BUFFER_BYTES: usize = 64 << 10;

type Output = Box<dyn AsyncRead + Send + Unpin>;

/// Completes when a script that goes on has had the time to say where it can be reached.
pub(super) async fn started(sandbox: &RunningSandbox) {
    let first_port = async {
        while sandbox.listening_ports().await.is_empty() {
            sleep(PORT_PACE).await;
        }
        sleep(AFTER_FIRST_PORT).await;
    };
    let _ = tokio::time::timeout(LONGEST_START, first_port).await;
}

/// Has a process count as ended once the sender is dropped. It goes on, and all that it prints
/// goes to the log, whether or not anyone still reads its outputs.
pub(super) fn leavable(
    process: Process,
    log: OutputLog,
    mask: &Mask,
) -> (Process, oneshot::Sender<()>) {
    let ((leave, left), exit) = (oneshot::channel(), process.exit);
    let exit = Box::pin(async move {
        let unended = Exit {
            status: 0,
            is_by_signal: false,
            cpu_time: Duration::ZERO,
            largest_process_bytes: 0,
        };
        tokio::select! {
            exit = exit => exit,
            _ = left => Ok(unended),
        }
    });
    let log = Arc::new(Mutex::new(log));
    let [stdout, stderr] = [process.stdout, process.stderr].map(|it| logged(it, log.clone(), mask));
    (Process { exit, stdout, stderr, ..process }, leave)
}

fn logged(mut output: Output, log: Arc<Mutex<OutputLog>>, mask: &Mask) -> Output {
    let ((mut onward, copy), mut masking) = (tokio::io::duplex(BUFFER_BYTES), mask.stream());
    tokio::spawn(async move {
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let count = output.read(&mut buffer).await.unwrap_or(0);
            let bytes = if count == 0 { masking.finish() } else { masking.push(&buffer[..count]) };
            // Neither a full disk nor a reader that has gone may stop the script.
            let _ = log.lock().append(&bytes);
            let _ = onward.write_all(&bytes).await;
            if count == 0 {
                break;
            }
        }
    });
    Box::new(copy)
}
