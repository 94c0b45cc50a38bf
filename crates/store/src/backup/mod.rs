//! A backup is a data folder in a gzipped tar: an SQLite database, its blobs, its key and its servers' files. It is the
//! same whatever it was made from, and an old one is migrated as any folder is.
//!
//! Making and restoring one both block their thread.

mod carried;
mod folders;
mod rekey;
mod restore;
mod tables;

use std::fs::File;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use tempfile::TempDir;

pub use self::restore::Backup;
use crate::{Result, Storage, Store, database, holds, keys};

#[derive(Debug, Default, Serialize)]
pub struct Contents {
    pub skills: i64,
    pub sessions: i64,
    pub conversations: i64,
    pub audit_records: i64,
    pub files: usize,
    /// What the installation has and the backup has not, in words.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
    /// What else the operator should know, in sentences.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
}

impl Store {
    /// It shows one moment, whatever other processes do meanwhile. `complete` may add to the copy.
    pub async fn back_up(
        &self,
        output: impl Write,
        complete: impl AsyncFnOnce(&Self) -> Result<()>,
    ) -> Result<Contents> {
        self.chain_audit().await?;
        let _blobs_stay = self.wait_for_hold(holds::COLLECTION).await?;
        let folder = scratch_in(&self.home)?;
        let copy = Self::open_with(folder.path(), &Storage::default(), Some(&self.keys)).await?;
        let (mut from, mut to) = (self.database.snapshot().await?, copy.database.write("").await?);
        for table in tables::all(&mut to).await? {
            table.copy(&mut from, &mut to).await?;
        }
        let generation: i64 =
            sqlx::query_scalar("SELECT generation FROM clock").fetch_one(&mut *from).await?;
        sqlx::query("UPDATE clock SET generation = $1").bind(generation).execute(&mut *to).await?;
        to.commit().await?;
        from.commit().await?;
        complete(&copy).await?;
        let (mut contents, blobs) = (copy.contents().await?, copy.blobs_in_use().await?);
        // Moves the write-ahead log into the database's file.
        copy.database.writer.close().await;
        sqlx::query("PRAGMA wal_checkpoint(TRUNCATE)").execute(&copy.database.pool).await?;
        copy.database.pool.close().await;

        let mut archive = tar::Builder::new(GzEncoder::new(output, Compression::fast()));
        for name in [keys::FILE, database::FILE] {
            archive.append_file(name, &mut File::open(folder.path().join(name))?)?;
        }
        for hash in blobs {
            let mut file = match copy.blobs.open(&hash) {
                Ok(added) => added,
                Err(_) => self.blobs.open_sound(&hash).await?,
            };
            archive.append_file(format!("blobs/{}/{hash}", &hash[..2]), &mut file)?;
        }
        folders::pack(&self.home, &mut archive, &mut contents)?;
        archive.into_inner()?.finish()?.flush()?;
        Ok(contents)
    }

    async fn contents(&self) -> Result<Contents> {
        let query = sqlx::query_as(
            "SELECT (SELECT COUNT(*) FROM skills), (SELECT COUNT(*) FROM trees WHERE skill = ''), \
             (SELECT COUNT(*) FROM conversations), (SELECT COUNT(*) FROM audit)",
        );
        let (skills, sessions, conversations, audit_records) =
            query.fetch_one(&self.database.pool).await?;
        let files = self.blobs_in_use().await?.len();
        Ok(Contents {
            skills,
            sessions,
            conversations,
            audit_records,
            files,
            ..Contents::default()
        })
    }
}

/// In the data folder, which is private, and larger than /tmp tends to be.
fn scratch_in(home: &std::path::Path) -> io::Result<TempDir> {
    crate::installation::make_home(home)?;
    tempfile::Builder::new().prefix("backup").tempdir_in(home)
}
