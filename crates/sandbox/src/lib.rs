//! What every sandbox offers, whatever its boundary, and the logic that all of them share.

mod driver;
mod error;
mod files;
mod interactive;
mod network;
mod path;
mod process;
mod receipt;
mod spec;
#[cfg(feature = "suite")]
pub mod suite;
mod supervise;
mod workspace;

pub use driver::{CpuWeight, Driver, Placement, Sandbox, System};
pub use error::SandboxError;
pub use files::{FileAttributes, Kind, Listed, Listing, Survey};
pub use interactive::{
    FileEvent, FileEventKind, FileStatus, InputMode, Interactive, Labels, Signal, Window,
};
pub use network::{Destination, Duplex, Listener, NoNetwork, Notes, SandboxNetwork};
pub use path::WorkPath;
pub use process::{Command, Exit, Process, Screen};
pub use receipt::{
    Enforcement, Level, LevelSource, Receipt, Resource, SyscallFilter, Usage, WriteProtection,
};
pub use spec::{
    Cover, HOME, Item, Limits, Mount, MountKind, PROVISIONED, SCRATCH, SandboxSpec, View, WORKSPACE,
};
pub use supervise::{Ending, NO_PROCESS, Outcome, Streams, Tenancy, oversee, supervise};
pub use workspace::{
    Baseline, Change, Changes, Given, ReturnLimits, Skipped, give_file, give_file_at,
};
