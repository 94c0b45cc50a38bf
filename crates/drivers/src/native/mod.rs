//! The native driver: Linux namespaces, seccomp, Landlock and cgroups, with no root and no daemon.

mod boundary;
mod cgroup;
mod hints;
mod host;
mod layout;
mod observe;
mod watchdog;

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
pub use skillpen_jail::Launcher;
use skillpen_jail::{Bounds, Cell};
use skillpen_sandbox::{Driver, Enforcement, Level, Sandbox, SandboxError, SandboxSpec};

use self::boundary::{Init, NativeBoundary};
use self::cgroup::Cgroup;
pub use self::hints::apparmor_profile;
use self::host::Host;
use crate::CgroupUse;

/// The argument that makes the binary call [`serve_launcher`].
pub const LAUNCHER_ARGUMENT: &str = "__launcher";

/// Forks a launcher, for [`NativeDriver::new`]. Call it first thing in `main`.
pub fn fork_launcher() -> Option<Launcher> {
    // If this fails, the driver spawns one and reports what goes wrong then.
    Launcher::fork(skillpen_guest::serve).ok()
}

pub fn serve_launcher() -> ! {
    skillpen_jail::serve_on_stdin(skillpen_guest::serve)
}

pub struct NativeDriver(Arc<Shared>);

struct Shared {
    program: PathBuf,
    cgroups: CgroupUse,
    state: Mutex<State>,
}

struct State {
    spare: Option<Vacant>,
    host: Option<Arc<Host>>,
    forked: Option<Launcher>,
}

/// A cell that has no plan yet.
struct Vacant {
    cell: Cell,
    cgroup: Cgroup,
    host: Arc<Host>,
}

impl NativeDriver {
    /// `program` is the skillpen binary, which serves as the launcher unless one was `forked`.
    pub fn new(program: PathBuf, forked: Option<Launcher>, cgroups: CgroupUse) -> Self {
        Self(Arc::new(Shared {
            program,
            cgroups,
            state: Mutex::new(State { spare: None, host: None, forked }),
        }))
    }

    /// Has the next sandbox's namespaces made while the caller does other work.
    pub fn warm_up(&self) {
        // A failure happens again in `start`, which reports it.
        let spare = self.0.vacant().ok();
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner).spare = spare;
    }
}

#[async_trait]
impl Driver for NativeDriver {
    fn name(&self) -> &'static str {
        "native"
    }

    fn level(&self) -> Level {
        Level::SharedKernel
    }

    async fn start(&self, spec: &SandboxSpec) -> Result<Box<dyn Sandbox>, SandboxError> {
        let (shared, spec) = (self.0.clone(), spec.clone());
        let confined = tokio::task::spawn_blocking(move || shared.confine(&spec)).await;
        let (stream, boundary) = confined.map_err(std::io::Error::other)??;
        stream.set_nonblocking(true)?;
        let (reader, writer) = tokio::net::UnixStream::from_std(stream)?.into_split();
        skillpen_guest::connect(reader, writer, Box::new(boundary)).await
    }
}

impl Shared {
    fn vacant(&self) -> Result<Vacant, SandboxError> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(spare) = state.spare.take() {
            return Ok(spare);
        }
        let host = match state.host.clone() {
            Some(host) => host,
            None => {
                let host = Host::open(&self.program, state.forked.take(), self.cgroups)
                    .map_err(hints::refusal)?;
                state.host.insert(Arc::new(host)).clone()
            }
        };
        drop(state);
        let cgroup = host.parents.child();
        let cell = host.launcher.launch(cgroup.birthplace()).map_err(hints::refusal)?;
        Ok(Vacant { cell, cgroup, host })
    }

    fn confine(
        &self,
        spec: &SandboxSpec,
    ) -> Result<(std::os::unix::net::UnixStream, NativeBoundary), SandboxError> {
        // Declared in this order so that a failure ends the cell before its cgroup is removed.
        let Vacant { host, mut cgroup, cell } = self.vacant()?;
        let (pid, pidfd) = cell.build(&layout::plan(spec)).map_err(hints::refusal)?;
        let init = Init(pidfd);

        // The cell is building its root meanwhile.
        let tasks = cgroup.limit(&spec.limits);
        let limited = cgroup.enforcement();
        if self.cgroups == CgroupUse::Required && !limited.is_complete() {
            return Err(hints::cgroups_missing());
        }
        let bounds = Bounds {
            processes: (limited.processes == Enforcement::Rlimit)
                .then_some(cgroup::with_guest(&spec.limits)),
            visible_memory_only: limited.memory == Enforcement::Watchdog,
        };
        host.parents.sweep();
        let tasks: Vec<_> = tasks.iter().map(AsFd::as_fd).collect();
        let confined = cell.confine(&bounds, &tasks).map_err(|error| {
            if cgroup.out_of_memory() { hints::too_little_memory() } else { hints::refusal(error) }
        })?;

        let receipt = observe::receipt(pid, &confined.report, &cgroup, &bounds)?;
        let boundary = NativeBoundary::new(init, cgroup, host, confined.root, receipt, spec.limits);
        Ok((confined.stream, boundary))
    }
}
