//! A running native sandbox, as the host sees it from outside.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use skillpen_guest::Boundary;
use skillpen_jail::Init;
use skillpen_sandbox::{Enforcement, Limits, Receipt, Resource, Usage};

use super::cgroup::{self, Cgroup, Parents};
use super::watchdog::Watchdog;

/// The fields are dropped in order: the processes, then their cgroups, then those above.
pub(super) struct NativeBoundary {
    _init: Init,
    watchdog: Watchdog,
    cgroup: Cgroup,
    _parents: Arc<Parents>,
    receipt: Receipt,
    limits: Limits,
}

impl NativeBoundary {
    pub fn new(
        init: Init,
        cgroup: Cgroup,
        parents: Arc<Parents>,
        root: OwnedFd,
        receipt: Receipt,
        limits: Limits,
    ) -> Self {
        Self {
            _init: init,
            watchdog: Watchdog::new(root),
            cgroup,
            _parents: parents,
            receipt,
            limits,
        }
    }

    fn is_watched(&self) -> bool {
        !self.cgroup.enforcement().is_complete()
    }
}

#[async_trait]
impl Boundary for NativeBoundary {
    fn receipt(&self) -> Receipt {
        self.receipt.clone()
    }

    async fn exceeded(&self, timeout: Duration) -> Resource {
        if !self.is_watched() {
            return std::future::pending().await;
        }
        let watched = |by: Enforcement| by == Enforcement::Watchdog;
        let memory = watched(self.receipt.memory).then_some(self.limits.memory_bytes);
        let cpu_time = watched(self.receipt.cpu).then(|| timeout.mul_f64(self.limits.cpus));
        self.watchdog.watch(memory, cpu_time).await
    }

    fn usage(&self) -> Usage {
        let seen = if self.is_watched() { self.watchdog.look_again() } else { Default::default() };
        // The process that was refused may have ended before any look.
        let at_process_limit = self.receipt.processes == Enforcement::Rlimit
            && seen.threads + 1 >= cgroup::with_guest(&self.limits);
        let reached = if self.cgroup.out_of_memory() {
            Some(Resource::Memory)
        } else if self.cgroup.refused_a_process() || at_process_limit {
            Some(Resource::Processes)
        } else {
            self.watchdog.scratch_is_full().then_some(Resource::Scratch)
        };
        Usage {
            cpu_time: self.cgroup.cpu_time().or(self.is_watched().then_some(seen.cpu_time)),
            memory_peak_bytes: self.cgroup.memory_peak().or(seen.memory_bytes),
            reached,
        }
    }

    fn set_background(&self, background: bool) {
        self.cgroup.set_background(background);
    }

    async fn stop(self: Box<Self>) {
        drop(self);
    }
}
