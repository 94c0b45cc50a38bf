//! A jail whose namespaces and root are made by the system's `bwrap`.
//!
//! The host starts a launcher, which turns the plan into arguments and starts `bwrap`. That starts
//! skillpen again as process 1, which seals itself as any other jail does.

mod arguments;
mod launcher;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

pub use self::launcher::run_launcher;
use crate::error::{JailError, Step};
use crate::plan::{Bounds, JailPlan};
use crate::spawn::{self, Entrypoint, Init};
use crate::sys::SingleThreaded;
use crate::{Jail, channel, confine};

/// The argument that makes the binary call [`run_launcher`]. The path of `bwrap` follows it.
pub const BWRAP_LAUNCHER_ARGUMENT: &str = "__bwrap-launcher";
/// The argument that makes the binary call [`run_init`]. The writable folders follow it.
pub const INIT_ARGUMENT: &str = "__occupant";

/// Ends with its jail, and is reaped when this is dropped.
#[derive(Debug)]
pub struct BwrapLauncher(Child);

impl Drop for BwrapLauncher {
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
) -> Result<(Jail, Init, BwrapLauncher), JailError> {
    let (ours, theirs) = UnixStream::pair().step("start bubblewrap")?;
    let mut command = Command::new(program);
    command.arg(BWRAP_LAUNCHER_ARGUMENT).arg(bwrap).env_clear().current_dir("/").process_group(0);
    command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
    let launcher = BwrapLauncher(command.spawn().step("start bubblewrap")?);
    drop(command);
    let jail = Jail::from_launcher(ours);
    jail.send(plan)?;
    let init = jail.launched()?;
    Ok((jail, init, launcher))
}

/// The body of process 1. Its stdin is the stream to the host, and stdout leads to the launcher.
pub fn run_init(entrypoint: Entrypoint) -> io::Result<()> {
    let writable: Vec<PathBuf> = std::env::args_os().skip(2).map(PathBuf::from).collect();
    rustix::io::write(io::stdout(), b"!")?;
    let host =
        UnixStream::from(spawn::drop_host_state(&SingleThreaded::check()?, io::stdin().as_fd())?);
    let message = channel::receive(&host)?;
    let bounds: Bounds = message.decode()?;
    let confined =
        confine::join(message.descriptors).and_then(|()| confine::seal(&writable, &bounds));
    confine::report_and_serve(host, confined, entrypoint)
}
