//! What a caller needs to work in a sandbox as on a machine of its own.

use std::collections::BTreeMap;
use std::io;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncRead;

use crate::{Command, Duplex, Process};

/// An error is that of the system call inside, or `ConnectionAborted` once the sandbox has gone.
/// Paths are absolute, and links in them are followed.
#[async_trait]
pub trait Interactive: Send + Sync {
    /// With a terminal, both outputs arrive on `stdout`.
    async fn launch(&self, command: &Command, terminal: Option<Window>) -> io::Result<Process>;

    /// Signals the process's group.
    async fn signal(&self, process: u64, signal: Signal) -> io::Result<()>;

    async fn resize(&self, process: u64, window: Window) -> io::Result<()>;

    /// For a process that has a keyboard.
    async fn input_mode(&self, process: u64) -> io::Result<InputMode>;

    /// Connects to a port on the sandbox's loopback.
    async fn dial(&self, port: u16) -> io::Result<Box<dyn Duplex>>;

    async fn status(&self, path: &str) -> io::Result<FileStatus>;

    /// By name, each folder followed by what it holds, to `depth` levels.
    async fn browse(&self, folder: &str, depth: u32) -> io::Result<Vec<FileStatus>>;

    /// Makes missing parents too, and fails if the folder is there.
    async fn create_folder(&self, path: &str) -> io::Result<FileStatus>;

    async fn rename(&self, from: &str, to: &str) -> io::Result<FileStatus>;

    /// Removes whatever is at a path, with all that is below it.
    async fn delete(&self, path: &str) -> io::Result<()>;

    async fn open(&self, path: &str) -> io::Result<Box<dyn AsyncRead + Send + Unpin>>;

    /// Creates or empties a file, makes missing parents, and replaces its labels.
    async fn create(&self, path: &str, labels: &Labels) -> io::Result<()>;

    async fn append(&self, path: &str, bytes: Bytes) -> io::Result<()>;

    /// Has the next survey of each folder tell of everything in it.
    async fn forget_surveys(&self) -> io::Result<()>;

    async fn watch(&self, folder: &str, recursive: bool) -> io::Result<u64>;

    /// The events since the last call. With `wait`, there is at least one.
    async fn events(&self, watch: u64, wait: bool) -> io::Result<Vec<FileEvent>>;

    /// Takes effect even if nobody waits for it, so a destructor can call it.
    fn unwatch(&self, watch: u64);
}

/// A file's extended attributes in the `user` namespace, without that prefix.
pub type Labels = BTreeMap<String, String>;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub cols: u16,
    pub rows: u16,
}

/// How a process has set up its keyboard. The default is a terminal's usual mode.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct InputMode {
    pub hides_typing: bool,
    pub takes_single_keys: bool,
    /// The Enter key gives a carriage return, and not a line feed.
    pub keeps_returns: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Signal {
    Terminate,
    Kill,
}

/// For a link that leads somewhere, all but `path` describe its target.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileStatus {
    pub path: String,
    /// `st_mode`, with the file's type.
    pub mode: u32,
    pub size: u64,
    pub is_own: bool,
    pub modified: SystemTime,
    pub link_target: Option<String>,
    pub labels: Labels,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileEvent {
    /// Relative to the folder that is watched.
    pub name: String,
    pub happening: FileEventKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum FileEventKind {
    Created,
    Written,
    Removed,
    MovedAway,
    AttributesChanged,
}
