//! What the host and the guest say to each other.
//!
//! The host makes calls, and the guest answers each once, in any order. Beside them run streams,
//! which the host numbers. Each direction of a stream may have [`WINDOW`] bytes unread, so a slow
//! reader holds up nothing else and neither side buffers without bound.

use std::ffi::OsString;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use skillpen_sandbox::{
    Command, Destination, Exit, FileAttributes, FileEvent, FileStatus, InputMode, Labels, Listener,
    Listing, Signal, Survey, Window,
};

pub(crate) const WINDOW: usize = 256 << 10;
/// Credit for each small message would wake the other side twice as often.
pub(crate) const LEAST_CREDIT: usize = WINDOW / 4;
/// How many of a sandbox's connections are carried at once. Further ones wait.
pub(crate) const MOST_CONNECTIONS: usize = 256;
/// The most bytes of a file in one request or reply.
pub(crate) const CHUNK: usize = 256 << 10;

pub(crate) type CallId = u64;
pub(crate) type StreamId = u64;

/// Both ends must come from one release, and from one text of this file between releases.
pub fn version() -> String {
    const TEXT: u32 = {
        let (mut rest, mut hash) = (include_bytes!("protocol.rs").as_slice(), 0u32);
        while let [byte, after @ ..] = rest {
            (rest, hash) = (after, hash.wrapping_mul(31).wrapping_add(*byte as u32));
        }
        hash
    };
    format!("{}-{TEXT:08x}", env!("CARGO_PKG_VERSION"))
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum HostFrame {
    Call(CallId, Request),
    Flow(StreamId, Flow),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum GuestFrame {
    /// Stays the first variant, so that any release can read another's.
    Hello {
        version: String,
    },
    Reply(CallId, Result<Reply, CallError>),
    Flow(StreamId, Flow),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Flow {
    Data(Bytes),
    /// So many bytes were taken, and as many more may be sent.
    Credit(u32),
    /// The sender will write no more.
    End,
    /// The sender will read no more.
    Refuse,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Request {
    /// The process's end is the answer to the call `exit`.
    Spawn {
        command: Command,
        stdio: [StreamId; 3],
        exit: CallId,
    },
    EndProcesses,
    /// A process is named by its call `exit`.
    Release {
        process: CallId,
        kill: bool,
    },
    Freeze {
        frozen: bool,
    },
    Survey {
        folder: String,
        largest_file: u64,
    },
    Remove {
        path: OsString,
    },
    SetMode {
        path: OsString,
        mode: u32,
    },
    MakeFolder {
        path: OsString,
    },
    MakeLink {
        path: OsString,
        target: OsString,
    },
    /// At offset 0, creates or empties the file first.
    Write {
        path: OsString,
        offset: u64,
        bytes: Bytes,
        attributes: FileAttributes,
    },
    Read {
        path: OsString,
        offset: u64,
        length: u32,
    },
    Fingerprint {
        path: String,
    },
    List {
        folder: String,
        most: usize,
    },
    OpenListeners {
        listeners: Vec<Listener>,
    },
    /// Decides the last name that was looked up, and is answered with the next.
    AwaitName {
        ports_of_last: Vec<u16>,
    },
    /// Answered when a script connects. The streams lead to the script, and from it.
    AwaitConnection {
        streams: [StreamId; 2],
    },
    Interactive(Operation),
    Confine(Confinement),
    Sample(SampleRequest),
}

/// For a guest that no jail has confined. It comes before any script.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Confinement {
    pub writable: Vec<String>,
    pub processes: Option<u64>,
    pub visible_memory_only: bool,
    pub sidecar: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Confined {
    pub pid: u32,
    pub landlock: bool,
    pub can_signal_sidecar: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SampleRequest {
    /// Folders on each file system that scripts can write to.
    pub scratch: Vec<String>,
    /// Only this user's processes count, and never the one that looks.
    pub user: Option<u32>,
    /// Forked processes share pages. Counting each once is slow, so it waits until they pass this.
    pub exact_above: Option<u64>,
    /// Small files to read as well.
    pub files: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub resident_bytes: u64,
    pub cpu_time: Duration,
    pub threads: u64,
    pub scratch_bytes: u64,
    pub scratch_entries: u64,
    pub scratch_is_full: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SampleReport {
    pub sample: Sample,
    /// Empty for one that cannot be read.
    pub files: Vec<String>,
}

/// The calls of [`skillpen_sandbox::Interactive`]. One that fails is answered with `Refused`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Operation {
    Launch { command: Command, terminal: Option<Window>, stdio: [StreamId; 3], exit: CallId },
    Signal { process: CallId, signal: Signal },
    Resize { process: CallId, window: Window },
    InputMode { process: CallId },
    Dial { port: u16, streams: [StreamId; 2] },
    Status { path: String },
    Browse { folder: String, depth: u32 },
    CreateFolder { path: String },
    Rename { from: String, to: String },
    Delete { path: String },
    Open { path: String, stream: StreamId },
    Create { path: String, labels: Labels },
    Append { path: String, bytes: Bytes },
    ForgetSurveys,
    Watch { folder: String, recursive: bool },
    Events { watch: CallId, wait: bool },
    Unwatch { watch: CallId },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Reply {
    Done,
    Exited(Exit),
    Bytes(Bytes),
    Fingerprint(u128),
    Listing(Listing),
    Survey(Survey),
    Survivors(u32),
    Name(String),
    Connection(Destination),
    Started(u32),
    Status(FileStatus),
    Statuses(Vec<FileStatus>),
    Watching(CallId),
    Events(Vec<FileEvent>),
    /// With the system call's `errno`.
    Refused(i32),
    Confined(Confined),
    Sample(SampleReport),
    InputMode(InputMode),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct CallError {
    pub message: String,
    pub full: bool,
}
