//! The guest, which starts every process of a sandbox.
//! One thread polls the host, the pipes, the sockets and its children.

mod browse;
mod dns;
mod files;
mod interactive;
mod lineage;
mod listeners;
mod meter;
mod network;
pub mod pod;
mod processes;
mod renames;
mod streams;
mod survey;
mod terminals;
mod watches;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};

use bytes::BytesMut;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::Pid;
use skillpen_sandbox::{Command, Window};

pub use self::meter::Meter;
use self::network::Network;
use self::processes::Processes;
use self::streams::Streams;
use self::survey::Surveyor;
use self::watches::Watches;
use crate::framing;
use crate::protocol::{
    CallError, CallId, Confined, Confinement, GuestFrame, HostFrame, Reply, Request, StreamId,
    version,
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    /// Process 1 of a sandbox.
    Init,
    /// Not process 1, but in a pod or a VM where every process of its user is the sandbox's.
    Subreaper,
    /// Beside a guest and out of scripts' reach. It places the read-only files, and measures.
    Sidecar,
}

/// Serves the host until it closes the stream.
pub fn serve(stream: OwnedFd) -> io::Result<()> {
    renames::emulate();
    serve_as(Role::Init, stream.try_clone()?, stream)
}

pub fn serve_on_stdio(role: Role) -> io::Result<()> {
    let (input, output) =
        (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
    rustix::io::ioctl_fionbio(&output, false)?;
    serve_as(role, input, output)
}

fn serve_as(role: Role, input: OwnedFd, output: OwnedFd) -> io::Result<()> {
    let mut guest = Guest {
        processes: Processes::new(role)?,
        streams: Streams::default(),
        network: Network::new(role),
        surveyor: Surveyor::default(),
        watches: Watches::default(),
        host: File::from(input),
        to_host: File::from(output),
        inbox: BytesMut::new(),
        outbox: vec![GuestFrame::Hello { version: version() }],
        buffer: vec![0; 64 << 10],
    };
    loop {
        guest.flush()?;
        if !guest.step()? {
            return Ok(());
        }
    }
}

struct Guest {
    host: File,
    to_host: File,
    inbox: BytesMut,
    outbox: Vec<GuestFrame>,
    buffer: Vec<u8>,
    processes: Processes,
    streams: Streams,
    network: Network,
    surveyor: Surveyor,
    watches: Watches,
}

impl Guest {
    /// Blocking is safe: the host always reads, and credit bounds what it has to keep.
    fn flush(&mut self) -> io::Result<()> {
        let frames =
            self.outbox.drain(..).map(|frame| framing::encode(&frame).map_err(io::Error::other));
        self.to_host.write_all(&frames.collect::<io::Result<Vec<_>>>()?.concat())
    }

    /// Waits for events and handles them. Returns false once the host has gone.
    fn step(&mut self) -> io::Result<bool> {
        let mut watched = vec![
            PollFd::from_borrowed_fd(self.host.as_fd(), PollFlags::IN),
            PollFd::from_borrowed_fd(self.processes.signals(), PollFlags::IN),
        ];
        let ends = self.streams.watch(&mut watched);
        let watches_from = watched.len();
        self.watches.watch(&mut watched);
        let network_from = watched.len();
        self.network.watch(&mut watched);
        retry_on_intr(|| poll(&mut watched, None))?;
        let ready: Vec<bool> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();

        for (end, _) in ends.into_iter().zip(&ready[2..]).filter(|(_, ready)| **ready) {
            self.streams.pump(end, &mut self.buffer, &mut self.outbox);
        }
        if ready[watches_from..network_from].contains(&true) {
            self.watches.pump(&mut self.outbox);
        }
        if ready[network_from..].contains(&true) {
            self.network.pump(&mut self.streams, &mut self.outbox);
        }
        if ready[1] {
            self.processes.reap(&mut self.outbox);
        }
        if ready[0] {
            let count = self.host.read(&mut self.buffer)?;
            self.inbox.extend_from_slice(&self.buffer[..count]);
            while let Some(frame) = framing::decode(&mut self.inbox).map_err(io::Error::other)? {
                match frame {
                    HostFrame::Call(id, request) => self.answer(id, request),
                    HostFrame::Flow(id, flow) => self.streams.accept(id, flow),
                }
            }
            self.streams.deliver(&mut self.outbox);
            return Ok(count > 0);
        }
        Ok(true)
    }

    fn start(
        &mut self,
        command: &Command,
        terminal: Option<Window>,
        stdio: [StreamId; 3],
        exit: CallId,
    ) -> io::Result<Reply> {
        let (pid, [stdin, stdout, stderr]) = self.processes.spawn(command, terminal, exit)?;
        self.streams.add_sink(stdio[0], stdin);
        self.streams.add_output(exit, stdio[1], stdout);
        self.streams.add_output(exit, stdio[2], stderr);
        Ok(Reply::Started(pid))
    }

    fn answer(&mut self, id: CallId, request: Request) {
        let done = |()| Reply::Done;
        if let Request::MakeFolder { path }
        | Request::MakeLink { path, .. }
        | Request::Write { path, .. } = &request
        {
            self.surveyor.expect(path.as_ref());
        }
        let reply = match request {
            Request::Spawn { command, stdio, exit } => self.start(&command, None, stdio, exit),
            Request::Interactive(operation) => return self.operate(id, operation),
            Request::EndProcesses => self.processes.end_all(&mut self.outbox).map(Reply::Survivors),
            Request::Release { process, kill } => {
                if kill {
                    self.processes.end_lineage(process, &mut self.outbox);
                }
                self.streams.release(process, &mut self.outbox);
                Ok(Reply::Survivors(lineage::others().count() as u32))
            }
            Request::Freeze { frozen } => self.processes.freeze(frozen).map(done),
            Request::Survey { folder, largest_file } => {
                self.surveyor.survey(&folder, largest_file, &mut self.buffer).map(Reply::Survey)
            }
            Request::Remove { path } => files::remove(path.as_ref()).map(done),
            Request::SetMode { path, mode } => files::set_mode(path.as_ref(), mode).map(done),
            Request::MakeFolder { path } => std::fs::create_dir_all(path).map(done),
            Request::MakeLink { path, target } => {
                files::make_link(path.as_ref(), target.as_ref()).map(done)
            }
            Request::Write { path, offset, bytes, attributes } => {
                files::write(path.as_ref(), offset, &bytes, attributes).map(done)
            }
            Request::Read { path, offset, length } => {
                files::read(path.as_ref(), offset, length).map(Reply::Bytes)
            }
            Request::Fingerprint { path } => {
                files::fingerprint(&path, &mut self.buffer).map(Reply::Fingerprint)
            }
            Request::List { folder, most } => files::list(&folder, most).map(Reply::Listing),
            Request::Confine(confinement) => confine(confinement).map(Reply::Confined),
            Request::Sample(look) => {
                File::open("/").map(|root| Reply::Sample(Meter::new(root.into()).look(&look)))
            }
            Request::OpenListeners { listeners } => {
                self.network.open_listeners(listeners).map(done)
            }
            Request::AwaitName { ports_of_last } => {
                return self.network.await_name(id, &ports_of_last);
            }
            Request::AwaitConnection { streams } => {
                return self.network.await_connection(id, streams);
            }
        };
        let failure = |error: io::Error| CallError {
            message: error.to_string(),
            full: error.kind() == io::ErrorKind::StorageFull,
        };
        self.outbox.push(GuestFrame::Reply(id, reply.map_err(failure)));
    }
}

fn confine(
    Confinement { writable, processes, visible_memory_only, sidecar }: Confinement,
) -> io::Result<Confined> {
    let writable: Vec<_> = writable.into_iter().map(Into::into).collect();
    let bounds = skillpen_jail::Bounds { processes, visible_memory_only };
    let landlock = skillpen_jail::confine_in_place(&writable, &bounds).map_err(io::Error::other)?;
    let sidecar = Pid::from_raw(sidecar as i32).ok_or(io::ErrorKind::InvalidInput)?;
    Ok(Confined {
        pid: std::process::id(),
        landlock,
        can_signal_sidecar: lineage::is_in_reach(sidecar),
    })
}
