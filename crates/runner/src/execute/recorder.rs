//! Keeps the start and the end of an output stream, and passes all of it on.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::AsyncWrite;

/// Enough for the last lines of a traceback.
const TAIL: usize = 4096;

pub(super) struct Recorder<'a> {
    onward: &'a mut (dyn AsyncWrite + Send + Unpin),
    start: Vec<u8>,
    most: usize,
    tail: VecDeque<u8>,
    pub truncated: bool,
}

impl<'a> Recorder<'a> {
    pub fn new(onward: &'a mut (dyn AsyncWrite + Send + Unpin), most: usize) -> Self {
        Self { onward, start: Vec::new(), most, tail: VecDeque::new(), truncated: false }
    }

    pub fn text(&self) -> String {
        let text = String::from_utf8_lossy(&self.start);
        // The cut may fall inside a character.
        let whole = text.strip_suffix(char::REPLACEMENT_CHARACTER).filter(|_| self.truncated);
        whole.unwrap_or(&text).to_owned()
    }

    pub fn output_tail(&mut self) -> String {
        String::from_utf8_lossy(self.tail.make_contiguous()).into_owned()
    }
}

impl AsyncWrite for Recorder<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(Pin::new(&mut self.onward).poll_write(context, bytes))?;
        let kept = count.min(self.most - self.start.len());
        self.start.extend_from_slice(&bytes[..kept]);
        self.truncated |= kept < count;
        self.tail.extend(&bytes[count.saturating_sub(TAIL)..count]);
        let excess = self.tail.len().saturating_sub(TAIL);
        self.tail.drain(..excess);
        Poll::Ready(Ok(count))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.onward).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.onward).poll_shutdown(context)
    }
}
