//! Hands the host the names that scripts look up and the connections that they make.
//!
//! It takes one of either only when the host has asked for it. The rest wait in the kernel's queues.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use rustix::event::{PollFd, PollFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with, sockopt};
use skillpen_sandbox::Listener;

use super::Role;
use super::dns::{Answer, Query};
use super::listeners::Listeners;
use super::streams::Streams;
use crate::protocol::{CallId, GuestFrame, Reply, StreamId};

pub(super) struct Network {
    role: Role,
    /// A sandbox without a network can do without it.
    resolver: io::Result<UdpSocket>,
    listeners: Option<Listeners>,
    /// The lookup that the host is deciding.
    undecided: Option<(Query, SocketAddr)>,
    name_call: Option<CallId>,
    connection_call: Option<(CallId, [StreamId; 2])>,
}

impl Network {
    pub fn new(role: Role) -> Self {
        let resolver = match role {
            Role::Sidecar => Err(io::ErrorKind::Unsupported.into()),
            // The closer match wins, so a nested guest can still take the lookups.
            Role::Init => listen(Ipv4Addr::UNSPECIFIED),
            Role::Subreaper => listen(Ipv4Addr::LOCALHOST),
        };
        Self {
            role,
            resolver,
            listeners: None,
            undecided: None,
            name_call: None,
            connection_call: None,
        }
    }

    pub fn open_listeners(&mut self, listeners: Vec<Listener>) -> io::Result<()> {
        // A machine may have a resolver of its own, and then only the proxy leads out.
        if let (Err(error), Role::Init) = (&self.resolver, self.role) {
            return Err(io::Error::other(format!("port 53: {error}")));
        }
        self.listeners = Some(Listeners::new(listeners)?);
        Ok(())
    }

    pub fn await_name(&mut self, call: CallId, ports_of_last: &[u16]) {
        self.name_call = Some(call);
        let Some((query, asker)) = self.undecided.take() else { return };
        let answer = match &mut self.listeners {
            Some(listeners) if !ports_of_last.is_empty() => {
                Answer::Address(listeners.address_for(&query.name, ports_of_last))
            }
            _ => Answer::NoSuchName,
        };
        self.tell(asker, &query.answer(answer));
    }

    pub fn await_connection(&mut self, call: CallId, streams: [StreamId; 2]) {
        self.connection_call = Some((call, streams));
    }

    pub fn watch<'a>(&'a self, watched: &mut Vec<PollFd<'a>>) {
        if let (Ok(resolver), Some(_)) = (&self.resolver, self.name_call) {
            watched.push(PollFd::new(resolver, PollFlags::IN));
        }
        if let (Some(listeners), Some(_)) = (&self.listeners, self.connection_call) {
            watched.push(PollFd::from_borrowed_fd(listeners.waiting(), PollFlags::IN));
        }
    }

    pub fn pump(&mut self, streams: &mut Streams, outbox: &mut Vec<GuestFrame>) {
        let replies = [self.take_name(), self.take_connection(streams)].into_iter().flatten();
        outbox.extend(replies.map(|(call, reply)| GuestFrame::Reply(call, Ok(reply))));
    }

    fn take_name(&mut self) -> Option<(CallId, Reply)> {
        let (call, mut packet) = (self.name_call?, [0; 512]);
        let (size, asker) = self.resolver.as_ref().ok()?.recv_from(&mut packet).ok()?;
        let query = Query::parse(&packet[..size])?;
        if !query.is_for_an_address() {
            self.tell(asker, &query.answer(Answer::NoRecord));
            return None;
        }
        let name = query.name.clone();
        (self.name_call, self.undecided) = (None, Some((query, asker)));
        Some((call, Reply::Name(name)))
    }

    fn take_connection(&mut self, streams: &mut Streams) -> Option<(CallId, Reply)> {
        let (call, [inward, outward]) = self.connection_call?;
        let (connection, to) = self.listeners.as_ref()?.accept()?;
        streams.add_source(outward, connection.try_clone().ok()?.into());
        streams.add_sink(inward, connection.into());
        self.connection_call = None;
        Some((call, Reply::Connection(to)))
    }

    fn tell(&self, asker: SocketAddr, packet: &[u8]) {
        // An asker that has gone needs no answer.
        let _ = self.resolver.as_ref().map(|resolver| resolver.send_to(packet, asker));
    }
}

fn listen(address: Ipv4Addr) -> io::Result<UdpSocket> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = socket_with(AddressFamily::INET, SocketType::DGRAM, flags, None)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    rustix::net::bind(&socket, &SocketAddr::from((address, 53)))?;
    Ok(socket.into())
}
