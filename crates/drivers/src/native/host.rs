//! What all of a process's native sandboxes share: the launcher, and the cgroups above theirs.

use std::path::Path;
use std::process::Command;

use skillpen_jail::{JailError, Launcher};

use super::LAUNCHER_ARGUMENT;
use super::cgroup::Parents;
use crate::CgroupUse;

pub(super) struct Host {
    // The launcher is dropped first, since `parents` may have to remove the cgroup that it is in.
    pub launcher: Launcher,
    pub parents: Parents,
}

impl Host {
    pub fn open(
        program: &Path,
        forked: Option<Launcher>,
        cgroups: CgroupUse,
    ) -> Result<Self, JailError> {
        let launcher =
            forked.map_or_else(|| Launcher::spawn(launcher_command(Command::new(program))), Ok)?;
        if cgroups == CgroupUse::Off {
            return Ok(Self { launcher, parents: Parents::none() });
        }
        let parents = Parents::own(launcher.pid());
        if parents.wants_a_scope()
            && let Some(host) = Self::in_systemd_scope(program)
        {
            return Ok(host);
        }
        Ok(Self { launcher, parents })
    }

    /// Has systemd start a launcher in a delegated scope. skillpen itself stays where it is.
    fn in_systemd_scope(program: &Path) -> Option<Self> {
        let mut command = Command::new("systemd-run");
        if rustix::process::geteuid().is_root() {
            Path::new("/run/systemd/system").exists().then_some(())?;
        } else {
            Path::new(&std::env::var_os("XDG_RUNTIME_DIR")?)
                .join("systemd")
                .exists()
                .then_some(())?;
            command.arg("--user");
        }
        command.args([
            "--scope",
            "--quiet",
            "--collect",
            "--no-ask-password",
            "--property=Delegate=yes",
        ]);
        command.args(["--description=skillpen sandboxes", "--"]).arg(program);
        let mut command = launcher_command(command);
        for name in ["PATH", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"] {
            command.envs(std::env::var_os(name).map(|value| (name, value)));
        }
        let launcher = Launcher::spawn(command).ok()?;
        let parents = Parents::in_scope(launcher.pid())?;
        Some(Self { launcher, parents })
    }
}

fn launcher_command(mut command: Command) -> Command {
    command.arg(LAUNCHER_ARGUMENT).env_clear();
    command
}
