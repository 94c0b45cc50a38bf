//! Containers that are started ahead, in the shapes that were asked for last.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skillpen_guest::Boundary;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::container::Shape;
use super::engine::Engine;
use crate::kept::Kept;
use crate::lock;

/// Starting a container keeps a core busy, which the run that has just begun needs more.
const HEAD_START: Duration = Duration::from_millis(100);

pub(super) struct Pool {
    most: usize,
    spares: Mutex<VecDeque<Spare>>,
    closed: CancellationToken,
    endings: TaskTracker,
}

struct Spare {
    shape: Shape,
    wanted: CancellationToken,
    started: JoinHandle<Option<Kept>>,
}

impl Pool {
    pub fn new(most: usize) -> Self {
        Self {
            most,
            spares: Mutex::default(),
            closed: CancellationToken::new(),
            endings: TaskTracker::new(),
        }
    }

    pub fn take(&self, shape: &Shape) -> impl Future<Output = Option<Kept>> + use<> {
        let mut spares = lock(&self.spares);
        let spare =
            spares.iter().position(|spare| spare.shape == *shape).and_then(|at| spares.remove(at));
        async {
            let spare = spare?;
            spare.wanted.cancel();
            spare.started.await.ok()?
        }
    }

    pub fn refill(&self, engine: &Arc<Engine>, shape: &Shape) {
        if self.most == 0 {
            return;
        }
        let (wanted, closed) = (self.closed.child_token(), self.closed.clone());
        let (engine, own_shape, hurry) = (engine.clone(), shape.clone(), wanted.clone());
        let started = tokio::spawn(async move {
            hurry.run_until_cancelled(tokio::time::sleep(HEAD_START)).await;
            if closed.is_cancelled() { None } else { engine.launch(&own_shape).await.ok() }
        });
        lock(&self.spares).push_back(Spare { shape: shape.clone(), wanted, started });
        self.trim(self.most);
    }

    pub async fn close(&self) {
        self.closed.cancel();
        self.trim(0);
        self.endings.close();
        self.endings.wait().await;
    }

    fn trim(&self, most: usize) {
        let mut spares = lock(&self.spares);
        let excess = spares.len().saturating_sub(most);
        for spare in spares.drain(..excess) {
            self.endings.spawn(async {
                if let Ok(Some(kept)) = spare.started.await {
                    Box::new(kept).stop().await;
                }
            });
        }
    }
}
