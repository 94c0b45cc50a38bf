//! Clones a jail, and ends it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, pidfd_open, pidfd_send_signal, waitid,
};
use rustix::thread::{sched_getaffinity, sched_getcpu, sched_setaffinity};

use crate::error::{JailError, NAMESPACES_STEP, Step};
use crate::sys::{self, SingleThreaded};
use crate::{confine, identity};

/// What a jail runs once it is confined, as process 1, with its stream to the host.
pub type Entrypoint = fn(OwnedFd) -> io::Result<()>;

/// A sandbox's process 1. Dropping this kills it, and so every other, and waits for their end.
#[derive(Debug)]
pub struct Init {
    pub pid: Pid,
    pub(crate) pidfd: OwnedFd,
}

impl Drop for Init {
    fn drop(&mut self) {
        // These fail only if it has ended already, or is the launcher's to reap.
        let _ = pidfd_send_signal(&self.pidfd, Signal::KILL);
        let patience = Timespec { tv_sec: 10, tv_nsec: 0 };
        let _ = rustix::io::retry_on_intr(|| {
            poll(&mut [PollFd::new(&self.pidfd, PollFlags::IN)], Some(&patience))
        });
        let _ = waitid(
            WaitId::PidFd(self.pidfd.as_fd()),
            WaitIdOptions::EXITED | WaitIdOptions::NOHANG,
        );
    }
}

pub(crate) fn clone_init(
    process: &SingleThreaded,
    stream: BorrowedFd<'_>,
    cgroup: Option<BorrowedFd<'_>>,
    entrypoint: Entrypoint,
) -> Result<Init, JailError> {
    let Some(pid) = process.clone_jail(cgroup).step(NAMESPACES_STEP)? else {
        // The child must never return or unwind into the frames that it copied from its parent.
        let ran = catch_unwind(AssertUnwindSafe(|| {
            confine::confine_and_run(drop_host_state(process, stream)?.into(), entrypoint)
        }));
        sys::exit(if matches!(ran, Ok(Ok(()))) { 0 } else { 1 })
    };
    // Without this handle the jail still ends, when its stream closes.
    let init = Init { pid, pidfd: pidfd_open(pid, PidfdFlags::empty()).step("watch the sandbox")? };
    move_to_another_core(pid).step("start the sandbox")?;
    identity::map_ids(pid)?;
    Ok(init)
}

/// A new child often queues behind its parent, and would make its namespaces only once that waits.
fn move_to_another_core(jail: Pid) -> io::Result<()> {
    let Ok(allowed) = sched_getaffinity(None) else { return Ok(()) };
    let mut others = allowed;
    others.unset(sched_getcpu());
    // It fails where there is no other. Scripts get every core back.
    if sched_setaffinity(Some(jail), &others).is_ok() {
        sched_setaffinity(Some(jail), &allowed)?;
    }
    Ok(())
}

/// Leaves behind the host's variables, arguments, terminal, signal settings and descriptors.
pub(crate) fn drop_host_state(
    process: &SingleThreaded,
    stream: BorrowedFd<'_>,
) -> io::Result<OwnedFd> {
    let stream = stream.try_clone_to_owned()?;
    process.erase_arguments_and_variables("skillpen-guest");
    rustix::process::setsid()?;
    sys::reset_signals();
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    drop(null);
    sys::close_all_but(stream)
}
