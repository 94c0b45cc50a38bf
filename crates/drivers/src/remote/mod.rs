//! A remote sandbox is one that the host cannot look into: in a container, in a pod or on
//! another machine.
//!
//! Beside its guest runs a sidecar, which scripts cannot signal. The sidecar places the files that
//! must stay read-only, and measures the sandbox for the host.

mod counters;
mod files;
mod observe;
mod pool;

use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use skillpen_guest::{Boundary, Peer, Sample, SampleRequest};
use skillpen_sandbox::{
    Enforcement, Level, LevelSource, Limits, Mount, Receipt, Resource, SCRATCH, SandboxError, Usage,
};

use self::counters::Counters;
pub(crate) use self::pool::Pool;
use crate::watchdog::{Budget, Watchdog, overfills};
use crate::{CgroupUse, value};

/// The container, the pod or the machine itself. Dropping it ends it, though perhaps not at once.
#[async_trait]
pub(crate) trait Instance: Send + Sync {
    async fn suspend(&self) {}

    async fn wake(&self) -> Result<(), SandboxError> {
        Ok(())
    }

    /// Asked once the sidecar has gone, or a pod's guest.
    async fn ran_out_of_memory(&self) -> bool {
        false
    }

    async fn end(&self);
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum InstanceKind {
    /// It was asked for limits, a read-only root and no network, which can be seen from inside.
    Container,
    /// The sidecar has a container of its own, so only the guest sees the mounts and the cgroup
    /// that scripts get. The driver has probed the network.
    Pod,
    Vm,
}

/// An image's `/var/tmp` is no link to `/tmp`, as the native root's is.
pub(crate) fn scratch_folders() -> impl Iterator<Item = String> {
    SCRATCH.into_iter().chain(["/var/tmp"]).map(str::to_owned)
}

/// gVisor's own kernel counts too, and dies whole at these. The watchdog holds the real ones.
pub(crate) fn with_gvisor_overhead(limits: Limits) -> Limits {
    Limits {
        memory_bytes: limits.memory_bytes + limits.memory_bytes / 2 + (384 << 20),
        processes: limits.processes.saturating_mul(8).saturating_add(256),
        cpus: limits.cpus.max(1.0),
        ..limits
    }
}

/// What a driver has started.
pub(crate) struct Launched {
    pub driver: &'static str,
    pub level: Level,
    pub level_source: LevelSource,
    pub kind: InstanceKind,
    pub cgroups: CgroupUse,
    pub limits: Limits,
    /// The guest's program inside.
    pub program: String,
    /// The folders that scripts can write to, and that count as scratch.
    pub scratch: Vec<String>,
    /// Mounts that scripts can write to.
    pub writable: Vec<String>,
    /// Between the watchdog's looks.
    pub pace: Duration,
    pub guest: Peer,
    pub sidecar: Peer,
    pub instance: Box<dyn Instance>,
}

/// Confined and observed, and not yet given its files.
pub(crate) struct RemoteSandbox {
    launched: Launched,
    receipt: Receipt,
    user: u32,
    counters: Counters,
    /// What a pod's guest last told of its cgroup. A script can stop its guest, so the watchdog
    /// never waits for this.
    told: Mutex<Vec<String>>,
    watchdog: Watchdog,
    /// What was in use before any script ran.
    start: Sample,
    usage: Mutex<Usage>,
    to_hand_back: Vec<Mount>,
}

impl RemoteSandbox {
    pub fn sidecar(&self) -> &Peer {
        &self.launched.sidecar
    }

    fn is_gvisor(&self) -> bool {
        self.launched.kind != InstanceKind::Vm && self.receipt.level == Level::UserKernel
    }

    /// What is in use beyond `start`.
    async fn look(&self) -> Option<Sample> {
        let Launched { scratch, limits, sidecar, .. } = &self.launched;
        let is_watched = self.receipt.memory == Enforcement::Watchdog;
        let is_pod = self.launched.kind == InstanceKind::Pod;
        let look = SampleRequest {
            scratch: scratch.clone(),
            user: Some(self.user),
            exact_above: is_watched.then_some(limits.memory_bytes + self.start.scratch_bytes),
            files: if self.is_gvisor() {
                vec!["/proc/meminfo".into()]
            } else if is_pod {
                Vec::new()
            } else {
                self.counters.files()
            },
        };
        let report = sidecar.look(look).await.ok()?;
        let mut sample = report.sample;
        let counted = if self.is_gvisor() {
            // It tells no process's share, and this figure has the files in it.
            let anonymous =
                value(&report.files[0], "AnonPages:")?.strip_suffix(" kB")?.parse::<u64>().ok()?
                    << 10;
            sample.resident_bytes =
                anonymous.saturating_sub(sample.scratch_bytes + self.start.resident_bytes);
            Usage::default()
        } else if is_pod {
            Usage { cpu_time: None, ..self.counters.usage(&self.told.lock()) }
        } else {
            self.counters.usage(&report.files)
        };
        sample.cpu_time =
            counted.cpu_time.unwrap_or(sample.cpu_time).saturating_sub(self.start.cpu_time);
        sample.scratch_bytes = sample.scratch_bytes.saturating_sub(self.start.scratch_bytes);
        sample.scratch_entries = sample.scratch_entries.saturating_sub(self.start.scratch_entries);

        let seen = self.watchdog.record(&sample, None);
        let is_full = sample.scratch_is_full || overfills(&sample, limits.scratch_bytes);
        *self.usage.lock() = Usage {
            cpu_time: Some(seen.cpu_time),
            memory_peak_bytes: counted.memory_peak_bytes.or(seen.memory_bytes),
            reached: counted.reached.or(is_full.then_some(Resource::Scratch)),
        };
        Some(sample)
    }

    /// Tells whether the guest is still there, in a pod.
    async fn hear_guest(&self) -> bool {
        if self.launched.kind != InstanceKind::Pod {
            return true;
        }
        let look = SampleRequest { files: self.counters.files(), ..SampleRequest::default() };
        self.launched.guest.look(look).await.map(|report| *self.told.lock() = report.files).is_ok()
    }
}

#[async_trait]
impl Boundary for RemoteSandbox {
    fn receipt(&self) -> Receipt {
        self.receipt.clone()
    }

    async fn exceeded(&self, timeout: Duration) -> Resource {
        let budget = Budget::of(&self.receipt, &self.launched.limits, timeout);
        self.watchdog.watch(budget, || self.look()).await
    }

    fn usage(&self) -> Usage {
        *self.usage.lock()
    }

    async fn measure(&self) {
        let has_guest = self.hear_guest().await;
        let is_whole = self.look().await.is_some() && has_guest;
        if !is_whole && self.launched.instance.ran_out_of_memory().await {
            self.usage.lock().reached = Some(Resource::Memory);
        }
    }

    async fn suspend(&self) {
        self.launched.instance.suspend().await;
    }

    async fn wake(&self) -> Result<(), SandboxError> {
        self.launched.instance.wake().await
    }

    async fn hand_back(&self, most_bytes: u64) -> Result<(), SandboxError> {
        let Launched { guest, program, .. } = &self.launched;
        for Mount { source, target, .. } in &self.to_hand_back {
            guest.fetch_tree(program, &target.to_string_lossy(), source, most_bytes).await?;
        }
        Ok(())
    }

    async fn stop(self: Box<Self>) {
        self.launched.instance.end().await;
    }
}
