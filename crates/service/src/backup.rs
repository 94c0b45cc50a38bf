//! Backs an installation up and restores it, also while servers use it.

use std::io::{Read, Write};
use std::sync::atomic::Ordering::SeqCst;

use serde_json::json;
use skillpen_store::{Backup, Contents, Store};

use crate::depot::{StoreDepot, travels};
use crate::{Ability, Error, ErrorKind, Principal, Service};

impl Service {
    /// It blocks its thread.
    pub async fn back_up(&self, who: &Principal, output: impl Write) -> Result<Contents, Error> {
        self.require(who, Ability::Administer)?;
        if !self.has_store() {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("there is nothing to back up in {}", self.config.home.display()),
                "Use the SKILLPEN_HOME and the settings of the server.",
            ));
        }
        // A shared store has them already.
        let add_environments = async |copy: &Store| match self.is_shared() {
            true => Ok(()),
            false => Ok(self.environments.push_all_to(&StoreDepot(copy), travels).await?),
        };
        let making = async { Ok(self.store().await?.back_up(output, add_environments).await?) };
        self.audited(who, "backup", "", json!({}), making).await
    }

    /// It blocks its thread.
    pub async fn restore(
        &self,
        who: &Principal,
        input: impl Read,
        replaces: bool,
    ) -> Result<Contents, Error> {
        self.require(who, Ability::Administer)?;
        let home = &self.config.home;
        let backup = Backup::read(input, home).await?;
        let opening = async || backup.open_target(home, &self.config.storage).await.map(Into::into);
        let store = self.store.get_or_try_init(opening).await?;
        let restoring = async { Ok(backup.restore_to(store, replaces).await?) };
        self.audited(who, "restore", "", json!({ "replace": replaces }), restoring).await
    }

    /// Drops all that this process has of the data from before a restore.
    pub async fn notice_restore(&self) -> Result<(), Error> {
        let restores = self.store().await?.clock().await?.restores;
        if ![-1, restores].contains(&self.restores.swap(restores, SeqCst)) {
            tracing::warn!("a backup was restored, so live sandboxes and turns are ended");
            self.cancel_turns();
            self.forget_server_records();
            self.evict_rooms().await;
            self.forget_hosted().await;
            self.recall_sandboxes().await?;
        }
        Ok(())
    }
}
