//! Publishes the ports that a sandbox listens on, on this machine's loopback.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use skillpen_runner::RunningSandbox;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

const MOST_PORTS: usize = 32;
const MOST_CONNECTIONS: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub inside: u16,
    /// It is another if the same one is taken.
    pub host: u16,
}

#[derive(Default)]
pub(super) struct Ports(BTreeMap<u16, (Port, AbortOnDropHandle<()>)>);

impl Ports {
    /// Tells whether anything has changed.
    pub async fn update(&mut self, sandbox: &Arc<RunningSandbox>) -> bool {
        let (listening, before) = (sandbox.listening_ports().await, self.list());
        self.0.retain(|port, _| listening.contains(port));
        for inside in listening.into_iter().take(MOST_PORTS) {
            if !self.0.contains_key(&inside)
                && let Some((host, listener)) = listen(inside).await
            {
                let relay =
                    AbortOnDropHandle::new(tokio::spawn(relay(listener, sandbox.clone(), inside)));
                self.0.insert(inside, (Port { inside, host }, relay));
            }
        }
        before != self.list()
    }

    pub fn list(&self) -> Vec<Port> {
        self.0.values().map(|(port, _)| *port).collect()
    }
}

async fn listen(port: u16) -> Option<(u16, TcpListener)> {
    // Root could take a port that the machine's own services are trusted for.
    let wanted = if port < 1024 { 0 } else { port };
    let listener = match TcpListener::bind((Ipv4Addr::LOCALHOST, wanted)).await {
        Ok(listener) => listener,
        Err(_) => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.ok()?,
    };
    Some((listener.local_addr().ok()?.port(), listener))
}

async fn relay(listener: TcpListener, sandbox: Arc<RunningSandbox>, port: u16) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MOST_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((mut outside, _)) = listener.accept().await else {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            continue;
        };
        let sandbox = sandbox.clone();
        connections.spawn(async move {
            outside.set_nodelay(true)?;
            let mut inside = sandbox.dial(port).await?;
            tokio::io::copy_bidirectional(&mut outside, &mut inside).await
        });
    }
}
