//! A user's own folder as a session's workspace. No link is followed or made, nothing under `.git`
//! is written, and a file that the user has changed meanwhile is never replaced.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use skillpen_sandbox::WorkPath;
use skillpen_skill::format_size;
use skillpen_store::{Applied, Blobs, Edit, Entry, Quota};

use super::tree::Entries;
use crate::files::Slot;
use crate::{Error, ErrorKind};

/// For a search, which copies nothing.
const MOST_LISTED: u64 = 500_000;

#[derive(Clone)]
pub(super) struct HostFolder {
    pub root: PathBuf,
    /// skillpen's own files, which may lie in it.
    pub private: Vec<PathBuf>,
}

impl HostFolder {
    /// With a quota, it is for a sandbox, which must hold it all.
    pub async fn scan(&self, quota: Option<Quota>) -> Result<Entries, Error> {
        let (folder, (most, room)) = (
            self.clone(),
            quota.map_or((MOST_LISTED, u64::MAX), |quota| (quota.tree_entries, quota.tree_bytes)),
        );
        let entries = tokio::task::spawn_blocking(move || folder.walk(most, room))
            .await
            .map_err(Error::internal)?;
        entries.ok_or_else(|| {
            let size = quota.map(|_| format!(" or {}", format_size(room))).unwrap_or_default();
            let message =
                format!("the workspace {} holds more than {most} files{size}", self.root.display());
            Error::new(
                ErrorKind::LimitExceeded,
                message,
                "Serve a smaller folder, or raise limits.session_files and limits.scratch.",
            )
        })
    }

    pub fn entry(&self, path: &WorkPath) -> io::Result<Option<Entry>> {
        let host = self.root.join(path.as_str());
        match self.slot(path, false).and_then(|_| host.symlink_metadata()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            found => Ok(entry_of(&host, &found?)),
        }
    }

    pub fn open(&self, path: &WorkPath) -> io::Result<File> {
        self.slot(path, false)?.read()
    }

    pub fn apply(&self, edit: &Edit, blobs: &Blobs) -> (Applied, Option<Entry>) {
        let outcome: io::Result<_> = WorkPath::parse(&edit.path)
            .ok_or(io::ErrorKind::InvalidFilename.into())
            .and_then(|path| Ok((self.change(&path, edit, blobs)?, self.entry(&path)?)));
        outcome.unwrap_or_else(|error| (Applied::Refused(error.to_string()), None))
    }

    fn change(
        &self,
        path: &WorkPath,
        Edit { before, after, .. }: &Edit,
        blobs: &Blobs,
    ) -> io::Result<Applied> {
        if path.parts().any(|part| part.eq_ignore_ascii_case(".git")) {
            return Err(io::Error::other(
                "a hook or setting under .git would run outside the sandbox",
            ));
        }
        let is_in_the_way = || {
            Ok::<_, io::Error>(
                self.entry(path)?
                    .is_some_and(|now| before.as_ref().is_none_or(|before| !now.matches(before))),
            )
        };
        let now = self.entry(path)?;
        match (after, &now) {
            (None, None) | (Some(Entry::Folder), Some(Entry::Folder)) => return Ok(Applied::Done),
            (Some(Entry::Link { .. }), _) => {
                return Err(io::Error::other("links are not made in your folder"));
            }
            _ if is_in_the_way()? => return Ok(Applied::Conflict),
            _ => {}
        }
        let slot = self.slot(path, true)?;
        if !matches!(
            (after, &now),
            (_, None) | (Some(Entry::File { .. }), Some(Entry::File { .. }))
        ) {
            match slot.remove(now == Some(Entry::Folder)) {
                Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {
                    return Ok(Applied::Conflict);
                }
                removed => removed?,
            }
        }
        match after {
            Some(Entry::File { .. })
                if slot.occupant()?.is_some_and(|occupant| occupant.is_read_only()) =>
            {
                return Err(io::Error::other("it is read-only"));
            }
            Some(Entry::File { blob, executable, .. }) => {
                let mut draft = slot.draft(*executable)?;
                io::copy(&mut blobs.open(blob).map_err(io::Error::other)?, &mut draft.file)?;
                if is_in_the_way()? {
                    return Ok(Applied::Conflict);
                }
                draft.publish()?;
            }
            Some(_) => slot.make_folder()?,
            None => {}
        }
        Ok(Applied::Done)
    }

    fn slot(&self, path: &WorkPath, create: bool) -> io::Result<Slot> {
        if self.is_private(&self.root.join(path.as_str())) {
            return Err(io::Error::other("it is skillpen's own data"));
        }
        Slot::open(&self.root, path, create)
    }

    fn is_private(&self, host: &Path) -> bool {
        self.private.iter().any(|private| host.starts_with(private))
    }

    fn walk(&self, most: u64, mut room: u64) -> Option<Entries> {
        let (mut entries, mut folders) = (Entries::new(), vec![self.root.clone()]);
        while let Some(folder) = folders.pop() {
            for found in fs::read_dir(folder).into_iter().flatten().flatten() {
                let host = found.path();
                let path = host
                    .strip_prefix(&self.root)
                    .ok()
                    .and_then(Path::to_str)
                    .and_then(WorkPath::parse)
                    .filter(|_| !self.is_private(&host));
                let Some((path, entry)) =
                    path.zip(found.metadata().ok().and_then(|metadata| entry_of(&host, &metadata)))
                else {
                    continue;
                };
                room = room.checked_sub(entry.size()).filter(|_| (entries.len() as u64) < most)?;
                folders.extend((entry == Entry::Folder).then_some(host));
                entries.insert(path, entry);
            }
        }
        Some(entries)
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
