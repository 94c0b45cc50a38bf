//! The native driver: Linux namespaces, seccomp, Landlock and cgroups, with no root and no daemon.

mod boundary;
mod bubblewrap;
mod cgroup;
mod hints;
mod host;
mod layout;
mod observe;

use std::os::fd::AsFd;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use skillpen_guest::Meter;
use skillpen_jail::bubblewrap::{OCCUPANT_ARGUMENT, USHER_ARGUMENT, occupy, usher};
use skillpen_jail::{Bounds, Cell};
use skillpen_sandbox::{Driver, Enforcement, Level, Placement, Sandbox, SandboxError, SandboxSpec};

use self::boundary::{Held, NativeBoundary, PACE};
pub use self::bubblewrap::BubblewrapDriver;
pub use self::hints::apparmor_profile;
use self::host::Host;
pub use self::host::Vacant;
use crate::CgroupUse;
use crate::watchdog::{Watchdog, with_guest};

const LAUNCHER_ARGUMENT: &str = "__launcher";

/// Plays the part that the binary's first argument names, if it is one of the drivers' own.
pub fn play_part(argument: &str) -> Option<std::io::Result<()>> {
    match argument {
        LAUNCHER_ARGUMENT => Some(skillpen_jail::serve_on_stdin(skillpen_guest::serve)),
        USHER_ARGUMENT => Some(usher()),
        OCCUPANT_ARGUMENT => Some(occupy(skillpen_guest::serve)),
        _ => None,
    }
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
            let host = host.lock();
            if spare.lock().is_none() {
                let vacant = host.as_ref().and_then(|host| host.launch().ok());
                *spare.lock() = vacant;
            }
        });
    }

    fn vacant(&self) -> Result<Vacant, skillpen_jail::JailError> {
        if let Some(vacant) = self.spare.lock().take() {
            return Ok(vacant);
        }
        match &mut *self.host.lock() {
            Some(host) => host.launch(),
            none => none.insert(Host::open(&self.program, self.cgroups)?).launch(),
        }
    }
}

/// Takes a cell that is building its root, and gives it its limits.
fn confine(
    driver: &'static str,
    mut held: Held,
    cell: Cell,
    cgroups: CgroupUse,
    spec: &SandboxSpec,
) -> Result<(std::os::unix::net::UnixStream, NativeBoundary), SandboxError> {
    let cgroup = &mut held.cgroup;
    if cgroups == CgroupUse::Off {
        cgroup.limit_nothing();
    }
    let mut tasks = cgroup.limit(&spec.limits);
    if held.usher.is_some() {
        tasks.extend(cgroup.entrance().transpose()?);
    }
    let limited = cgroup.enforcement();
    if cgroups == CgroupUse::Required && !limited.is_complete() {
        return Err(hints::cgroups_missing());
    }
    let bounds = Bounds {
        processes: (limited.processes == Enforcement::Rlimit).then_some(with_guest(&spec.limits)),
        visible_memory_only: limited.memory == Enforcement::Watchdog,
    };
    held.parents.sweep();
    let host = observe::HostState::read()?;
    let tasks: Vec<_> = tasks.iter().map(AsFd::as_fd).collect();
    let confined = cell.confine(&bounds, &tasks).map_err(|error| {
        if cgroup.out_of_memory() { hints::too_little_memory() } else { hints::refusal(error) }
    })?;

    let receipt =
        observe::receipt(driver, held.init.pid, &host, &confined.report, cgroup, &bounds)?;
    let scratch = match held.usher {
        Some(_) => layout::scratch_folders(spec).map(str::to_owned).collect(),
        None => vec!["/".to_owned()],
    };
    let (meter, watchdog) = (Meter::new(confined.root), Watchdog::new(PACE));
    Ok((
        confined.stream,
        NativeBoundary {
            held,
            meter,
            upper_layers: confined.upper_layers,
            scratch,
            watchdog,
            receipt,
            limits: spec.limits,
        },
    ))
}

async fn connect(
    (stream, boundary): (std::os::unix::net::UnixStream, NativeBoundary),
    spec: &SandboxSpec,
) -> Result<Box<dyn Sandbox>, SandboxError> {
    stream.set_nonblocking(true)?;
    let (reader, writer) = tokio::net::UnixStream::from_std(stream)?.into_split();
    skillpen_guest::connect(reader, writer, Box::new(boundary), spec.gateway.clone()).await
}

#[async_trait]
impl Driver for NativeDriver {
    fn name(&self) -> &'static str {
        "native"
    }

    fn level(&self) -> Level {
        Level::SharedKernel
    }

    fn placement(&self) -> Placement {
        Placement::Views
    }

    async fn start(&self, spec: &SandboxSpec) -> Result<Box<dyn Sandbox>, SandboxError> {
        // Bound in this order so that a failure ends the cell before its cgroup is removed.
        let Vacant { parents, cgroup, mut cell } = self.vacant().map_err(hints::refusal)?;
        let init = cell.build(&layout::plan(spec)).map_err(hints::refusal)?;
        let confined = confine(
            self.name(),
            Held { init, usher: None, cgroup, parents },
            cell,
            self.cgroups,
            spec,
        )?;
        if self.keeps_a_spare {
            self.launch_spare();
        }
        connect(confined, spec).await
    }
}
