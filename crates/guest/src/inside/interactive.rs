//! Answers the calls of [`skillpen_sandbox::Interactive`].

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream};
use std::time::Duration;

use rustix::io::Errno;

use super::{Guest, browse, files};
use crate::protocol::{CallId, GuestFrame, Operation, Reply};

impl Guest {
    pub(super) fn operate(&mut self, call: CallId, operation: Operation) {
        let done = |()| Reply::Done;
        let reply = match operation {
            Operation::Launch { command, terminal, stdio, exit } => {
                self.start(&command, terminal, stdio, exit)
            }
            Operation::Signal { process, signal } => {
                self.processes.signal(process, signal).map(done)
            }
            Operation::Resize { process, window } => {
                self.processes.resize(process, window).map(done)
            }
            Operation::InputMode { process } => {
                self.processes.input_mode(process).map(Reply::InputMode)
            }
            Operation::Dial { port, streams: [inward, outward] } => {
                dial(port).and_then(|connection| {
                    self.streams.add_source(outward, connection.try_clone()?.into());
                    self.streams.add_sink(inward, connection.into());
                    Ok(Reply::Done)
                })
            }
            Operation::Status { path } => browse::status(path.as_ref()).map(Reply::Status),
            Operation::Browse { folder, depth } => {
                browse::browse(folder.as_ref(), depth).map(Reply::Statuses)
            }
            Operation::CreateFolder { path } => browse::create_folder(&path).map(Reply::Status),
            Operation::Rename { from, to } => browse::rename(&from, &to).map(Reply::Status),
            Operation::Delete { path } => files::remove(path.as_ref()).map(done),
            Operation::Open { path, stream } => browse::open(path.as_ref())
                .map(|file| self.streams.add_source(stream, file.into()))
                .map(done),
            Operation::Create { path, labels } => browse::create(&path, &labels).map(done),
            Operation::Append { path, bytes } => browse::append(&path, &bytes).map(done),
            Operation::ForgetSurveys => {
                self.surveyor.forget();
                Ok(Reply::Done)
            }
            Operation::Watch { folder, recursive } => {
                self.watches.add(call, &folder, recursive).map(|()| Reply::Watching(call))
            }
            Operation::Events { watch, wait } => match self.watches.events(watch, call, wait) {
                Some(reply) => Ok(reply),
                None => return,
            },
            Operation::Unwatch { watch } => {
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
