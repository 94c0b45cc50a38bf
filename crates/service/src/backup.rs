//! Backs an installation up and restores it, also while servers use it.

use std::io::{Read, Write};
use std::sync::atomic::Ordering::SeqCst;

use serde_json::json;
use skillpen_policy::{Ability, Error, Principal};
use skillpen_runner::{SharedEnvironments, is_portable};
use skillpen_store::{Backup, Contents, Store};

use crate::Service;

impl Service {
    /// It blocks its thread.
    pub async fn back_up(&self, who: &Principal, output: impl Write) -> Result<Contents, Error> {
        self.policy.require(who, Ability::Administer)?;
        if !self.policy.has_store() {
            return Err(Error::not_found(
                format!("there is nothing to back up in {}", self.policy.settings.home.display()),
                "Use the SKILLPEN_HOME and the settings of the server.",
            ));
        }
        let environments = &self.runner.installer.environments;
        // A shared store has them already.
        let add_environments = async |copy: &Store| match self.policy.is_shared() {
            true => Ok(()),
            false => Ok(environments.push_all_to(&SharedEnvironments(copy), is_portable).await?),
        };
        let making =
            async { Ok(self.policy.store().await?.back_up(output, add_environments).await?) };
        let mut contents: Contents =
            self.policy.audited(who, "backup", "", json!({}), making).await?;
        contents.left_out = [self.never_backed_up(), contents.left_out].concat();
        Ok(contents)
    }

    fn never_backed_up(&self) -> Vec<String> {
        let runs: Vec<_> = self.runs.projects.history().runs().collect();
        let held = runs.iter().filter(|run| run.held > 0).count();
        let undoable = runs.iter().filter(|run| run.applied > 0 && !run.is_dropped).count();
        let changes = [("the held changes", held), ("the undo data", undoable)]
            .into_iter()
            .filter(|(_, count)| *count > 0)
            .map(|(what, count)| format!("{what} of {count} run(s)"));
        let records = self.policy.settings.home.join("in-place").read_dir().into_iter().flatten();
        let granted = records
            .flatten()
            .filter(|it| it.path().extension().is_some_and(|end| end == "json"))
            .count();
        let grants =
            (granted > 0).then(|| format!("the grants and trust of {granted} skill(s) in folders"));
        let written = ["config.toml", "subagents/"]
            .into_iter()
            .filter(|name| self.policy.settings.home.join(name).exists());
        changes.chain(grants).chain(written.map(str::to_owned)).collect()
    }

    /// It blocks its thread.
    pub async fn restore(
        &self,
        who: &Principal,
        input: impl Read,
        replaces: bool,
    ) -> Result<Contents, Error> {
        self.policy.require(who, Ability::Administer)?;
        let home = &self.policy.settings.home;
        let backup = Backup::read(input, home).await?;
        let store = self
            .policy
            .store_from(|| backup.open_target(home, &self.policy.settings.storage))
            .await?;
        let restoring = async { Ok(backup.restore_to(store, replaces).await?) };
        self.policy.audited(who, "restore", "", json!({ "replace": replaces }), restoring).await
    }

    /// Drops all that this process has of the data from before a restore.
    pub async fn notice_restore(&self) -> Result<(), Error> {
        let restores = self.policy.store().await?.clock().await?.restores;
        if ![-1, restores].contains(&self.restores.swap(restores, SeqCst)) {
            tracing::warn!("a backup was restored, so live sandboxes and turns are ended");
            self.chat.cancel_turns();
            self.servers.forget_server_records();
            self.runs.sessions.evict_all().await;
            self.runs.e2b.forget_all().await;
            self.runs.e2b.recall_sandboxes().await?;
        }
        Ok(())
    }
}
