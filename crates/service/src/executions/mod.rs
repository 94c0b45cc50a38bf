//! Served runs. Each waits its turn, goes on in a task of its own, and leaves a stored result.

mod live;
mod queue;
mod request;
mod sent;
mod submit;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::json;
use skillpen_store::StoreError;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::live::{Event, Live};
pub(crate) use self::queue::Queue;
pub use self::request::word;
pub use self::request::{ExecutionRequest, SentPackage};
pub(crate) use self::sent::work_path;
use crate::{Ability, Error, ErrorKind, Execution, Principal, Service};

#[derive(Default)]
pub(crate) struct Executions {
    live: Mutex<HashMap<String, Arc<Live>>>,
    pub tasks: TaskTracker,
    /// Ends work that no caller is waiting for.
    pub closing: CancellationToken,
    stopping: CancellationToken,
}

impl Executions {
    fn live(&self) -> MutexGuard<'_, HashMap<String, Arc<Live>>> {
        self.live.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Service {
    /// Only its owner finds it.
    pub async fn execution(&self, who: &Principal, id: &str) -> Result<Arc<Live>, Error> {
        self.require(who, Ability::Read)?;
        if let Some(live) = self.executions.live().get(id).filter(|live| live.owner == who.id) {
            return Ok(live.clone());
        }
        let record = self.store().await?.execution(&who.id, id).await?;
        let record = record.ok_or_else(|| {
            Error::new(
                ErrorKind::NotFound,
                "you have no execution with that id",
                "Results are kept for limits.keep_results_days.",
            )
        })?;
        let mut execution: Execution = serde_json::from_str(&record).map_err(StoreError::from)?;
        if !execution.status.is_final() {
            let lost = Error::new(
                ErrorKind::Internal,
                "The server stopped before this run had ended",
                "It may have had effects, so it was not repeated.",
            );
            execution = Execution { finished_at: None, ..execution.refused(&lost) };
        }
        Ok(Live::replay(&who.id, execution))
    }

    pub async fn cancel(&self, who: &Principal, id: &str) -> Result<Execution, Error> {
        self.audited(who, "run.cancel", id, json!({}), async {
            self.require(who, Ability::Run)?;
            let live = self.execution(who, id).await?;
            live.cancel.cancel();
            let _ = live.end().await;
            Ok(live.now())
        })
        .await
    }

    /// A file that the run wrote, and its size.
    pub async fn execution_file(
        &self,
        who: &Principal,
        id: &str,
        path: &str,
    ) -> Result<(std::fs::File, u64), Error> {
        let files = self.execution(who, id).await?.now().files;
        let found = files
            .iter()
            .find(|file| file.path == path)
            .and_then(|file| file.sha256.as_ref().zip(file.size));
        let (hash, size) = found.ok_or_else(|| {
            Error::new(
                ErrorKind::NotFound,
                format!("the run wrote no file `{path}`"),
                "Its result lists them under `files`.",
            )
        })?;
        Ok((self.store().await?.blobs().open(hash)?, size))
    }

    /// Takes no more runs, gives those under way `patience` to end, and cancels the rest.
    pub async fn drain(&self, patience: Duration) {
        // First, since a turn is of no use once its tools are refused.
        let patience = patience.saturating_sub(self.end_turns(patience / 2).await);
        self.queue.close();
        self.executions.closing.cancel();
        self.executions.tasks.close();
        self.close_hosted().await;
        let runs = tokio::time::timeout(patience, self.executions.tasks.wait());
        let _ = tokio::join!(runs, self.stop_servers(patience));
        self.executions.stopping.cancel();
        self.executions.tasks.wait().await;
        self.close_rooms().await;
        // A sandbox that a watcher still holds goes once that has been aborted.
        tokio::task::yield_now().await;
        self.executions.tasks.wait().await;
        self.close_drivers().await;
    }

    pub fn is_draining(&self) -> bool {
        self.queue.is_closed() || self.chats.is_closed()
    }
}
