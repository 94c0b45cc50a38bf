//! Starts, reaps and kills the sandbox's processes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use rustix::io::{Errno, retry_on_intr};
use rustix::process::{DumpableBehavior, Pid, Signal, WaitOptions, WaitStatus, wait};
use skillpen_sandbox::{Command, Exit};

use super::lineage;
use crate::protocol::{CallId, GuestFrame, Reply};

pub(super) struct Processes {
    /// For each process that the host started, the call that its end answers.
    awaited: BTreeMap<i32, CallId>,
    signals: UnixStream,
    oom_score: File,
    usual_oom_score: Vec<u8>,
    cpu_time_reported: Duration,
}

impl Processes {
    pub fn new() -> io::Result<Self> {
        // Anywhere else, `end_all` would kill processes that are not the sandbox's.
        if !rustix::process::getpid().is_init() {
            return Err(io::Error::other("the guest runs only as process 1"));
        }
        let mut oom_score =
            File::options().read(true).write(true).open("/proc/self/oom_score_adj")?;
        let mut usual_oom_score = Vec::new();
        oom_score.read_to_end(&mut usual_oom_score)?;
        // Scripts run as the same user. This keeps them from the guest's memory and descriptors.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;

        let (signals, notifier) = UnixStream::pair()?;
        signals.set_nonblocking(true)?;
        signal_hook::low_level::pipe::register(signal_hook::consts::SIGCHLD, notifier)?;
        Ok(Self {
            awaited: BTreeMap::new(),
            signals,
            oom_score,
            usual_oom_score,
            cpu_time_reported: Duration::ZERO,
        })
    }

    /// Readable when a child may have ended.
    pub fn signals(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }

    /// Returns the guest's ends of stdin, stdout and stderr.
    pub fn spawn(
        &mut self,
        command: &Command,
        exit: CallId,
    ) -> io::Result<(OwnedFd, OwnedFd, OwnedFd)> {
        let (their_stdin, stdin) = io::pipe()?;
        let (stdout, their_stdout) = io::pipe()?;
        let (stderr, their_stderr) = io::pipe()?;
        for end in [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()] {
            rustix::io::ioctl_fionbio(end, true)?;
        }
        let mut process = std::process::Command::new(&command.program);
        process
            .args(&command.args)
            .env_clear()
            .envs(command.env.iter().cloned())
            .current_dir(&command.folder)
            .process_group(0)
            .stdin(their_stdin)
            .stderr(if command.merge_output { their_stdout.try_clone()? } else { their_stderr })
            .stdout(their_stdout);

        // The child inherits this score, so a shortage of memory kills it before the guest.
        self.oom_score.write_all(b"1000")?;
        let child = lineage::marked(exit, || process.spawn());
        self.oom_score.write_all(&self.usual_oom_score)?;
        self.awaited.insert(child?.id() as i32, exit);
        Ok((stdin.into(), stdout.into(), stderr.into()))
    }

    pub fn reap(&mut self, outbox: &mut Vec<GuestFrame>) {
        // Emptied first, so that a child which ends during the loop signals again.
        let _ = self.signals.read(&mut [0; 256]);
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            self.report(pid, status, outbox);
        }
    }

    pub fn end_all(&mut self, outbox: &mut Vec<GuestFrame>) -> io::Result<()> {
        signal_all(Signal::KILL)?;
        while let Ok(Some((pid, status))) = retry_on_intr(|| wait(WaitOptions::empty())) {
            self.report(pid, status, outbox);
        }
        Ok(())
    }

    pub fn end_lineage(&mut self, run: CallId, outbox: &mut Vec<GuestFrame>) {
        /// A process may fork between the look and the signal.
        const ROUNDS: usize = 200;
        let leader = self
            .awaited
            .iter()
            .find(|(_, call)| **call == run)
            .and_then(|(pid, _)| Pid::from_raw(*pid));
        let _ = leader.map(|leader| rustix::process::kill_process_group(leader, Signal::KILL));
        for _ in 0..ROUNDS {
            self.reap(outbox);
            if lineage::of(run)
                .filter(|pid| rustix::process::kill_process(*pid, Signal::KILL).is_ok())
                .count()
                == 0
            {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn report(&mut self, pid: Pid, status: WaitStatus, outbox: &mut Vec<GuestFrame>) {
        let Some(call) = self.awaited.remove(&pid.as_raw_pid()) else { return };
        let status =
            status.exit_status().unwrap_or(128 + status.terminating_signal().unwrap_or(0)) as u8;
        let (cpu_time, largest_process_bytes) = skillpen_jail::reaped_usage();
        let cpu_time = cpu_time - std::mem::replace(&mut self.cpu_time_reported, cpu_time);
        outbox.push(GuestFrame::Reply(
            call,
            Ok(Reply::Exited(Exit { status, cpu_time, largest_process_bytes })),
        ));
    }
}

pub(super) fn signal_all(signal: Signal) -> io::Result<()> {
    // Group 1 is passed to the kernel as -1: every process in the namespace but this one.
    match rustix::process::kill_process_group(Pid::INIT, signal) {
        Ok(()) | Err(Errno::SRCH) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
