//! A share as a copy-on-write view. Its upper layer holds exactly what the script touched.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rustix::fs::{AtFlags, FileType, Mode, Stat, chmodat, fchmod, fgetxattr, openat, statat};
use skillpen_sandbox::{Cover, View};

use crate::draft::{Basis, Draft, Edit};
use crate::host::{FOLDER, Host, describe, names_in, open_in};
use crate::node::{Node, is_folder};
use crate::share::Share;

/// No program could open a longer one.
const LONGEST_PATH: usize = 4000;
const DEEPEST: usize = 200;

struct Reader<'a> {
    share: &'a Share,
    draft: &'a mut Draft,
    host: Host,
    since: Timestamp,
    /// The covers that have not been met.
    missing: BTreeSet<&'a PathBuf>,
}

impl Share {
    pub(crate) fn as_view(&self) -> View {
        let (mut host, mut covers) = (Host::default(), BTreeMap::new());
        let above = self.covers.keys().flat_map(|path| path.ancestors().skip(1));
        for folder in above.filter(|folder| folder.starts_with(&self.root)).chain([&*self.root]) {
            covers.entry(folder).or_insert_with(|| {
                let mode = host.node(folder).filter(Node::is_folder).and_then(|node| node.mode());
                Cover::Folder { mode: mode.unwrap_or(0o755), is_opaque: false }
            });
        }
        covers.extend(self.covers.iter().map(|(path, cover)| (path.as_path(), cover.clone())));
        let relative =
            |(path, cover): (&Path, _)| Some((path.strip_prefix(&self.root).ok()?.into(), cover));
        View {
            source: self.root.clone(),
            target: self.inside.clone(),
            covers: covers.into_iter().filter_map(relative).collect(),
        }
    }

    pub(crate) fn read_view(
        &self,
        upper: BorrowedFd<'_>,
        since: Timestamp,
        draft: &mut Draft,
    ) -> io::Result<()> {
        let missing = self.covers.keys().collect();
        let mut reader = Reader { share: self, draft, host: Host::default(), since, missing };
        // It fails only for root, who needs no right to read.
        let _ = fchmod(upper, Mode::RWXU);
        reader.folder(upper, &self.root, false, 0)?;
        for path in std::mem::take(&mut reader.missing) {
            reader.note(path, None, false);
        }
        Ok(())
    }
}

impl Reader<'_> {
    /// An opaque folder was made anew, and has nothing of the host's but what it lists.
    fn folder(
        &mut self,
        folder: BorrowedFd<'_>,
        path: &Path,
        is_opaque: bool,
        depth: usize,
    ) -> io::Result<()> {
        if path.as_os_str().len() > LONGEST_PATH - 256 || depth > DEEPEST {
            return Err(io::Error::other("its folders are nested too deeply"));
        }
        let names: BTreeSet<_> = names_in(folder)?.into_iter().collect();
        for name in &names {
            self.entry(folder, name, path.join(name), is_opaque, depth)?;
        }
        if is_opaque && !self.is_hidden(path) {
            for name in self.host.children(path)?.iter().filter(|name| !names.contains(*name)) {
                self.remove(&path.join(name));
            }
        }
        Ok(())
    }

    fn entry(
        &mut self,
        folder: BorrowedFd<'_>,
        name: &OsStr,
        path: PathBuf,
        is_opaque: bool,
        depth: usize,
    ) -> io::Result<()> {
        let stat = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let node = describe(folder, name, &stat)?.node;
        let cover = self.missing.take(&path).map(|path| &self.share.covers[path]);
        // A script's results come back even if it took away the right to read them.
        let needed = if node.is_folder() { 0o500 } else { 0o400 };
        if node.mode().is_some_and(|mode| mode & needed != needed) {
            let _ = chmodat(folder, name, Mode::RWXU, AtFlags::empty());
        }
        match node {
            Node::Folder { mode } => {
                let below = openat(folder, name, FOLDER, Mode::empty())?;
                let mut value = [0];
                let is_marked = fgetxattr(&below, "user.overlay.opaque", &mut value[..]).is_ok();
                let is_opaque = is_opaque || is_marked && value == *b"y";
                let is_as_given =
                    matches!(cover, Some(Cover::Folder { mode: given, .. }) if *given == mode);
                if !is_as_given && !self.only_holds_covers(&path) {
                    self.note(&path, Some(node), false);
                }
                return self.folder(below.as_fd(), &path, is_opaque, depth + 1);
            }
            Node::File { size, mode, modified, .. } => {
                let file = || open_in(folder, name);
                if let Some(Cover::File { content, mode: given, .. }) = cover
                    && (content.len() as u64, *given) == (size, mode)
                    && has_content(file()?, content)?
                {
                    self.draft.unopened.extend((stat.st_atime == 0).then_some(path));
                    return Ok(());
                }
                if !self.draft.admit(&path, size) {
                    return Ok(());
                }
                let file = file()?;
                let was_copied_up =
                    fgetxattr(&file, "user.overlay.origin", &mut [0; 256][..]).is_ok();
                let node = Node::File { sha256: None, size, mode: mode & 0o777, modified };
                let node = self.draft.content.put(file.take(size), node)?;
                self.note(&path, Some(node), was_copied_up);
            }
            Node::Link { ref target } => {
                if cover != Some(&Cover::Link { target: target.clone() }) {
                    self.note(&path, Some(node), false);
                }
            }
            Node::Special if is_whiteout(&stat) => self.note(&path, None, false),
            Node::Special => {
                self.draft.special.push(path);
                return Ok(());
            }
        }
        self.remove_below(&path);
        Ok(())
    }

    fn remove(&mut self, path: &Path) {
        self.note(path, None, false);
        self.remove_below(path);
    }

    fn remove_below(&mut self, path: &Path) {
        // What cannot be listed stays, and so keeps the folders above it.
        for name in self.host.children(path).unwrap_or_default() {
            self.remove(&path.join(name));
        }
    }

    fn note(&mut self, path: &Path, after: Option<Node>, was_copied_up: bool) {
        let basis = match path.parent().is_some_and(|parent| self.is_hidden(parent)) {
            true => Basis::Copy(None),
            false => Basis::View { since: self.since, was_copied_up },
        };
        self.draft.edits.entry(path.to_owned()).or_insert(Edit { after, basis });
    }

    fn is_hidden(&self, path: &Path) -> bool {
        self.share.scan.unreadable.iter().any(|folder| path.starts_with(folder))
    }

    fn only_holds_covers(&mut self, folder: &Path) -> bool {
        let next = self.share.covers.range(folder.to_owned()..).next();
        next.is_some_and(|(path, _)| path.starts_with(folder))
            && !is_folder(&self.host.node(folder))
    }
}

/// How an overlay marks what was removed.
fn is_whiteout(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::CharacterDevice && stat.st_rdev == 0
}

fn has_content(file: File, content: &[u8]) -> io::Result<bool> {
    let mut found = Vec::with_capacity(content.len());
    file.take(content.len() as u64).read_to_end(&mut found)?;
    Ok(found == content)
}
