//! Frees what nothing uses.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use skillpen_environments::Collected;

use crate::{Error, ErrorKind, Service, Whereabouts};

impl Service {
    /// Keeps the environments that are running, or that a skill which still exists has used within
    /// `recent`.
    pub async fn collect(&self, recent: Duration) -> Result<Collected, Error> {
        let (mut stored, mut expired_bytes) = (HashSet::new(), 0);
        if self.has_store() {
            stored.extend(
                self.store()
                    .await?
                    .skills_changed_since(0)
                    .await?
                    .into_iter()
                    .map(|skill| skill.id),
            );
            self.keep_server_environments().await?;
            self.store().await?.blobs().trim_cache().await?;
            expired_bytes = self.collect_expired().await?;
        }
        self.history().prune().map_err(Error::internal)?;
        let exists = |owner: &str| match owner.split_once(':') {
            // A skill in a zip has a path that leads into the file.
            Some(("path", path)) => {
                Path::new(path).exists() || Path::new(path).ancestors().any(Path::is_file)
            }
            Some(("skill", id)) => stored.contains(id),
            _ => true,
        };
        let collected = self.environments.collect(recent, exists).map_err(|error| {
            Error::new(
                ErrorKind::Internal,
                format!("the environments could not be freed: {error}"),
                "Check the data folder's permissions.",
            )
        })?;
        // Only those that have been used are asked, since each may have to reach another machine.
        for driver in self.config.drivers.iter().filter(|driver| self.has_used(driver.as_ref())) {
            driver.collect().await;
        }
        Ok(Collected { freed_bytes: collected.freed_bytes + expired_bytes, ..collected })
    }

    /// For a server, now and then. Of several replicas, the first does what concerns all.
    pub async fn collect_in_turn(&self) -> Result<(), Error> {
        let store = self.store().await?;
        store.blobs().trim_cache().await?;
        if self.is_replica() {
            if let Whereabouts::At(_) = self.at(store.serving_replicas().await?.into_iter().next())
            {
                return Ok(());
            }
            self.recall_sandboxes().await?;
        }
        self.collect_expired().await.map(drop)
    }

    /// Old results, sessions and conversations, and the files that nothing refers to any more. Returns their size.
    async fn collect_expired(&self) -> Result<u64, Error> {
        let store = self.store().await?;
        store.forget_executions(self.config.limits.keep_results).await?;
        store.forget_trees(self.config.limits.keep_sessions).await?;
        store.forget_conversations(self.config.limits.keep_sessions).await?;
        store.forget_tallies(crate::activity::KEPT_FOR).await?;
        Ok(store.collect_blobs().await?)
    }
}
