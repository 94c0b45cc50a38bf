//! Shares environments through the store: between replicas, and by way of a backup.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter};
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use skillpen_environments::{Assessment, Packer, Provision, SharedRecord, SharedStore, User};
use skillpen_skill::{Needs, Script};
use skillpen_store::{Hold, Store, StoredEnvironment};

use crate::cluster::name_for;
use crate::ground::Ground;
use crate::loaded::Loaded;
use crate::{Error, Service};

const MOST_AGREED: usize = 50_000;

/// The scripts for which this process and the store are known to have the same environments.
#[derive(Default)]
pub(crate) struct Agreed(Mutex<HashSet<String>>);

pub(crate) struct StoreDepot<'a>(pub &'a Store);

/// A folder of this machine means nothing on another.
pub(crate) fn travels(owner: &str) -> bool {
    !owner.starts_with("path:")
}

impl Service {
    /// As [`Self::assess`], with what has been installed elsewhere.
    pub(crate) async fn assess_with_depot(
        &self,
        ground: &Ground,
        skill: &Loaded,
        script: &Script<'_>,
    ) -> Result<(Arc<Needs>, Assessment), Error> {
        let (needs, found) = self.assess(Some(ground), skill, script)?;
        let is_unchecked =
            || found.provision.has_environments() && self.is_unagreed(ground, skill, script);
        if found.is_ready() && !is_unchecked() || !travels(&skill.owner()) || !self.has_store() {
            return Ok((needs, found));
        }
        let user = User { owner: &skill.owner(), script: script.path.as_str() };
        let depot = StoreDepot(self.store().await?);
        match Box::pin(ground.environments.pull_from(&depot, user, &found)).await {
            Ok(true) => self.assess(Some(ground), skill, script),
            Ok(false) => Ok((needs, found)),
            Err(error) => {
                Err(Error::internal(format!("an environment could not be fetched: {error}")))
            }
        }
    }

    /// Keeps other replicas from resolving the same skill's packages at the same time.
    pub(crate) async fn turn_to_install(&self, skill: &Loaded) -> Result<Option<Hold>, Error> {
        if !self.is_shared() || !travels(&skill.owner()) {
            return Ok(None);
        }
        Ok(Some(self.store().await?.wait_for_hold(&name_for("install", &[&skill.owner()])).await?))
    }

    /// Returns a notice if it failed. The next run then tries again.
    pub(crate) async fn share_environments(
        &self,
        ground: &Ground,
        (skill, script): (&Loaded, &Script<'_>),
        provision: &Provision,
        is_new: bool,
    ) -> Option<String> {
        let is_due = is_new && self.is_shared() || self.is_unagreed(ground, skill, script);
        if !provision.has_environments() || !is_due || !travels(&skill.owner()) {
            return None;
        }
        let user = User { owner: &skill.owner(), script: script.path.as_str() };
        let giving = async {
            let depot = StoreDepot(self.store().await.map_err(io::Error::other)?);
            ground.environments.push_to(&depot, user, provision).await
        };
        let (given, name) = (Box::pin(giving).await, agreement(ground, skill, script));
        let mut agreed = self.agreed.0.lock().unwrap_or_else(PoisonError::into_inner);
        if agreed.len() >= MOST_AGREED || given.is_err() {
            agreed.clear();
        }
        let failure = given.map(|()| agreed.insert(name)).err()?;
        Some(format!("Other replicas do not have this script's environment yet: {failure}."))
    }

    /// Has the next new user of these packages resolve them anew, on any replica.
    pub(crate) async fn forget_locks(&self, provision: &Provision) -> Result<(), Error> {
        for recipe in self.environments.forget_locks(provision).map_err(Error::internal)? {
            self.store().await?.forget_recipe(&recipe).await?;
        }
        Ok(())
    }

    fn is_unagreed(&self, ground: &Ground, skill: &Loaded, script: &Script<'_>) -> bool {
        let agreed = || self.agreed.0.lock().unwrap_or_else(PoisonError::into_inner);
        self.is_shared() && !agreed().contains(&agreement(ground, skill, script))
    }
}

fn agreement(ground: &Ground, skill: &Loaded, script: &Script<'_>) -> String {
    let extras = [&skill.grant.packages[..], &skill.grant.programs].concat().join(" ");
    name_for(
        ground.driver.name(),
        &[&skill.owner(), skill.contents.digest(), script.path.as_str(), &extras],
    )
}

#[async_trait]
impl SharedStore for StoreDepot<'_> {
    async fn records_of(&self, platform: &str, owner: &str) -> io::Result<Vec<SharedRecord>> {
        let stored = self.0.environments_of(platform, owner).await.map_err(io::Error::other)?;
        Ok(stored.into_iter().map(parcel_of).collect())
    }

    async fn record(&self, platform: &str, id: &str) -> io::Result<Option<SharedRecord>> {
        Ok(self.0.environment(platform, id).await.map_err(io::Error::other)?.map(parcel_of))
    }

    async fn set(
        &self,
        platform: &str,
        user: User<'_>,
        parcels: Vec<SharedRecord>,
    ) -> io::Result<()> {
        let stored =
            parcels.into_iter().map(|SharedRecord { script, key, recipe, archive, label }| {
                StoredEnvironment { script, name: key, recipe, blob: archive, record: label }
            });
        let (place, stored) = ((platform, user.owner, user.script), stored.collect::<Vec<_>>());
        self.0.set_environments(place, &stored).await.map_err(io::Error::other)
    }

    async fn keep(&self, pack: Packer) -> io::Result<String> {
        let mut blob = BufWriter::new(self.0.blobs().writer().map_err(io::Error::other)?);
        let packing = tokio::task::spawn_blocking(move || {
            pack(&mut blob)?;
            blob.into_inner()?.finish().map_err(io::Error::other)
        });
        let hash = packing.await??;
        self.0.blobs().publish([hash.clone()].into()).await.map_err(io::Error::other)?;
        Ok(hash)
    }

    async fn open(&self, archive: &str) -> io::Result<File> {
        self.0.blobs().open_sound(archive).await.map_err(io::Error::other)
    }
}

fn parcel_of(
    StoredEnvironment { script, name, recipe, blob, record }: StoredEnvironment,
) -> SharedRecord {
    SharedRecord { script, key: name, recipe, archive: blob, label: record }
}
