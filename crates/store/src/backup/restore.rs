//! Puts a backup in the place of a store's data, wholly or not at all.

use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use flate2::read::GzDecoder;
use sqlx::{AssertSqlSafe, Executor};
use tempfile::TempDir;

use super::carried::Carried;
use super::{Contents, tables};
use crate::{Result, Storage, Store, StoreError, audit, database, keys};

/// Running servers look at the clock once a second.
const UNTIL_NOTICED: Duration = Duration::from_millis(2500);

/// Unpacked, and found to be whole.
pub struct Backup {
    store: Store,
    _folder: TempDir,
}

impl Backup {
    pub async fn read(input: impl Read, home: &Path) -> Result<Self> {
        let folder = super::scratch_in(home)?;
        let invalid = |problem: &dyn std::fmt::Display| StoreError::Setting {
            problem: format!("that is not a whole backup: {problem}"),
            fix: "Give a file that `skillpen backup` wrote. Nothing was changed.",
        };
        unpack(input, folder.path()).map_err(|error| match StoreError::from(error) {
            StoreError::Disk(error) => invalid(&error),
            other => other,
        })?;
        if let Some(name) =
            [keys::FILE, database::FILE].iter().find(|it| !folder.path().join(it).is_file())
        {
            return Err(invalid(&format!("it has no `{name}`")));
        }
        let store = Store::open(folder.path(), &Storage::default()).await?;
        store.chain_audit().await?;
        for hash in store.blobs_in_use().await? {
            store.blobs.open_sound(&hash).await.map_err(|error| invalid(&error))?;
        }
        Ok(Self { store, _folder: folder })
    }

    /// A store that has no key yet takes the backup's.
    pub async fn open_target(&self, home: &Path, storage: &Storage) -> Result<Store> {
        Store::open_with(home, storage, Some(&self.store.keys)).await
    }

    pub async fn restore_to(self, target: &Store, replaces: bool) -> Result<Contents> {
        let source = &self.store;
        let was_in_use = target.is_in_use().await?;
        if !replaces && was_in_use {
            return Err(StoreError::Setting {
                problem: "this installation has data of its own".into(),
                fix: "Add --replace to discard all of it, or restore into a new one.",
            });
        }
        if !source.keys.is(&target.keys) {
            source.rekey(&target.keys).await?;
        }
        let hashes = source.blobs_in_use().await?;
        for hash in &hashes {
            let mut blob = target.blobs.writer()?;
            io::copy(&mut source.blobs.open(hash)?, &mut blob)?;
            blob.finish()?;
        }
        target.blobs.publish(hashes).await?;
        target.chain_audit().await?;

        // A backup's own list of tables is not trusted to name ours.
        let blank = super::scratch_in(&target.home)?;
        let blank = (Store::open(blank.path(), &Storage::default()).await?, blank);
        let tables = tables::all(&mut *blank.0.database.pool.acquire().await?).await?;
        let mut from = source.database.snapshot().await?;
        let mut to = target.database.write(audit::SUBJECT).await?;
        if target.is_shared() {
            let names: Vec<_> = tables.iter().map(|table| table.name.as_str()).collect();
            to.execute(AssertSqlSafe(format!("LOCK {} IN EXCLUSIVE MODE", names.join(","))))
                .await?;
        }
        let carried = Carried::read(&mut to).await?;
        for table in &tables {
            to.execute(AssertSqlSafe(format!("DELETE FROM {}", table.name))).await?;
            table.copy(&mut from, &mut to).await?;
        }
        let tick = "UPDATE clock SET generation = generation + $1 + 1, deletions = deletions + 1, restores = restores + 1";
        sqlx::query(tick).bind(source.clock().await?.generation).execute(&mut *to).await?;
        let notices = carried.apply(&mut to, was_in_use).await?;
        to.commit().await?;
        tokio::time::sleep(UNTIL_NOTICED).await;
        super::folders::move_in(&source.home, &target.home, replaces)?;
        Ok(Contents { notices, ..source.contents().await? })
    }
}

impl Store {
    /// A server that has only been started has a token and audit records, which are no loss.
    async fn is_in_use(&self) -> Result<bool> {
        let query = sqlx::query(
            "SELECT 1 WHERE (SELECT COUNT(*) FROM tokens) > 1 OR EXISTS (SELECT 1 FROM skills) \
             OR EXISTS (SELECT 1 FROM trees) OR EXISTS (SELECT 1 FROM secrets) \
             OR EXISTS (SELECT 1 FROM conversations) OR EXISTS (SELECT 1 FROM executions) \
             OR EXISTS (SELECT 1 FROM server_records WHERE kind = 'declared')",
        );
        Ok(query.fetch_optional(&self.database.pool).await?.is_some())
    }
}

fn unpack(input: impl Read, folder: &Path) -> io::Result<()> {
    let mut archive = tar::Archive::new(GzDecoder::new(input));
    let folder = &folder.canonicalize()?;
    for entry in archive.entries()? {
        let mut entry = entry?;
        let (kind, path) = (entry.header().entry_type(), entry.path()?.into_owned());
        // One link must not lead the next to another place.
        let is_in_place = || {
            let above = folder.join(path.parent().unwrap_or(&path));
            above.canonicalize().is_ok_and(|real| real == above)
        };
        if kind.is_file()
            || kind.is_dir()
            || kind.is_symlink() && super::folders::may_be_link(&path) && is_in_place()
        {
            entry.unpack_in(folder)?;
        }
    }
    // The checksum is at the very end.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}
