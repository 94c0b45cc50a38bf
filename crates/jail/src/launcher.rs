//! The helper process that clones cells.
//!
//! Cloning is fast only from a small process, and safe only from one without threads. A cell also
//! starts as a copy of its parent's memory, so that parent must never have held a secret.

use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, Signal, WaitOptions, kill_process, pidfd_open, waitpid};

use crate::cell::Cell;
use crate::error::{JailError, Step};
use crate::sys::{self, SingleThreaded};
use crate::{channel, confine, identity};

/// What a cell runs once it is confined, as process 1, with its stream to the host.
pub type Occupant = fn(OwnedFd) -> io::Result<()>;

/// The host's handle on a launcher. Dropping it ends the launcher and all of its cells.
#[derive(Debug)]
pub struct Launcher {
    requests: Mutex<UnixStream>,
    pid: Pid,
}

impl Launcher {
    /// Forks the launcher. Call it first thing in `main`, before any setting or secret is read.
    pub fn fork(occupant: Occupant) -> Result<Self, JailError> {
        let process = SingleThreaded::check().step("start the launcher")?;
        let (ours, theirs) = UnixStream::pair().step("start the launcher")?;
        match process.fork().step("start the launcher")? {
            Some(pid) => Ok(Self { requests: Mutex::new(ours), pid }),
            None => run_child(|| serve(&process, theirs.into(), occupant)),
        }
    }

    /// Starts a command that ends in [`serve_on_stdin`] under the same process id, and waits until
    /// it has got there. Slower than [`Launcher::fork`], but possible at any time.
    pub fn spawn(mut command: Command) -> Result<Self, JailError> {
        let (ours, theirs) = UnixStream::pair().step("start the launcher")?;
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        let pid = Pid::from_child(&command.spawn().step("start the launcher")?);
        drop(command);
        let ready = channel::receive(&ours);
        let launcher = Self { requests: Mutex::new(ours), pid };
        ready.step("start the launcher").map(|_| launcher)
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Asks for a cell, born in `cgroup` if that v2 folder is given, and returns without waiting.
    pub fn launch(&self, cgroup: Option<BorrowedFd<'_>>) -> Result<Cell, JailError> {
        let (ours, theirs) = UnixStream::pair().step("open a stream to the sandbox")?;
        let descriptors: Vec<_> = [Some(theirs.as_fd()), cgroup].into_iter().flatten().collect();
        let requests = self.requests.lock().unwrap_or_else(PoisonError::into_inner);
        channel::send(&requests, &(), &descriptors).step("reach the launcher")?;
        Ok(Cell::new(ours))
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        let requests = self.requests.get_mut().unwrap_or_else(PoisonError::into_inner);
        // Either fails only if the launcher is gone already.
        let _ = requests.shutdown(Shutdown::Both);
        let _ = retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::empty()));
    }
}

/// The body of a launcher that [`Launcher::spawn`] started.
pub fn serve_on_stdin(occupant: Occupant) -> ! {
    run_child(|| {
        let requests = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        channel::send(&requests, &(), &[])?;
        serve(&SingleThreaded::check()?, requests.into(), occupant)
    })
}

/// Never lets a child return or unwind into the frames that it copied from its parent.
fn run_child(body: impl FnOnce() -> io::Result<()>) -> ! {
    sys::exit(if matches!(catch_unwind(AssertUnwindSafe(body)), Ok(Ok(()))) { 0 } else { 1 })
}

fn serve(process: &SingleThreaded, requests: OwnedFd, occupant: Occupant) -> io::Result<()> {
    let requests = UnixStream::from(shed_the_host(process, requests)?);
    let mut cells = Cells(Vec::new());
    loop {
        if !cells.reap_until_readable(requests.as_fd())? {
            continue;
        }
        // The stream ends when the host does, however it does.
        let Ok(request) = channel::receive(&requests) else { return Ok(()) };
        let mut descriptors = request.descriptors.into_iter();
        let Some(stream) = descriptors.next() else { continue };
        let cgroup = descriptors.next();
        let cloned = match process.clone_cell(cgroup.as_ref().map(AsFd::as_fd)) {
            Ok(None) => run_child(|| confine::occupy(sys::close_all_but(stream)?.into(), occupant)),
            Ok(Some(pid)) => cells.adopt(pid),
            Err(error) => Err(error).step("create namespaces"),
        };
        let pidfd = cloned.as_ref().map(|(_, pidfd)| *pidfd).into_iter().collect::<Vec<_>>();
        // If the host has dropped this cell, the cell finds its stream closed and ends.
        let _ = channel::send(&stream.into(), &cloned.as_ref().map(|(pid, _)| pid), &pidfd);
    }
}

/// Leaves behind the host's variables, arguments, terminal, descriptors and folder.
fn shed_the_host(process: &SingleThreaded, keep: OwnedFd) -> io::Result<OwnedFd> {
    process.erase_arguments_and_variables("skillpen-sandbox");
    rustix::process::setsid()?;
    rustix::process::chdir("/")?;
    sys::reset_signals();
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    drop(null);
    sys::close_all_but(keep)
}

/// The launcher's children. An id stays valid until it is reaped, which happens only here.
struct Cells(Vec<(Pid, OwnedFd)>);

impl Cells {
    fn adopt(&mut self, pid: Pid) -> Result<(i32, BorrowedFd<'_>), JailError> {
        let mapped = identity::map_ids(pid);
        match mapped.and_then(|()| pidfd_open(pid, PidfdFlags::empty()).step("watch the sandbox")) {
            Ok(pidfd) => Ok((pid.as_raw_pid(), self.0.push_mut((pid, pidfd)).1.as_fd())),
            Err(error) => {
                end(pid);
                Err(error)
            }
        }
    }

    /// Waits for one event, and tells whether `requests` can be read.
    fn reap_until_readable(&mut self, requests: BorrowedFd<'_>) -> io::Result<bool> {
        let watched = self.0.iter().map(|(_, pidfd)| pidfd.as_fd()).chain([requests]);
        let mut watched: Vec<_> =
            watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        retry_on_intr(|| poll(&mut watched, None))?;
        let ready: Vec<bool> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();
        let mut ready = ready.into_iter();
        self.0.extract_if(.., |_| ready.next() == Some(true)).for_each(|(pid, _)| end(pid));
        Ok(ready.next() == Some(true))
    }
}

impl Drop for Cells {
    fn drop(&mut self) {
        self.0.iter().for_each(|(pid, _)| end(*pid));
    }
}

fn end(pid: Pid) {
    // Neither can fail for a child that has not been reaped.
    let _ = kill_process(pid, Signal::KILL);
    let _ = retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
}
