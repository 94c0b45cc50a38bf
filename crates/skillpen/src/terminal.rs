//! The person at the keyboard, if there is one.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};

use async_trait::async_trait;
use parking_lot::Mutex;
use rustix::process::Signal;
use skillpen_environments::Planned;
use skillpen_policy::Error;
use skillpen_runner::{Caller, Control};
use skillpen_sandbox::{InputMode, Window};
use tokio::signal::unix::{SignalKind, signal};

use crate::output;

#[derive(Default)]
pub struct Terminal {
    notices_shown: AtomicUsize,
    signal: AtomicU8,
    /// What is typed here comes from a model, which approves nothing.
    is_models: bool,
    input_mode: Mutex<crate::keyboard::Mode>,
}

impl Terminal {
    pub fn of_a_model() -> Self {
        Self { is_models: true, ..Self::default() }
    }

    /// Until this is first polled, a signal ends skillpen at once, and the launcher ends the rest.
    pub async fn interrupted(&self) {
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()];
        let [Ok(mut interrupt), Ok(mut terminate)] = kinds.map(signal) else {
            return std::future::pending().await;
        };
        let kind = tokio::select! {
            _ = interrupt.recv() => kinds[0],
            _ = terminate.recv() => kinds[1],
        };
        self.signal.store(kind.as_raw_value() as u8, Relaxed);
    }

    /// As a shell reports a command that a signal ended.
    pub fn status_after_signal(&self) -> Option<u8> {
        Some(self.signal.load(Relaxed)).filter(|signal| *signal != 0).map(|signal| 128 + signal)
    }

    pub fn notices_shown(&self) -> usize {
        self.notices_shown.load(Relaxed)
    }
}

/// Not stdin, which belongs to the script. A background job has nobody to ask.
pub fn keyboard() -> Option<File> {
    let keyboard = File::open("/dev/tty").ok().filter(|_| io::stderr().is_terminal())?;
    (rustix::termios::tcgetpgrp(&keyboard).ok()? == rustix::process::getpgrp()).then_some(keyboard)
}

#[async_trait]
impl Caller for Terminal {
    fn notice(&self, text: &str) {
        self.notices_shown.fetch_add(1, Relaxed);
        output::say(text);
    }

    fn progress(&self, line: &str) {
        output::say(line);
    }

    fn has_terminal(&self) -> bool {
        io::stderr().is_terminal()
    }

    async fn control(&self) -> Control {
        let kinds =
            [Signal::TSTP, Signal::WINCH].map(|signal| SignalKind::from_raw(signal.as_raw()));
        let [Ok(mut stop), Ok(mut resize)] = kinds.map(signal) else {
            return std::future::pending().await;
        };
        tokio::select! {
            _ = stop.recv() => Control::Suspend,
            _ = resize.recv() => Control::Resize(window()),
        }
    }

    fn suspend(&self) {
        if !crate::handoff::suspend_client() {
            let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::STOP);
        }
    }

    fn set_input_mode(&self, mode: InputMode) {
        let _ = self.input_mode.lock().set(mode);
    }

    async fn approve(&self, what: &str, plan: &[Planned]) -> bool {
        if self.is_models || keyboard().is_none() {
            return false;
        }
        output::say(&format!("{what} needs:"));
        plan.iter().for_each(|planned| output::say(&format!("  {planned}")));
        confirm("Install?").await
    }
}

/// The size of the terminal that output goes to.
pub fn window() -> Window {
    let size = rustix::termios::tcgetwinsize(io::stdout())
        .or_else(|_| rustix::termios::tcgetwinsize(io::stderr()));
    let size = size.ok().filter(|size| size.ws_col > 0);
    size.map_or(Window { cols: 80, rows: 24 }, |size| Window {
        cols: size.ws_col,
        rows: size.ws_row,
    })
}

/// For a command that has shown its plan.
pub fn require_consent(question: &str) -> Result<(), Error> {
    crate::wiring::block_on(consent(question))
}

pub async fn consent(question: &str) -> Result<(), Error> {
    if confirm(question).await {
        return Ok(());
    }
    Err(match keyboard() {
        Some(_) => Error::invalid("you did not agree", "Nothing was changed."),
        None => Error::invalid(
            "there is no terminal to ask on, so nothing was changed",
            "To go ahead, add --yes.",
        ),
    })
}

/// `false` too where there is nobody to ask.
pub async fn confirm(question: &str) -> bool {
    let Some(keyboard) = keyboard() else { return false };
    // The caller may be about to start listening for Ctrl-C, which must not come first.
    tokio::task::yield_now().await;
    let _ = write!(io::stderr(), "{question} [y/N] ");
    let answer = tokio::task::spawn_blocking(|| BufReader::new(keyboard).lines().next()).await;
    matches!(answer, Ok(Some(Ok(line))) if ["y", "yes"].contains(&line.trim().to_lowercase().as_str()))
}
