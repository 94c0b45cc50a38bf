//! What only a real machine can do.

use std::io::{self, ErrorKind};

use async_trait::async_trait;
use bytes::Bytes;
use skillpen_sandbox::{
    Command, Duplex, FileEvent, FileStatus, InputMode, Interactive, Labels, Process, Signal, Window,
};
use tokio::io::AsyncRead;

use super::Emulation;

fn refuse<T>() -> io::Result<T> {
    Err(io::Error::new(
        ErrorKind::Unsupported,
        "the virtual driver has no terminals, ports or processes",
    ))
}

#[async_trait]
impl Interactive for Emulation {
    async fn launch(&self, _: &Command, _: Option<Window>) -> io::Result<Process> {
        refuse()
    }

    async fn signal(&self, _: u64, _: Signal) -> io::Result<()> {
        refuse()
    }

    async fn resize(&self, _: u64, _: Window) -> io::Result<()> {
        refuse()
    }

    async fn input_mode(&self, _: u64) -> io::Result<InputMode> {
        refuse()
    }

    async fn dial(&self, _: u16) -> io::Result<Box<dyn Duplex>> {
        refuse()
    }

    async fn status(&self, _: &str) -> io::Result<FileStatus> {
        refuse()
    }

    async fn browse(&self, _: &str, _: u32) -> io::Result<Vec<FileStatus>> {
        refuse()
    }

    async fn create_folder(&self, _: &str) -> io::Result<FileStatus> {
        refuse()
    }

    async fn rename(&self, _: &str, _: &str) -> io::Result<FileStatus> {
        refuse()
    }

    async fn delete(&self, _: &str) -> io::Result<()> {
        refuse()
    }

    async fn open(&self, _: &str) -> io::Result<Box<dyn AsyncRead + Send + Unpin>> {
        refuse()
    }

    async fn create(&self, _: &str, _: &Labels) -> io::Result<()> {
        refuse()
    }

    async fn append(&self, _: &str, _: Bytes) -> io::Result<()> {
        refuse()
    }

    async fn forget_surveys(&self) -> io::Result<()> {
        refuse()
    }

    async fn watch(&self, _: &str, _: bool) -> io::Result<u64> {
        refuse()
    }

    async fn events(&self, _: u64, _: bool) -> io::Result<Vec<FileEvent>> {
        refuse()
    }

    fn unwatch(&self, _: u64) {}
}
