//! What every sandbox offers, whatever its boundary, and the logic that all of them share.

mod driver;
mod error;
mod files;
mod path;
mod process;
mod receipt;
mod spec;
#[cfg(feature = "suite")]
pub mod suite;
mod supervise;
mod workspace;

pub use driver::{Driver, Sandbox};
pub use error::SandboxError;
pub use files::{FileAttributes, Kind, Listed, Listing};
pub use path::WorkPath;
pub use process::{Command, Exit, Process};
pub use receipt::{Enforcement, Level, Receipt, Resource, Usage};
pub use spec::{HOME, Item, Limits, SandboxSpec, WORKSPACE};
pub use supervise::{Ending, Outcome, Streams, supervise};
pub use workspace::{Baseline, Change, Changes, Given, ReturnLimits, Skipped, give_file};
