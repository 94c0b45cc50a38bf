use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the disk that holds skillpen's data is full")]
    Full,
    #[error("the data has format {found}, and this skillpen knows formats up to {known}")]
    Newer { found: i64, known: i64 },
    #[error("the key `{}` is missing or damaged", .0.display())]
    Key(PathBuf),
    #[error("{problem}")]
    Setting { problem: String, fix: &'static str },
    #[error("a name cannot hold a NUL character")]
    Nul,
    #[error("this replica was silent for too long, and the others have taken over its work")]
    Expelled,
    #[error("the database does not answer: {0}")]
    Unreachable(sqlx::Error),
    #[error("the bucket at blob_url failed: {0}")]
    Bucket(String),
    #[error("stored data is damaged: {0}")]
    Damaged(String),
    #[error("the data folder cannot be used: {0}")]
    Disk(io::Error),
    #[error("the database failed: {0}")]
    Database(sqlx::Error),
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full,
            _ => Self::Disk(error),
        }
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        match error.as_database_error().and_then(|error| error.code()).as_deref() {
            // SQLITE_FULL; SQLITE_IOERR_SHMSIZE, for a log whose index cannot grow; disk_full.
            Some("13" | "4874" | "53100") => Self::Full,
            Some("22021") => Self::Nul,
            // PostgreSQL is stopping or starting, or has ended a transaction that lay idle.
            Some("57P01" | "57P02" | "57P03" | "25P03") => Self::Unreachable(error),
            _ if matches!(error, sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut) => {
                Self::Unreachable(error)
            }
            _ => Self::Database(error),
        }
    }
}

impl From<object_store::Error> for StoreError {
    fn from(error: object_store::Error) -> Self {
        Self::Bucket(error.to_string())
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
