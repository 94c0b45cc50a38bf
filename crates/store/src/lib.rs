//! All SQL and blobs. Several processes may use one data folder at once, and several machines one
//! PostgreSQL database and one bucket.

mod audit;
mod audit_search;
mod backup;
mod blobs;
mod bucket;
mod conversations;
mod database;
mod environments;
mod error;
mod executions;
mod holds;
mod installation;
mod journal;
mod keys;
mod leases;
mod migrations;
mod paused;
mod probes;
mod replicas;
mod revisions;
mod secrets;
mod servers;
mod sign_ins;
mod skills;
mod tallies;
mod token_cache;
mod tokens;
mod tree_edits;
mod trees;

use std::collections::HashSet;
use std::path::PathBuf;

pub use self::audit::Verdict;
pub use self::audit_search::{AuditFilter, AuditRecord};
pub use self::backup::{Backup, Contents};
pub use self::blobs::{BlobWriter, Blobs};
pub use self::conversations::{Addition, StoredConversation};
use self::database::Database;
pub use self::environments::StoredEnvironment;
pub use self::error::StoreError;
pub use self::executions::StoredExecution;
pub use self::holds::Hold;
pub use self::installation::Storage;
pub use self::journal::{AuditEvent, Journal};
pub use self::keys::{Keys, Purpose};
pub use self::leases::{Holder, Lease};
pub use self::replicas::{Peer, Replica, USUAL_LEASE};
pub use self::revisions::{Manifest, NewRevision, Revision, StoredFile, Summary};
pub use self::secrets::{SecretInfo, SecretTerms};
pub use self::servers::{ServerKey, ServerRecord};
pub use self::sign_ins::{Identity, StoredSignIn};
pub use self::skills::{Clock, Scope, StoredGrant, StoredSkill, Trust};
pub use self::tallies::RunTally;
pub use self::tokens::{Role, Token, TokenScope};
pub use self::tree_edits::{Applied, Edit, Quota};
pub use self::trees::{Entry, TreeInfo, TreeName};

type Result<T> = std::result::Result<T, StoreError>;

pub struct Store {
    database: Database,
    keys: Keys,
    blobs: Blobs,
    journal: Journal,
    home: PathBuf,
    membership: replicas::Membership,
    tokens: token_cache::TokenCache,
}

impl Store {
    pub fn blobs(&self) -> &Blobs {
        &self.blobs
    }

    /// Stores content that only this folder's key opens, and only with the same `context`.
    pub fn put_sealed(&self, plain: &[u8], context: &str) -> Result<String> {
        let mut blob = self.blobs.writer()?;
        std::io::Write::write_all(&mut blob, &self.keys.seal(plain, context.as_bytes()))?;
        blob.finish_unsynced()
    }

    pub fn read_sealed(&self, hash: &str, context: &str) -> Result<Vec<u8>> {
        let plain = self.keys.unseal(&self.blobs.read(hash)?, context.as_bytes());
        plain.ok_or_else(|| {
            StoreError::Damaged(format!("the blob {hash} was not sealed for this use"))
        })
    }

    /// Deletes the blobs that nothing refers to, and returns their size. A backup that is being
    /// made may still need them.
    pub async fn collect_blobs(&self) -> Result<u64> {
        let Some(_hold) = self.hold(holds::COLLECTION).await? else { return Ok(0) };
        self.blobs.keep_only(self.blobs_in_use().await?).await
    }

    async fn blobs_in_use(&self) -> Result<HashSet<String>> {
        let mut used = self.blobs_of_revisions().await?;
        used.extend(self.blobs_of_executions().await?);
        used.extend(self.blobs_of_trees().await?);
        used.extend(self.blobs_of_environments().await?);
        Ok(used)
    }

    pub fn keys(&self) -> &Keys {
        &self.keys
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(std::io::Error::other)?
}
