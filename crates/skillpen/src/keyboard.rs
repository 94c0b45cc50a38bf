//! Lends the terminal on stdin to a script, which has a terminal of its own in the sandbox.
//! This one edits and echoes the lines, and always keeps Ctrl-C and Ctrl-Z.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetpgrp,
    tcsetattr,
};
use skillpen_sandbox::InputMode;
use tokio::io::AsyncRead;
use tokio_util::io::StreamReader;

const CTRL_D: u8 = 4;

/// What has been changed of the terminal's settings.
#[derive(Default)]
pub struct Mode {
    current: InputMode,
    usual: Option<Termios>,
}

impl Mode {
    pub fn set(&mut self, mode: InputMode) -> io::Result<()> {
        // The terminal then belongs to another job.
        if mode == self.current || is_in_background() {
            return Ok(());
        }
        let usual = self.usual.take().map_or_else(|| tcgetattr(io::stdin()), Ok)?;
        let mut settings = usual.clone();
        if mode.hides_typing {
            settings.local_modes -= LocalModes::ECHO;
        }
        if mode.takes_single_keys {
            settings.local_modes -= LocalModes::ICANON;
            settings.special_codes[SpecialCodeIndex::VMIN] = 1;
            settings.special_codes[SpecialCodeIndex::VTIME] = 0;
        }
        if mode.keeps_returns {
            settings.input_modes -= InputModes::ICRNL;
        }
        (self.current, self.usual) = (mode, (mode != InputMode::default()).then_some(usual));
        Ok(tcsetattr(io::stdin(), OptionalActions::Now, &settings)?)
    }
}

/// Nothing is read until the script runs, since a question may come first.
pub fn typed() -> impl AsyncRead + Send + Unpin {
    let lines = stream::try_unfold((), async |()| {
        let line = tokio::task::spawn_blocking(read_typed).await??;
        io::Result::Ok(Some((line, ())))
    });
    StreamReader::new(Box::pin(lines))
}

/// Fails once the terminal has gone.
fn read_typed() -> io::Result<Bytes> {
    let (stdin, mut buffer) = (io::stdin(), [0; 4096]);
    loop {
        retry_on_intr(|| poll(&mut [PollFd::new(&stdin, PollFlags::IN)], None))?;
        if !is_in_background() {
            let gives_lines = tcgetattr(&stdin)?.local_modes.contains(LocalModes::ICANON);
            let count = retry_on_intr(|| rustix::io::read(&stdin, &mut buffer))?;
            let mut typed = buffer[..count].to_vec();
            // A line that has no line break was ended by this key.
            typed.extend((gives_lines && !typed.ends_with(b"\n")).then_some(CTRL_D));
            return Ok(typed.into());
        }
        // After `bg`, reading would stop the job, though the script may never ask to.
        std::thread::sleep(Duration::from_millis(100));
    }
}

pub fn is_in_background() -> bool {
    crate::handoff::is_client_in_background().unwrap_or_else(|| {
        tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp())
    })
}
