use std::ffi::OsString;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{SandboxError, Window};

/// A program to start. No shell reads any part of it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub program: String,
    pub args: Vec<OsString>,
    /// All of the program's variables.
    pub env: Vec<(String, String)>,
    pub folder: String,
    /// Sends stderr down stdout's pipe, which keeps the order of the two.
    pub merge_output: bool,
    pub screen: Option<Screen>,
    /// Makes stdin a terminal, so Ctrl-D ends its input. Closing it loses what is still unread.
    pub has_keyboard: bool,
    pub umask: Option<u32>,
}

impl Command {
    pub fn start_in(&mut self, folder: &str) {
        self.folder = folder.to_owned();
        let own = self.env.iter_mut().filter(|(name, _)| name == "PWD");
        own.for_each(|(_, value)| *value = folder.to_owned());
    }
}

/// Makes outputs look like a terminal, so that programs draw on them. Nothing can be read from it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Screen {
    pub window: Window,
    pub stdout: bool,
    pub stderr: bool,
}

pub struct Process {
    /// Names the process and its descendants to [`crate::Sandbox::release`].
    pub id: u64,
    /// As the sandbox's own processes see it.
    pub pid: u32,
    pub stdin: Box<dyn AsyncWrite + Send + Unpin>,
    pub stdout: Box<dyn AsyncRead + Send + Unpin>,
    pub stderr: Box<dyn AsyncRead + Send + Unpin>,
    pub exit: BoxFuture<'static, Result<Exit, SandboxError>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    /// As a shell gives it: 128 plus the signal's number, for a process that a signal ended.
    pub status: u8,
    pub is_by_signal: bool,
    /// Counted inside the sandbox, so good for reports and not for limits.
    pub cpu_time: Duration,
    pub largest_process_bytes: u64,
}
