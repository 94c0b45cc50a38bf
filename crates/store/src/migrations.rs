//! Brings a database to the present format.

use sqlx::{AssertSqlSafe, Executor};

use crate::database::{Database, now};
use crate::{Result, StoreError};

/// A database's format is the number of these that it has had. A released one is never edited.
const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/1-first.sql"),
    include_str!("../migrations/2-sessions.sql"),
    include_str!("../migrations/3-paused-sandboxes.sql"),
    include_str!("../migrations/4-servers.sql"),
    include_str!("../migrations/5-conversations.sql"),
    include_str!("../migrations/6-console.sql"),
    include_str!("../migrations/7-replicas.sql"),
];
const KNOWN: i64 = MIGRATIONS.len() as i64;
const FORMAT: &str = "SELECT COALESCE(MAX(version), 0) FROM migrations";

impl Database {
    pub(crate) async fn is_current(&self) -> bool {
        sqlx::query_scalar(FORMAT).fetch_one(&self.pool).await.ok() == Some(KNOWN)
    }

    pub(crate) async fn migrate(&self) -> Result<()> {
        let mut transaction = self.write("migrations").await?;
        transaction.execute("CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY, applied_at BIGINT NOT NULL)").await?;
        let found: i64 = sqlx::query_scalar(FORMAT).fetch_one(&mut *transaction).await?;
        if found > KNOWN {
            return Err(StoreError::Newer { found, known: KNOWN });
        }
        // Ranges of paths and of actions rely on the order of bytes, which is SQLite's.
        let text = if self.is_postgres { " TEXT COLLATE \"C\"" } else { " TEXT" };
        for (version, migration) in (1_i64..).zip(MIGRATIONS).skip(found as usize) {
            transaction.execute(AssertSqlSafe(migration.replace(" TEXT", text))).await?;
            let note = sqlx::query("INSERT INTO migrations VALUES ($1, $2)");
            note.bind(version).bind(now()).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }
}
