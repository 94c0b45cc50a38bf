//! The user's folder. A script works on a draft of it, and the host decides what becomes real.
//!
//! A [`Selection`] says what a script is to see, and [`Shares`] puts that in a sandbox, as a view
//! or as a copy. What the script changed is read into a [`Draft`]. The [`History`] then holds or
//! applies each change, and keeps what it needs to take the change back.

mod agent_limits;
mod content;
mod copy;
mod decide;
mod diff;
mod draft;
mod folders;
mod git;
mod git_changes;
mod held;
mod history;
mod host;
mod journal;
mod node;
mod pattern;
mod record;
mod review;
mod scan;
mod secrets;
mod selection;
mod share;
mod shares;
mod temporary;
#[cfg(test)]
mod tests;
mod view;
mod withheld;
mod write;

use std::path::PathBuf;

pub use agent_limits::AgentLimits;
pub use draft::Draft;
pub use folders::is_spare_folder;
pub use history::{History, Retention, WriteBack};
pub use host::{Found, Host};
pub use node::Node;
pub use record::{About, Change, GitPart, Record, Risk, State};
pub use review::{Action, Plan};
pub use secrets::{Secrets, placeholder};
pub use selection::{Bounds, Selection, enclosing_project, real_path};
pub use share::Share;
pub use shares::{CopyLimits, Shares};
pub use temporary::TemporaryFile;
pub use withheld::{Held, git_folder_outside, held_in, is_given_whole, withheld_in};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} cannot be read: {source}", path.display())]
    Unreadable { path: PathBuf, source: std::io::Error },
    #[error("{} holds more than {most} files and folders", folder.display())]
    TooManyFiles { folder: PathBuf, most: usize },
    #[error("{} holds more than {} MiB", folder.display(), most >> 20)]
    TooLarge { folder: PathBuf, most: u64 },
    #[error(transparent)]
    Sandbox(#[from] skillpen_sandbox::SandboxError),
}
