use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

use crate::Gateway;

/// The working directory of every run.
pub const WORKSPACE: &str = "/workspace";
pub const HOME: &str = "/home/user";

/// All that a sandbox holds and may use.
#[derive(Debug, Clone)]
pub struct SandboxSpec {
    /// What is in place from the start, by absolute path. It is read-only, unless it lies in
    /// [`WORKSPACE`], [`HOME`] or `/tmp`.
    pub items: Vec<(String, Item)>,
    pub mounts: Vec<Mount>,
    /// Host folders that must stay out of sight, even if they lie in one that is shown. A mount
    /// may still show something from inside one.
    pub private_paths: Vec<PathBuf>,
    pub limits: Limits,
    /// `None` is no network.
    pub gateway: Option<Arc<dyn Gateway>>,
}

/// A file or folder of the host, shown inside.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
    /// What is written goes straight to the host, and counts towards no limit on files.
    pub writable: bool,
}

impl Mount {
    /// Read-only, at the path that it has on the host.
    pub fn in_place(path: impl Into<PathBuf>) -> Self {
        let source = path.into();
        Self { target: source.clone(), source, writable: false }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Item {
    Folder,
    File { content: Bytes, executable: bool },
    Link { target: String },
}

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Scratch files count towards it, since they are kept in memory.
    pub memory_bytes: u64,
    /// Processes and threads together.
    pub processes: u32,
    pub cpus: f64,
    /// Shared by the workspace, the home folder, `/tmp` and `/dev/shm`.
    pub scratch_bytes: u64,
}
