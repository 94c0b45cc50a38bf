//! The person at the keyboard, if there is one.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;
use skillpen_environments::Planned;
use skillpen_service::Caller;
use tokio::signal::unix::{SignalKind, signal};

use crate::output;

#[derive(Default)]
pub struct Terminal {
    notices_shown: AtomicUsize,
    signal: AtomicU8,
}

impl Terminal {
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

    async fn approve(&self, what: &str, plan: &[Planned]) -> bool {
        if keyboard().is_none() {
            return false;
        }
        output::say(&format!("{what} needs:"));
        plan.iter().for_each(|planned| output::say(&format!("  {planned}")));
        confirm("Install?").await
    }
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
