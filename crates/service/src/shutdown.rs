//! Stops the parts, from the top layer down.

use std::time::Duration;

use crate::Service;

impl Service {
    /// Takes no more runs, gives those under way `grace` to end, and cancels the rest.
    pub async fn drain(&self, grace: Duration) {
        let Self { policy, runner, runs, servers, chat, .. } = self;
        // First, since a turn is of no use once its tools are refused.
        let grace = grace.saturating_sub(chat.end_turns(grace / 2).await);
        runner.close();
        runs.e2b.close().await;
        let ended = tokio::time::timeout(grace, runner.tasks.wait());
        let _ = tokio::join!(ended, servers.stop_servers(grace));
        runs.executions.cancel_all();
        runner.tasks.wait().await;
        runs.sessions.close().await;
        runner.standbys.end_all();
        // A sandbox that a watcher still holds goes once that has been aborted.
        tokio::task::yield_now().await;
        runner.tasks.wait().await;
        tokio::join!(policy.leave(), runner.backends.close());
    }

    pub fn is_draining(&self) -> bool {
        self.runner.queue.is_closed() || self.chat.is_closed()
    }
}
