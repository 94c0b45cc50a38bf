//! Answers the calls of [`skillpen_sandbox::Interactive`].

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream};
use std::time::Duration;

use rustix::io::Errno;

use super::{Guest, browse, files};
use crate::protocol::{Act, CallId, GuestFrame, Reply};

impl Guest {
    pub(super) fn act(&mut self, call: CallId, act: Act) {
        let done = |()| Reply::Done;
        let reply = match act {
            Act::Launch { command, terminal, stdio, exit } => {
                self.start(&command, terminal, stdio, exit)
            }
            Act::Signal { process, signal } => self.processes.signal(process, signal).map(done),
            Act::Resize { process, window } => self.processes.resize(process, window).map(done),
            Act::Dial { port, streams: [inward, outward] } => dial(port).and_then(|connection| {
                self.streams.add_source(outward, connection.try_clone()?.into());
                self.streams.add_sink(inward, connection.into());
                Ok(Reply::Done)
            }),
            Act::Status { path } => browse::status(path.as_ref()).map(Reply::Status),
            Act::Browse { folder, depth } => {
                browse::browse(folder.as_ref(), depth).map(Reply::Statuses)
            }
            Act::CreateFolder { path } => browse::create_folder(&path).map(Reply::Status),
            Act::Rename { from, to } => browse::rename(&from, &to).map(Reply::Status),
            Act::Delete { path } => files::remove(path.as_ref()).map(done),
            Act::Open { path, stream } => browse::open(path.as_ref())
                .map(|file| self.streams.add_source(stream, file.into()))
                .map(done),
            Act::Create { path, labels } => browse::create(&path, &labels).map(done),
            Act::Append { path, bytes } => browse::append(&path, &bytes).map(done),
            Act::ForgetSurveys => {
                self.surveyor.forget();
                Ok(Reply::Done)
            }
            Act::Watch { folder, recursive } => {
                self.watches.add(call, &folder, recursive).map(|()| Reply::Watching(call))
            }
            Act::Events { watch, wait } => match self.watches.events(watch, call, wait) {
                Some(reply) => Ok(reply),
                None => return,
            },
            Act::Unwatch { watch } => {
                self.watches.remove(watch, &mut self.outbox);
                Ok(Reply::Done)
            }
        };
        let refused = |error: io::Error| {
            Reply::Refused(error.raw_os_error().unwrap_or(Errno::INVAL.raw_os_error()))
        };
        self.outbox.push(GuestFrame::Reply(call, Ok(reply.unwrap_or_else(refused))));
    }
}

fn dial(port: u16) -> io::Result<TcpStream> {
    /// Loopback answers at once, unless the listener's queue is full.
    const PATIENCE: Duration = Duration::from_millis(50);
    let connect = |address: IpAddr| TcpStream::connect_timeout(&(address, port).into(), PATIENCE);
    let connection = connect(Ipv4Addr::LOCALHOST.into())
        .or_else(|first| connect(Ipv6Addr::LOCALHOST.into()).map_err(|_| first))?;
    connection.set_nonblocking(true)?;
    connection.set_nodelay(true)?;
    Ok(connection)
}
