//! Does work that grows with what a caller has sent, without holding up the threads that serve everyone.

use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::{Permit, Quotas};
use crate::Error;

/// Less than this takes less time than starting a thread.
const BULK_BYTES: usize = 64 << 10;
/// Work that has taken this long may have freed much memory.
const LONG: Duration = Duration::from_millis(50);

/// A thread's nice value.
#[derive(Debug, Clone, Copy)]
pub enum Priority {
    /// About a tenth of the usual claim on the processor, as a served sandbox has.
    Low = 10,
    Lowest = 19,
}

impl Priority {
    /// It cannot be taken back. Only on Linux has each thread a priority of its own.
    pub fn give_to_this_thread(self) {
        if cfg!(target_os = "linux") {
            let _ = rustix::process::setpriority_process(None, self as i32);
        }
    }
}

impl Quotas {
    /// One piece at a time for each caller, after all other work.
    pub async fn in_bulk<T: Send + 'static>(
        &self,
        caller: &str,
        bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        if bytes < BULK_BYTES {
            return Ok(work());
        }
        self.in_bulk_at(Priority::Lowest, caller, work).await
    }

    /// The work takes turns with the caller's other bulk work, whatever its size.
    pub async fn in_bulk_at<T: Send + 'static>(
        &self,
        priority: Priority,
        caller: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        in_own_thread(self.bulk.take(caller, 1).await, priority, work).await
    }
}

/// The permit is held until the work has ended and its memory is back, even if the caller leaves.
pub async fn in_own_thread<T: Send + 'static>(
    permit: Permit,
    priority: Priority,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    let ((done, outcome), runtime) = (oneshot::channel(), tokio::runtime::Handle::current());
    let working = move || {
        priority.give_to_this_thread();
        let (began, outcome) = (Instant::now(), work());
        if began.elapsed() < LONG {
            drop(permit);
        } else {
            // Not on this thread, which could be kept waiting while it has the allocator's locks.
            runtime.spawn_blocking(move || {
                #[cfg(target_os = "linux")]
                skillpen_jail::release_free_memory();
                drop(permit);
            });
        }
        drop(done.send(outcome));
    };
    std::thread::Builder::new().spawn(working).map_err(Error::internal)?;
    outcome.await.map_err(Error::internal)
}
