use std::ffi::OsString;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct FileAttributes {
    pub executable: bool,
    pub modified: Option<SystemTime>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File {
        size: u64,
        executable: bool,
    },
    Folder,
    Link {
        target: OsString,
    },
    /// A pipe or a socket.
    Special,
}

/// An entry as the sandbox names it. The path is a claim until [`crate::WorkPath`] has parsed it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    pub path: Vec<u8>,
    pub kind: Kind,
    /// The permission bits.
    pub mode: u32,
    pub modified: Option<SystemTime>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub entries: Vec<Listed>,
    pub complete: bool,
}

/// What may have changed below a folder since it was last surveyed, as the sandbox tells it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    /// Parents first. Each file has its fingerprint, unless it is past the size that was asked for.
    pub present: Vec<(Listed, Option<u128>)>,
    pub gone: Vec<Vec<u8>>,
    /// The next survey tells the rest.
    pub has_more: bool,
    /// Some entries could not be read.
    pub has_gaps: bool,
}
