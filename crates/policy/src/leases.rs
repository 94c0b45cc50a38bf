//! Which replica has what. All that lives in one process's memory has a lease, and a request for it
//! belongs with that lease's holder.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use skillpen_store::{Holder, Lease, Peer, Replica};

use crate::{Error, Policy};

/// An MCP session ends with it, and clients do not all start another.
pub const CALLER_STAYS: Duration = Duration::from_hours(24);

#[derive(Default)]
pub(crate) struct Leases {
    replica: OnceLock<Arc<Replica>>,
    /// With the time until which each is kept.
    kept: Mutex<HashMap<String, (Arc<Lease>, Instant)>>,
}

/// Where a request belongs.
pub enum Route {
    /// It stays here while this is held.
    Here(Option<Arc<Lease>>),
    At(Peer),
}

impl Policy {
    /// Whether other machines may use the same data.
    pub fn is_shared(&self) -> bool {
        self.settings.storage.database_url.is_some()
    }

    /// As the database sees this machine.
    pub async fn own_address(&self) -> Result<Option<String>, Error> {
        Ok(self.store().await?.own_address().await?)
    }

    /// From now on, other replicas send this one requests at `address`.
    pub async fn join(&self, address: &str, span: Duration) -> Result<Arc<Replica>, Error> {
        let replica = self.store().await?.join(address, span).await?;
        Ok(self.leases.replica.get_or_init(|| replica).clone())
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

    /// Lets go of the leases that have not been asked for of late.
    pub fn tend_leases(&self) {
        let now = Instant::now();
        self.leases.kept.lock().retain(|_, (_, until)| *until > now);
    }

    /// `None` unless this process is one of several servers, and the name is free or its own.
    pub async fn lease(&self, name: &str) -> Result<Option<Arc<Lease>>, Error> {
        if !self.is_replica() {
            return Ok(None);
        }
        Ok(match self.store().await?.lease(name).await? {
            Holder::Us(lease) => Some(lease),
            Holder::Other(_) => None,
        })
    }

    pub async fn is_leased(&self, name: &str) -> Result<bool, Error> {
        Ok(self.is_shared() && self.store().await?.holder(name).await?.is_some())
    }

    pub fn is_replica(&self) -> bool {
        self.leases.replica.get().is_some()
    }

    pub fn replica_id(&self) -> Option<&str> {
        self.leases.replica.get().map(|replica| replica.id.as_str())
    }

    pub async fn claim(&self, name: String, stays: Duration) -> Result<Route, Error> {
        Ok(match self.store().await?.lease(&name).await? {
            Holder::Us(lease) => {
                self.leases.kept.lock().insert(name, (lease.clone(), Instant::now() + stays));
                Route::Here(Some(lease))
            }
            Holder::Other(peer) => self.route_at(Some(peer)),
        })
    }

    /// A process that takes no requests, such as a chat in a terminal, cannot be sent any.
    pub fn route_at(&self, holder: Option<Peer>) -> Route {
        let own = self.leases.replica.get().map(|replica| &replica.id);
        let other = holder.filter(|peer| Some(&peer.id) != own && !peer.address.is_empty());
        other.map_or(Route::Here(None), Route::At)
    }

    pub async fn route_to(&self, name: &str) -> Result<Route, Error> {
        Ok(self.route_at(self.store().await?.holder(name).await?))
    }
}

/// Of a lease or a hold. It is short and plain, whatever a caller wrote.
pub fn name_for(kind: &str, parts: &[&str]) -> String {
    format!("{kind} {}", hex::encode(&Sha256::digest(serde_json::json!(parts).to_string())[..16]))
}
