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
use crate::cluster::name_for;
use crate::{Ability, Error, ErrorKind, Execution, Principal, Service};

const FOLLOW_EVERY: Duration = Duration::from_millis(200);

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
        let execution = self.stored_execution(&who.id, id).await?;
        Ok(match self.own.upgrade().filter(|_| !execution.status.is_final()) {
            Some(service) => service.follow_elsewhere(&who.id, execution),
            None => Live::replay(&who.id, execution),
        })
    }

    /// For a repeated request that came to another replica than the first.
    fn follow_elsewhere(self: Arc<Self>, owner: &str, execution: Execution) -> Arc<Live> {
        let id = execution.execution_id.clone();
        let live = Live::new(owner, execution, CancellationToken::new());
        let followed = Arc::downgrade(&live);
        tokio::spawn(async move {
            tokio::time::sleep(FOLLOW_EVERY).await;
            while let Some(live) = followed.upgrade() {
                match self.stored_execution(&live.owner, &id).await {
                    Ok(now) if now.status.is_final() => return live.finish(now, None),
                    Err(error) if error.kind == ErrorKind::NotFound => {
                        return live.finish(live.now().refused(&error), Some(error));
                    }
                    _ => tokio::time::sleep(FOLLOW_EVERY).await,
                }
            }
        });
        live
    }

    /// It is final, unless another replica is at work on it.
    async fn stored_execution(&self, owner: &str, id: &str) -> Result<Execution, Error> {
        // Asked first, since the lease is given up only once the result is stored.
        let is_under_way = self.is_leased(&name_for("run", &[id])).await?;
        let record = self.store().await?.execution(owner, id).await?;
        let record = record.ok_or_else(|| {
            Error::new(
                ErrorKind::NotFound,
                "you have no execution with that id",
                "Results are kept for limits.keep_results_days.",
            )
        })?;
        let mut execution: Execution = serde_json::from_str(&record).map_err(StoreError::from)?;
        if !execution.status.is_final() && !is_under_way {
            let lost = Error::new(
                ErrorKind::Internal,
                "The server stopped before this run had ended",
                "It may have had effects, so it was not repeated.",
            );
            execution = Execution { finished_at: None, ..execution.refused(&lost) };
        }
        Ok(execution)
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
        let blobs = self.store().await?.blobs();
        blobs.fetch(hash).await?;
        Ok((blobs.open(hash)?, size))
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
        tokio::join!(self.leave(), self.close_drivers());
    }

    pub fn is_draining(&self) -> bool {
        self.queue.is_closed() || self.chats.is_closed()
    }
}
