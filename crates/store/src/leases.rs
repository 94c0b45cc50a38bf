//! Gives each name one replica. A lease lasts until it is dropped, or its replica is expelled.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::replicas::USUAL_LEASE;
use crate::{Peer, Replica, Result, Store, StoreError};

pub struct Lease {
    name: String,
    replica: Arc<Replica>,
}

pub enum Holder {
    Us(Arc<Lease>),
    Other(Peer),
}

#[derive(Default)]
pub(crate) struct HeldLeases {
    leases: Mutex<HashMap<String, Weak<Lease>>>,
    /// Claims and releases of one name do not overlap, or a late release could undo a new claim.
    locks: [tokio::sync::Mutex<()>; 32],
    hasher: RandomState,
}

impl Store {
    /// Takes the lease unless another has it. Only for a store that is shared.
    pub async fn lease(&self, name: &str) -> Result<Holder> {
        let replica = self.join("", USUAL_LEASE).await?;
        loop {
            if let Some(lease) = replica.held.get(name) {
                return Ok(Holder::Us(lease));
            }
            if let Some(other) = self.holder(name).await?.filter(|peer| peer.id != replica.id) {
                return Ok(Holder::Other(other));
            }
            if let Some(lease) = replica.claim(name).await? {
                return Ok(Holder::Us(lease));
            }
        }
    }

    /// This process too.
    pub async fn holder(&self, name: &str) -> Result<Option<Peer>> {
        let query = sqlx::query_as(
            "SELECT id, address FROM leases JOIN replicas ON id = replica WHERE name = $1",
        );
        let row = query.bind(name).fetch_optional(&self.database.pool).await?;
        Ok(row.map(|(id, address)| Peer { id, address }))
    }

    /// What follows `kind` and a space, in the names that have a holder.
    pub async fn leased(&self, kind: &str) -> Result<Vec<String>> {
        let query = sqlx::query_scalar::<_, String>(
            "SELECT name FROM leases WHERE name > $1 || ' ' AND name < $1 || '!'",
        );
        let names = query.bind(kind).fetch_all(&self.database.pool).await?;
        Ok(names.iter().map(|name| name[kind.len() + 1..].to_owned()).collect())
    }
}

impl Replica {
    async fn claim(self: &Arc<Self>, name: &str) -> Result<Option<Arc<Lease>>> {
        let _guard = self.held.lock_for(name).lock().await;
        if let Some(lease) = self.held.get(name) {
            return Ok(Some(lease));
        }
        // Made first, so that a claim whose answer never comes is given up too.
        let lease = Arc::new(Lease { name: name.to_owned(), replica: self.clone() });
        let claim = sqlx::query(
            "INSERT INTO leases VALUES ($1, $2) \
             ON CONFLICT (name) DO UPDATE SET replica = $2 WHERE leases.replica = $2",
        );
        match claim.bind(name).bind(&self.id).execute(&self.database.pool).await {
            Err(sqlx::Error::Database(error)) if error.is_foreign_key_violation() => {
                self.expelled.cancel();
                Err(StoreError::Expelled)
            }
            done => Ok((done?.rows_affected() > 0).then(|| {
                self.held.leases.lock().insert(name.to_owned(), Arc::downgrade(&lease));
                lease
            })),
        }
    }

    async fn release(&self, name: &str) -> Result<()> {
        let _guard = self.held.lock_for(name).lock().await;
        if self.held.get(name).is_none() {
            self.held.leases.lock().remove(name);
            let deletion = sqlx::query("DELETE FROM leases WHERE name = $1 AND replica = $2");
            deletion.bind(name).bind(&self.id).execute(&self.database.pool).await?;
        }
        Ok(())
    }
}

impl HeldLeases {
    fn get(&self, name: &str) -> Option<Arc<Lease>> {
        self.leases.lock().get(name)?.upgrade()
    }

    fn lock_for(&self, name: &str) -> &tokio::sync::Mutex<()> {
        &self.locks[self.hasher.hash_one(name) as usize % self.locks.len()]
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (replica, name) = (self.replica.clone(), std::mem::take(&mut self.name));
        self.replica.in_background(async move {
            while let Err(StoreError::Unreachable(_)) = replica.release(&name).await {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        });
    }
}
