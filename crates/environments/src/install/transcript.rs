//! An installer's output: shown as it comes if that is wanted, and kept for an error.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::AsyncWrite;

const LONGEST_LINE: usize = 4096;
const MOST_LINES: usize = 400;

pub(super) struct Transcript<'a> {
    on_line: &'a (dyn Fn(&str) + Sync),
    credentials: &'a [String],
    unfinished: Vec<u8>,
    lines: VecDeque<String>,
}

impl<'a> Transcript<'a> {
    pub fn new(on_line: &'a (dyn Fn(&str) + Sync), credentials: &'a [String]) -> Self {
        Self { on_line, credentials, unfinished: Vec::new(), lines: VecDeque::new() }
    }

    pub fn finish(mut self) -> Vec<String> {
        self.end_line();
        self.lines.into()
    }

    fn end_line(&mut self) {
        let line =
            String::from_utf8_lossy(&std::mem::take(&mut self.unfinished)).trim_end().to_owned();
        let line = self.credentials.iter().fold(line, |line, secret| line.replace(secret, "***"));
        if line.is_empty() {
            return;
        }
        (self.on_line)(&line);
        if self.lines.len() == MOST_LINES {
            self.lines.pop_front();
        }
        self.lines.push_back(line);
    }
}

impl AsyncWrite for Transcript<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        for &byte in bytes {
            match byte {
                b'\n' | b'\r' => self.end_line(),
                _ if self.unfinished.len() < LONGEST_LINE => self.unfinished.push(byte),
                _ => {}
            }
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
