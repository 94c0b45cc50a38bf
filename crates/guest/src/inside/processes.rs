//! Starts, reaps and kills the sandbox's processes.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use rustix::fs::Mode;
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{
    DumpableBehavior, Pid, Signal, WaitOptions, WaitStatus, getpid, umask, wait,
};
use skillpen_jail::OomScore;
use skillpen_sandbox::{Command, Exit, InputMode, Screen, Window};

use super::terminals::{self, output, set_window};
use super::{Role, lineage};
use crate::protocol::{CallId, GuestFrame, Reply};

pub(super) struct Processes {
    role: Role,
    /// For each process that the host started, the call that its end answers.
    awaited: BTreeMap<i32, CallId>,
    terminals: BTreeMap<CallId, OwnedFd>,
    keyboards: BTreeMap<CallId, OwnedFd>,
    signals: UnixStream,
    oom_score: &'static OomScore,
    cpu_time_reported: Duration,
    /// While all are frozen, those that had been stopped before.
    stay_stopped: Option<Vec<Pid>>,
}

impl Processes {
    pub fn new(role: Role) -> io::Result<Self> {
        match role {
            // Anywhere else, `end_all` would kill processes that are not the sandbox's.
            Role::Init if !getpid().is_init() => {
                return Err(io::Error::other("the guest is not process 1"));
            }
            Role::Subreaper => rustix::process::set_child_subreaper(Some(getpid()))?,
            Role::Init | Role::Sidecar => {}
        }
        let oom_score = OomScore::of_this_process()?;
        // Scripts run as the same user. This keeps them from the guest's memory and descriptors.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;

        let (signals, notifier) = UnixStream::pair()?;
        signals.set_nonblocking(true)?;
        signal_hook::low_level::pipe::register(signal_hook::consts::SIGCHLD, notifier)?;
        Ok(Self {
            role,
            awaited: BTreeMap::new(),
            terminals: BTreeMap::new(),
            keyboards: BTreeMap::new(),
            signals,
            oom_score,
            cpu_time_reported: Duration::ZERO,
            stay_stopped: None,
        })
    }

    /// Readable when a child may have ended.
    pub fn signals(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }

    /// Returns the pid, and the guest's ends of stdin, stdout and stderr.
    pub fn spawn(
        &mut self,
        command: &Command,
        window: Option<Window>,
        exit: CallId,
    ) -> io::Result<(u32, [OwnedFd; 3])> {
        let (stdin, their_stdin) = terminals::input(command.has_keyboard)?;
        let keyboard = command.has_keyboard.then(|| their_stdin.try_clone()).transpose()?;
        let screen = |is_on: fn(&Screen) -> bool| command.screen.filter(is_on);
        let (stdout, their_stdout) = output(screen(|screen| screen.stdout))?;
        let (stderr, their_stderr) = output(screen(|screen| screen.stderr && !screen.stdout))?;
        // One terminal takes both outputs.
        let is_merged = command.merge_output || screen(|it| it.stdout && it.stderr).is_some();
        let mut process = std::process::Command::new(&command.program);
        process
            .args(&command.args)
            .env_clear()
            .envs(command.env.iter().cloned())
            .current_dir(&command.folder)
            .stdin(their_stdin)
            .stderr(if is_merged { their_stdout.try_clone()? } else { their_stderr })
            .stdout(their_stdout);
        let drawn_on = command.screen.map(|screen| if screen.stdout { &stdout } else { &stderr });
        let mut terminal = drawn_on.map(OwnedFd::try_clone).transpose()?;
        let mut ends = [stdin, stdout, stderr];
        if let Some(window) = window {
            let ours = terminal.insert(skillpen_jail::on_new_terminal(&mut process)?);
            set_window(ours, window)?;
            (ends[0], ends[1]) = (ours.try_clone()?, ours.try_clone()?);
        } else {
            process.process_group(0);
        }
        for end in &ends {
            rustix::io::ioctl_fionbio(end, true)?;
        }

        let usual_umask = command.umask.map(|mask| umask(Mode::from_raw_mode(mask)));
        let child = self.oom_score.highest_during(|| lineage::marked(exit, || process.spawn()));
        usual_umask.map(umask);
        let pid = child??.id();
        self.awaited.insert(pid as i32, exit);
        self.terminals.extend(terminal.map(|terminal| (exit, terminal)));
        self.keyboards.extend(keyboard.map(|keyboard| (exit, keyboard)));
        Ok((pid, ends))
    }

    pub fn signal(&self, process: CallId, signal: skillpen_sandbox::Signal) -> io::Result<()> {
        let signal = match signal {
            skillpen_sandbox::Signal::Terminate => Signal::TERM,
            skillpen_sandbox::Signal::Kill => Signal::KILL,
        };
        let leader = self.leader(process).ok_or(Errno::NOENT)?;
        Ok(rustix::process::kill_process_group(leader, signal)?)
    }

    pub fn resize(&self, process: CallId, window: Window) -> io::Result<()> {
        set_window(self.terminals.get(&process).ok_or(Errno::INVAL)?, window)
    }

    pub fn input_mode(&self, process: CallId) -> io::Result<InputMode> {
        terminals::input_mode(self.keyboards.get(&process).ok_or(Errno::INVAL)?)
    }

    fn leader(&self, process: CallId) -> Option<Pid> {
        let (pid, _) = self.awaited.iter().find(|(_, call)| **call == process)?;
        Pid::from_raw(*pid)
    }

    pub fn reap(&mut self, outbox: &mut Vec<GuestFrame>) {
        // Emptied first, so that a child which ends during the loop signals again.
        let _ = self.signals.read(&mut [0; 256]);
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            self.report(pid, status, outbox);
        }
    }

    pub fn freeze(&mut self, frozen: bool) -> io::Result<()> {
        if frozen {
            self.stay_stopped.get_or_insert_with(|| lineage::others().filter(is_stopped).collect());
            return self.signal_all(Signal::STOP);
        }
        let Some(stopped) = self.stay_stopped.take().filter(|stopped| !stopped.is_empty()) else {
            return self.signal_all(Signal::CONT);
        };
        for pid in lineage::others().filter(|pid| !stopped.contains(pid)).collect::<Vec<_>>() {
            let _ = rustix::process::kill_process(pid, Signal::CONT);
        }
        Ok(())
    }

    fn signal_all(&self, signal: Signal) -> io::Result<()> {
        if self.role == Role::Sidecar {
            return Err(io::ErrorKind::Unsupported.into());
        }
        // Group 1 is passed to the kernel as -1: every process in reach but this one.
        match rustix::process::kill_process_group(Pid::INIT, signal) {
            Ok(()) | Err(Errno::SRCH | Errno::PERM) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns how many it killed.
    pub fn end_all(&mut self, outbox: &mut Vec<GuestFrame>) -> io::Result<u32> {
        self.signal_all(Signal::KILL)?;
        let mut killed = 0;
        while let Ok(Some((pid, status))) = retry_on_intr(|| wait(WaitOptions::empty())) {
            killed += u32::from(status.terminating_signal() == Some(Signal::KILL.as_raw()));
            self.report(pid, status, outbox);
        }
        Ok(killed)
    }

    pub fn end_lineage(&mut self, run: CallId, outbox: &mut Vec<GuestFrame>) {
        /// A process may fork between the look and the signal.
        const ROUNDS: usize = 200;
        let leader = self.leader(run);
        let _ = leader.map(|leader| rustix::process::kill_process_group(leader, Signal::KILL));
        for _ in 0..ROUNDS {
            self.reap(outbox);
            let marked = lineage::of(run)
                .filter(|pid| rustix::process::kill_process(*pid, Signal::KILL).is_ok());
            // gVisor shows no mark, so there the group is all that tells when they have gone.
            let has_group = || {
                leader
                    .is_some_and(|leader| rustix::process::test_kill_process_group(leader).is_ok())
            };
            if marked.count() == 0 && !has_group() {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn report(&mut self, pid: Pid, status: WaitStatus, outbox: &mut Vec<GuestFrame>) {
        let Some(call) = self.awaited.remove(&pid.as_raw_pid()) else { return };
        self.terminals.remove(&call);
        self.keyboards.remove(&call);
        let is_by_signal = status.signaled();
        let status =
            status.exit_status().unwrap_or(128 + status.terminating_signal().unwrap_or(0)) as u8;
        let (cpu_time, largest_process_bytes) = skillpen_jail::reaped_usage();
        let cpu_time = cpu_time - std::mem::replace(&mut self.cpu_time_reported, cpu_time);
        outbox.push(GuestFrame::Reply(
            call,
            Ok(Reply::Exited(Exit { status, is_by_signal, cpu_time, largest_process_bytes })),
        ));
    }
}

fn is_stopped(pid: &Pid) -> bool {
    lineage::read(*pid, "status").is_ok_and(|status| status.contains("\nState:\tT"))
}
