//! A helper process that clones jails on request.
//!
//! Cloning is fast only from a small process, and safe only from one without threads. A jail also
//! starts as a copy of its parent's memory, so that parent must never have held a secret.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::Pid;

use crate::channel;
use crate::error::{JailError, Step};
use crate::jail::Jail;
use crate::spawn::{self, Entrypoint, Init};
use crate::sys::SingleThreaded;

/// The host's handle on a launcher. Dropping it ends the launcher and all of its jails.
#[derive(Debug)]
pub struct Launcher {
    requests: Mutex<UnixStream>,
    process: Child,
}

impl Launcher {
    /// Starts a command that ends in [`serve_on_stdin`] under the same process id, and waits until
    /// it has got there.
    pub fn spawn(mut command: Command) -> Result<Self, JailError> {
        let (ours, theirs) = UnixStream::pair().step("start the launcher")?;
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        // In a group of its own, it leaves Ctrl-C to the host.
        let process =
            command.process_group(0).current_dir("/").spawn().step("start the launcher")?;
        drop(command);
        let ready = channel::receive(&ours);
        let launcher = Self { requests: Mutex::new(ours), process };
        ready.step("start the launcher").map(|_| launcher)
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    /// Asks for a jail, cloned into `cgroup` if that v2 folder is given, and does not wait.
    pub fn launch(&self, cgroup: Option<BorrowedFd<'_>>) -> Result<Jail, JailError> {
        let (ours, theirs) = UnixStream::pair().step("open a stream to the sandbox")?;
        let descriptors: Vec<_> = [Some(theirs.as_fd()), cgroup].into_iter().flatten().collect();
        let requests = self.requests.lock();
        channel::send(&requests, &(), &descriptors).step("reach the launcher")?;
        Ok(Jail::from_launcher(ours))
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        // A sandbox around skillpen may refuse this call. The others fail only if the launcher is gone.
        if self.requests.get_mut().shutdown(Shutdown::Both).is_err() {
            let _ = self.process.kill();
        }
        let _ = self.process.wait();
    }
}

/// The body of a launcher. It returns when the host ends, however that happens.
pub fn serve_on_stdin(entrypoint: Entrypoint) -> io::Result<()> {
    let process = SingleThreaded::check()?;
    let requests = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    channel::send(&requests, &(), &[])?;
    let mut jails = Vec::new();
    loop {
        if !reap_until_readable(&mut jails, requests.as_fd())? {
            continue;
        }
        let Ok(request) = channel::receive(&requests) else { return Ok(()) };
        let mut descriptors = request.descriptors.into_iter();
        let Some(stream) = descriptors.next().map(UnixStream::from) else { continue };
        let cgroup = descriptors.next();
        let init = spawn::clone_init(
            &process,
            stream.as_fd(),
            cgroup.as_ref().map(AsFd::as_fd),
            entrypoint,
        );
        let pidfd: Vec<_> = init.iter().map(|init| init.pidfd.as_fd()).collect();
        // If the host has dropped this jail, the jail finds its stream closed and ends.
        let _ = channel::send(&stream, &init.as_ref().map(|init| init.pid.as_raw_pid()), &pidfd);
        jails.extend(init);
    }
}

/// Waits for one event, and tells whether `requests` can be read.
fn reap_until_readable(jails: &mut Vec<Init>, requests: BorrowedFd<'_>) -> io::Result<bool> {
    let watched = jails.iter().map(|init| init.pidfd.as_fd()).chain([requests]);
    let mut watched: Vec<_> =
        watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
    let ready: Vec<bool> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();
    let mut ready = ready.into_iter();
    jails.retain(|_| ready.next() == Some(false));
    Ok(ready.next() == Some(true))
}
