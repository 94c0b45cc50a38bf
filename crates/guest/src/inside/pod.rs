//! The guest's parts in a Kubernetes pod.
//!
//! A node logs all that a container's own output carries, and the stream holds users' files and
//! secrets. So the guest and its sidecar each wait at a socket for a relay, which the host starts
//! by `exec`, and whose output is not logged.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process};

use super::{Role, serve_as};
use crate::NOT_REACHED;

/// A container counts as running before its program listens.
const START: Duration = Duration::from_secs(50);
/// Long enough for a first packet that was lost to be sent again.
const DIALLING: Duration = Duration::from_millis(1500);

pub fn serve() -> io::Result<()> {
    require_pod()?;
    serve_first_caller(Role::Subreaper, "guest")
}

pub fn serve_sidecar() -> io::Result<()> {
    require_pod()?;
    let served = serve_first_caller(Role::Sidecar, "keeper");
    // A script may have stopped its guest. The pod's process 1 is the sidecar's user's, and takes
    // every other process with it.
    if !geteuid().is_root() {
        let _ = kill_process(Pid::INIT, Signal::TERM);
    }
    served
}

fn serve_first_caller(role: Role, name: &str) -> io::Result<()> {
    // The socket is gone before any script starts.
    let stream = OwnedFd::from(UnixListener::bind_addr(&socket(name)?)?.accept()?.0);
    serve_as(role, stream.try_clone()?, stream)
}

/// Joins stdio to the guest or the sidecar, until either side ends.
pub fn relay(name: &str) -> io::Result<()> {
    let (address, started) = (socket(name)?, Instant::now());
    let stream = loop {
        match UnixStream::connect_addr(&address) {
            Err(_) if started.elapsed() < START => std::thread::sleep(Duration::from_millis(5)),
            connected => break connected?,
        }
    };
    let inward = stream.try_clone()?;
    std::thread::spawn(move || std::process::exit(copy(io::stdin(), inward).is_err().into()));
    copy(stream, File::from(io::stdout().as_fd().try_clone_to_owned()?))
}

/// `io::copy` would splice, which holds a pipe's lock while it waits for the socket.
fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            count => to.write_all(&buffer[..count])?,
        }
    }
}

fn socket(name: &str) -> io::Result<net::SocketAddr> {
    net::SocketAddr::from_abstract_name(format!("skillpen-{name}"))
}

pub fn close_network() -> io::Result<()> {
    require_pod()?;
    skillpen_jail::lower_all_but_loopback().map_err(io::Error::other)
}

/// Exits with 0 if it connects.
pub fn dial(address: SocketAddr) -> ! {
    let status = match TcpStream::connect_timeout(&address, DIALLING).map_err(|error| error.kind())
    {
        Ok(_) => 0,
        Err(
            ErrorKind::TimedOut
            | ErrorKind::ConnectionRefused
            | ErrorKind::PermissionDenied
            | ErrorKind::HostUnreachable
            | ErrorKind::NetworkUnreachable
            | ErrorKind::AddrNotAvailable,
        ) => NOT_REACHED.into(),
        Err(_) => 1,
    };
    std::process::exit(status)
}

/// Anywhere else, these parts would end processes and networks that are not a sandbox's.
fn require_pod() -> io::Result<()> {
    match rustix::system::uname().nodename() == c"sandbox" {
        true => Ok(()),
        false => Err(io::Error::other("this is not a sandbox's pod")),
    }
}
