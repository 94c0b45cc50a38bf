//! The host's side of confinement.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::process::Pid;

use crate::channel;
use crate::error::{JailError, Step};
use crate::plan::{Bounds, JailPlan, Report};

/// A child in fresh namespaces that waits for its plan. It ends if this is dropped.
#[derive(Debug)]
pub struct Cell {
    stream: UnixStream,
}

/// A cell in which the occupant has started.
#[derive(Debug)]
pub struct Confined {
    pub stream: UnixStream,
    pub report: Report,
    /// The sandbox's root, through which the host can measure its processes and files.
    pub root: OwnedFd,
}

impl Cell {
    pub(crate) fn new(stream: UnixStream) -> Self {
        Self { stream }
    }

    /// Has the cell start on its root. Returns its id and a pidfd: killing it ends the sandbox.
    pub fn build(&self, plan: &JailPlan<'_>) -> Result<(Pid, OwnedFd), JailError> {
        let mut answer = channel::receive(&self.stream).step("reach the launcher")?;
        let pid = answer.decode::<Result<i32, JailError>>().step("reach the launcher")??;
        let process = Pid::from_raw(pid).zip(answer.descriptors.pop());
        let process = process.ok_or(io::ErrorKind::InvalidData).step("watch the sandbox")?;
        channel::send(&self.stream, plan, &[]).step("send the sandbox its plan")?;
        Ok(process)
    }

    /// Has the cell join the v1 cgroups whose `tasks` files are given, and confine itself.
    pub fn confine(
        self,
        bounds: &Bounds,
        cgroups: &[BorrowedFd<'_>],
    ) -> Result<Confined, JailError> {
        channel::send(&self.stream, bounds, cgroups).step("send the sandbox its limits")?;
        let mut answer = channel::receive(&self.stream).step("hear from the sandbox")?;
        let report =
            answer.decode::<Result<Report, JailError>>().step("hear from the sandbox")??;
        let root =
            answer.descriptors.pop().ok_or(io::ErrorKind::InvalidData).step("watch the sandbox")?;
        Ok(Confined { stream: self.stream, report, root })
    }
}
