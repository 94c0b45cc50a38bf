//! All SQL and blobs. Several processes may use one data folder at once.

mod database;
mod error;
mod keys;
mod secrets;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use self::database::Database;
pub use self::error::StoreError;
pub use self::keys::{Keys, Purpose};
pub use self::secrets::{SecretInfo, SecretTerms};

type Result<T> = std::result::Result<T, StoreError>;

pub struct Store {
    database: Database,
    keys: Keys,
}

impl Store {
    pub async fn open(home: &Path) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(home)?;
        let keys = Keys::open(home, Self::exists_in(home))?;
        Ok(Self { database: Database::open(home).await?, keys })
    }

    pub fn exists_in(home: &Path) -> bool {
        home.join(database::FILE).exists()
    }

    pub fn keys(&self) -> &Keys {
        &self.keys
    }
}
