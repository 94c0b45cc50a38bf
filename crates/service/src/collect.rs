//! Frees what nothing uses.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use skillpen_environments::Collected;
use skillpen_moderation::EVIDENCE_KEPT_FOR;
use skillpen_policy::{ACTIVITY_KEPT_FOR, Error, Route};

use crate::Service;

impl Service {
    /// Keeps the environments that are running, or that a skill which still exists has used within
    /// `recent`.
    pub async fn collect(&self, recent: Duration) -> Result<Collected, Error> {
        let (mut stored, mut expired_bytes) = (HashSet::new(), 0);
        if self.policy.has_store() {
            let store = self.policy.store().await?;
            stored.extend(store.skills_changed_since(0).await?.into_iter().map(|skill| skill.id));
            self.servers.keep_server_environments().await?;
            store.trim_cache().await?;
            store.sweep_process_holds();
            expired_bytes = self.collect_expired().await?;
        }
        let exists = |owner: &str| match owner.split_once(':') {
            // A skill in a zip has a path that leads into the file.
            Some(("path", path)) => {
                Path::new(path).exists() || Path::new(path).ancestors().any(Path::is_file)
            }
            Some(("skill", id)) => stored.contains(id),
            _ => true,
        };
        let collected =
            self.runner.installer.environments.collect(recent, exists).map_err(|error| {
                Error::internal(error).context("the environments could not be freed")
            })?;
        self.runner.backends.collect().await;
        Ok(Collected { freed_bytes: collected.freed_bytes + expired_bytes, ..collected })
    }

    /// For a server, now and then. Of several replicas, the first does what concerns all.
    pub async fn collect_in_turn(&self) -> Result<(), Error> {
        let store = self.policy.store().await?;
        store.trim_cache().await?;
        store.sweep_process_holds();
        if self.policy.is_replica() {
            if let Route::At(_) =
                self.policy.route_at(store.serving_replicas().await?.into_iter().next())
            {
                return Ok(());
            }
            self.runs.e2b.recall_sandboxes().await?;
        }
        self.collect_expired().await.map(drop)
    }

    /// For a server, often. It frees what was just deleted, and keeps the disk's reserve.
    pub async fn tend_disk(&self) -> Result<(), Error> {
        let (store, disk) = (self.policy.store().await?, self.policy.disk());
        if store.has_garbage() {
            store.collect_blobs().await?;
        }
        if disk.space().room() == 0 {
            store.trim_cache().await?;
        }
        if self.policy.settings.serves_others {
            // A file system that cannot set room aside has none.
            let _ = disk.keep_reserve();
        }
        Ok(())
    }

    /// Old results, sessions, conversations and audit records, and the files that nothing refers to any more. Returns their size.
    async fn collect_expired(&self) -> Result<u64, Error> {
        let (store, limits) = (self.policy.store().await?, self.policy.limits());
        store.forget_executions(limits.keep_results).await?;
        store.forget_trees(limits.keep_sessions).await?;
        store.forget_conversations(limits.keep_sessions).await?;
        store.forget_tallies(ACTIVITY_KEPT_FOR).await?;
        store.forget_reported_revisions(EVIDENCE_KEPT_FOR).await?;
        store.forget_server_homes().await?;
        store.forget_nonces().await?;
        self.policy.forget_old_usage().await?;
        self.policy.trim_audit().await?;
        Ok(store.collect_blobs().await?)
    }
}
