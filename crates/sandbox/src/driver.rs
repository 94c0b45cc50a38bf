use std::io::{Read, Write};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;

use crate::{
    Command, FileAttributes, Interactive, Level, Listing, Process, Receipt, Resource, SandboxError,
    SandboxSpec, Survey, Usage,
};

/// One kind of boundary.
#[async_trait]
pub trait Driver: Send + Sync {
    fn name(&self) -> &'static str;

    fn level(&self) -> Level;

    /// Whether `auto` may choose it.
    fn is_automatic(&self) -> bool {
        true
    }

    fn placement(&self) -> Placement {
        Placement::Fixed
    }

    /// Whether it can start a sandbox that has a [`SandboxSpec::root`].
    fn takes_a_root(&self) -> bool {
        false
    }

    /// Whose programs its sandboxes have.
    async fn system(&self) -> Result<System, SandboxError> {
        Ok(System::Host)
    }

    /// Frees what it keeps elsewhere: what dead processes left, and copies of sources that are gone.
    async fn collect(&self) {}

    /// Ends the sandboxes that it holds in reserve.
    async fn close(&self) {}

    /// Starts a sandbox that enforces all of `spec`, or refuses.
    async fn start(&self, spec: &SandboxSpec) -> Result<Box<dyn Sandbox>, SandboxError>;
}

/// Where a driver can put files that scripts may change. Each variant includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Placement {
    /// In the [`crate::SCRATCH`] folders.
    Fixed,
    /// In an [`crate::Item::Scratch`] at any path.
    Anywhere,
    /// In a [`crate::View`].
    Views,
}

#[derive(Debug, Clone, PartialEq)]
pub enum System {
    Host,
    /// An image or a template, by a name that tells it from others.
    Image(String),
    /// No program at all, but a shell with these commands.
    Shell(Vec<String>),
}

/// A running sandbox. Dropping it ends its processes. Paths are absolute, as seen inside.
#[async_trait]
pub trait Sandbox: Interactive {
    /// What the driver saw to be in force, before any untrusted code ran, and the hosts that have
    /// been refused since.
    fn receipt(&self) -> Receipt;

    async fn spawn(&self, command: &Command) -> Result<Process, SandboxError>;

    /// Kills every process that was spawned, and all of their descendants. Returns how many there were.
    async fn end_processes(&self) -> Result<u32, SandboxError>;

    /// Ends the outputs of one spawned process, after what is in them now. With `kill`, it and its
    /// descendants are killed; without, what they go on to write is dropped. Returns how many
    /// processes the sandbox still has.
    async fn release(&self, process: u64, kill: bool) -> Result<u32, SandboxError>;

    /// Stops or continues every process. It saves processor time and is no boundary.
    async fn freeze(&self, frozen: bool) -> Result<(), SandboxError>;

    /// Where the driver can.
    fn set_cpu_weight(&self, weight: CpuWeight);

    /// Starts the receipt's refused hosts afresh.
    fn forget_refusals(&self);

    /// Completes when a limit is passed that the kernel does not enforce by itself, and the caller
    /// must end the processes. `timeout` is that of the run, which sets its processor budget.
    async fn exceeded(&self, timeout: Duration) -> Resource;

    /// A driver that has to ask gives what it last heard.
    fn usage(&self) -> Usage;

    /// Brings [`Self::usage`] up to date.
    async fn measure(&self);

    /// Nothing is asked of it for a while, so a driver may put it aside until it is thawed.
    async fn suspend(&self);

    /// Brings the writable mounts that were copied back to the host, up to `most_bytes` each.
    async fn hand_back(&self, most_bytes: u64) -> Result<(), SandboxError>;

    /// The upper layer of one of the spec's views, by its position there.
    fn upper_layer(&self, _view: usize) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Has the views show the host as it is now, apart from what a process holds open.
    fn refresh_views(&self) -> std::io::Result<()> {
        Ok(())
    }

    async fn set_mode(&self, path: &Path, mode: u32) -> Result<(), SandboxError>;

    async fn make_folder(&self, path: &Path) -> Result<(), SandboxError>;

    async fn make_link(&self, path: &Path, target: &Path) -> Result<(), SandboxError>;

    /// Creates or replaces a file, and any missing parent.
    async fn write_file(
        &self,
        path: &Path,
        attributes: FileAttributes,
        content: &mut (dyn Read + Send),
    ) -> Result<(), SandboxError>;

    /// Copies exactly these bytes of a regular file, or fails.
    async fn read_file(
        &self,
        path: &Path,
        part: std::ops::Range<u64>,
        into: &mut (dyn Write + Send),
    ) -> Result<(), SandboxError>;

    /// The XXH3-128 of a file. It only tells whether a file changed, so it need not resist forgery.
    async fn fingerprint(&self, path: &str) -> Result<u128, SandboxError>;

    /// Up to `most` entries below a folder, parents first. Links are not followed.
    async fn list(&self, folder: &str, most: usize) -> Result<Listing, SandboxError>;

    /// The first survey of a folder tells of everything in it.
    async fn survey(&self, folder: &str, largest_file: u64) -> Result<Survey, SandboxError>;

    /// Removes whatever is at a path, with all that is below it.
    async fn remove(&self, path: &Path) -> Result<(), SandboxError>;

    /// Ends the sandbox, and returns once nothing of it is left.
    async fn stop(self: Box<Self>);
}

/// A sandbox's claim on the processor while others want it too, as a percentage of the usual one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct CpuWeight(pub u64);

impl CpuWeight {
    pub const USUAL: Self = Self(100);
    pub const URGENT: Self = Self(8000);
    pub const BACKGROUND: Self = Self(1);

    /// For each of a caller's runs, so that many of them together outweigh nobody else's.
    pub fn shared_by(runs: usize) -> Self {
        Self((Self::USUAL.0 / runs.max(1) as u64).max(5))
    }
}
