//! Joins a guest to its network. The host asks for each name and each connection, so a guest can
//! make it hold no more than it chooses to.

use std::sync::Arc;

use skillpen_sandbox::{SandboxError, SandboxNetwork};
use tokio::task::JoinSet;

use super::connection::Connection;
use crate::protocol::{MOST_CONNECTIONS, Reply, Request};

/// Traffic flows until the result is dropped.
pub(super) async fn attach(
    guest: &Arc<Connection>,
    network: &Arc<dyn SandboxNetwork>,
    has_network: bool,
) -> Result<JoinSet<()>, SandboxError> {
    let mut tasks = JoinSet::new();
    if has_network {
        let request = Request::OpenListeners { listeners: network.listeners() };
        guest.call("the sandbox cannot listen", request).await.map_err(|error| match error {
            SandboxError::Failed(reason) => SandboxError::Unavailable {
                reason,
                hint:
                    "A network needs low ports in the sandbox's own namespace, and so a writable \
                       /proc/sys. Allow that, or use --network none."
                        .into(),
            },
            other => other,
        })?;
        tasks.spawn(carry_connections(guest.clone(), network.clone()));
    }
    tasks.spawn(decide_names(guest.clone(), network.clone()));
    Ok(tasks)
}

async fn decide_names(guest: Arc<Connection>, network: Arc<dyn SandboxNetwork>) {
    let mut ports_of_last = Vec::new();
    while let Ok(Reply::Name(name)) = guest.wait_for(Request::AwaitName { ports_of_last }).await {
        ports_of_last = network.ports(&name);
    }
}

async fn carry_connections(guest: Arc<Connection>, network: Arc<dyn SandboxNetwork>) {
    let mut carried = JoinSet::new();
    loop {
        while carried.try_join_next().is_some() {}
        if carried.len() == MOST_CONNECTIONS {
            carried.join_next().await;
        }
        let (inward, outward) = (guest.writer(), guest.reader());
        let request = Request::AwaitConnection { streams: [inward.id(), outward.id()] };
        let Ok(Reply::Connection(to)) = guest.wait_for(request).await else { return };
        carried.spawn(network.clone().carry(to, Box::new(tokio::io::join(outward, inward))));
    }
}
