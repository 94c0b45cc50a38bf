//! E2B sandboxes among several replicas. Each is one replica's, and a paused one whose replica
//! has gone is taken up by the first that is asked for it.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use skillpen_policy::{Ability, Error, Principal, Route};
use skillpen_store::{Holder, Lease};

use super::{E2bSandboxes, Record, session_of};

const KIND: &str = "sandbox";

impl E2bSandboxes {
    /// Oldest first.
    pub async fn list(
        &self,
        who: &Principal,
        elsewhere: Vec<Record>,
    ) -> Result<Vec<Record>, Error> {
        self.policy.require(who, Ability::E2b)?;
        let mut records = self.records_of(&who.id);
        records.extend(elsewhere);
        if self.policy.is_replica() {
            for text in self.policy.store().await?.paused_sandboxes_of(&who.id).await? {
                records.extend(
                    Some(parse(&text)?).filter(|it| it.expires_at > Some(Timestamp::now())),
                );
            }
        }
        let mut seen = HashSet::new();
        records.retain(|record| seen.insert(record.id.clone()));
        records.sort_by(|one, other| (one.started_at, &one.id).cmp(&(other.started_at, &other.id)));
        Ok(records)
    }

    /// The id of the sandbox, on whichever replica, whose access token `is_its`.
    pub async fn sandbox_by_token(
        &self,
        is_its: impl Fn(&str) -> bool,
    ) -> Result<Option<String>, Error> {
        let store = self.policy.store().await?;
        let mut ids = store.leased(KIND).await?.into_iter();
        Ok(ids.find(|id| is_its(&super::token(store.keys(), "access", id))))
    }

    /// Takes up the sandboxes that were paused before this process began. A replica takes only
    /// those that are due to be deleted.
    pub async fn recall_sandboxes(&self) -> Result<(), Error> {
        for text in self.policy.store().await?.paused_sandboxes().await? {
            let record = parse(&text)?;
            if !self.policy.is_replica() {
                self.take_up(record).await?;
            } else if record.expires_at <= Some(Timestamp::now()) {
                self.route(&record.id).await?;
            }
        }
        Ok(())
    }

    pub fn records_of(&self, owner: &str) -> Vec<Record> {
        let own = self.all().into_iter().filter(|sandbox| sandbox.look(|it| it.owner == owner));
        own.map(|sandbox| sandbox.record()).collect()
    }

    pub async fn route(&self, id: &str) -> Result<Route, Error> {
        let (store, name) = (self.policy.store().await?, format!("{KIND} {id}"));
        if self.by_id(id).is_some() || !id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Ok(Route::Here(None));
        }
        if let elsewhere @ Route::At(_) = self.policy.route_at(store.holder(&name).await?) {
            return Ok(elsewhere);
        }
        let _turn = self.adopting.lock().await;
        // One that is ours and not listed here is being killed.
        let holder = store.holder(&name).await?;
        if holder.is_some() || store.paused_sandbox(&session_of(id)).await?.is_none() {
            return Ok(self.policy.route_at(holder));
        }
        let _lease = match store.lease(&name).await? {
            Holder::Us(lease) => lease,
            Holder::Other(peer) => return Ok(self.policy.route_at(Some(peer))),
        };
        // Read again, since until now another could have changed it.
        if let Some(text) = store.paused_sandbox(&session_of(id)).await? {
            self.take_up(parse(&text)?).await?;
        }
        Ok(Route::Here(None))
    }

    pub(super) async fn lease_of_sandbox(&self, id: &str) -> Result<Option<Arc<Lease>>, Error> {
        self.policy.lease(&format!("{KIND} {id}")).await
    }

    async fn take_up(&self, record: Record) -> Result<(), Error> {
        let (id, sandbox) = (record.id.clone(), self.host(record, None).await?);
        self.sandboxes.lock().insert(id, sandbox);
        Ok(())
    }
}

fn parse(text: &str) -> Result<Record, Error> {
    serde_json::from_str(text).map_err(Error::internal)
}
