//! The steps of confinement, in order. A failure at any of them means that no entrypoint runs.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use rustix::thread::UnshareFlags;

use crate::error::{JailError, NAMESPACES_STEP, Step};
use crate::oom::OomScore;
use crate::plan::{Bounds, JailPlan, Report, namespace_ids};
use crate::spawn::Entrypoint;
use crate::view::ViewHandle;
use crate::{channel, identity, landlock, network, root, seccomp, sys};

pub(crate) fn confine_and_run(host: UnixStream, entrypoint: Entrypoint) -> io::Result<()> {
    // These come before the plan, so the slowest namespace is made while the host writes it.
    let apart = leave_shared_namespaces();
    // Both messages are read even after a failure, so that the host gets to hear of it.
    let mut message = channel::receive(&host)?;
    let lower_layers = std::mem::take(&mut message.descriptors);
    let plan: JailPlan<'_> = message.decode()?;
    let (built, writable) = (apart.and_then(|()| build(&plan, lower_layers)), plan.writable());
    drop(plan);
    drop(message);
    let message = channel::receive(&host)?;
    let bounds: Bounds = message.decode()?;
    let confined = built.and_then(|views| {
        let (report, root) = confine(&writable, &bounds, message.descriptors)?;
        Ok((report, views.into_iter().flat_map(ViewHandle::into_descriptors).chain(root).collect()))
    });
    report_and_serve(host, confined, entrypoint)
}

pub(crate) fn report_and_serve(
    host: UnixStream,
    confined: Result<(Report, Vec<OwnedFd>), JailError>,
    entrypoint: Entrypoint,
) -> io::Result<()> {
    match confined {
        Ok((report, folders)) => {
            let folders: Vec<_> = folders.iter().map(AsFd::as_fd).collect();
            channel::send(&host, &Ok::<_, JailError>(report), &folders)?;
        }
        Err(error) => return channel::send(&host, &Err::<Report, _>(error), &[]),
    }
    entrypoint(host.into())
}

fn leave_shared_namespaces() -> Result<(), JailError> {
    sys::unshare(UnshareFlags::NEWNET | UnshareFlags::NEWIPC | UnshareFlags::NEWUTS)
        .step(NAMESPACES_STEP)?;
    network::raise_loopback()
}

fn build(plan: &JailPlan<'_>, lower_layers: Vec<OwnedFd>) -> Result<Vec<ViewHandle>, JailError> {
    rustix::system::sethostname(plan.hostname.as_bytes()).step("set the host name")?;
    for &address in &plan.addresses {
        network::add_address(address).step(format_args!("stand in for {address}"))?;
    }
    // Still as the caller, who may be the only one able to reach an interpreter in a home folder.
    let sources = root::open_sources(plan, lower_layers)?;
    identity::become_user(identity::SANDBOX_ID)?;
    // After the change of user, which clears it.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .step("tie the sandbox to skillpen")?;
    root::enter(plan, sources)
}

fn confine(
    writable: &[PathBuf],
    bounds: &Bounds,
    cgroups: Vec<OwnedFd>,
) -> Result<(Report, Vec<OwnedFd>), JailError> {
    join(cgroups)?;
    // After joining, so that the sandbox sees its own cgroup as the root.
    sys::unshare(UnshareFlags::NEWCGROUP).step(NAMESPACES_STEP)?;
    // Mounting needed the capabilities; nothing below does.
    identity::drop_privileges()?;
    seal(writable, bounds)
}

/// The steps that need no privilege. Returns the root too, for the host to measure through.
pub(crate) fn seal(
    writable: &[PathBuf],
    bounds: &Bounds,
) -> Result<(Report, Vec<OwnedFd>), JailError> {
    let namespaces = namespace_ids().step("read the namespaces")?;
    let root = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        .step("open the root")?;
    Ok((Report { namespaces, landlock: confine_in_place(writable, bounds)? }, vec![root]))
}

/// For a process that is inside another's boundary. Tells whether Landlock is now in force.
pub fn confine_in_place(writable: &[PathBuf], bounds: &Bounds) -> Result<bool, JailError> {
    set_limits(bounds).step("set resource limits")?;
    rustix::thread::set_no_new_privs(true).step("forbid new privileges")?;
    OomScore::of_this_process().step("open the score for a shortage of memory")?;
    let landlock = landlock::restrict(writable).map_err(io::Error::other).step("apply Landlock")?;
    // Last, because the filter refuses calls that the steps above make.
    sys::install_filter(&seccomp::program(bounds)).step("install the seccomp filter")?;
    Ok(landlock)
}

pub(crate) fn join(cgroups: Vec<OwnedFd>) -> Result<(), JailError> {
    // A lone thread that moves itself takes no global lock, which saves some 10 ms.
    cgroups
        .into_iter()
        .try_for_each(|tasks| rustix::io::write(tasks, b"0").map(drop).step("join a cgroup"))
}

fn set_limits(bounds: &Bounds) -> io::Result<()> {
    const OPEN_FILES: u64 = 8192;
    let limits = [
        // A limit of 1 also stops dumps to a pipe, which would reach a handler on the host.
        (Resource::Core, Some(1)),
        (Resource::Nofile, Some(OPEN_FILES)),
        (Resource::Nproc, bounds.processes),
    ];
    for (resource, limit) in limits {
        if let Some(limit) = limit {
            let limit = Some(getrlimit(resource).maximum.map_or(limit, |most| most.min(limit)));
            setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
        }
    }
    Ok(())
}
