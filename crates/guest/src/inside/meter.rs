//! Measures a sandbox through its own `/proc`: from the host by its root, or by its sidecar.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::fs::{Dir, Mode, OFlags, fstat, fstatfs, openat};

use crate::protocol::{Sample, SampleReport, SampleRequest};

/// `/proc` counts time in hundredths of a second on every architecture that we build for.
const TICK: Duration = Duration::from_millis(10);
const LONGEST_FILE: u64 = 64 << 10;

pub struct Meter {
    root: OwnedFd,
}

impl Meter {
    pub fn new(root: OwnedFd) -> Self {
        Self { root }
    }

    pub fn look(&self, look: &SampleRequest) -> SampleReport {
        let mut sample = self.scratch(&look.scratch);
        let pids = self.add_processes(&mut sample, look.user);
        if look.exact_above.is_some_and(|most| sample.resident_bytes + sample.scratch_bytes > most)
        {
            sample.resident_bytes = pids.iter().map(|pid| self.own_share(pid)).sum();
        }
        let files = look.files.iter().map(|path| self.read(path).unwrap_or_default());
        SampleReport { sample, files: files.collect() }
    }

    pub fn scratch(&self, folders: &[String]) -> Sample {
        let (mut sample, mut devices) = (Sample::default(), HashSet::new());
        for folder in folders.iter().flat_map(|folder| self.open_with(folder, OFlags::PATH)) {
            let is_new = fstat(&folder).is_ok_and(|found| devices.insert(found.st_dev));
            if let (true, Ok(space)) = (is_new, fstatfs(&folder)) {
                sample.scratch_bytes += (space.f_blocks - space.f_bfree) * space.f_bsize as u64;
                sample.scratch_entries += space.f_files - space.f_ffree;
                sample.scratch_is_full |= space.f_blocks > 0 && space.f_bfree == 0
                    || space.f_files > 0 && space.f_ffree == 0;
            }
        }
        sample
    }

    /// Returns a thread of each.
    fn add_processes(&self, sample: &mut Sample, user: Option<u32>) -> Vec<String> {
        let (mut pids, own) = (Vec::new(), std::process::id().to_string());
        let counts = |pid: &String| {
            let status = || self.read(&format!("proc/{pid}/status")).ok();
            user.is_none_or(|user| {
                *pid != own
                    && status().and_then(|status| number(&status, "Uid:")) == Some(user.into())
            })
        };
        for pid in self.ids_in("proc").into_iter().filter(counts) {
            // A process may end between the listing and the reading.
            let Ok(stat) = self.read(&format!("proc/{pid}/stat")) else { continue };
            // Numbered as in proc_pid_stat(5); the name, field 2, may hold spaces.
            let fields: Vec<_> = stat.rsplit(')').next().unwrap_or("").split_whitespace().collect();
            let field = |number: usize| {
                fields.get(number - 3).and_then(|text| text.parse::<u64>().ok()).unwrap_or(0)
            };
            sample.cpu_time += TICK * (14..=17).map(field).sum::<u64>() as u32;
            sample.threads += field(20);
            // A first thread that has ended shows no memory, though its siblings still hold it.
            let last_thread =
                (field(24) == 0).then(|| self.ids_in(&format!("proc/{pid}/task")).pop()).flatten();
            let pid = last_thread.unwrap_or(pid);
            sample.resident_bytes += self.resident(&pid);
            pids.push(pid);
        }
        pids
    }

    fn resident(&self, pid: &str) -> u64 {
        self.kilobytes(&format!("proc/{pid}/status"), &["RssAnon:", "RssShmem:", "VmSwap:"])
            .unwrap_or(0)
    }

    fn own_share(&self, pid: &str) -> u64 {
        let (file, keys) =
            (format!("proc/{pid}/smaps_rollup"), ["Pss_Anon:", "Pss_Shmem:", "SwapPss:"]);
        self.kilobytes(&file, &keys).unwrap_or_else(|| self.resident(pid))
    }

    /// The sum of some rows of a table in kilobytes, as bytes.
    fn kilobytes(&self, path: &str, keys: &[&str]) -> Option<u64> {
        let table = self.read(path).ok()?;
        keys.iter().map(|key| Some(number(&table, key)? << 10)).sum()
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
        self.open(path)?.take(LONGEST_FILE).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn open(&self, path: &str) -> io::Result<File> {
        Ok(self.open_with(path, OFlags::RDONLY)?.into())
    }

    fn open_with(&self, path: &str, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        openat(&self.root, format!("./{path}"), flags | OFlags::CLOEXEC, Mode::empty())
    }
}

fn number(table: &str, key: &str) -> Option<u64> {
    table.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}
