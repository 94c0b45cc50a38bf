//! Finds the replica that a request belongs with.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use skillpen_policy::{CALLER_STAYS, Error, Principal, Route, name_for};
use skillpen_runs::{SandboxInfo, e2b, session_lease};

use crate::Service;

/// After its last request. Whatever is live holds its lease besides.
const SESSION_STAYS: Duration = Duration::from_secs(60);
const CREATION_STAYS: Duration = Duration::from_secs(600);

/// What a request is about.
#[derive(Debug, Clone, PartialEq)]
pub enum Subject {
    /// Its MCP sessions and its copies of MCP servers.
    Caller,
    Session(String),
    /// With the session that the request fixes.
    Conversation(String, Option<String>),
    Run(String),
    Preview(String),
    Sandbox(String),
    /// Of a sandbox, by its idempotency key.
    Creation(String),
}

/// What one replica has live for one principal. Two versions exchange it during an upgrade.
#[derive(Default, Serialize, Deserialize)]
pub struct ReplicaInventory {
    pub sandboxes: Vec<e2b::Record>,
    /// By the workspace's id.
    #[serde(rename = "rooms")]
    pub sessions: Vec<(String, SandboxInfo)>,
}

impl Service {
    /// What has no owner becomes this replica's.
    pub async fn route(&self, who: &Principal, subject: &Subject) -> Result<Route, Error> {
        let policy = &self.policy;
        let session = |name: &str| policy.claim(session_lease(who, name), SESSION_STAYS);
        match subject {
            Subject::Caller => policy.claim(name_for("caller", &[&who.id]), CALLER_STAYS).await,
            Subject::Session(name) => session(name).await,
            Subject::Creation(key) => {
                policy.claim(name_for("creation", &[&who.id, key]), CREATION_STAYS).await
            }
            Subject::Run(id) => policy.route_to(&name_for("run", &[id])).await,
            Subject::Preview(id) => policy.route_to(&name_for("preview", &[id])).await,
            Subject::Sandbox(id) => self.runs.e2b.route(id).await,
            Subject::Conversation(name, fixed) => {
                match self.chat.holder_and_session(who, name).await? {
                    (Some(holder), _) => Ok(policy.route_at(Some(holder))),
                    (None, own) => session(fixed.as_ref().unwrap_or(&own)).await,
                }
            }
        }
    }

    pub fn inventory(&self, owner: &str) -> ReplicaInventory {
        let (e2b, sessions) = (&self.runs.e2b, &self.runs.sessions);
        ReplicaInventory {
            sandboxes: e2b.records_of(owner),
            sessions: sessions.sandboxes_of(owner),
        }
    }
}
