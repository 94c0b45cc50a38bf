//! Holds a sandbox to the limits that no kernel does, by looking often.

use std::time::Duration;

use parking_lot::Mutex;
use skillpen_guest::Sample;
use skillpen_sandbox::{Enforcement, Limits, Receipt, Resource};

/// Looks come ever more seldom, down to this share of the pace, while nothing uses the processor.
const IDLE_SLOWDOWN: u32 = 10;
/// What each file and folder is taken to cost.
const PAGE: u64 = 4096;

pub(crate) struct Watchdog {
    pace: Duration,
    most: Mutex<Seen>,
}

pub(crate) struct Budget {
    pub memory_bytes: Option<u64>,
    pub cpu_time: Option<Duration>,
    pub threads: Option<u64>,
    pub scratch_bytes: Option<u64>,
}

/// The most that was seen at one time.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Seen {
    /// `None` for a run that ended before the first look.
    pub memory_bytes: Option<u64>,
    pub cpu_time: Duration,
    pub threads: u64,
}

impl Budget {
    /// What the receipt leaves to the watchdog, and the sum of the scratch folders.
    pub fn of(receipt: &Receipt, limits: &Limits, timeout: Duration) -> Self {
        let watched = |by: Enforcement| by == Enforcement::Watchdog;
        Self {
            memory_bytes: watched(receipt.memory).then_some(limits.memory_bytes),
            cpu_time: watched(receipt.cpu).then(|| timeout.mul_f64(limits.cpus)),
            threads: watched(receipt.processes).then_some(with_guest(limits)),
            scratch_bytes: Some(limits.scratch_bytes),
        }
    }
}

/// The process limit, with room for the guest.
pub(crate) fn with_guest(limits: &Limits) -> u64 {
    u64::from(limits.processes) + 1
}

pub(crate) fn overfills(sample: &Sample, scratch_bytes: u64) -> bool {
    sample.scratch_bytes > scratch_bytes || sample.scratch_entries > scratch_bytes / PAGE
}

impl Watchdog {
    pub fn new(pace: Duration) -> Self {
        Self { pace, most: Mutex::default() }
    }

    /// `look` gives `None` while the sandbox does not answer.
    pub async fn watch<F: Future<Output = Option<Sample>>>(
        &self,
        budget: Budget,
        look: impl Fn() -> F,
    ) -> Resource {
        // A sandbox may outlast many runs, each with a budget of its own.
        let start = if budget.cpu_time.is_some() { look().await } else { None };
        let (mut spent, mut pause) = (start.unwrap_or_default().cpu_time, self.pace);
        let cpu_budget = budget.cpu_time.map(|time| time + spent);
        loop {
            tokio::time::sleep(pause).await;
            let Some(sample) = look().await else { continue };
            let is_idle = std::mem::replace(&mut spent, sample.cpu_time) == sample.cpu_time;
            pause = if is_idle {
                (pause + pause / 16).min(self.pace * IDLE_SLOWDOWN)
            } else {
                self.pace
            };
            let memory = sample.resident_bytes + sample.scratch_bytes;
            let seen = self.record(&sample, Some(memory));
            let passed = [
                (Resource::Memory, budget.memory_bytes.map(|most| memory > most)),
                (Resource::Cpu, cpu_budget.map(|most| seen.cpu_time > most)),
                (Resource::Processes, budget.threads.map(|most| sample.threads > most)),
                (Resource::Scratch, budget.scratch_bytes.map(|most| overfills(&sample, most))),
            ];
            if let Some((resource, _)) =
                passed.into_iter().find(|(_, is_past)| *is_past == Some(true))
            {
                return resource;
            }
        }
    }

    pub fn record(&self, sample: &Sample, memory: Option<u64>) -> Seen {
        let mut most = self.most.lock();
        most.memory_bytes = most.memory_bytes.max(memory);
        most.cpu_time = most.cpu_time.max(sample.cpu_time);
        most.threads = most.threads.max(sample.threads);
        *most
    }
}
