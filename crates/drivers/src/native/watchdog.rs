//! Measures a sandbox from outside, through its own `/proc`, where no cgroup does.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rustix::fs::{Dir, Mode, OFlags, fstatfs, openat};
use skillpen_sandbox::Resource;

use super::observe::value;

const INTERVAL: Duration = Duration::from_millis(20);
/// Looks come ever more seldom, up to this, while nothing uses the processor.
const IDLE_INTERVAL: Duration = Duration::from_millis(200);
/// `/proc` counts time in hundredths of a second on every architecture that we build for.
const TICK: Duration = Duration::from_millis(10);

pub(super) struct Watchdog {
    root: OwnedFd,
    most: Mutex<Seen>,
}

/// The most that was seen at one time.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Seen {
    /// `None` for a run that ended before the first look.
    pub memory_bytes: Option<u64>,
    pub cpu_time: Duration,
    pub threads: u64,
}

#[derive(Default)]
struct Sample {
    pids: Vec<String>,
    resident_bytes: u64,
    ticks: u32,
    threads: u64,
}

impl Watchdog {
    pub fn new(root: OwnedFd) -> Self {
        Self { root, most: Mutex::default() }
    }

    pub async fn watch(&self, memory_limit: Option<u64>, cpu_budget: Option<Duration>) -> Resource {
        // A sandbox may outlast many runs, each with a budget of its own.
        let (mut ticks, mut pause) = (self.sample().ticks, INTERVAL);
        let cpu_budget = cpu_budget.map(|budget| budget + TICK * ticks);
        loop {
            tokio::time::sleep(pause).await;
            let sample = self.sample();
            let is_idle = std::mem::replace(&mut ticks, sample.ticks) == sample.ticks;
            pause = if is_idle { (pause + pause / 16).min(IDLE_INTERVAL) } else { INTERVAL };
            let files = self.scratch_bytes();
            let mut memory = sample.resident_bytes + files;
            // Forked processes share pages. Counting each once is slow, so it waits until needed.
            if memory_limit.is_some_and(|limit| memory > limit) {
                memory = sample.pids.iter().map(|pid| self.own_share(pid)).sum::<u64>() + files;
            }
            let seen = self.record(&sample, Some(memory));
            if memory_limit.is_some_and(|limit| memory > limit) {
                return Resource::Memory;
            }
            if cpu_budget.is_some_and(|budget| seen.cpu_time > budget) {
                return Resource::Cpu;
            }
        }
    }

    pub fn look_again(&self) -> Seen {
        self.record(&self.sample(), None)
    }

    pub fn scratch_is_full(&self) -> bool {
        fstatfs(&self.root).is_ok_and(|space| space.f_bfree == 0 || space.f_ffree == 0)
    }

    fn scratch_bytes(&self) -> u64 {
        fstatfs(&self.root)
            .map_or(0, |space| (space.f_blocks - space.f_bfree) * space.f_bsize as u64)
    }

    fn record(&self, sample: &Sample, memory: Option<u64>) -> Seen {
        let mut most = self.most.lock().unwrap_or_else(PoisonError::into_inner);
        most.memory_bytes = most.memory_bytes.max(memory);
        most.cpu_time = most.cpu_time.max(TICK * sample.ticks);
        most.threads = most.threads.max(sample.threads);
        *most
    }

    fn sample(&self) -> Sample {
        let mut sample = Sample::default();
        for pid in self.ids_in("proc") {
            // A process may end between the listing and the reading.
            let Ok(stat) = self.read(&format!("proc/{pid}/stat")) else { continue };
            // Numbered as in proc_pid_stat(5); the name, field 2, may hold spaces.
            let fields: Vec<_> = stat.rsplit(')').next().unwrap_or("").split_whitespace().collect();
            let field = |number: usize| {
                fields.get(number - 3).and_then(|text| text.parse::<u64>().ok()).unwrap_or(0)
            };
            sample.ticks += (14..=17).map(field).sum::<u64>() as u32;
            sample.threads += field(20);
            // A first thread that has ended shows no memory, though its siblings still hold it.
            let last_thread =
                (field(24) == 0).then(|| self.ids_in(&format!("proc/{pid}/task")).pop()).flatten();
            let pid = last_thread.unwrap_or(pid);
            sample.resident_bytes += self.resident(&pid);
            sample.pids.push(pid);
        }
        sample
    }

    fn resident(&self, pid: &str) -> u64 {
        self.kilobytes(&format!("proc/{pid}/status"), &["RssAnon:", "RssShmem:", "VmSwap:"])
            .unwrap_or(0)
    }

    fn own_share(&self, pid: &str) -> u64 {
        self.kilobytes(
            &format!("proc/{pid}/smaps_rollup"),
            &["Pss_Anon:", "Pss_Shmem:", "SwapPss:"],
        )
        .unwrap_or_else(|| self.resident(pid))
    }

    /// The sum of some rows of a table in kilobytes, as bytes.
    fn kilobytes(&self, path: &str, keys: &[&str]) -> Option<u64> {
        let table = self.read(path).ok()?;
        keys.iter()
            .map(|key| Some(value(&table, key)?.strip_suffix(" kB")?.parse::<u64>().ok()? << 10))
            .sum()
    }

    fn ids_in(&self, folder: &str) -> Vec<String> {
        let entries = self
            .open(folder)
            .and_then(|folder| Ok(Dir::new(folder)?))
            .into_iter()
            .flatten()
            .flatten();
        let names = entries.filter_map(|entry| entry.file_name().to_str().ok().map(str::to_owned));
        names.filter(|name| name.bytes().all(|byte| byte.is_ascii_digit())).collect()
    }

    /// Lossy, since a process chooses its own name and could otherwise hide behind a bad byte.
    fn read(&self, path: &str) -> io::Result<String> {
        let mut bytes = Vec::with_capacity(2048);
        io::Read::read_to_end(&mut self.open(path)?, &mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn open(&self, path: &str) -> io::Result<File> {
        Ok(openat(&self.root, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?.into())
    }
}
