//! The web apps that a session's sandboxes serve, for the session's owner to look at.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use serde::Serialize;
use serde_json::json;
use skillpen_sandbox::Duplex;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Room;
use crate::{Ability, Error, ErrorKind, Principal, Service};

const MOST_PORTS: usize = 16;
const PATIENCE: Duration = Duration::from_secs(30);
/// Loopback and "any", as the kernel writes them. The last is 127.0.0.1 on an IPv6 socket.
const REACHABLE: [&str; 5] = [
    "00000000",
    "0100007F",
    "00000000000000000000000000000000",
    "00000000000000000000000001000000",
    "0000000000000000FFFF00000100007F",
];
const LISTENING: &str = "0A";

#[derive(Debug, Serialize)]
pub struct Preview {
    pub skill: String,
    pub sandbox: String,
    pub port: u16,
}

/// Leave to reach one port. It does not keep the sandbox from being stopped.
pub struct Visit {
    room: Weak<Room>,
    port: u16,
    /// The skill's granted hosts, as sources of a content security policy.
    pub sources: Vec<String>,
    pub closed: CancellationToken,
}

impl Service {
    /// The ports on which something listens. Looking wakes a frozen sandbox.
    pub async fn previews(&self, who: &Principal, session: &str) -> Result<Vec<Preview>, Error> {
        self.require_own(who, Ability::Run)?;
        let (session, mut previews) = (self.find_session(who, session).await?, Vec::new());
        for room in
            self.rooms.of(&session.workspace.id).iter().filter(|room| room.may_have_processes())
        {
            let ports = timeout(PATIENCE, listening_ports(room)).await.unwrap_or_default();
            if let Some(lease) =
                self.lease(&crate::cluster::name_for("preview", &[&room.web_id])).await?
            {
                room.web_lease.get_or_init(|| lease);
            }
            previews.extend(ports.into_iter().take(MOST_PORTS).map(|port| Preview {
                skill: room.tenant.skill.package().id.clone(),
                sandbox: room.web_id.clone(),
                port,
            }));
        }
        previews.sort_by(|one, other| (&one.skill, one.port).cmp(&(&other.skill, other.port)));
        Ok(previews)
    }

    /// Records that a preview is opened. Its requests are not recorded one by one.
    pub async fn open_preview(
        &self,
        who: &Principal,
        sandbox: &str,
        port: u16,
    ) -> Result<(), Error> {
        let target =
            self.rooms.by_web_id(sandbox).map(|room| room.tenant.skill.package().id.clone());
        self.audited(
            who,
            "preview.open",
            &target.unwrap_or_default(),
            json!({ "port": port }),
            async { self.visit(who, sandbox, port).map(drop) },
        )
        .await
    }

    pub fn visit(&self, who: &Principal, sandbox: &str, port: u16) -> Result<Visit, Error> {
        self.require_own(who, Ability::Run)?;
        let room = self.rooms.by_web_id(sandbox).filter(|room| room.tenant.who.id == who.id);
        let room = room.ok_or_else(|| {
            Error::new(
                ErrorKind::NotFound,
                "this preview's sandbox has stopped",
                "Run the script again.",
            )
        })?;
        // Or a person could send what they liked to a host that only the skill was granted.
        if room.venue.network.leads_out(port) {
            return Err(Error::denied(
                format!("port {port} leads out of the sandbox"),
                "Have the script listen on another.",
            ));
        }
        let sources = room
            .tenant
            .skill
            .grant
            .network
            .iter()
            .flat_map(|policy| policy.web_sources())
            .collect();
        Ok(Visit { room: Arc::downgrade(&room), port, sources, closed: room.closing() })
    }
}

impl Visit {
    pub async fn dial(&self) -> io::Result<Box<dyn Duplex>> {
        let room = self.room.upgrade().ok_or(io::ErrorKind::ConnectionAborted)?;
        let dialling = async {
            room.wake().await.map_err(io::Error::other)?;
            room.venue.sandbox().dial(self.port).await
        };
        timeout(PATIENCE, dialling).await?
    }

    /// For a connection that stays open, so that the sandbox is not frozen under it.
    pub async fn keep_awake(&self) {
        if let Some(room) = self.room.upgrade() {
            let _ = timeout(PATIENCE, room.wake()).await;
        }
    }
}

async fn listening_ports(room: &Room) -> BTreeSet<u16> {
    let mut tables = String::new();
    if room.wake().await.is_ok() {
        for path in ["/proc/self/net/tcp", "/proc/self/net/tcp6"] {
            if let Ok(table) = room.venue.sandbox().open(path).await {
                let _ = table.take(1 << 20).read_to_string(&mut tables).await;
            }
        }
    }
    let ports = tables.lines().filter_map(|line| {
        let [_, local, _, LISTENING] = line.split_whitespace().take(4).collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let (_, port) = local.split_once(':').filter(|(address, _)| REACHABLE.contains(address))?;
        u16::from_str_radix(port, 16).ok()
    });
    ports.filter(|port| !room.venue.network.leads_out(*port)).collect()
}
