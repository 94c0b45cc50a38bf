//! Stores reports and cases. They take the skills' lock, since a decision changes skills too.

mod evidence;
mod records;
mod restrictions;

use futures_util::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use sqlx::AnyConnection;

pub use self::records::*;
pub use self::restrictions::Restriction;
pub(crate) use self::restrictions::{RestrictedUsers, hidden_owner};
use crate::skills::SUBJECT;
use crate::{Result, Store, StoreError, StoredSkill};

impl Store {
    /// Stores `opening`, unless a case on its target still awaits a decision. The report joins whichever it is.
    /// With `kept_bytes`, the reported revision outlasts its skill, at that cost to the reporter.
    pub async fn open_case(
        &self,
        opening: StoredCase,
        report: Option<&StoredReport>,
        kept_bytes: Option<u64>,
        policy_text: &str,
    ) -> Result<StoredCase> {
        let mut transaction = self.write(SUBJECT).await?;
        let policy =
            sqlx::query("INSERT INTO conduct_policies VALUES ($1, $2) ON CONFLICT DO NOTHING");
        policy.bind(&opening.policy).bind(policy_text).execute(&mut *transaction).await?;
        let open = sqlx::query_scalar(
            "SELECT record FROM cases WHERE target = $1 AND awaits = 'decision'",
        );
        let open = parsed(open.bind(opening.target()).fetch_all(&mut *transaction).await?)?.pop();
        let mut case: StoredCase = open.unwrap_or_else(|| opening.clone());
        case.is_for_warnings |= opening.is_for_warnings;
        if let Some(skill) = &opening.skill {
            let authors = sqlx::query_scalar::<_, String>(
                "SELECT DISTINCT created_by FROM revisions WHERE skill_id = $1",
            );
            case.authors.extend(authors.bind(&skill.skill_id).fetch_all(&mut *transaction).await?);
            if let Some((report, bytes)) = report.zip(kept_bytes) {
                let keeping = sqlx::query(
                    "INSERT INTO reported_revisions SELECT digest, $1, $2, $3, manifest FROM revisions \
                     WHERE skill_id = $4 AND digest = $5 ON CONFLICT DO NOTHING",
                );
                let keeping = keeping.bind(&case.id).bind(&report.reporter).bind(bytes as i64);
                let keeping = keeping.bind(&skill.skill_id).bind(&skill.revision_id);
                keeping.execute(&mut *transaction).await?;
            }
        }
        if let Some(report) = report {
            sqlx::query("INSERT INTO reports VALUES ($1, $2, $3, $4, $5)")
                .bind(&report.id)
                .bind(&case.id)
                .bind(&report.reporter)
                .bind(report.created_at.as_millisecond())
                .bind(serde_json::to_string(report)?)
                .execute(&mut *transaction)
                .await?;
            let count = sqlx::query_scalar::<_, i64>(
                "SELECT COUNT(DISTINCT reporter) FROM reports WHERE case_id = $1",
            );
            case.reporters = count.bind(&case.id).fetch_one(&mut *transaction).await? as u64;
        }
        save(&mut transaction, &case).await?;
        transaction.commit().await?;
        Ok(case)
    }

    /// Applies `change` to the case as it is now, and puts its restrictions in force.
    pub async fn change_case<E: From<StoreError>>(
        &self,
        id: &str,
        change: impl FnOnce(&mut StoredCase) -> std::result::Result<(), E>,
    ) -> std::result::Result<Option<StoredCase>, E> {
        let mut transaction = self.write(SUBJECT).await?;
        let Some(mut case) = find(&mut transaction, id).await? else { return Ok(None) };
        let before = case.restrictions.clone();
        change(&mut case)?;
        save(&mut transaction, &case).await?;
        if case.restrictions != before {
            restrictions::replace(&mut transaction, &case, &before).await?;
        }
        transaction.commit().await.map_err(StoreError::from)?;
        if case.restrictions != before {
            self.spread_revocation().await;
        }
        Ok(Some(case))
    }

    pub async fn case(&self, id: &str) -> Result<Option<StoredCase>> {
        find(&mut *self.database.pool.acquire().await?, id).await
    }

    /// Those that wait come first, by their count of reporters. The others follow, newest first.
    pub async fn cases(
        &self,
        state: Option<CaseState>,
        not_about: &str,
        (skip, most): (u32, u32),
    ) -> Result<Vec<StoredCase>> {
        let query = sqlx::query_scalar::<_, String>(
            "SELECT record FROM cases WHERE state = $1 OR $1 = '' \
             ORDER BY CASE awaits WHEN '' THEN -1 ELSE reporters END DESC, \
             CASE awaits WHEN '' THEN -opened_at ELSE opened_at END, id",
        );
        let rows =
            query.bind(state.map(CaseState::key).unwrap_or_default()).fetch(&self.database.pool);
        // Only the record names a case's authors, so the page is cut here.
        let cases = rows.map(|row| -> Result<StoredCase> { Ok(serde_json::from_str(&row?)?) });
        let shown = cases.try_filter(|case| std::future::ready(!case.is_about(not_about)));
        let mut found: Vec<_> = shown.take(skip as usize + most as usize).try_collect().await?;
        Ok(found.split_off(found.len().min(skip as usize)))
    }

    /// Newest first.
    pub async fn cases_about(&self, owner: &str) -> Result<Vec<StoredCase>> {
        let query =
            sqlx::query_scalar("SELECT record FROM cases WHERE owner = $1 ORDER BY opened_at DESC");
        parsed(query.bind(owner).fetch_all(&self.database.pool).await?)
    }

    /// Oldest first.
    pub async fn reports_in(&self, case: &str, most: u32) -> Result<Vec<StoredReport>> {
        let query = sqlx::query_scalar(
            "SELECT record FROM reports WHERE case_id = $1 ORDER BY created_at LIMIT $2",
        );
        parsed(query.bind(case).bind(i64::from(most)).fetch_all(&self.database.pool).await?)
    }

    /// Newest first.
    pub async fn reports_by(
        &self,
        reporter: &str,
        (skip, most): (u32, u32),
    ) -> Result<Vec<(StoredReport, StoredCase)>> {
        let query = sqlx::query_as::<_, (String, String)>(
            "SELECT reports.record, cases.record FROM reports JOIN cases ON cases.id = case_id \
             WHERE reporter = $1 ORDER BY created_at DESC, reports.id LIMIT $2 OFFSET $3",
        );
        let query = query.bind(reporter).bind(i64::from(most)).bind(i64::from(skip));
        let (reports, cases) = query.fetch_all(&self.database.pool).await?.into_iter().unzip();
        Ok(parsed(reports)?.into_iter().zip(parsed(cases)?).collect())
    }

    /// Those of a chatbot's users count for the chatbot too.
    pub async fn count_reports(&self, reporter: &str, since: Timestamp) -> Result<u64> {
        // `0` follows `/`.
        let query = sqlx::query_scalar::<_, i64>(
            "SELECT COUNT(*) FROM reports WHERE (reporter = $1 OR reporter > $2 AND reporter < $3) AND created_at > $4",
        );
        let query = query.bind(reporter).bind(format!("{reporter}/")).bind(format!("{reporter}0"));
        Ok(query.bind(since.as_millisecond()).fetch_one(&self.database.pool).await? as u64)
    }

    pub async fn conduct_policy(&self, digest: &str) -> Result<String> {
        let query = sqlx::query_scalar("SELECT markdown FROM conduct_policies WHERE digest = $1");
        Ok(query.bind(digest).fetch_one(&self.database.pool).await?)
    }

    /// The global and teams' skills that have a revision with this digest or by this author, each with
    /// that revision's digest and author.
    pub async fn shared_revisions(
        &self,
        digest_or_author: &str,
    ) -> Result<Vec<(StoredSkill, String, String)>> {
        let query = sqlx::query_as::<_, (String, String, String)>(
            "SELECT record, digest, created_by FROM revisions JOIN skills ON id = skill_id \
             WHERE (digest = $1 OR created_by = $1) AND scope NOT LIKE 'personal:%'",
        );
        let rows = query.bind(digest_or_author).fetch_all(&self.database.pool).await?.into_iter();
        rows.map(|(skill, digest, author)| Ok((serde_json::from_str(&skill)?, digest, author)))
            .collect()
    }
}

/// Stores a case as it was before a restore, and puts its restrictions in force again.
pub(crate) async fn reinstate(connection: &mut AnyConnection, case: &StoredCase) -> Result<()> {
    let before = find(connection, &case.id).await?.map(|it| it.restrictions).unwrap_or_default();
    save(connection, case).await?;
    restrictions::replace(connection, case, &before).await
}

async fn find(connection: &mut AnyConnection, id: &str) -> Result<Option<StoredCase>> {
    let query = sqlx::query_scalar("SELECT record FROM cases WHERE id = $1").bind(id);
    Ok(parsed(query.fetch_all(connection).await?)?.pop())
}

async fn save(connection: &mut AnyConnection, case: &StoredCase) -> Result<()> {
    sqlx::query(
        "INSERT INTO cases VALUES ($1, $2, $3, $4, $5, $6, $7, $8) \
         ON CONFLICT (id) DO UPDATE SET state = $4, awaits = $5, reporters = $6, record = $8",
    )
    .bind(&case.id)
    .bind(case.target())
    .bind(&case.owner)
    .bind(case.state.key())
    .bind(case.awaits().unwrap_or_default())
    .bind(case.reporters as i64)
    .bind(case.opened_at.as_millisecond())
    .bind(serde_json::to_string(case)?)
    .execute(connection)
    .await?;
    Ok(())
}

pub(crate) fn parsed<T: DeserializeOwned>(records: Vec<String>) -> Result<Vec<T>> {
    records.into_iter().map(|record| Ok(serde_json::from_str(&record)?)).collect()
}
