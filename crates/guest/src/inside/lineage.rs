//! Tells whose descendant a process is. A daemon leaves its parent, its group and its session, but
//! keeps its resource limits, so the one on file locks, which Linux ignores, serves as a mark.

use std::{fs, io};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};

use crate::protocol::CallId;

/// High enough to be no limit to a program that does read it.
const FIRST_MARK: u64 = 1 << 30;

/// Marks the processes that `spawn` starts.
pub(super) fn marked<T>(run: CallId, spawn: impl FnOnce() -> T) -> T {
    let usual = getrlimit(Resource::Locks);
    // Without the mark, a run is still known by its process group.
    let _ = setrlimit(Resource::Locks, Rlimit { current: Some(FIRST_MARK + run), ..usual });
    let spawned = spawn();
    let _ = setrlimit(Resource::Locks, usual);
    spawned
}

pub(super) fn of(run: CallId) -> impl Iterator<Item = Pid> {
    let mark = (FIRST_MARK + run).to_string();
    others().filter(move |pid| {
        let limits = read(*pid, "limits").unwrap_or_default();
        limits
            .lines()
            .find_map(|line| line.strip_prefix("Max file locks")?.split_whitespace().next())
            == Some(&mark)
    })
}

/// Every process of the sandbox but the guest and its sidecar.
pub(super) fn others() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
        .filter(|pid| *pid != rustix::process::getpid() && is_in_reach(*pid))
}

pub(super) fn is_in_reach(pid: Pid) -> bool {
    rustix::process::test_kill_process(pid).is_ok()
}

pub(super) fn read(pid: Pid, file: &str) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(format!("/proc/{}/{file}", pid.as_raw_pid()))?)
        .into_owned())
}
