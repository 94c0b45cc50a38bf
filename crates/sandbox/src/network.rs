//! A sandbox's one way out.

use std::fmt::Debug;
use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};

/// Decides and carries a sandbox's connections. All that it is asked is a claim of the sandbox.
#[async_trait]
pub trait SandboxNetwork: Debug + Send + Sync {
    /// The grant, as the receipt shows it.
    fn grant(&self) -> String;

    /// The addresses inside that lead out from the start.
    fn listeners(&self) -> Vec<Listener>;

    /// The ports to open for a name that a script looks up. With none, the name is refused.
    fn ports(&self, name: &str) -> Vec<u16>;

    /// Serves one connection to its end.
    async fn carry(self: Arc<Self>, to: Destination, connection: Box<dyn Duplex>);

    fn refused_hosts(&self) -> Vec<String>;

    fn forget_refusals(&self) {}
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Listener {
    pub address: SocketAddr,
    pub to: Destination,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Destination {
    Host {
        host: String,
        port: u16,
    },
    /// The client names its host as it would to an HTTP proxy.
    Proxy,
}

/// Shutting down the writing half leaves the other open.
pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Distinct lines in the order that they came, within a budget, since a stranger causes them.
#[derive(Debug, Default)]
pub struct Notes(Mutex<Vec<String>>);

impl Notes {
    /// The last line, if there were too many.
    pub const MORE: &str = "(and more)";
    const MOST: usize = 64;
    const LONGEST: usize = 600;

    pub fn add(&self, line: &str) {
        let line = line[..line.floor_char_boundary(Self::LONGEST)].replace(char::is_control, "?");
        let mut lines = self.0.lock();
        if lines.len() <= Self::MOST && !lines.contains(&line) {
            let is_full = lines.len() == Self::MOST;
            lines.push(if is_full { Self::MORE.to_owned() } else { line });
        }
    }

    pub fn lines(&self) -> Vec<String> {
        self.0.lock().clone()
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}

/// Stands in where a spec has no network, so that the receipt still tells what was asked for.
#[derive(Debug, Default)]
pub struct NoNetwork(Notes);

#[async_trait]
impl SandboxNetwork for NoNetwork {
    fn grant(&self) -> String {
        "none".to_owned()
    }

    fn listeners(&self) -> Vec<Listener> {
        Vec::new()
    }

    fn ports(&self, name: &str) -> Vec<u16> {
        self.0.add(name);
        Vec::new()
    }

    async fn carry(self: Arc<Self>, _: Destination, connection: Box<dyn Duplex>) {
        drop(connection);
    }

    fn refused_hosts(&self) -> Vec<String> {
        self.0.lines()
    }

    fn forget_refusals(&self) {
        self.0.clear();
    }
}
