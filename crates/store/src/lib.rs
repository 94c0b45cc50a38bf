//! All SQL and blobs. Several processes may use one data folder at once, and several machines one
//! PostgreSQL database and one bucket.

mod audit;
mod backup;
mod blobs;
mod conversations;
mod database;
mod disk;
mod environments;
mod error;
mod executions;
mod holds;
mod installation;
mod keys;
mod leases;
mod migrations;
mod moderation;
mod nonces;
mod paused;
mod probes;
mod replicas;
mod revisions;
mod secrets;
mod servers;
mod sign_ins;
mod skills;
mod token_cache;
mod tokens;
mod tree_edits;
mod trees;
mod turns;
mod usage;

use std::path::PathBuf;

pub use self::audit::Verdict;
pub use self::audit::journal::{AuditEvent, Journal};
pub use self::audit::open_runs::INTERRUPTED;
pub use self::audit::pending::PendingEvent;
pub use self::audit::search::{AuditFilter, AuditRecord};
pub use self::audit::tallies::RunTally;
pub use self::backup::{Backup, Contents};
pub use self::blobs::{BlobWriter, Blobs, HeldBlob};
pub use self::conversations::{Addition, StoredConversation};
use self::database::Database;
pub use self::disk::{Disk, Space};
pub use self::environments::StoredEnvironment;
pub use self::error::StoreError;
pub use self::executions::{ExecutionSize, StoredExecution};
pub use self::holds::Hold;
pub use self::installation::Storage;
pub use self::keys::{Keys, Purpose};
pub use self::leases::{Holder, Lease};
pub use self::moderation::{
    Advice, Appeal, CaseAction, CaseState, Decision, ReportedSkill, Restriction, Ruling,
    RulingOutcome, Sanction, StoredCase, StoredReport, Suggestion,
};
pub use self::replicas::{Peer, Replica, USUAL_LEASE};
pub use self::revisions::{Manifest, NewRevision, Revision, StoredFile, Summary};
pub use self::secrets::{SecretInfo, SecretTerms};
pub use self::servers::{ServerKey, ServerRecord};
pub use self::sign_ins::{Identity, StoredSignIn};
pub use self::skills::{Clock, Scope, StoredGrant, StoredSkill, Trust};
pub use self::tokens::{Role, Token, TokenScope};
pub use self::tree_edits::{Applied, Edit, Quota};
pub use self::trees::{Entry, TreeInfo, TreeName};
pub use self::turns::{KeptFile, TurnSpan};
pub use self::usage::{Stored, bytes_of_file, today};

type Result<T> = std::result::Result<T, StoreError>;

pub struct Store {
    database: Database,
    keys: Keys,
    blobs: Blobs,
    journal: Journal,
    home: PathBuf,
    disk: Disk,
    finishing: executions::Finishing,
    membership: replicas::Membership,
    tokens: token_cache::TokenCache,
    restricted: moderation::RestrictedUsers,
}

impl Store {
    pub fn blobs(&self) -> &Blobs {
        &self.blobs
    }

    /// Writes content that only this folder's key opens, and only with the same `context`.
    pub fn write_sealed(&self, plain: &[u8], context: &str) -> Result<BlobWriter> {
        let mut blob = self.blobs.writer()?;
        std::io::Write::write_all(&mut blob, &self.keys.seal(plain, context.as_bytes()))?;
        Ok(blob)
    }

    pub fn read_sealed(&self, hash: &str, context: &str) -> Result<Vec<u8>> {
        let plain = self.keys.unseal(&self.blobs.read(hash)?, context.as_bytes());
        plain.ok_or_else(|| {
            StoreError::Damaged(format!("the blob {hash} was not sealed for this use"))
        })
    }

    /// For a change that is one statement.
    fn writer(&self) -> &sqlx::AnyPool {
        self.disk.make_room(disk::Need::Change);
        &self.database.writer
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
