//! The process's own standard streams, for a run to read and write.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;

use tokio::io::{AsyncRead, AsyncWrite};

/// With `is_read_whole`, the script would not start until a terminal was closed, so it gets none.
pub fn stdin(is_read_whole: bool) -> Box<dyn AsyncRead + Send + Unpin> {
    let stdin = io::stdin();
    // A job in the background would be stopped for reading, though the script may never ask to.
    let is_in_background = || {
        rustix::termios::tcgetpgrp(&stdin).is_ok_and(|group| group != rustix::process::getpgrp())
    };
    if stdin.is_terminal() && (is_read_whole || is_in_background()) {
        Box::new(tokio::io::empty())
    } else {
        Box::new(tokio::io::stdin())
    }
}

/// Unbuffered, so that a prompt shows before its line ends.
pub fn writer(stream: impl AsFd) -> io::Result<Box<dyn AsyncWrite + Send + Unpin>> {
    Ok(Box::new(tokio::fs::File::from(File::from(stream.as_fd().try_clone_to_owned()?))))
}

/// Whether stdout and stderr are one terminal, pipe or file.
pub fn outputs_are_one() -> bool {
    let identity = |stream: BorrowedFd<'_>| {
        let metadata = File::from(stream.try_clone_to_owned().ok()?).metadata().ok()?;
        Some((metadata.dev(), metadata.ino()))
    };
    identity(io::stdout().as_fd())
        .is_some_and(|stdout| Some(stdout) == identity(io::stderr().as_fd()))
}
