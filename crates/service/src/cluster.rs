//! Which replica has what. All that lives in one process's memory has a lease, and a request for it
//! belongs with that lease's holder.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use skillpen_store::{Holder, Lease, Peer, Replica};

use crate::{Error, Principal, SandboxInfo, Service, e2b};

/// After its last request. Whatever is live holds its lease besides.
const SESSION_STAYS: Duration = Duration::from_secs(60);
const CREATION_STAYS: Duration = Duration::from_secs(600);
/// An MCP session ends with it, and clients do not all start another.
pub(crate) const CALLER_STAYS: Duration = Duration::from_hours(24);

#[derive(Default)]
pub(crate) struct Cluster {
    replica: OnceLock<Arc<Replica>>,
    /// With the time until which each is kept.
    kept: Mutex<HashMap<String, (Arc<Lease>, Instant)>>,
}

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

pub enum Whereabouts {
    /// It stays here while this is held.
    Here(Option<Arc<Lease>>),
    At(Peer),
}

/// What one replica has live for one principal.
#[derive(Default, Serialize, Deserialize)]
pub struct Holdings {
    pub(crate) sandboxes: Vec<e2b::Record>,
    /// By the workspace's id.
    pub(crate) rooms: Vec<(String, SandboxInfo)>,
}

impl Service {
    /// Whether other machines may use the same data.
    pub fn is_shared(&self) -> bool {
        self.config.storage.database_url.is_some()
    }

    /// As the database sees this machine.
    pub async fn own_address(&self) -> Result<Option<String>, Error> {
        Ok(self.store().await?.own_address().await?)
    }

    /// From now on, other replicas send this one requests at `address`.
    pub async fn join(&self, address: &str, span: Duration) -> Result<Arc<Replica>, Error> {
        let replica = self.store().await?.join(address, span).await?;
        Ok(self.cluster.replica.get_or_init(|| replica).clone())
    }

    /// For a process that is about to end, whose data folder may go with it.
    pub async fn leave(&self) {
        if self.is_shared() {
            // The records stay in the journal if this fails.
            let _ = self.commit_audit(0).await;
        }
        if let Some(store) = self.store.get() {
            store.leave().await;
        }
    }

    /// Those that take requests, this one among them.
    pub async fn replicas(&self) -> Result<Vec<Peer>, Error> {
        Ok(self.store().await?.serving_replicas().await?)
    }

    /// What has no owner becomes this replica's.
    pub async fn whereabouts(
        &self,
        who: &Principal,
        subject: &Subject,
    ) -> Result<Whereabouts, Error> {
        match subject {
            Subject::Caller => self.claim(name_for("caller", &[&who.id]), CALLER_STAYS).await,
            Subject::Session(name) => self.claim_session(&who.id, name).await,
            Subject::Creation(key) => {
                self.claim(name_for("creation", &[&who.id, key]), CREATION_STAYS).await
            }
            Subject::Run(id) => self.holder_of(&name_for("run", &[id])).await,
            Subject::Preview(id) => self.holder_of(&name_for("preview", &[id])).await,
            Subject::Sandbox(id) => self.find_hosted(id).await,
            Subject::Conversation(name, fixed) => {
                let (running, session) = self.seat_of_conversation(who, name).await?;
                match running {
                    Some(holder) => Ok(self.at(Some(holder))),
                    None => self.claim_session(&who.id, fixed.as_ref().unwrap_or(&session)).await,
                }
            }
        }
    }

    pub fn holdings(&self, owner: &str) -> Holdings {
        Holdings { sandboxes: self.hosted_of(owner), rooms: self.rooms.described_for(owner) }
    }

    /// Lets go of the leases that have not been asked for of late.
    pub fn tend_leases(&self) {
        let now = Instant::now();
        self.kept().retain(|_, (_, until)| *until > now);
    }

    /// `None` unless this process is one of several servers, and the name is free or its own.
    pub(crate) async fn lease(&self, name: &str) -> Result<Option<Arc<Lease>>, Error> {
        if !self.is_replica() {
            return Ok(None);
        }
        Ok(match self.store().await?.lease(name).await? {
            Holder::Us(lease) => Some(lease),
            Holder::Other(_) => None,
        })
    }

    pub(crate) async fn is_leased(&self, name: &str) -> Result<bool, Error> {
        Ok(self.is_shared() && self.store().await?.holder(name).await?.is_some())
    }

    pub(crate) fn is_replica(&self) -> bool {
        self.cluster.replica.get().is_some()
    }

    pub(crate) fn replica_id(&self) -> Option<&str> {
        self.cluster.replica.get().map(|replica| replica.id.as_str())
    }

    pub(crate) async fn claim(&self, name: String, stays: Duration) -> Result<Whereabouts, Error> {
        Ok(match self.store().await?.lease(&name).await? {
            Holder::Us(lease) => {
                self.kept().insert(name, (lease.clone(), Instant::now() + stays));
                Whereabouts::Here(Some(lease))
            }
            Holder::Other(peer) => self.at(Some(peer)),
        })
    }

    /// A process that takes no requests, such as a chat in a terminal, cannot be sent any.
    pub(crate) fn at(&self, holder: Option<Peer>) -> Whereabouts {
        let own = self.cluster.replica.get().map(|replica| &replica.id);
        let other = holder.filter(|peer| Some(&peer.id) != own && !peer.address.is_empty());
        other.map_or(Whereabouts::Here(None), Whereabouts::At)
    }

    async fn claim_session(&self, owner: &str, name: &str) -> Result<Whereabouts, Error> {
        self.claim(name_for("session", &[owner, name]), SESSION_STAYS).await
    }

    async fn holder_of(&self, name: &str) -> Result<Whereabouts, Error> {
        Ok(self.at(self.store().await?.holder(name).await?))
    }

    fn kept(&self) -> MutexGuard<'_, HashMap<String, (Arc<Lease>, Instant)>> {
        self.cluster.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Of a lease or a hold. It is short and plain, whatever a caller wrote.
pub(crate) fn name_for(kind: &str, parts: &[&str]) -> String {
    format!("{kind} {}", hex::encode(&Sha256::digest(serde_json::json!(parts).to_string())[..16]))
}
