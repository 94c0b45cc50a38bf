use std::path::PathBuf;

use bytes::Bytes;

/// The working directory of every run.
pub const WORKSPACE: &str = "/workspace";
pub const HOME: &str = "/home/user";

/// All that a sandbox holds and may use. It has no network.
#[derive(Debug, Clone)]
pub struct SandboxSpec {
    /// What is in place from the start, by absolute path. It is read-only, unless it lies in
    /// [`WORKSPACE`], [`HOME`] or `/tmp`.
    pub items: Vec<(String, Item)>,
    /// Host files and folders shown read-only at the same paths, such as an interpreter's.
    pub host_paths: Vec<PathBuf>,
    /// Host folders that must stay out of sight, even if they lie in one that is shown.
    pub private_paths: Vec<PathBuf>,
    pub limits: Limits,
}

#[derive(Debug, Clone)]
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
