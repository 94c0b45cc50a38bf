//! What each caller has stored, and the model tokens that it has used.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use sqlx::{AnyExecutor, AssertSqlSafe};
use utoipa::ToSchema;

use crate::{Result, Store};

/// A file takes at least a block and a row, however small it is.
const FILE_OVERHEAD: u64 = 4096;

/// In bytes.
#[derive(Debug, Clone, Copy, Default, Serialize, ToSchema)]
pub struct Stored {
    pub results: u64,
    /// The revisions that the caller added.
    pub skills: u64,
    pub sessions: u64,
    pub conversations: u64,
    pub secrets: u64,
    /// The caller's home folders of MCP servers.
    pub servers: u64,
    /// The revisions that the caller's reports keep. It is 0 in the list of all callers.
    pub reports: u64,
}

/// What a file of this size counts towards a quota.
pub fn bytes_of_file(size: u64) -> u64 {
    size.saturating_add(FILE_OVERHEAD)
}

/// Days since 1970, by UTC.
pub fn today() -> i64 {
    crate::database::now() / 86_400_000
}

impl Stored {
    pub fn total(&self) -> u64 {
        let Self { results, skills, sessions, conversations, secrets, servers, reports } = self;
        results + skills + sessions + conversations + secrets + servers + reports
    }
}

impl Store {
    /// By owner, for one or for all.
    pub async fn stored(&self, owner: Option<&str>) -> Result<BTreeMap<String, Stored>> {
        let of_trees = format!("bytes + entries * {FILE_OVERHEAD}");
        let mut sources = vec![
            ("executions", "owner", "bytes"),
            // A skill's own record, with its grant, counts for its first author.
            (
                "revisions",
                "created_by",
                "bytes + COALESCE((SELECT LENGTH(record) FROM skills WHERE id = skill_id AND number = 1), 0)",
            ),
            ("trees", "owner", &of_trees),
            (
                "conversations",
                "owner",
                "bytes + LENGTH(record) + (SELECT COALESCE(SUM(size), 0) FROM conversation_files WHERE conversation = id)",
            ),
            ("secrets", "owner", "LENGTH(sealed) + LENGTH(terms)"),
            ("server_homes", "owner", "bytes"),
        ];
        // An admin can be reported too, and must not see who did it.
        sources.extend(owner.map(|_| ("reported_revisions", "reporter", "bytes")));
        let test = if owner.is_some() { "=" } else { "<>" };
        let parts = (0..).zip(sources).map(|(kind, (table, owner, bytes))| {
            format!("SELECT {owner}, CAST({kind} AS BIGINT), CAST(SUM({bytes}) AS BIGINT) FROM {table} WHERE {owner} {test} $1 GROUP BY {owner}")
        });
        let query = sqlx::query_as(AssertSqlSafe(parts.collect::<Vec<_>>().join(" UNION ALL ")));
        let rows: Vec<(String, i64, i64)> =
            query.bind(owner.unwrap_or_default()).fetch_all(&self.database.pool).await?;
        let mut all = BTreeMap::<_, Stored>::new();
        for (owner, kind, bytes) in rows {
            let Stored { results, skills, sessions, conversations, secrets, servers, reports } =
                all.entry(owner).or_default();
            *[results, skills, sessions, conversations, secrets, servers, reports][kind as usize] =
                bytes as u64;
        }
        Ok(all)
    }

    pub async fn set_server_home(&self, folder: &Path, owner: &str, bytes: u64) -> Result<()> {
        let folder = folder.strip_prefix(&self.home).unwrap_or(folder).display().to_string();
        let update = sqlx::query(
            "INSERT INTO server_homes VALUES ($1, $2, $3) ON CONFLICT (folder) DO UPDATE SET bytes = $3",
        );
        update.bind(folder).bind(owner).bind(bytes as i64).execute(self.writer()).await?;
        Ok(())
    }

    /// Stops counting those that the operator has deleted.
    pub async fn forget_server_homes(&self) -> Result<()> {
        let all = sqlx::query_scalar::<_, String>("SELECT folder FROM server_homes");
        for folder in all.fetch_all(&self.database.pool).await? {
            if !self.home.join(&folder).exists() {
                let deletion = sqlx::query("DELETE FROM server_homes WHERE folder = $1");
                deletion.bind(folder).execute(self.writer()).await?;
            }
        }
        Ok(())
    }

    /// By owner, for one or for all. `day` counts days since 1970.
    pub async fn model_tokens(
        &self,
        day: i64,
        owner: Option<&str>,
    ) -> Result<BTreeMap<String, u64>> {
        let query = sqlx::query_as::<_, (String, i64)>(match owner {
            Some(_) => "SELECT owner, tokens FROM model_tokens WHERE day = $1 AND owner = $2",
            None => "SELECT owner, tokens FROM model_tokens WHERE day = $1 AND owner <> $2",
        });
        let rows =
            query.bind(day).bind(owner.unwrap_or_default()).fetch_all(&self.database.pool).await?;
        Ok(rows.into_iter().map(|(owner, tokens)| (owner, tokens as u64)).collect())
    }

    pub async fn add_model_tokens(&self, owner: &str, tokens: u64) -> Result<()> {
        add_model_tokens(self.writer(), owner, tokens).await
    }

    pub async fn forget_model_tokens(&self, before_day: i64) -> Result<()> {
        let deletion = sqlx::query("DELETE FROM model_tokens WHERE day < $1").bind(before_day);
        Ok(deletion.execute(self.writer()).await.map(drop)?)
    }
}

pub(crate) async fn add_model_tokens(
    database: impl AnyExecutor<'_>,
    owner: &str,
    tokens: u64,
) -> Result<()> {
    let addition = sqlx::query(
        "INSERT INTO model_tokens VALUES ($1, $2, $3) \
         ON CONFLICT (day, owner) DO UPDATE SET tokens = model_tokens.tokens + $3",
    );
    addition.bind(today()).bind(owner).bind(tokens as i64).execute(database).await?;
    Ok(())
}
