//! Asks the kernel what is in force for a new sandbox. The receipt comes from here alone.

use std::fs;

use rustix::process::Pid;
use skillpen_jail::{Bounds, NAMESPACES, Report};
use skillpen_sandbox::{Level, LevelSource, Receipt, SandboxError, SyscallFilter, WriteProtection};

use super::cgroup::Cgroup;
use super::hints::not_in_force;
use crate::value;

/// What a sandbox must differ from.
pub(super) struct HostState {
    namespaces: [u64; NAMESPACES.len()],
    /// A container's filter must not pass for ours.
    filters: u32,
}

impl HostState {
    pub fn read() -> std::io::Result<Self> {
        Ok(Self {
            namespaces: skillpen_jail::namespace_ids()?,
            filters: filters(&fs::read_to_string("/proc/self/status")?),
        })
    }
}

pub(super) fn receipt(
    driver: &'static str,
    init: Pid,
    host: &HostState,
    report: &Report,
    cgroup: &Cgroup,
    bounds: &Bounds,
) -> Result<Receipt, SandboxError> {
    let read = |file: &str| fs::read_to_string(format!("/proc/{}/{file}", init.as_raw_pid()));
    let require = |held: bool, what: &str| if held { Ok(()) } else { Err(not_in_force(what)) };

    for ((name, ours), theirs) in NAMESPACES.iter().zip(host.namespaces).zip(report.namespaces) {
        require(ours != theirs, &format!("its own {name} namespace"))?;
    }

    let status = read("status")?;
    let field = |name: &str| value(&status, name).unwrap_or("?");
    let has_root = |name: &str| field(name).split_whitespace().any(|id| matches!(id, "0" | "?"));
    require(!has_root("Uid:"), "a user other than root")?;
    // An ordinary user may belong to group 0, and cannot leave it.
    if rustix::process::geteuid().is_root() {
        require(!has_root("Gid:") && !has_root("Groups:"), "a group other than root's")?;
    }
    let none = |name: &str| u64::from_str_radix(field(name), 16) == Ok(0);
    require(
        ["CapInh:", "CapPrm:", "CapEff:", "CapBnd:"].into_iter().all(none),
        "an empty set of capabilities",
    )?;
    require(field("NoNewPrivs:") == "1", "the ban on new privileges")?;
    require(filters(&status) > host.filters, "a seccomp filter")?;

    require(cgroup.holds(&read("cgroup")?), "its cgroups")?;
    if let Some(most) = bounds.processes {
        let limits = read("limits")?;
        let hard = value(&limits, "Max processes")
            .and_then(|row| row.split_whitespace().nth(1)?.parse::<u64>().ok());
        require(hard.is_some_and(|hard| hard <= most), "a limit on processes")?;
    }

    let enforced = cgroup.enforcement();
    Ok(Receipt {
        driver: driver.into(),
        level: Level::SharedKernel,
        level_source: LevelSource::Observed,
        network: "none".into(),
        syscalls: SyscallFilter::Seccomp,
        filesystem: if report.landlock {
            WriteProtection::Landlock
        } else {
            WriteProtection::Mounts
        },
        memory: enforced.memory,
        processes: enforced.processes,
        cpu: enforced.cpu,
        refused_hosts: Vec::new(),
    })
}

fn filters(status: &str) -> u32 {
    value(status, "Seccomp_filters:").and_then(|count| count.parse().ok()).unwrap_or(0)
}
