//! The reported revisions that cases keep.

use std::time::Duration;

use skillpen_skill::Package;

use super::{ReportedSkill, StoredCase, parsed};
use crate::{Manifest, Result, Store};

impl Store {
    /// What keeping the revision would cost. `None` if it is gone.
    pub async fn reported_bytes(&self, skill: &ReportedSkill) -> Result<Option<u64>> {
        let query = sqlx::query_scalar(
            "SELECT manifest FROM revisions WHERE skill_id = $1 AND digest = $2",
        );
        let query = query.bind(&skill.skill_id).bind(&skill.revision_id);
        let manifest: Option<Manifest> = parsed(query.fetch_all(&self.database.pool).await?)?.pop();
        Ok(manifest.map(|manifest| manifest.bytes_beyond(None)))
    }

    /// `None` if neither a case nor a skill has it any more.
    pub async fn reported_package(&self, digest: &str) -> Result<Option<Package>> {
        let query = sqlx::query_scalar(
            "SELECT manifest FROM reported_revisions WHERE digest = $1 \
             UNION ALL SELECT manifest FROM revisions WHERE digest = $1 LIMIT 1",
        );
        let found = query.bind(digest).fetch_all(&self.database.pool).await?;
        let Some(manifest) = parsed(found)?.pop() else { return Ok(None) };
        self.read_package(manifest, digest).await.map(Some)
    }

    /// The reported revisions of the skills that decisions about this owner hide.
    pub async fn hidden_revisions(&self, owner: &str) -> Result<Vec<ReportedSkill>> {
        let query = sqlx::query_as::<_, (String, Option<String>)>(
            "SELECT DISTINCT record, digest FROM cases LEFT JOIN reported_revisions ON case_id = id \
             WHERE owner = $1 AND id IN (SELECT case_id FROM restrictions)",
        );
        let mut hidden = Vec::new();
        for (record, digest) in query.bind(owner).fetch_all(&self.database.pool).await? {
            let Some(first) = serde_json::from_str::<StoredCase>(&record)?.skill else { continue };
            hidden.extend(digest.map(|revision_id| ReportedSkill { revision_id, ..first.clone() }));
            // The case names this one even after its files are forgotten.
            hidden.push(first);
        }
        Ok(hidden)
    }

    /// Those of the cases that await nothing, and whose last decision or ruling is this old.
    pub async fn forget_reported_revisions(&self, closed_for: Duration) -> Result<()> {
        let closed = sqlx::query_scalar(
            "SELECT record FROM cases WHERE awaits = '' AND id IN (SELECT case_id FROM reported_revisions)",
        );
        let closed: Vec<StoredCase> = parsed(closed.fetch_all(&self.database.pool).await?)?;
        let oldest = jiff::Timestamp::now() - closed_for;
        for case in closed {
            let closed_at = case.ruling.map(|it| it.at).or(case.decision.map(|it| it.at));
            if closed_at.is_some_and(|at| at < oldest) {
                let deletion = sqlx::query("DELETE FROM reported_revisions WHERE case_id = $1");
                deletion.bind(case.id).execute(self.writer()).await?;
            }
        }
        Ok(())
    }
}
