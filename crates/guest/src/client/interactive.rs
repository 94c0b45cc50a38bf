//! [`Interactive`], by way of the guest.

use std::io;

use async_trait::async_trait;
use bytes::Bytes;
use skillpen_sandbox::{
    Command, Duplex, FileEvent, FileStatus, InputMode, Interactive, Labels, Process, SandboxError,
    Signal, Window,
};
use tokio::io::AsyncRead;

use super::{GuestSandbox, unexpected};
use crate::protocol::{CHUNK, Operation, Reply, Request};

impl GuestSandbox {
    async fn operate(&self, operation: Operation) -> io::Result<Reply> {
        outcome(self.guest.call("the call", Request::Interactive(operation)).await)
    }

    async fn perform(&self, operation: Operation) -> io::Result<()> {
        super::done(self.operate(operation).await?).map_err(failure)
    }

    async fn describe(&self, operation: Operation) -> io::Result<FileStatus> {
        let Reply::Status(status) = self.operate(operation).await? else {
            return unexpected_reply();
        };
        Ok(status)
    }
}

#[async_trait]
impl Interactive for GuestSandbox {
    async fn launch(&self, command: &Command, terminal: Option<Window>) -> io::Result<Process> {
        let (mut process, stdio) = self.guest.expect_process(command);
        let launch =
            Operation::Launch { command: command.clone(), terminal, stdio, exit: process.id };
        let launched = self.operate(launch).await.inspect_err(|_| self.guest.forget(process.id));
        let Reply::Started(pid) = launched? else { return unexpected_reply() };
        process.pid = pid;
        Ok(process)
    }

    async fn signal(&self, process: u64, signal: Signal) -> io::Result<()> {
        self.perform(Operation::Signal { process, signal }).await
    }

    async fn resize(&self, process: u64, window: Window) -> io::Result<()> {
        self.perform(Operation::Resize { process, window }).await
    }

    async fn input_mode(&self, process: u64) -> io::Result<InputMode> {
        let reply = self.operate(Operation::InputMode { process }).await?;
        if let Reply::InputMode(mode) = reply { Ok(mode) } else { unexpected_reply() }
    }

    async fn dial(&self, port: u16) -> io::Result<Box<dyn Duplex>> {
        let (inward, outward) = (self.guest.writer(), self.guest.reader());
        self.perform(Operation::Dial { port, streams: [inward.id(), outward.id()] }).await?;
        Ok(Box::new(tokio::io::join(outward, inward)))
    }

    async fn status(&self, path: &str) -> io::Result<FileStatus> {
        self.describe(Operation::Status { path: path.into() }).await
    }

    async fn browse(&self, folder: &str, depth: u32) -> io::Result<Vec<FileStatus>> {
        let reply = self.operate(Operation::Browse { folder: folder.into(), depth }).await?;
        if let Reply::Statuses(found) = reply { Ok(found) } else { unexpected_reply() }
    }

    async fn create_folder(&self, path: &str) -> io::Result<FileStatus> {
        self.describe(Operation::CreateFolder { path: path.into() }).await
    }

    async fn rename(&self, from: &str, to: &str) -> io::Result<FileStatus> {
        self.describe(Operation::Rename { from: from.into(), to: to.into() }).await
    }

    async fn delete(&self, path: &str) -> io::Result<()> {
        self.perform(Operation::Delete { path: path.into() }).await
    }

    async fn open(&self, path: &str) -> io::Result<Box<dyn AsyncRead + Send + Unpin>> {
        let content = self.guest.reader();
        self.perform(Operation::Open { path: path.into(), stream: content.id() }).await?;
        Ok(Box::new(content))
    }

    async fn create(&self, path: &str, labels: &Labels) -> io::Result<()> {
        self.perform(Operation::Create { path: path.into(), labels: labels.clone() }).await
    }

    async fn append(&self, path: &str, mut bytes: Bytes) -> io::Result<()> {
        while !bytes.is_empty() {
            let bytes = bytes.split_to(bytes.len().min(CHUNK));
            self.perform(Operation::Append { path: path.into(), bytes }).await?;
        }
        Ok(())
    }

    async fn forget_surveys(&self) -> io::Result<()> {
        self.perform(Operation::ForgetSurveys).await
    }

    async fn watch(&self, folder: &str, recursive: bool) -> io::Result<u64> {
        let reply = self.operate(Operation::Watch { folder: folder.into(), recursive }).await?;
        if let Reply::Watching(watch) = reply { Ok(watch) } else { unexpected_reply() }
    }

    async fn events(&self, watch: u64, wait: bool) -> io::Result<Vec<FileEvent>> {
        let request = Request::Interactive(Operation::Events { watch, wait });
        let reply = outcome(self.guest.wait_for(request).await)?;
        if let Reply::Events(events) = reply { Ok(events) } else { unexpected_reply() }
    }

    fn unwatch(&self, watch: u64) {
        drop(self.guest.call("the watch", Request::Interactive(Operation::Unwatch { watch })));
    }
}

fn outcome(reply: Result<Reply, SandboxError>) -> io::Result<Reply> {
    match reply.map_err(failure)? {
        Reply::Refused(errno) => Err(io::Error::from_raw_os_error(errno)),
        reply => Ok(reply),
    }
}

fn failure(error: SandboxError) -> io::Error {
    let is_lost = matches!(error, SandboxError::Lost(_));
    let kind = if is_lost { io::ErrorKind::ConnectionAborted } else { io::ErrorKind::InvalidInput };
    io::Error::new(kind, error)
}

fn unexpected_reply<T>() -> io::Result<T> {
    Err(failure(unexpected()))
}
