//! A user's own folder as a session's workspace, for the file tools. They follow the rules that
//! scripts do: secret files are withheld, some changes are held, and the rest can be undone.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use skillpen_policy::Error;
use skillpen_project::{About, Host, Node, Selection, Share, State};
use skillpen_sandbox::WorkPath;
use skillpen_store::{Applied, Blobs, Edit, Entry};

use super::tree::{Entries, unreadable};
use crate::files::{Projects, refusal, short_id};

const MOST_LISTED: usize = 500_000;

pub(super) struct HostFolder {
    pub selection: Selection,
    pub projects: Arc<Projects>,
}

impl HostFolder {
    pub async fn scan(self: &Arc<Self>) -> Result<Entries, Error> {
        let folder = self.clone();
        let entries = tokio::task::spawn_blocking(move || folder.walk()).await;
        entries.map_err(Error::internal)?.ok_or_else(|| {
            let root = self.selection.root.display();
            let message = format!("the workspace {root} holds more than {MOST_LISTED} files");
            Error::too_much(message, "Serve a smaller folder.")
        })
    }

    pub fn entry(&self, path: &WorkPath) -> io::Result<Option<Entry>> {
        let host = self.on_host(path.as_str());
        let metadata = Host::default().look(&host)?.map(|_| host.symlink_metadata()).transpose()?;
        Ok(metadata.and_then(|metadata| entry_of(&host, &metadata)))
    }

    pub fn open(&self, path: &WorkPath) -> Result<File, Error> {
        let host = self.on_host(path.as_str());
        if self.selection.bounds.is_private(&host)
            || self.projects.policy.secret_files().withholds(&self.selection.root, &host)
        {
            return Err(Error::withheld(path));
        }
        Host::default().open(&host).map_err(|error| unreadable(path, &error))
    }

    /// The edits make one record.
    pub fn apply(&self, edits: &[Edit], blobs: &Blobs) -> Result<Vec<Applied>, Error> {
        let (root, history) = (&self.selection.root, self.projects.history());
        let (id, mut shares) =
            (uuid::Uuid::now_v7().to_string(), self.projects.shares(self.selection.clone()));
        shares.list.push(Share::whole(root.clone(), root.clone()));
        shares.inspect().map_err(|error| refusal(error, &self.selection))?;
        let (mut draft, mut outcomes) = (history.draft(&id, u64::MAX), Vec::new());
        for Edit { path, before, after } in edits {
            let host = self.on_host(path);
            let seen = Host::default().look(&host).map_err(Error::internal)?;
            let now = seen.as_ref().and_then(|_| entry_of(&host, &host.symlink_metadata().ok()?));
            let is_in_the_way =
                now.is_some_and(|now| before.as_ref().is_none_or(|before| !now.matches(before)));
            outcomes.push(if is_in_the_way { Applied::Conflict } else { Applied::Done });
            let content: Box<dyn Read> = match after {
                _ if is_in_the_way => continue,
                Some(Entry::File { blob, .. }) => Box::new(blobs.open(blob)?),
                _ => Box::new(io::empty()),
            };
            let node =
                after.as_ref().map(|entry| node_of(entry, seen.as_ref().map(|found| &found.node)));
            draft.edit(host, seen, node, content).map_err(Error::internal)?;
        }
        let about = About::new(id.clone(), "the file tools".into(), root.clone(), root.clone());
        let written = history.write_back(draft, &shares, about, None).map_err(Error::internal)?;
        for change in written.changes {
            let State::Held(reason) = change.state else { continue };
            let id = short_id(&id);
            let refusal = format!(
                "the change is held, because {reason}. The user can release it with `skillpen apply {id}`"
            );
            if let Some(at) = edits.iter().position(|edit| self.on_host(&edit.path) == change.path)
            {
                outcomes[at] = Applied::Refused(refusal);
            }
        }
        Ok(outcomes)
    }

    fn on_host(&self, path: &str) -> PathBuf {
        self.selection.root.join(path)
    }

    fn walk(&self) -> Option<Entries> {
        let (mut entries, mut folders) = (Entries::new(), vec![self.selection.root.clone()]);
        while let Some(folder) = folders.pop() {
            for found in fs::read_dir(folder).into_iter().flatten().flatten() {
                let host = found.path();
                let path = host
                    .strip_prefix(&self.selection.root)
                    .ok()
                    .and_then(Path::to_str)
                    .and_then(WorkPath::parse)
                    .filter(|_| !self.selection.bounds.is_private(&host));
                let Some((path, entry)) =
                    path.zip(found.metadata().ok().and_then(|metadata| entry_of(&host, &metadata)))
                else {
                    continue;
                };
                (entries.len() < MOST_LISTED).then_some(())?;
                folders.extend((entry == Entry::Folder).then_some(host));
                entries.insert(path, entry);
            }
        }
        Some(entries)
    }
}

/// A file keeps the mode that it has.
fn node_of(entry: &Entry, now: Option<&Node>) -> Node {
    match entry {
        Entry::Folder => Node::Folder { mode: 0o755 },
        Entry::Link { target } => Node::Link { target: target.into() },
        Entry::File { size, executable, .. } => {
            let kept = now.filter(|now| now.size().is_some()).and_then(Node::mode).unwrap_or(0o644);
            let run_bits = if *executable && kept & 0o100 == 0 { (kept & 0o444) >> 2 } else { 0 };
            Node::File {
                sha256: None,
                size: *size,
                mode: kept & 0o777 | run_bits,
                modified: Timestamp::now(),
            }
        }
    }
}

/// In place of a blob's name, a file has a stamp that differs once it has been changed.
fn entry_of(host: &Path, metadata: &Metadata) -> Option<Entry> {
    match metadata.file_type() {
        kind if kind.is_dir() => Some(Entry::Folder),
        kind if kind.is_symlink() => {
            Some(Entry::Link { target: host.read_link().ok()?.to_string_lossy().into_owned() })
        }
        kind if kind.is_file() => Some(Entry::File {
            blob: format!(
                "{}:{}:{}.{}",
                metadata.ino(),
                metadata.size(),
                metadata.ctime(),
                metadata.ctime_nsec()
            ),
            size: metadata.size(),
            executable: metadata.mode() & 0o100 != 0,
            modified: metadata.modified().ok()?.try_into().unwrap_or_default(),
        }),
        _ => None,
    }
}
