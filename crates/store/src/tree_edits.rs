//! Changes a tree. Each edit says what its author took to be there, so two writers who did not
//! see each other are noticed.

use std::collections::HashSet;

use sqlx::{AnyConnection, AssertSqlSafe, Executor};

use crate::database::{locking, now, retry_during_outage};
use crate::{Entry, Result, Store, StoreError};

/// PostgreSQL indexes no much longer text.
const LONGEST_PATH: usize = 2500;

#[derive(Debug, Clone)]
pub struct Edit {
    pub path: String,
    pub before: Option<Entry>,
    /// `None` deletes it.
    pub after: Option<Entry>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Applied {
    Done,
    /// Something else is there, a parent is no folder, or a folder is not empty.
    Conflict,
    OverQuota,
    Refused(String),
}

#[derive(Debug, Clone, Copy)]
pub struct Quota {
    pub tree_entries: u64,
    pub tree_bytes: u64,
    pub owner_bytes: u64,
}

struct Editor<'a> {
    connection: &'a mut AnyConnection,
    tree: &'a str,
    version: i64,
    entries: u64,
    bytes: u64,
    quota: Quota,
    /// Known to be folders.
    folders: HashSet<String>,
}

impl Store {
    /// Applies each edit that it can, in order, in one transaction. Missing parents are made.
    pub async fn edit_tree(
        &self,
        tree: &str,
        edits: &[Edit],
        quota: Quota,
    ) -> Result<Vec<Applied>> {
        let blobs = edits.iter().filter_map(|edit| match &edit.after {
            Some(Entry::File { blob, .. }) => Some(blob.clone()),
            _ => None,
        });
        self.blobs.publish(blobs.collect()).await?;
        let outcomes = retry_during_outage(|| self.try_edits(tree, edits, quota)).await?;
        let dropped = outcomes.iter().zip(edits).filter_map(|(applied, edit)| match applied {
            Applied::Done => edit.before.as_ref(),
            _ => edit.after.as_ref(),
        });
        self.note_garbage(dropped.map(Entry::size).sum());
        Ok(outcomes)
    }

    async fn try_edits(
        &self,
        tree: &str,
        edits: &[Edit],
        mut quota: Quota,
    ) -> Result<Vec<Applied>> {
        let mut transaction = self.write(tree).await?;
        // The owner's other trees must not grow meanwhile. SQLite has only one writer anyway.
        if self.is_shared() && edits.iter().flat_map(|edit| &edit.after).any(|it| it.size() > 0) {
            let owner = sqlx::query_scalar::<_, String>("SELECT owner FROM trees WHERE id = $1");
            if let Some(owner) = owner.bind(tree).fetch_optional(&mut *transaction).await? {
                transaction.execute(AssertSqlSafe(locking(&format!("trees of {owner}")))).await?;
            }
        }
        let state = sqlx::query_as(
            "SELECT version + 1, entries, bytes, \
             (SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM trees AS other WHERE other.owner = trees.owner AND other.id <> $1) FROM trees WHERE id = $1",
        );
        let state: Option<(i64, i64, i64, i64)> =
            state.bind(tree).fetch_optional(&mut *transaction).await?;
        let Some((version, entries, bytes, elsewhere)) = state else {
            return Ok(vec![Applied::Refused("the session has been deleted".into()); edits.len()]);
        };
        quota.tree_bytes = quota.tree_bytes.min(quota.owner_bytes.saturating_sub(elsewhere as u64));
        let mut editor = Editor {
            connection: &mut transaction,
            tree,
            version,
            entries: entries as u64,
            bytes: bytes as u64,
            quota,
            folders: HashSet::new(),
        };
        let mut outcomes = Vec::new();
        for edit in edits {
            outcomes.push(editor.apply(edit).await?);
        }
        let update = sqlx::query(
            "UPDATE trees SET version = $1, entries = $2, bytes = $3, used_at = $4 WHERE id = $5",
        );
        update
            .bind(version)
            .bind(editor.entries as i64)
            .bind(editor.bytes as i64)
            .bind(now())
            .bind(tree)
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await?;
        Ok(outcomes)
    }
}

impl Editor<'_> {
    async fn apply(&mut self, Edit { path, before, after }: &Edit) -> Result<Applied> {
        let current = entry(self.connection, self.tree, path).await?;
        let is = |other: &Option<Entry>| {
            current
                .as_ref()
                .zip(other.as_ref())
                .map_or(current == *other, |(current, other)| current.matches(other))
        };
        // A file that was written again with the same content gets its new time.
        if is(after) && (current == *after || !is(before)) {
            return Ok(Applied::Done);
        }
        if path.len() > LONGEST_PATH && after.is_some() {
            return Ok(Applied::Refused(format!("its path is over {LONGEST_PATH} bytes")));
        }
        // What was written counts for more than another's deletion.
        if !is(before) && current.is_some()
            || current == Some(Entry::Folder) && self.has_children(path).await?
        {
            return Ok(Applied::Conflict);
        }
        let mut parents = Vec::new();
        for parent in
            path.match_indices('/').map(|(end, _)| &path[..end]).filter(|_| after.is_some())
        {
            if self.folders.contains(parent) {
                continue;
            }
            match entry(self.connection, self.tree, parent).await? {
                Some(Entry::Folder) => drop(self.folders.insert(parent.to_owned())),
                Some(_) => return Ok(Applied::Conflict),
                None => parents.push(parent),
            }
        }
        let size = |entry: &Option<Entry>| entry.as_ref().map_or(0, Entry::size);
        let bytes = (self.bytes + size(after)).saturating_sub(size(&current));
        let entries = (self.entries + parents.len() as u64 + u64::from(after.is_some()))
            .saturating_sub(current.is_some().into());
        if bytes > self.quota.tree_bytes.max(self.bytes)
            || entries > self.quota.tree_entries.max(self.entries)
        {
            return Ok(Applied::OverQuota);
        }
        for parent in parents {
            self.put(parent, Some(&Entry::Folder)).await?;
        }
        self.put(path, after.as_ref()).await?;
        (self.bytes, self.entries) = (bytes, entries);
        Ok(Applied::Done)
    }

    async fn has_children(&mut self, folder: &str) -> Result<bool> {
        // `0` follows `/`.
        let child = sqlx::query(
            "SELECT 1 FROM tree_entries WHERE tree = $1 AND path > $2 AND path < $3 AND record IS NOT NULL LIMIT 1",
        );
        Ok(child
            .bind(self.tree)
            .bind(format!("{folder}/"))
            .bind(format!("{folder}0"))
            .fetch_optional(&mut *self.connection)
            .await?
            .is_some())
    }

    async fn put(&mut self, path: &str, entry: Option<&Entry>) -> Result<()> {
        if entry == Some(&Entry::Folder) {
            self.folders.insert(path.to_owned())
        } else {
            self.folders.remove(path)
        };
        sqlx::query("INSERT INTO tree_entries VALUES ($1, $2, $3, $4) ON CONFLICT (tree, path) DO UPDATE SET version = $3, record = $4")
            .bind(self.tree).bind(path).bind(self.version).bind(entry.map(serde_json::to_string).transpose()?)
            .execute(&mut *self.connection)
            .await?;
        Ok(())
    }
}

pub(crate) async fn entry(
    connection: &mut AnyConnection,
    tree: &str,
    path: &str,
) -> Result<Option<Entry>> {
    let query = sqlx::query_scalar(
        "SELECT record FROM tree_entries WHERE tree = $1 AND path = $2 AND record IS NOT NULL",
    );
    let record: Option<String> = query.bind(tree).bind(path).fetch_optional(connection).await?;
    record.map(|record| serde_json::from_str(&record).map_err(StoreError::from)).transpose()
}
