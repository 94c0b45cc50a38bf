//! The process's own standard streams, for a run to read and write.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustix::fs::Mode;
use skillpen_runner::Stdio;
use skillpen_sandbox::Screen;
use tokio::io::{AsyncRead, AsyncWrite};

use super::escapes::EscapeFilter;
use crate::{keyboard, terminal};

pub fn describe(as_json: bool) -> Stdio {
    // It can only be read by setting it. No other thread runs yet.
    let umask = rustix::process::umask(Mode::empty());
    rustix::process::umask(umask);
    #[allow(clippy::useless_conversion, reason = "the type differs between platforms")]
    let umask = Some(umask.bits().into());
    let (stdout, stderr) = (io::stdout().is_terminal(), io::stderr().is_terminal());
    let screen = (!as_json && (stdout || stderr)).then(|| Screen {
        window: terminal::window(),
        stdout,
        stderr,
    });
    let own = ["TERM", "COLORTERM"]
        .into_iter()
        .filter_map(|name| Some((name.into(), std::env::var(name).ok()?)));
    // A pager could not read its keys.
    let variables =
        own.chain([("PAGER".into(), "cat".into())]).filter(|_| screen.is_some()).collect();
    let has_keyboard = io::stdin().is_terminal() && !keyboard::is_in_background();
    Stdio { merge_output: !as_json && outputs_are_one(), screen, has_keyboard, variables, umask }
}

/// A terminal gives input only to a script that has a keyboard.
pub fn stdin(has_keyboard: bool) -> Box<dyn AsyncRead + Send + Unpin> {
    match io::stdin().is_terminal() {
        true if has_keyboard => Box::new(keyboard::typed()),
        true => Box::new(tokio::io::empty()),
        false => Box::new(tokio::io::stdin()),
    }
}

/// Unbuffered, so that a prompt shows before its line ends.
pub fn writer(stream: impl AsFd) -> io::Result<Box<dyn AsyncWrite + Send + Unpin>> {
    let file = File::from(stream.as_fd().try_clone_to_owned()?);
    Ok(match file.is_terminal() {
        true => Box::new(ToTerminal {
            filter: EscapeFilter::default(),
            unwritten: Vec::new(),
            file: file.into(),
        }),
        false => Box::new(tokio::fs::File::from(file)),
    })
}

struct ToTerminal {
    filter: EscapeFilter,
    unwritten: Vec<u8>,
    file: tokio::fs::File,
}

impl ToTerminal {
    fn poll_written(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unwritten.is_empty() {
            let count = ready!(Pin::new(&mut self.file).poll_write(context, &self.unwritten))?;
            self.unwritten.drain(..count);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ToTerminal {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_written(context))?;
        self.unwritten = self.filter.pass(bytes).into_bytes();
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_written(context))?;
        Pin::new(&mut self.file).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let last = self.filter.finish();
        self.unwritten.extend(last.as_bytes());
        self.poll_flush(context)
    }
}

/// Whether stdout and stderr are one terminal, pipe or file.
fn outputs_are_one() -> bool {
    let identity = |stream: BorrowedFd<'_>| {
        let metadata = File::from(stream.try_clone_to_owned().ok()?).metadata().ok()?;
        Some((metadata.dev(), metadata.ino()))
    };
    identity(io::stdout().as_fd())
        .is_some_and(|stdout| Some(stdout) == identity(io::stderr().as_fd()))
}
