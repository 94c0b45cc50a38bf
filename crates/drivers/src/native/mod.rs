//! The native driver: Linux namespaces, seccomp, Landlock and cgroups, with no root and no daemon.

mod boundary;
mod cgroup;
mod hints;
mod host;
mod layout;
mod observe;
mod watchdog;

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use skillpen_jail::Bounds;
use skillpen_sandbox::{Driver, Enforcement, Level, Sandbox, SandboxError, SandboxSpec};

use self::boundary::NativeBoundary;
pub use self::hints::apparmor_profile;
use self::host::Host;
pub use self::host::Vacant;
use crate::CgroupUse;

/// The argument that makes the binary call [`serve_launcher`].
pub const LAUNCHER_ARGUMENT: &str = "__launcher";

pub fn serve_launcher() -> std::io::Result<()> {
    skillpen_jail::serve_on_stdin(skillpen_guest::serve)
}

/// Starting and stopping hold the calling thread for a few milliseconds, which costs less than
/// handing the work to another.
pub struct NativeDriver {
    program: PathBuf,
    cgroups: CgroupUse,
    spare: Arc<Mutex<Option<Vacant>>>,
    host: Arc<Mutex<Option<Host>>>,
    /// Whether to have the next cell waiting, with its namespaces made.
    keeps_a_spare: bool,
}

impl NativeDriver {
    /// `program` is the skillpen binary, which launches every sandbox but the `head_start`.
    pub fn new(program: PathBuf, head_start: Option<Vacant>, cgroups: CgroupUse) -> Self {
        Self {
            program,
            cgroups,
            spare: Arc::new(Mutex::new(head_start)),
            host: Arc::default(),
            keeps_a_spare: false,
        }
    }

    /// For a server, which starts many sandboxes.
    pub fn keeping_a_spare(self) -> Self {
        Self { keeps_a_spare: true, ..self }
    }

    fn launch_spare(&self) {
        let (spare, host) = (self.spare.clone(), self.host.clone());
        tokio::task::spawn_blocking(move || {
            // The lock on the host also keeps two of these from each launching one.
            let host = host.lock().unwrap_or_else(PoisonError::into_inner);
            if spare.lock().is_ok_and(|spare| spare.is_none()) {
                let vacant = host.as_ref().and_then(|host| host.launch().ok());
                *spare.lock().unwrap_or_else(PoisonError::into_inner) = vacant;
            }
        });
    }

    fn vacant(&self) -> Result<Vacant, skillpen_jail::JailError> {
        if let Some(vacant) = self.spare.lock().unwrap_or_else(PoisonError::into_inner).take() {
            return Ok(vacant);
        }
        match &mut *self.host.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(host) => host.launch(),
            none => none.insert(Host::open(&self.program, self.cgroups)?).launch(),
        }
    }

    fn confine(&self, spec: &SandboxSpec) -> Result<(UnixStream, NativeBoundary), SandboxError> {
        // Bound in this order so that a failure ends the cell before its cgroup is removed.
        let Vacant { parents, mut cgroup, mut cell } = self.vacant().map_err(hints::refusal)?;
        let init = cell.build(&layout::plan(spec)).map_err(hints::refusal)?;

        // The cell is building its root meanwhile.
        if self.cgroups == CgroupUse::Off {
            cgroup.limit_nothing();
        }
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
        parents.sweep();
        let host = observe::HostState::read()?;
        let tasks: Vec<_> = tasks.iter().map(AsFd::as_fd).collect();
        let confined = cell.confine(&bounds, &tasks).map_err(|error| {
            if cgroup.out_of_memory() { hints::too_little_memory() } else { hints::refusal(error) }
        })?;

        let receipt = observe::receipt(init.pid, &host, &confined.report, &cgroup, &bounds)?;
        Ok((
            confined.stream,
            NativeBoundary::new(init, cgroup, parents, confined.root, receipt, spec.limits),
        ))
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
        let (stream, boundary) = self.confine(spec)?;
        if self.keeps_a_spare {
            self.launch_spare();
        }
        stream.set_nonblocking(true)?;
        let (reader, writer) = tokio::net::UnixStream::from_std(stream)?.into_split();
        skillpen_guest::connect(reader, writer, Box::new(boundary), spec.gateway.clone()).await
    }
}
