//! Confines the guest, and has the sidecar see what is in force. The receipt comes from here alone.

use skillpen_guest::{Confinement, Peer, Sample, SampleRequest};
use skillpen_sandbox::{
    Enforcement, Level, PROVISIONED, Receipt, SandboxError, SyscallFilter, WriteProtection,
};

use super::counters::Counters;
use super::{InstanceKind, Launched, RemoteSandbox};
use crate::watchdog::{Watchdog, with_guest};
use crate::{CgroupUse, value};

/// gVisor's kernel has had this date of birth in every release.
const SIGNS_OF_GVISOR: [&str; 2] = ["Sun Jan 10 15:06:54 PST 2016", "gvisor"];

impl RemoteSandbox {
    /// Ends what was launched, unless all is as it must be.
    pub async fn seal(launched: Launched) -> Result<Self, SandboxError> {
        match observe(&launched).await {
            Ok((receipt, user, counters)) => Ok(Self {
                watchdog: Watchdog::new(launched.pace),
                launched,
                receipt,
                user,
                counters,
                told: Default::default(),
                start: Sample::default(),
                usage: Default::default(),
                to_hand_back: Vec::new(),
            }),
            Err(error) => {
                launched.instance.end().await;
                Err(error)
            }
        }
    }
}

async fn observe(launched: &Launched) -> Result<(Receipt, u32, Counters), SandboxError> {
    let Launched { driver, level, level_source, kind, ref limits, ref sidecar, .. } = *launched;
    let require = |held: bool, what: &str| match held {
        true => Ok(()),
        false => Err(SandboxError::unavailable(
            format!("the {driver} sandbox started without {what}, so nothing was run in it"),
            "docs/drivers.md says what each driver needs.",
        )),
    };
    let (is_container, is_pod) = (kind != InstanceKind::Vm, kind == InstanceKind::Pod);
    let names = ["self/status", "version", "net/route"].map(|name| format!("/proc/{name}"));
    // No script has run yet, so the guest can be trusted as far as its sidecar.
    let observer = if is_pod { &launched.guest } else { sidecar };
    let (texts, mut limit_texts) = tokio::try_join!(
        read(sidecar, names.to_vec()),
        read(observer, [Counters::limit_files(), vec!["/proc/self/mounts".into()]].concat()),
    )?;
    let (Some(mounts), [own_status, kernel, routes]) = (limit_texts.pop(), &texts[..]) else {
        unreachable!("the counts are checked")
    };

    let is_gvisor = SIGNS_OF_GVISOR.iter().any(|sign| kernel.contains(sign));
    let is_counted = is_container && !is_gvisor && launched.cgroups != CgroupUse::Off;
    let counters =
        if is_counted { Counters::of(&limit_texts, limits) } else { Counters::default() };
    let [memory, processes, cpu] = counters.enforcement();
    if launched.cgroups == CgroupUse::Required {
        require(
            [memory, processes, cpu] == [Enforcement::Cgroup; 3],
            "the cgroup limits that sandbox.cgroups requires",
        )?;
    }
    if is_container {
        require(is_read_only(&mounts, "/"), "a read-only root")?;
        if is_gvisor != (level == Level::UserKernel) {
            return Err(wrong_kernel(kind, is_gvisor));
        }
    }
    if kind == InstanceKind::Container {
        require(routes.lines().skip(1).all(|route| route.starts_with("lo\t")), "a closed network")?;
    }
    if is_pod {
        require(
            PROVISIONED.iter().all(|folder| is_read_only(&mounts, folder)),
            "read-only skills",
        )?;
        // A cluster's admission rules may add to a pod.
        if mounts.contains("/run/secrets/") {
            return Err(SandboxError::unavailable(
                "the cluster gave the pod a token, so nothing was run in it",
                "Exempt the sandboxes' namespace from whatever mounts below /var/run/secrets.",
            ));
        }
    }

    let confinement = Confinement {
        writable: [&launched.scratch[..], &launched.writable].concat(),
        // Only so that a burst of forks cannot outrun the watchdog. Containers may share the user.
        processes: (!is_container).then_some(2 * with_guest(limits) + 64),
        visible_memory_only: memory == Enforcement::Watchdog,
        sidecar: first_number(own_status, "Pid:").unwrap_or(0),
    };
    let confined = launched.guest.confine(confinement).await?;
    let status = read(sidecar, vec![format!("/proc/{}/status", confined.pid)]).await?.concat();
    let user = first_number(&status, "Uid:").unwrap_or(0);
    let is_empty =
        |set: &&str| value(&status, set).is_some_and(|bits| u64::from_str_radix(bits, 16) == Ok(0));
    require(user != 0, "a user other than root")?;
    require(["CapPrm:", "CapEff:"].iter().all(is_empty), "an empty set of capabilities")?;
    require(is_gvisor || value(&status, "NoNewPrivs:") == Some("1"), "the ban on new privileges")?;
    require(value(&status, "Seccomp:") == Some("2"), "a seccomp filter")?;
    let has_own_user = first_number(own_status, "Uid:") != Some(user);
    require(
        !confined.can_signal_sidecar && (has_own_user || confined.landlock),
        "a second user, or else the Landlock of Linux 6.12",
    )?;

    let filesystem = match confined.landlock {
        true => WriteProtection::Landlock,
        false if is_pod => WriteProtection::Mounts,
        false => WriteProtection::Permissions,
    };
    let (network, refused_hosts) = ("none".into(), Vec::new());
    let receipt = Receipt {
        driver: driver.into(),
        level,
        level_source,
        network,
        syscalls: SyscallFilter::Seccomp,
        filesystem,
        memory,
        processes,
        cpu,
        refused_hosts,
    };
    Ok((receipt, user, counters))
}

fn is_read_only(mounts: &str, folder: &str) -> bool {
    let mut mounts = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    let topmost = mounts.rfind(|mount| mount.get(1) == Some(&folder));
    topmost.is_some_and(|mount| mount.get(3).is_some_and(|options| options.starts_with("ro")))
}

fn wrong_kernel(kind: InstanceKind, is_gvisor: bool) -> SandboxError {
    let hint = match (kind, is_gvisor) {
        (InstanceKind::Pod, true) => "Say so with level = \"user-kernel\" in [sandbox.kubernetes].",
        (InstanceKind::Pod, false) => {
            "Set sandbox.kubernetes.runtime_class to a class of gVisor's."
        }
        (_, true) => "Say so with runtime = \"runsc\" in [sandbox.docker].",
        (_, false) => {
            "Podman's Docker API may ignore the runtime. Start it as: podman --runtime runsc system service"
        }
    };
    let seen = if is_gvisor { "on" } else { "without" };
    let reason = format!("the container started {seen} gVisor, so nothing was run in it");
    SandboxError::unavailable(reason, hint)
}

async fn read(peer: &Peer, files: Vec<String>) -> Result<Vec<String>, SandboxError> {
    Ok(peer.look(SampleRequest { files, ..SampleRequest::default() }).await?.files)
}

fn first_number(table: &str, key: &str) -> Option<u32> {
    value(table, key)?.split_whitespace().next()?.parse().ok()
}
