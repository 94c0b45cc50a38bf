//! Finds what a run changed in the workspace, taking nothing that the sandbox says on trust.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::Path;

use futures_util::{StreamExt, TryStreamExt, stream};
use xxhash_rust::xxh3::Xxh3;

use crate::{FileAttributes, Kind, Sandbox, SandboxError, WORKSPACE, WorkPath};

/// Requests sent ahead of their answers.
const IN_FLIGHT: usize = 16;

/// An entry as it was handed to the sandbox.
#[derive(Debug, Clone)]
pub struct Given {
    pub kind: Kind,
    pub fingerprint: Option<u128>,
}

/// The workspace as it was before the run.
#[derive(Debug, Default)]
pub struct Baseline(BTreeMap<WorkPath, Given>);

#[derive(Debug, Clone, Copy)]
pub struct ReturnLimits {
    /// New and changed entries.
    pub entries: usize,
    /// Their apparent size, since a small file system can hold a huge sparse file.
    pub bytes: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    File { size: u64, executable: bool, created: bool },
    NewFolder,
    Deleted(Kind),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Skipped {
    pub path: String,
    pub reason: &'static str,
}

#[derive(Debug, Default)]
pub struct Changes {
    /// Deletions come first, deepest first; then the rest, parents first.
    pub changes: Vec<(WorkPath, Change)>,
    pub skipped: Vec<Skipped>,
    /// A limit on entries cut the list short, so deletions are unknown too.
    pub incomplete: bool,
}

/// Copies a file into the workspace.
pub async fn give_file(
    sandbox: &dyn Sandbox,
    path: &WorkPath,
    attributes: FileAttributes,
    content: impl Read + Send,
) -> Result<Given, SandboxError> {
    give_file_at(sandbox, path.inside().as_ref(), attributes, content).await
}

/// Copies a file to any path inside.
pub async fn give_file_at(
    sandbox: &dyn Sandbox,
    path: &Path,
    attributes: FileAttributes,
    content: impl Read + Send,
) -> Result<Given, SandboxError> {
    let mut content = Measured { inner: content, size: 0, hasher: Xxh3::new() };
    sandbox.write_file(path, attributes, &mut content).await?;
    let kind = Kind::File { size: content.size, executable: attributes.executable };
    Ok(Given { kind, fingerprint: Some(content.hasher.digest128()) })
}

struct Measured<R> {
    inner: R,
    size: u64,
    hasher: Xxh3,
}

impl<R: Read> Read for Measured<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        self.size += count as u64;
        Ok(count)
    }
}

impl Baseline {
    pub fn record(&mut self, path: WorkPath, given: Given) {
        for parent in path.ancestors().skip(1) {
            if self.0.insert(parent, Given { kind: Kind::Folder, fingerprint: None }).is_some() {
                break;
            }
        }
        self.0.insert(path, given);
    }

    pub async fn changes(
        &self,
        sandbox: &dyn Sandbox,
        limits: ReturnLimits,
    ) -> Result<Changes, SandboxError> {
        let most = self.0.len().saturating_add(limits.entries);
        let listing = sandbox.list(WORKSPACE, most).await?;
        let mut found = Changes {
            incomplete: !listing.complete || listing.entries.len() > most,
            ..Changes::default()
        };
        let mut present = BTreeMap::new();
        for entry in listing.entries.into_iter().take(most) {
            match str::from_utf8(&entry.path).ok().and_then(WorkPath::parse) {
                Some(path) => drop(present.insert(path, entry.kind)),
                None => found.skip(
                    String::from_utf8_lossy(&entry.path),
                    "its name is not a plain UTF-8 path",
                ),
            }
        }
        if !found.incomplete {
            found.changes.extend(self.deleted(&present));
        }
        let edited = self.edited_in_place(sandbox, &present).await?;
        let mut room = limits.bytes;
        for (path, kind) in present {
            let before = self.0.get(&path).map(|given| &given.kind);
            match kind {
                _ if before == Some(&kind) && !edited.contains(&path) => {}
                Kind::Folder => found.changes.push((path, Change::NewFolder)),
                Kind::File { size, .. } if size > room => {
                    found.skip(
                        path,
                        "it is past the size limit for returned files (limits.scratch)",
                    );
                }
                Kind::File { size, executable } => {
                    room -= size;
                    let created = !matches!(before, Some(Kind::File { .. }));
                    found.changes.push((path, Change::File { size, executable, created }));
                }
                Kind::Link { .. } => found.skip(path, "links do not come back"),
                Kind::Special => found.skip(path, "it is not a regular file"),
            }
        }
        Ok(found)
    }

    /// A file that became a folder, or the reverse, counts as deleted first.
    fn deleted(&self, present: &BTreeMap<WorkPath, Kind>) -> Vec<(WorkPath, Change)> {
        let gone =
            self.0.iter().rev().filter(|(path, given)| match (&given.kind, present.get(path)) {
                (Kind::File { .. }, Some(Kind::Folder))
                | (Kind::Folder, Some(Kind::File { .. })) => true,
                (_, now) => now.is_none(),
            });
        gone.map(|(path, given)| (path.clone(), Change::Deleted(given.kind.clone()))).collect()
    }

    /// Times cannot tell: a write through `mmap` leaves them as they were.
    async fn edited_in_place(
        &self,
        sandbox: &dyn Sandbox,
        present: &BTreeMap<WorkPath, Kind>,
    ) -> Result<BTreeSet<WorkPath>, SandboxError> {
        let alike = self.0.iter().filter(|(path, given)| present.get(path) == Some(&given.kind));
        let alike: Vec<_> =
            alike.filter_map(|(path, given)| Some((path.clone(), given.fingerprint?))).collect();
        let edited = stream::iter(alike).map(|(path, before)| async move {
            Ok((sandbox.fingerprint(&path.inside()).await? != before).then_some(path))
        });
        edited
            .buffer_unordered(IN_FLIGHT)
            .try_filter_map(|path| std::future::ready(Ok(path)))
            .try_collect()
            .await
    }
}

impl Changes {
    fn skip(&mut self, path: impl ToString, reason: &'static str) {
        self.skipped.push(Skipped { path: path.to_string(), reason });
    }
}
