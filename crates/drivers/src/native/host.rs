//! What all of a process's native sandboxes share: the launcher, and the cgroups above theirs.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use skillpen_jail::{Jail, JailError, Launcher};

use super::LAUNCHER_ARGUMENT;
use super::cgroup::{Cgroup, CgroupAccess, Parents};
use crate::CgroupUse;

/// A jail that has no plan yet. The fields are dropped in order, so it ends before its cgroup goes.
pub struct SpareJail {
    pub(super) jail: Jail,
    pub(super) cgroup: Cgroup,
    pub(super) parents: Arc<Parents>,
}

impl SpareJail {
    /// Clones the first sandbox's jail, which then makes its namespaces while the caller reads
    /// its arguments and the skill. Call it first thing in `main`.
    ///
    /// Gives `None` where cgroups take work that the settings may not want, and on any failure,
    /// which the driver then meets again and reports.
    pub fn head_start() -> Option<Self> {
        let parents = match CgroupAccess::find() {
            CgroupAccess::Settled(parents) => parents,
            CgroupAccess::Closed if scope_command().is_none() => Parents::none(),
            CgroupAccess::Closed | CgroupAccess::Delegated(_) => return None,
        };
        let cgroup = parents.child();
        let jail = Jail::from_here(cgroup.clone_target(), skillpen_guest::serve).ok()?;
        Some(Self { jail, cgroup, parents: Arc::new(parents) })
    }
}

pub(super) struct Host {
    // The launcher is dropped first, since `parents` may have to remove the cgroup that it is in.
    launcher: Launcher,
    parents: Arc<Parents>,
}

impl Host {
    pub fn open(program: &Path, cgroups: CgroupUse) -> Result<Self, JailError> {
        let parents = match CgroupAccess::find() {
            _ if cgroups == CgroupUse::Off => Parents::none(),
            CgroupAccess::Settled(parents) => parents,
            CgroupAccess::Delegated(own) => Parents::below_own(own),
            CgroupAccess::Closed if let Some(host) = Self::in_systemd_scope(program) => {
                return Ok(host);
            }
            CgroupAccess::Closed => Parents::none(),
        };
        let mut command = Command::new(program);
        command.arg(LAUNCHER_ARGUMENT).env_clear();
        Ok(Self { launcher: Launcher::spawn(command)?, parents: Arc::new(parents) })
    }

    /// Has systemd start the launcher in a delegated scope. skillpen itself stays where it is.
    fn in_systemd_scope(program: &Path) -> Option<Self> {
        let mut command = scope_command()?;
        command.arg(program).arg(LAUNCHER_ARGUMENT);
        let launcher = Launcher::spawn(command).ok()?;
        let parents = Arc::new(Parents::in_scope(launcher.pid())?);
        Some(Self { launcher, parents })
    }

    pub fn launch(&self) -> Result<SpareJail, JailError> {
        let cgroup = self.parents.child();
        Ok(SpareJail {
            jail: self.launcher.launch(cgroup.clone_target())?,
            cgroup,
            parents: self.parents.clone(),
        })
    }
}

fn scope_command() -> Option<Command> {
    let mut command = Command::new("systemd-run");
    if rustix::process::geteuid().is_root() {
        Path::new("/run/systemd/system").exists().then_some(())?;
    } else {
        crate::runtime_folder().join("systemd").exists().then_some(())?;
        command.arg("--user");
    }
    command.args([
        "--scope",
        "--quiet",
        "--collect",
        "--no-ask-password",
        "--property=Delegate=yes",
    ]);
    command
        .args(["--description=skillpen sandboxes", "--"])
        .env_clear()
        .env("PATH", "/usr/bin:/bin:/run/current-system/sw/bin");
    const BUS: &str = "DBUS_SESSION_BUS_ADDRESS";
    command.env("XDG_RUNTIME_DIR", crate::runtime_folder());
    command.envs(std::env::var_os(BUS).map(|value| (BUS, value)));
    Some(command)
}
