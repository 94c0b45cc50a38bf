//! `--background`. The command starts itself again as the run's supervisor, and waits until that
//! has reported the result. The supervisor then leaves the terminal and goes on.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::process::{Command, ExitCode};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, kill_process};
use skillpen_policy::Error;

use crate::output::REFUSED;
use crate::terminal::Terminal;
use crate::wiring;

/// Holds the number of the descriptor on which the first process waits for the exit status.
const VARIABLE: &str = "SKILLPEN_WAITER";

pub struct Waiter(File);

impl Waiter {
    pub fn of_this_process() -> Option<Self> {
        let descriptor: u32 = std::env::var(VARIABLE).ok()?.parse().ok()?;
        File::options().write(true).open(format!("/dev/fd/{descriptor}")).ok().map(Self)
    }

    /// Nothing is printed after this.
    pub fn leave(mut self, status: u8) {
        // Whoever reads our output waits until it is closed.
        if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
            let _ = rustix::stdio::dup2_stdin(&null);
            let _ = rustix::stdio::dup2_stdout(&null);
            let _ = rustix::stdio::dup2_stderr(&null);
        }
        let _ = rustix::process::setsid();
        let _ = self.0.write_all(&[status]);
    }
}

pub fn start_supervisor() -> Result<ExitCode, Error> {
    let spawn = || -> io::Result<_> {
        let (ours, theirs) = io::pipe()?;
        fcntl_setfd(&theirs, FdFlags::empty())?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(std::env::args_os().skip(1)).env(VARIABLE, theirs.as_raw_fd().to_string());
        Ok((command.spawn()?, ours))
    };
    let (mut supervisor, mut status_pipe) = spawn().map_err(Error::internal)?;
    let pid = Pid::from_child(&supervisor);
    wiring::block_on(async {
        let mut waiting = tokio::task::spawn_blocking(move || {
            let mut status = [0];
            // A supervisor whose run left no process behind just ends.
            let ended = |_| {
                supervisor.wait().ok().and_then(|it| it.code()).map_or(REFUSED, |code| code as u8)
            };
            status_pipe.read_exact(&mut status).map_or_else(ended, |()| status[0])
        });
        let terminal = Terminal::default();
        loop {
            tokio::select! {
                status = &mut waiting => return Ok(status.unwrap_or(REFUSED).into()),
                () = terminal.interrupted() => kill_process(pid, Signal::TERM).unwrap_or_default(),
            }
        }
    })
}
