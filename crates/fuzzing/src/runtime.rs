//! Runs a check on one thread, so that an input always takes the same course.

use std::time::Duration;

use tokio::runtime::Builder;

/// Under virtual time, waiting longer than `most` counts as a hang.
pub fn finish_within<T>(most: Duration, check: impl Future<Output = T>) -> T {
    let mut builder = Builder::new_current_thread();
    #[cfg(feature = "virtual-time")]
    builder.start_paused(true);
    let most = if cfg!(feature = "virtual-time") { most } else { Duration::MAX };
    let runtime = builder.enable_time().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(most, check).await.expect("it hangs") })
}

/// Lets the other tasks act on what has just been said.
pub async fn settle() {
    for _ in 0..12 {
        tokio::task::yield_now().await;
    }
}
