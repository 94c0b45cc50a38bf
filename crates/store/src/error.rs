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
        // SQLITE_FULL, and SQLITE_IOERR_SHMSIZE, which says that the log's index could not grow.
        const FULL: [&str; 2] = ["13", "4874"];
        match error.as_database_error().and_then(|error| error.code()) {
            Some(code) if FULL.contains(&&*code) => Self::Full,
            _ => Self::Database(error),
        }
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
