//! Finds the cgroups below which this process may make its own.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::io::Errno;
use rustix::process::{Pid, getpid, test_kill_process};

use super::{Cgroup, Controller, memberships, set};

const MOUNT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "skillpen-";
/// Where skillpen's own processes go, since a v2 cgroup with limited children may hold none.
const LEAF: &str = "skillpen.host";

pub(in crate::native) struct Parents {
    hierarchy: Hierarchy,
    swept: Once,
    /// A cgroup of ours that we left for a leaf, and that we put back as it was.
    vacated: Option<PathBuf>,
}

enum Hierarchy {
    None,
    V1(Vec<(Vec<Controller>, PathBuf)>),
    V2(Vec<Controller>, PathBuf),
}

/// What the cgroups that this process was started in allow.
pub(in crate::native) enum CgroupAccess {
    /// Nothing has to move: limited cgroups can be made right here, or nowhere.
    Settled(Parents),
    /// A v2 cgroup that is ours alone.
    Delegated(PathBuf),
    /// A v2 cgroup that is shared, or somebody else's.
    Closed,
}

impl CgroupAccess {
    pub fn find() -> Self {
        let listing = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let v1: Vec<_> = memberships(&listing)
            .map(|(names, path)| {
                (Controller::named(names.split(',')), Path::new(MOUNT).join(names).join(path))
            })
            .filter(|(controllers, _)| !controllers.is_empty())
            .collect();
        match unified(&listing) {
            _ if !v1.is_empty() => Self::Settled(Parents::of(Hierarchy::V1(v1))),
            None => Self::Settled(Parents::none()),
            Some(own) if !is_writable(&own) => Self::Closed,
            // Only the top cgroup can hold processes and hand down controllers too.
            Some(own) if let Some(hierarchy) = handed_down(&own) => {
                Self::Settled(Parents::of(hierarchy))
            }
            Some(own) if is_delegated(&own) && holds_only(&own, getpid()) => Self::Delegated(own),
            Some(_) => Self::Closed,
        }
    }
}

impl Parents {
    pub fn none() -> Self {
        Self::of(Hierarchy::None)
    }

    fn of(hierarchy: Hierarchy) -> Self {
        Self { hierarchy, swept: Once::new(), vacated: None }
    }

    /// Below this process's own delegated cgroup, which it leaves for a leaf.
    pub fn below_own(own: PathBuf) -> Self {
        let hierarchy = vacate(&own, getpid()).unwrap_or(Hierarchy::None);
        Self { hierarchy, swept: Once::new(), vacated: Some(own) }
    }

    /// Below the scope that systemd made for a launcher, and removes once it is empty.
    pub fn in_scope(launcher: Pid) -> Option<Self> {
        let scope =
            unified(&fs::read_to_string(format!("/proc/{}/cgroup", launcher.as_raw_pid())).ok()?)?;
        holds_only(&scope, launcher).then(|| vacate(&scope, launcher))?.map(Self::of)
    }

    pub fn child(&self) -> Cgroup {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let name =
            format!("{PREFIX}{}-{}", getpid().as_raw_pid(), COUNT.fetch_add(1, Ordering::Relaxed));
        match &self.hierarchy {
            Hierarchy::None => Cgroup::default(),
            Hierarchy::V1(parents) => Cgroup::v1(
                parents
                    .iter()
                    .map(|(controllers, parent)| (controllers.clone(), parent.join(&name)))
                    .collect(),
            ),
            Hierarchy::V2(controllers, parent) => {
                Cgroup::v2(controllers.clone(), parent.join(name))
            }
        }
    }

    /// Removes, once, the cgroups of skillpen processes that were killed before they could.
    pub fn sweep(&self) {
        self.swept.call_once(|| {
            let parents = match &self.hierarchy {
                Hierarchy::None => Vec::new(),
                Hierarchy::V1(parents) => parents.iter().map(|(_, parent)| parent).collect(),
                Hierarchy::V2(_, parent) => vec![parent],
            };
            for entry in parents.into_iter().flat_map(fs::read_dir).flatten().flatten() {
                if owner(&entry.file_name().to_string_lossy())
                    .is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
                {
                    // Another skillpen may be sweeping too.
                    let _ = fs::remove_dir(entry.path());
                }
            }
        });
    }
}

impl Drop for Parents {
    fn drop(&mut self) {
        if let Some(own) = &self.vacated {
            // If this fails, the leaf goes when its owner removes the delegated cgroup.
            let _ = switch_controllers(own, '-')
                .and_then(|()| set(own, "cgroup.procs", 0))
                .and_then(|()| fs::remove_dir(own.join(LEAF)));
        }
    }
}

fn owner(name: &str) -> Option<Pid> {
    let (pid, count) = name.strip_prefix(PREFIX)?.split_once('-')?;
    count.parse::<u64>().ok().and(Pid::from_raw(pid.parse().ok()?))
}

fn unified(listing: &str) -> Option<PathBuf> {
    memberships(listing)
        .find(|(names, _)| names.is_empty())
        .map(|(_, path)| Path::new(MOUNT).join(path))
}

fn controllers_in(cgroup: &Path, file: &str) -> Vec<Controller> {
    Controller::named(fs::read_to_string(cgroup.join(file)).unwrap_or_default().split_whitespace())
}

fn handed_down(cgroup: &Path) -> Option<Hierarchy> {
    let controllers = controllers_in(cgroup, "cgroup.subtree_control");
    (!controllers.is_empty()).then(|| Hierarchy::V2(controllers, cgroup.to_owned()))
}

fn is_writable(cgroup: &Path) -> bool {
    rustix::fs::access(cgroup.join("cgroup.procs"), rustix::fs::Access::WRITE_OK).is_ok()
}

/// Under systemd, a cgroup that we can write is still not ours unless its unit has `Delegate=`.
fn is_delegated(cgroup: &Path) -> bool {
    let marked = |name| rustix::fs::getxattr(cgroup, name, &mut [0u8; 8][..]).is_ok();
    let owner = |path: &Path| fs::metadata(path).map(|metadata| metadata.uid()).ok();
    !Path::new("/run/systemd/system").exists()
        || marked("user.delegate")
        || marked("trusted.delegate")
        || owner(cgroup) != cgroup.parent().and_then(owner)
}

fn holds_only(cgroup: &Path, process: Pid) -> bool {
    fs::read_to_string(cgroup.join("cgroup.procs"))
        .is_ok_and(|members| members.trim().parse() == Ok(process.as_raw_pid()))
}

fn vacate(cgroup: &Path, process: Pid) -> Option<Hierarchy> {
    let leaf = cgroup.join(LEAF);
    fs::create_dir_all(&leaf).ok()?;
    set(&leaf, "cgroup.procs", process.as_raw_pid()).ok()?;
    switch_controllers(cgroup, '+').ok()?;
    handed_down(cgroup)
}

fn switch_controllers(cgroup: &Path, sign: char) -> io::Result<()> {
    let available = controllers_in(cgroup, "cgroup.controllers");
    let words: Vec<_> =
        available.iter().map(|controller| format!("{sign}{}", controller.name())).collect();
    set(cgroup, "cgroup.subtree_control", words.join(" "))
}
