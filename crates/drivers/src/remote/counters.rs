//! A container's cgroup, as its sidecar sees it. An engine may accept a limit and not set it.

use std::time::Duration;

use skillpen_sandbox::{Enforcement, Limits, Resource, Usage};

use crate::value;
use crate::watchdog::with_guest;

/// Memory, processes, the processor's quota and its period: in v2, and then in v1.
const LIMITS: [[&str; 4]; 2] = [
    ["memory.max", "pids.max", "cpu.max", "cpu.max"],
    [
        "memory/memory.limit_in_bytes",
        "pids/pids.max",
        "cpu/cpu.cfs_quota_us",
        "cpu/cpu.cfs_period_us",
    ],
];
/// Time spent, the peak of memory, kills for memory, and refused processes.
const COUNTS: [[&str; 4]; 2] = [
    ["cpu.stat", "memory.peak", "memory.events", "pids.events"],
    [
        "cpuacct/cpuacct.usage",
        "memory/memory.max_usage_in_bytes",
        "memory/memory.oom_control",
        "pids/pids.events",
    ],
];

/// Which limits the cgroup holds.
#[derive(Default)]
pub(super) struct Counters {
    is_v1: bool,
    memory: bool,
    processes: bool,
    cpu: bool,
}

fn in_full(file: &&str) -> String {
    format!("/sys/fs/cgroup/{file}")
}

impl Counters {
    pub fn limit_files() -> Vec<String> {
        LIMITS.as_flattened().iter().map(in_full).collect()
    }

    /// `texts` are those of [`Self::limit_files`].
    pub fn of(texts: &[String], limits: &Limits) -> Self {
        let is_v1 = texts[..4].iter().all(String::is_empty);
        let texts = &texts[if is_v1 { 4 } else { 0 }..];
        let first = |at: usize| texts[at].split_whitespace().next()?.parse::<u64>().ok();
        let period =
            texts[3].split_whitespace().last().and_then(|period| period.parse::<f64>().ok());
        let share = first(2).zip(period).map(|(quota, period)| quota as f64 / period);
        Self {
            is_v1,
            memory: first(0).is_some_and(|most| most <= limits.memory_bytes),
            // One more for the sidecar.
            processes: first(1).is_some_and(|most| most <= with_guest(limits) + 1),
            cpu: share.is_some_and(|share| share <= limits.cpus + 0.01),
        }
    }

    /// Of memory, processes and the processor.
    pub fn enforcement(&self) -> [Enforcement; 3] {
        [self.memory, self.processes, self.cpu]
            .map(|holds| if holds { Enforcement::Cgroup } else { Enforcement::Watchdog })
    }

    pub fn files(&self) -> Vec<String> {
        let has_any = self.memory || self.processes || self.cpu;
        COUNTS[usize::from(self.is_v1)].iter().filter(|_| has_any).map(in_full).collect()
    }

    /// `texts` are those of [`Self::files`].
    pub fn usage(&self, texts: &[String]) -> Usage {
        let number = |holds: bool, at: usize, key: &str| {
            value(texts.get(at).filter(|_| holds)?, key)?.parse::<u64>().ok()
        };
        let reached = [
            (Resource::Memory, number(self.memory, 2, "oom_kill ")),
            (Resource::Processes, number(self.processes, 3, "max ")),
        ];
        Usage {
            cpu_time: match self.is_v1 {
                true => number(self.cpu, 0, "").map(Duration::from_nanos),
                false => number(self.cpu, 0, "usage_usec ").map(Duration::from_micros),
            },
            memory_peak_bytes: number(self.memory, 1, ""),
            reached: reached
                .into_iter()
                .find(|(_, count)| *count > Some(0))
                .map(|(resource, _)| resource),
        }
    }
}
