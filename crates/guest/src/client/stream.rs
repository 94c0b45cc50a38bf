//! The host's ends of streams, as ordinary readers and writers.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::connection::Link;
use crate::protocol::{Flow, LEAST_CREDIT, StreamId, WINDOW};

#[derive(Default)]
pub(super) struct Inbound {
    unread: BytesMut,
    /// Read, but not yet credited to the guest.
    taken: usize,
    ended: bool,
    waker: Option<Waker>,
}

impl Inbound {
    pub fn push(&mut self, bytes: &[u8]) -> Result<(), &'static str> {
        if self.ended || self.unread.len() + self.taken + bytes.len() > WINDOW {
            return Err("the guest sent more than it had credit for");
        }
        self.unread.extend_from_slice(bytes);
        self.wake();
        Ok(())
    }

    pub fn end(&mut self) {
        self.ended = true;
        self.wake();
    }

    pub fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

#[derive(Default)]
pub(super) struct Outbound {
    in_flight: usize,
    refused: bool,
    waker: Option<Waker>,
}

impl Outbound {
    pub fn credit(&mut self, count: u32) -> Result<(), &'static str> {
        self.in_flight = self
            .in_flight
            .checked_sub(count as usize)
            .ok_or("the guest gave credit for bytes never sent")?;
        self.wake();
        Ok(())
    }

    pub fn refuse(&mut self) {
        self.refused = true;
        self.wake();
    }

    pub fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

pub(super) struct StreamReader {
    link: Link,
    id: StreamId,
}

impl StreamReader {
    pub fn new(link: Link) -> Self {
        let id = link.state().new_id();
        link.state().inbound.insert(id, Inbound::default());
        Self { link, id }
    }

    pub fn id(&self) -> StreamId {
        self.id
    }
}

impl AsyncRead for StreamReader {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut state = self.link.state();
        let lost = state.lost.is_some();
        let inbound = state.inbound.entry(self.id).or_default();
        if inbound.unread.is_empty() && !inbound.ended {
            if lost {
                return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
            }
            inbound.waker = Some(context.waker().clone());
            return Poll::Pending;
        }
        let count = inbound.unread.len().min(buffer.remaining());
        buffer.put_slice(&inbound.unread[..count]);
        inbound.unread.advance(count);
        inbound.taken += count;
        if inbound.taken >= LEAST_CREDIT {
            self.link.flow(self.id, Flow::Credit(std::mem::take(&mut inbound.taken) as u32));
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for StreamReader {
    fn drop(&mut self) {
        if self.link.state().inbound.remove(&self.id).is_some_and(|inbound| !inbound.ended) {
            self.link.flow(self.id, Flow::Refuse);
        }
    }
}

pub(super) struct StreamWriter {
    link: Link,
    id: StreamId,
}

impl StreamWriter {
    pub fn new(link: Link) -> Self {
        let id = link.state().new_id();
        link.state().outbound.insert(id, Outbound::default());
        Self { link, id }
    }

    pub fn id(&self) -> StreamId {
        self.id
    }

    fn end(&self) {
        if self.link.state().outbound.remove(&self.id).is_some() {
            self.link.flow(self.id, Flow::End);
        }
    }
}

impl AsyncWrite for StreamWriter {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut state = self.link.state();
        let lost = state.lost.is_some();
        let Some(outbound) =
            state.outbound.get_mut(&self.id).filter(|outbound| !outbound.refused && !lost)
        else {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        };
        if outbound.in_flight == WINDOW {
            outbound.waker = Some(context.waker().clone());
            return Poll::Pending;
        }
        let count = bytes.len().min(WINDOW - outbound.in_flight);
        outbound.in_flight += count;
        self.link.flow(self.id, Flow::Data(Bytes::copy_from_slice(&bytes[..count])));
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.end();
        Poll::Ready(Ok(()))
    }
}

impl Drop for StreamWriter {
    fn drop(&mut self) {
        self.end();
    }
}
