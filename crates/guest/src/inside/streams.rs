//! Moves bytes between descriptors in the sandbox and streams to the host.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use bytes::{Buf, Bytes, BytesMut};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use crate::protocol::{CallId, Flow, GuestFrame, LEAST_CREDIT, StreamId, WINDOW};

/// No descriptor in here blocks.
#[derive(Default)]
pub(super) struct Streams {
    sources: BTreeMap<StreamId, Source>,
    sinks: BTreeMap<StreamId, Sink>,
    /// Outputs that the host has finished with. Closing one would kill whoever still writes to it.
    unheard: BTreeMap<StreamId, OwnedFd>,
}

struct Source {
    fd: OwnedFd,
    credit: usize,
    /// The process whose output it is.
    process: Option<CallId>,
    /// Once it is released: the bytes that are still to be sent.
    last_bytes: Option<usize>,
}

struct Sink {
    fd: OwnedFd,
    pending: BytesMut,
    /// Written, but not yet credited to the host.
    written: usize,
    ended: bool,
}

impl Drop for Sink {
    /// A socket stays open for its source, so its peer must be told. A pipe just closes.
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.fd, rustix::net::Shutdown::Write);
    }
}

#[derive(Clone, Copy)]
pub(super) enum End {
    Source(StreamId),
    Sink(StreamId),
    Unheard(StreamId),
}

impl Streams {
    pub fn add_source(&mut self, id: StreamId, fd: OwnedFd) {
        self.sources.insert(id, Source { fd, credit: WINDOW, process: None, last_bytes: None });
    }

    pub fn add_output(&mut self, process: CallId, id: StreamId, fd: OwnedFd) {
        self.sources
            .insert(id, Source { fd, credit: WINDOW, process: Some(process), last_bytes: None });
    }

    pub fn release(&mut self, process: CallId, outbox: &mut Vec<GuestFrame>) {
        for source in self.sources.values_mut().filter(|source| source.process == Some(process)) {
            source.last_bytes = Some(rustix::io::ioctl_fionread(&source.fd).unwrap_or(0) as usize);
        }
        self.end_released(outbox);
    }

    fn end_released(&mut self, outbox: &mut Vec<GuestFrame>) {
        for (id, source) in self.sources.extract_if(.., |_, source| source.last_bytes == Some(0)) {
            outbox.push(GuestFrame::Flow(id, Flow::End));
            self.unheard.insert(id, source.fd);
        }
    }

    pub fn add_sink(&mut self, id: StreamId, fd: OwnedFd) {
        self.sinks.insert(id, Sink { fd, pending: BytesMut::new(), written: 0, ended: false });
    }

    /// Adds the descriptors that have work to `watched`, and names them in the same order.
    pub fn watch<'a>(&'a self, watched: &mut Vec<PollFd<'a>>) -> Vec<End> {
        let mut ends = Vec::new();
        for (&id, source) in self.sources.iter().filter(|(_, source)| source.credit > 0) {
            watched.push(PollFd::new(&source.fd, PollFlags::IN));
            ends.push(End::Source(id));
        }
        for (&id, sink) in self.sinks.iter().filter(|(_, sink)| !sink.pending.is_empty()) {
            watched.push(PollFd::new(&sink.fd, PollFlags::OUT));
            ends.push(End::Sink(id));
        }
        for (&id, fd) in &self.unheard {
            watched.push(PollFd::new(fd, PollFlags::IN));
            ends.push(End::Unheard(id));
        }
        ends
    }

    /// A flow for a stream that has closed on this side is late, not wrong.
    pub fn accept(&mut self, id: StreamId, flow: Flow) {
        match (flow, self.sources.get_mut(&id), self.sinks.get_mut(&id)) {
            (Flow::Credit(count), Some(source), _) => source.credit += count as usize,
            (Flow::Refuse, Some(_), _) => drop(self.sources.remove(&id)),
            (Flow::Data(bytes), _, Some(sink)) => sink.pending.extend_from_slice(&bytes),
            (Flow::End, _, Some(sink)) if sink.pending.is_empty() => drop(self.sinks.remove(&id)),
            (Flow::End, _, Some(sink)) => sink.ended = true,
            _ => {}
        }
    }

    /// A sink nearly always has room, so this spares a round of polling.
    pub fn deliver(&mut self, outbox: &mut Vec<GuestFrame>) {
        let waiting = self.sinks.iter().filter(|(_, sink)| !sink.pending.is_empty());
        for id in waiting.map(|(&id, _)| id).collect::<Vec<_>>() {
            outbox.extend(self.write(id).map(|flow| GuestFrame::Flow(id, flow)));
        }
    }

    pub fn pump(&mut self, end: End, buffer: &mut [u8], outbox: &mut Vec<GuestFrame>) {
        let (id, flow) = match end {
            End::Source(id) => (id, self.read(id, buffer)),
            End::Sink(id) => (id, self.write(id)),
            End::Unheard(id) => {
                if self.unheard.get(&id).is_some_and(|fd| rustix::io::read(fd, buffer) == Ok(0)) {
                    self.unheard.remove(&id);
                }
                return;
            }
        };
        outbox.extend(flow.map(|flow| GuestFrame::Flow(id, flow)));
        self.end_released(outbox);
    }

    fn read(&mut self, id: StreamId, buffer: &mut [u8]) -> Option<Flow> {
        let source = self.sources.get_mut(&id)?;
        let most = buffer.len().min(source.credit).min(source.last_bytes.unwrap_or(usize::MAX));
        match rustix::io::read(&source.fd, &mut buffer[..most]) {
            Err(Errno::AGAIN | Errno::INTR) => None,
            Ok(0) | Err(_) => self.sources.remove(&id).map(|_| Flow::End),
            Ok(count) => {
                source.credit -= count;
                source.last_bytes = source.last_bytes.map(|left| left - count);
                Some(Flow::Data(Bytes::copy_from_slice(&buffer[..count])))
            }
        }
    }

    fn write(&mut self, id: StreamId) -> Option<Flow> {
        let sink = self.sinks.get_mut(&id)?;
        match rustix::io::write(&sink.fd, &sink.pending) {
            Err(Errno::AGAIN | Errno::INTR) => None,
            Err(_) => self.sinks.remove(&id).map(|_| Flow::Refuse),
            Ok(count) => {
                sink.pending.advance(count);
                sink.written += count;
                if sink.ended && sink.pending.is_empty() {
                    self.sinks.remove(&id);
                    return None;
                }
                (sink.written >= LEAST_CREDIT)
                    .then(|| Flow::Credit(std::mem::take(&mut sink.written) as u32))
            }
        }
    }
}
