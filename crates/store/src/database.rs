//! The connection pool and the migrations. Queries keep to what SQLite and PostgreSQL share:
//! `$n` parameters, and columns of BIGINT and TEXT.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::any::AnyPoolOptions;
use sqlx::{Any, AnyPool, Transaction};

use crate::{Result, StoreError};

pub(crate) const FILE: &str = "skillpen.db";

/// A folder's format is the number of these that it has had. A released one is never edited.
const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/1-first.sql"),
    include_str!("../migrations/2-sessions.sql"),
    include_str!("../migrations/3-paused-sandboxes.sql"),
    include_str!("../migrations/4-servers.sql"),
    include_str!("../migrations/5-conversations.sql"),
    include_str!("../migrations/6-console.sql"),
];

/// With a write-ahead log, NORMAL loses no commit when a process dies.
const PRAGMAS: &str =
    "PRAGMA busy_timeout = 30000; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -1024";

#[derive(Clone)]
pub(crate) struct Database {
    pub pool: AnyPool,
}

impl Database {
    pub async fn open(home: &Path) -> Result<Self> {
        let path = home.join(FILE);
        // SQLite gives its logs the mode of this file. An open one must not be opened again here,
        // since closing any descriptor of a file drops the process's locks on it.
        match OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => Err(error)?,
            _ => {}
        }
        sqlx::any::install_default_drivers();
        let location = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
        let pool = AnyPoolOptions::new()
            .max_connections(4)
            .test_before_acquire(false)
            .acquire_timeout(Duration::from_secs(60))
            .after_connect(|connection, _| {
                Box::pin(
                    async move { sqlx::Executor::execute(connection, PRAGMAS).await.map(drop) },
                )
            })
            .connect(&format!("sqlite://{location}"))
            .await?;
        let database = Self { pool };
        if database.format().await.ok() != Some(MIGRATIONS.len() as i64) {
            // Changing the journal mode does not wait its turn as other statements do.
            let turn = File::open(home)?;
            let _turn = crate::blocking(move || Ok(turn.lock().map(|()| turn)?)).await?;
            database.migrate().await?;
        }
        Ok(database)
    }

    /// Takes the write lock at once, so that what the transaction reads stays true.
    pub async fn write(&self) -> Result<Transaction<'static, Any>> {
        Ok(self.pool.begin_with("BEGIN IMMEDIATE").await?)
    }

    async fn format(&self) -> Result<i64> {
        let newest = sqlx::query_scalar("SELECT COALESCE(MAX(version), 0) FROM migrations");
        Ok(newest.fetch_one(&self.pool).await?)
    }

    async fn migrate(&self) -> Result<()> {
        let first = "PRAGMA journal_mode = WAL; \
            CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY, applied_at BIGINT NOT NULL)";
        sqlx::Executor::execute(&self.pool, first).await?;
        let (found, known) = (self.format().await?, MIGRATIONS.len() as i64);
        if found > known {
            return Err(StoreError::Newer { found, known });
        }
        for (version, migration) in (1_i64..).zip(MIGRATIONS).skip(found as usize) {
            let mut transaction = self.write().await?;
            sqlx::Executor::execute(&mut *transaction, *migration).await?;
            sqlx::query("INSERT INTO migrations VALUES ($1, $2)")
                .bind(version)
                .bind(now())
                .execute(&mut *transaction)
                .await?;
            transaction.commit().await?;
        }
        Ok(())
    }
}

/// Times are stored as milliseconds since 1970.
pub(crate) fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

pub(crate) fn time(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds).unwrap_or_default()
}
