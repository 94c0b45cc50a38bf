//! A guest or a sidecar that has greeted, for a driver that sets up a remote sandbox.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use skillpen_sandbox::{Command, FileAttributes, Item, Process, SandboxError};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio_util::io::SyncIoBridge;

use super::connection::Connection;
use super::{done, unexpected};
use crate::archive;
use crate::protocol::{
    Confined, Confinement, Operation, Reply, Request, SampleReport, SampleRequest,
};

const LONGEST_REASON: u64 = 300;
/// The status of `dial` when nothing answered. Any other failure proves nothing.
pub const NOT_REACHED: u8 = 77;

#[derive(Clone)]
pub struct Peer(pub(super) Arc<Connection>);

impl Peer {
    pub async fn greet(
        reader: impl AsyncRead + Send + Unpin + 'static,
        writer: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Result<Self, SandboxError> {
        Ok(Self(Arc::new(Connection::open(reader, writer).await?)))
    }

    pub async fn confine(&self, confinement: Confinement) -> Result<Confined, SandboxError> {
        let reply = self.0.call("the guest's confinement", Request::Confine(confinement)).await?;
        if let Reply::Confined(confined) = reply { Ok(confined) } else { Err(unexpected()) }
    }

    pub async fn look(&self, look: SampleRequest) -> Result<SampleReport, SandboxError> {
        let count = look.files.len();
        match self.0.call("the sandbox's usage", Request::Sample(look)).await? {
            Reply::Sample(report) if report.files.len() == count => Ok(report),
            _ => Err(unexpected()),
        }
    }

    pub async fn has(&self, path: &str) -> bool {
        let request = Request::Interactive(Operation::Status { path: path.into() });
        matches!(self.0.call(path, request).await, Ok(Reply::Status(_)))
    }

    /// Whether a process beside it can connect to an address.
    pub async fn reaches(&self, program: &str, address: SocketAddr) -> Result<bool, SandboxError> {
        match self.run(program, "dial", &address.to_string()).await?.exit.await?.status {
            0 => Ok(true),
            NOT_REACHED => Ok(false),
            status => Err(SandboxError::Lost(format!("its probe ended with status {status}"))),
        }
    }

    pub async fn end_processes(&self) -> Result<(), SandboxError> {
        self.0.call("the processes", Request::EndProcesses).await.map(drop)
    }

    /// Replaces the file or link that is there.
    pub async fn place(&self, path: &str, item: &Item) -> Result<(), SandboxError> {
        let request = match item {
            Item::Folder | Item::Scratch => Request::MakeFolder { path: path.into() },
            Item::Link { target } => Request::MakeLink { path: path.into(), target: target.into() },
            Item::File { content, executable } => {
                let attributes = FileAttributes { executable: *executable, modified: None };
                return self.0.write_file(path.as_ref(), attributes, &mut &content[..]).await;
            }
        };
        done(self.0.call(path, request).await?)
    }

    /// Copies a folder of the host in. `program` is the guest's own path inside.
    pub async fn send_tree(
        &self,
        program: &str,
        source: &Path,
        target: &str,
    ) -> Result<(), SandboxError> {
        let Process { stdin, stderr, exit, .. } = self.run(program, "unpack", target).await?;
        let (source, sink) = (source.to_owned(), SyncIoBridge::new(stdin));
        let packing = tokio::task::spawn_blocking(move || archive::pack(&source, sink)?.shutdown());
        let (packed, ended) = tokio::join!(packing, succeeds(target, stderr, exit));
        ended.and(packed.map_err(std::io::Error::other)?.map_err(SandboxError::Host))
    }

    /// Makes a folder of the host hold what one inside does.
    pub async fn fetch_tree(
        &self,
        program: &str,
        folder: &str,
        into: &Path,
        most_bytes: u64,
    ) -> Result<(), SandboxError> {
        let Process { stdout, stderr, exit, .. } = self.run(program, "pack", folder).await?;
        let (into, source) = (into.to_owned(), SyncIoBridge::new(stdout));
        let unpacking =
            tokio::task::spawn_blocking(move || archive::replace(&into, source, most_bytes));
        let (unpacked, ended) = tokio::join!(unpacking, succeeds(folder, stderr, exit));
        unpacked.map_err(std::io::Error::other)?.map_err(SandboxError::Host).and(ended)
    }

    async fn run(&self, program: &str, verb: &str, object: &str) -> Result<Process, SandboxError> {
        let args = vec![verb.into(), object.into()];
        let (program, folder) = (program.into(), "/".into());
        self.0.spawn(&Command { program, args, folder, ..Command::default() }).await
    }
}

async fn succeeds(
    folder: &str,
    stderr: impl AsyncRead + Unpin,
    exit: impl Future<Output = Result<skillpen_sandbox::Exit, SandboxError>>,
) -> Result<(), SandboxError> {
    let mut complaint = String::new();
    let _ = stderr.take(LONGEST_REASON).read_to_string(&mut complaint).await;
    match exit.await?.status {
        0 => Ok(()),
        _ => {
            Err(SandboxError::Failed(format!("{folder} could not be copied: {}", complaint.trim())))
        }
    }
}
