//! What the host asks of a jail, and what the jail answers.

use std::ffi::OsString;
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// The root that a jail builds. Nothing else of the host's file system is in it.
#[derive(Debug, Serialize, Deserialize)]
pub struct JailPlan<'a> {
    pub hostname: &'a str,
    /// Given to the loopback interface, beside its own.
    pub addresses: Vec<IpAddr>,
    /// Applied in order. Missing parent folders are made.
    #[serde(borrow)]
    pub entries: Vec<(PathBuf, Entry<'a>)>,
    /// Room for the plan's files and all that is written later.
    pub bytes: u64,
    pub inodes: u64,
}

impl JailPlan<'_> {
    pub(crate) fn writable(&self) -> Vec<PathBuf> {
        let entries = self.entries.iter();
        let writable = entries.filter(|(_, entry)| {
            matches!(
                entry,
                Entry::Scratch | Entry::View { .. } | Entry::Host { writable: true, .. }
            )
        });
        writable.map(|(path, _)| path.clone()).collect()
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Entry<'a> {
    Folder,
    File {
        #[serde(serialize_with = "as_bytes")]
        content: &'a [u8],
        executable: bool,
    },
    Link {
        target: PathBuf,
    },
    /// A writable folder.
    Scratch,
    /// A file or folder of the host.
    Host {
        source: PathBuf,
        writable: bool,
    },
    /// A copy-on-write view of a host folder. Views are numbered from 0, without gaps.
    View {
        number: usize,
        source: OsString,
        /// What its upper layer starts with, parents first.
        #[serde(borrow)]
        upper: Vec<(OsString, UpperEntry<'a>)>,
    },
    /// The host's device of the same path.
    Device,
    /// Covers what an earlier entry showed at this path, if anything.
    Hidden,
    Processes,
    Terminals,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum UpperEntry<'a> {
    Folder {
        mode: u32,
        is_opaque: bool,
    },
    File {
        #[serde(serialize_with = "as_bytes")]
        content: &'a [u8],
        mode: u32,
        modified: SystemTime,
    },
    Link {
        target: OsString,
    },
}

fn as_bytes<S: serde::Serializer>(content: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(content)
}

/// The limits that a jail puts on itself. They follow the plan, so that the host can make the
/// cgroups while the jail builds its root.
#[derive(Debug, Serialize, Deserialize)]
pub struct Bounds {
    pub processes: Option<u64>,
    /// Refuse the calls that hold memory where a watchdog cannot see it.
    pub visible_memory_only: bool,
}

/// What the jail saw of itself once confined, before any untrusted code ran.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub namespaces: [u64; NAMESPACES.len()],
    pub landlock: bool,
}

pub const NAMESPACES: [&str; 7] = ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"];

/// The kernel's ids for the calling process's [`NAMESPACES`].
pub fn namespace_ids() -> io::Result<[u64; NAMESPACES.len()]> {
    let folder = std::fs::File::open("/proc/self/ns")?;
    let mut ids = [0; NAMESPACES.len()];
    for (id, name) in ids.iter_mut().zip(NAMESPACES) {
        *id = rustix::fs::statat(&folder, name, rustix::fs::AtFlags::empty())?.st_ino;
    }
    Ok(ids)
}
