//! A cell whose namespaces and root are made by the system's `bwrap`.
//!
//! The host starts an usher, which turns the plan into arguments and starts `bwrap`. That starts
//! skillpen again as process 1, which seals itself as any other cell does.

mod arguments;
mod usher;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

pub use self::usher::usher;
use crate::error::{JailError, Step};
use crate::plan::{Bounds, JailPlan};
use crate::spawn::{self, Init, Occupant};
use crate::sys::SingleThreaded;
use crate::{Cell, channel, confine};

/// The argument that makes the binary call [`usher`]. The path of `bwrap` follows it.
pub const USHER_ARGUMENT: &str = "__usher";
/// The argument that makes the binary call [`occupy`]. The writable folders follow it.
pub const OCCUPANT_ARGUMENT: &str = "__occupant";

/// Ends with its cell, and is reaped when this is dropped.
#[derive(Debug)]
pub struct Usher(Child);

impl Drop for Usher {
    fn drop(&mut self) {
        // `bwrap` dies with its parent.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// `program` is the skillpen binary.
pub fn build(
    program: &std::path::Path,
    bwrap: &std::path::Path,
    plan: &JailPlan<'_>,
) -> Result<(Cell, Init, Usher), JailError> {
    let (ours, theirs) = UnixStream::pair().step("start bubblewrap")?;
    let mut command = Command::new(program);
    command.arg(USHER_ARGUMENT).arg(bwrap).env_clear().current_dir("/").process_group(0);
    command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
    let usher = Usher(command.spawn().step("start bubblewrap")?);
    drop(command);
    let cell = Cell::from_launcher(ours);
    cell.send(plan)?;
    let init = cell.launched()?;
    Ok((cell, init, usher))
}

/// The body of process 1. Its stdin is the stream to the host, and its stdout leads to the usher.
pub fn occupy(occupant: Occupant) -> io::Result<()> {
    let writable: Vec<PathBuf> = std::env::args_os().skip(2).map(PathBuf::from).collect();
    rustix::io::write(io::stdout(), b"!")?;
    let host =
        UnixStream::from(spawn::shed_the_host(&SingleThreaded::check()?, io::stdin().as_fd())?);
    let message = channel::receive(&host)?;
    let bounds: Bounds = message.decode()?;
    let confined =
        confine::join(message.descriptors).and_then(|()| confine::seal(&writable, &bounds));
    confine::report_and_serve(host, confined, occupant)
}
