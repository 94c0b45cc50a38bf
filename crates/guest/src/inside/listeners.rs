//! Listeners inside the sandbox, each of which stands for a destination outside.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::event::{Timespec, epoll};
use skillpen_sandbox::{Destination, Listener};

/// Past this many, the name that was looked up longest ago loses its listeners.
const MOST_NAMES: usize = 256;
/// Names get the addresses of 127.64.0.0/10 in turn, so a stale one does not lead to another host.
const FIRST_ADDRESS: u32 = Ipv4Addr::new(127, 64, 0, 0).to_bits();
const ADDRESSES: u32 = 1 << 22;
const BACKLOG: i32 = 4096;

pub(super) struct Listeners {
    /// Thousands of listeners would slow every turn of the guest's own poll.
    waiting: OwnedFd,
    sockets: BTreeMap<u64, (TcpListener, Destination)>,
    names: VecDeque<Named>,
    addresses_given: u32,
}

struct Named {
    name: String,
    address: Ipv4Addr,
    keys: Vec<u64>,
}

impl Listeners {
    pub fn new(listeners: Vec<Listener>) -> io::Result<Self> {
        let mut opened = Self {
            waiting: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            sockets: BTreeMap::new(),
            names: VecDeque::new(),
            addresses_given: 0,
        };
        for listener in listeners {
            let address = listener.address;
            match opened.open(listener) {
                // A kernel may have no IPv6, and clients then try 127.0.0.1.
                Err(_) if address.is_ipv6() && address.ip().is_loopback() => {}
                // Not every driver can add an address, and the proxy still leads there.
                Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {}
                Err(error) => return Err(io::Error::other(format!("{address}: {error}"))),
                Ok(_) => {}
            }
        }
        Ok(opened)
    }

    /// Readable while a connection waits.
    pub fn waiting(&self) -> BorrowedFd<'_> {
        self.waiting.as_fd()
    }

    /// The address that leads to a name, on each of these ports.
    pub fn address_for(&mut self, name: &str, ports: &[u16]) -> Ipv4Addr {
        let known = self.names.iter().position(|named| named.name == name);
        let named = known.and_then(|at| self.names.remove(at));
        let named = named.unwrap_or_else(|| self.open_name(name, ports));
        let address = named.address;
        self.names.push_back(named);
        address
    }

    pub fn accept(&self) -> Option<(TcpStream, Destination)> {
        let mut room = [MaybeUninit::uninit()];
        let (ready, _) = epoll::wait(&self.waiting, &mut room, Some(&Timespec::default())).ok()?;
        let (socket, to) = self.sockets.get(&ready.first()?.data.u64())?;
        let (stream, _) = socket.accept().ok()?;
        stream.set_nonblocking(true).and_then(|()| stream.set_nodelay(true)).ok()?;
        Some((stream, to.clone()))
    }

    fn open_name(&mut self, name: &str, ports: &[u16]) -> Named {
        if self.names.len() == MOST_NAMES {
            for key in self.names.pop_front().into_iter().flat_map(|oldest| oldest.keys) {
                self.sockets.remove(&key);
            }
        }
        self.addresses_given = (self.addresses_given + 1) % (ADDRESSES - 1);
        let address = Ipv4Addr::from_bits(FIRST_ADDRESS + self.addresses_given);
        let listeners = ports.iter().map(|&port| Listener {
            address: (address, port).into(),
            to: Destination::Host { host: name.to_owned(), port },
        });
        // A script's own server may hold one of the ports on every address.
        let keys = listeners.filter_map(|listener| self.open(listener).ok()).collect();
        Named { name: name.to_owned(), address, keys }
    }

    fn open(&mut self, listener: Listener) -> io::Result<u64> {
        let socket = TcpListener::bind(listener.address)?;
        socket.set_nonblocking(true)?;
        // Connections wait here while the host carries as many as it will.
        rustix::net::listen(&socket, BACKLOG)?;
        let key = socket.as_raw_fd() as u64;
        epoll::add(&self.waiting, &socket, epoll::EventData::new_u64(key), epoll::EventFlags::IN)?;
        self.sockets.insert(key, (socket, listener.to));
        Ok(key)
    }
}
