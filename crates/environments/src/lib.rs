//! Finds what a script needs to run.

mod host;
mod version;

pub use host::{HostPrograms, Program};
pub use version::Version;
