//! Shares environments through the store: between replicas, and by way of a backup.

use std::fs::File;
use std::io::{self, BufWriter};

use async_trait::async_trait;
use skillpen_environments::{Assessment, Packer, Provision, SharedRecord, SharedStore, User};
use skillpen_policy::{Error, name_for};
use skillpen_store::{Hold, Store, StoredEnvironment};

use super::Dependencies;
use super::Installer;
use crate::backend::Backend;

const MOST_SYNCED: usize = 50_000;

pub struct SharedEnvironments<'a>(pub &'a Store);

/// A folder of this machine means nothing on another.
pub fn is_portable(owner: &str) -> bool {
    !owner.starts_with("path:")
}

impl Installer {
    /// As [`Self::assess`], with what has been installed elsewhere.
    pub async fn assess_shared(
        &self,
        backend: &Backend,
        dependencies: &Dependencies<'_>,
    ) -> Result<Assessment, Error> {
        let (found, user) = (self.assess(Some(backend), dependencies), dependencies.user());
        let is_unchecked =
            || found.provision.has_environments() && self.is_unsynced(backend, dependencies);
        if found.is_ready() && !is_unchecked()
            || !is_portable(user.owner)
            || !self.policy.has_store()
        {
            return Ok(found);
        }
        let shared = SharedEnvironments(self.policy.store().await?);
        match Box::pin(backend.environments.pull_from(&shared, user, &found)).await {
            Ok(true) => Ok(self.assess(Some(backend), dependencies)),
            Ok(false) => Ok(found),
            Err(error) => {
                Err(Error::internal(error).context("an environment could not be fetched"))
            }
        }
    }

    /// Keeps other replicas from resolving the same owner's packages at the same time.
    pub(super) async fn turn_to_install(
        &self,
        dependencies: &Dependencies<'_>,
    ) -> Result<Option<Hold>, Error> {
        let owner = dependencies.user().owner;
        if !self.policy.is_shared() || !is_portable(owner) {
            return Ok(None);
        }
        Ok(Some(self.policy.store().await?.wait_for_hold(&name_for("install", &[owner])).await?))
    }

    /// Returns a notice if it failed. The next run then tries again.
    pub(super) async fn share(
        &self,
        backend: &Backend,
        dependencies: &Dependencies<'_>,
        provision: &Provision,
        is_new: bool,
    ) -> Option<String> {
        let is_due = is_new && self.policy.is_shared() || self.is_unsynced(backend, dependencies);
        if !provision.has_environments() || !is_due || !is_portable(dependencies.user().owner) {
            return None;
        }
        let giving = async {
            let shared = SharedEnvironments(self.policy.store().await.map_err(io::Error::other)?);
            backend.environments.push_to(&shared, dependencies.user(), provision).await
        };
        let (given, mut synced) = (Box::pin(giving).await, self.synced.lock());
        if synced.len() >= MOST_SYNCED || given.is_err() {
            synced.clear();
        }
        let failure = given.map(|()| synced.insert(sync_key(backend, dependencies))).err()?;
        Some(format!("Other replicas do not have this script's environment yet: {failure}."))
    }

    /// Has the next new user of these packages resolve them anew, on any replica.
    pub async fn forget_locks(&self, provision: &Provision) -> Result<(), Error> {
        for recipe in self.environments.forget_locks(provision).map_err(Error::internal)? {
            self.policy.store().await?.forget_recipe(&recipe).await?;
        }
        Ok(())
    }

    fn is_unsynced(&self, backend: &Backend, dependencies: &Dependencies<'_>) -> bool {
        self.policy.is_shared() && !self.synced.lock().contains(&sync_key(backend, dependencies))
    }
}

fn sync_key(backend: &Backend, dependencies: &Dependencies<'_>) -> String {
    let (User { owner, script }, grant) = (dependencies.user(), dependencies.grant);
    let digest = dependencies.script.map_or("", |(skill, _)| skill.contents.digest());
    let versions = [dependencies.needs.runtime.versions.to_string()];
    let extras = [&versions[..], &grant.packages, &grant.programs].concat().join(" ");
    name_for(backend.driver.name(), &[owner, digest, script, &extras])
}

#[async_trait]
impl SharedStore for SharedEnvironments<'_> {
    async fn records_of(&self, platform: &str, owner: &str) -> io::Result<Vec<SharedRecord>> {
        let stored = self.0.environments_of(platform, owner).await.map_err(io::Error::other)?;
        Ok(stored.into_iter().map(shared_record).collect())
    }

    async fn record(&self, platform: &str, id: &str) -> io::Result<Option<SharedRecord>> {
        Ok(self.0.environment(platform, id).await.map_err(io::Error::other)?.map(shared_record))
    }

    async fn set(
        &self,
        platform: &str,
        user: User<'_>,
        records: Vec<SharedRecord>,
    ) -> io::Result<()> {
        let stored =
            records.into_iter().map(|SharedRecord { script, key, recipe, archive, label }| {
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

fn shared_record(
    StoredEnvironment { script, name, recipe, blob, record }: StoredEnvironment,
) -> SharedRecord {
    SharedRecord { script, key: name, recipe, archive: blob, label: record }
}
