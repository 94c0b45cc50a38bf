//! Containers or pods that are started ahead, in the shapes that were asked for last.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use skillpen_guest::Boundary;
use skillpen_sandbox::{Mount, Sandbox, SandboxError, SandboxSpec};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::RemoteSandbox;

/// Starting a container keeps a core busy, which the run that has just begun needs more.
const HEAD_START: Duration = Duration::from_millis(100);

/// A shape is all of a spec that has to be known at the launch.
pub(crate) struct Pool<Shape> {
    most: usize,
    spares: Mutex<VecDeque<Spare<Shape>>>,
    closed: CancellationToken,
    endings: TaskTracker,
}

struct Spare<Shape> {
    shape: Shape,
    wanted: CancellationToken,
    started: JoinHandle<Option<RemoteSandbox>>,
}

impl<Shape: Clone + PartialEq> Pool<Shape> {
    pub fn new(most: usize) -> Self {
        Self {
            most,
            spares: Mutex::default(),
            closed: CancellationToken::new(),
            endings: TaskTracker::new(),
        }
    }

    /// Fills a spare of this shape, if there is one, and leaves `next` as a spare in any case.
    pub async fn draw(
        &self,
        shape: &Shape,
        next: impl Future<Output = Result<RemoteSandbox, SandboxError>> + Send + 'static,
        spec: &SandboxSpec,
        copies: &[&Mount],
    ) -> Option<Box<dyn Sandbox>> {
        let spare = self.take(shape);
        self.refill(shape, next);
        // The engine may have been restarted since, or the pod evicted.
        spare.await?.fill(spec, copies).await.ok()
    }

    fn take(&self, shape: &Shape) -> impl Future<Output = Option<RemoteSandbox>> + use<Shape> {
        let mut spares = self.spares.lock();
        let spare =
            spares.iter().position(|spare| spare.shape == *shape).and_then(|at| spares.remove(at));
        async {
            let spare = spare?;
            spare.wanted.cancel();
            spare.started.await.ok()?
        }
    }

    fn refill(
        &self,
        shape: &Shape,
        launch: impl Future<Output = Result<RemoteSandbox, SandboxError>> + Send + 'static,
    ) {
        if self.most == 0 {
            return;
        }
        let (wanted, closed) = (self.closed.child_token(), self.closed.clone());
        let hurry = wanted.clone();
        let started = tokio::spawn(async move {
            hurry.run_until_cancelled(tokio::time::sleep(HEAD_START)).await;
            if closed.is_cancelled() { None } else { launch.await.ok() }
        });
        self.spares.lock().push_back(Spare { shape: shape.clone(), wanted, started });
        self.trim(self.most);
    }

    pub async fn close(&self) {
        self.closed.cancel();
        self.trim(0);
        self.endings.close();
        self.endings.wait().await;
    }

    fn trim(&self, most: usize) {
        let mut spares = self.spares.lock();
        let excess = spares.len().saturating_sub(most);
        for spare in spares.drain(..excess) {
            self.endings.spawn(async {
                if let Ok(Some(remote)) = spare.started.await {
                    Box::new(remote).stop().await;
                }
            });
        }
    }
}
