//! Hosted sandboxes among several replicas. Each is one replica's, and a paused one whose replica
//! has gone is taken up by the first that is asked for it.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use skillpen_store::{Holder, Lease};

use super::{Record, locked, session_of};
use crate::{Ability, Error, Holdings, Principal, Service, Whereabouts};

const KIND: &str = "sandbox";

impl Service {
    /// Oldest first.
    pub async fn sandboxes(
        &self,
        who: &Principal,
        elsewhere: Vec<Holdings>,
    ) -> Result<Vec<Record>, Error> {
        self.require(who, Ability::E2b)?;
        let mut records = self.hosted_of(&who.id);
        records.extend(elsewhere.into_iter().flat_map(|holdings| holdings.sandboxes));
        if self.is_replica() {
            for text in self.store().await?.paused_sandboxes_of(&who.id).await? {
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
        let store = self.store().await?;
        let mut ids = store.leased(KIND).await?.into_iter();
        Ok(ids.find(|id| is_its(&super::token(store.keys(), "access", id))))
    }

    /// Takes up the sandboxes that were paused before this process began. A replica takes only
    /// those that are due to be deleted.
    pub async fn recall_sandboxes(&self) -> Result<(), Error> {
        for text in self.store().await?.paused_sandboxes().await? {
            let record = parse(&text)?;
            if !self.is_replica() {
                self.take_up(record).await?;
            } else if record.expires_at <= Some(Timestamp::now()) {
                self.find_hosted(&record.id).await?;
            }
        }
        Ok(())
    }

    pub(crate) fn hosted_of(&self, owner: &str) -> Vec<Record> {
        let own = self.fleet.all().into_iter().filter(|hosted| hosted.look(|it| it.owner == owner));
        own.map(|hosted| hosted.record()).collect()
    }

    pub(crate) async fn find_hosted(&self, id: &str) -> Result<Whereabouts, Error> {
        let (store, name) = (self.store().await?, format!("{KIND} {id}"));
        if self.hosted(id).is_some() || !id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Ok(Whereabouts::Here(None));
        }
        if let elsewhere @ Whereabouts::At(_) = self.at(store.holder(&name).await?) {
            return Ok(elsewhere);
        }
        let _turn = self.fleet.adopting.lock().await;
        // One that is ours and not in the fleet is being killed.
        let holder = store.holder(&name).await?;
        if holder.is_some() || store.paused_sandbox(&session_of(id)).await?.is_none() {
            return Ok(self.at(holder));
        }
        let _lease = match store.lease(&name).await? {
            Holder::Us(lease) => lease,
            Holder::Other(peer) => return Ok(self.at(Some(peer))),
        };
        // Read again, since until now another could have changed it.
        if let Some(text) = store.paused_sandbox(&session_of(id)).await? {
            self.take_up(parse(&text)?).await?;
        }
        Ok(Whereabouts::Here(None))
    }

    pub(super) async fn lease_of_sandbox(&self, id: &str) -> Result<Option<Arc<Lease>>, Error> {
        self.lease(&format!("{KIND} {id}")).await
    }

    async fn take_up(&self, record: Record) -> Result<(), Error> {
        let (id, hosted) = (record.id.clone(), self.host(record, None).await?);
        locked(&self.fleet.sandboxes).insert(id, hosted);
        Ok(())
    }
}

fn parse(text: &str) -> Result<Record, Error> {
    serde_json::from_str(text).map_err(Error::internal)
}
