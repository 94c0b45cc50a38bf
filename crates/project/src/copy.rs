//! A share as a copy, which any driver can hold, and which can follow the host's later edits.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use skillpen_sandbox::{
    Cover, FileAttributes, Item, Kind, Listed, Sandbox, SandboxError, SandboxSpec, give_file_at,
};
use xxhash_rust::xxh3::xxh3_128;

use crate::Error;
use crate::draft::{Basis, Draft, Edit, fetch};
use crate::host::{Found, Host};
use crate::node::{Node, system_time};
use crate::scan::rights_of_root;
use crate::selection::Selection;
use crate::share::{Extent, Share};

const IN_FLIGHT: usize = 16;
/// A sandbox must not hold its caller for ever by always having more to tell.
const MOST_ROUNDS: usize = 64;
/// Any larger file is past the limit for returned files.
const LARGEST_FILE: u64 = 1 << 36;

/// What the sandbox has at a path.
pub(crate) struct Known {
    copy: Copied,
    /// What the host had there when the two last agreed.
    pub origin: Option<Found>,
    /// The host's version is to replace it.
    pub is_stale: bool,
}

#[derive(Clone, PartialEq)]
enum Copied {
    File { fingerprint: Option<u128>, mode: u32 },
    Folder { mode: u32 },
    Link { target: PathBuf },
}

impl Copied {
    fn of(cover: &Cover) -> Self {
        match cover {
            Cover::File { content, mode, .. } => {
                Self::File { fingerprint: Some(xxh3_128(content)), mode: mode & 0o777 }
            }
            Cover::Folder { mode, .. } => Self::Folder { mode: *mode },
            Cover::Link { target } => Self::Link { target: target.clone() },
        }
    }
}

impl Share {
    /// Takes the spec's items in it for copied.
    pub(crate) fn note_items(&mut self, spec: &SandboxSpec) {
        for (inside, item) in &spec.items {
            let Some(path) = self.path_on_host(inside.as_ref()) else { continue };
            let copy = match item {
                Item::File { content, executable } => Copied::File {
                    fingerprint: Some(xxh3_128(content)),
                    mode: usual_mode(*executable),
                },
                Item::Link { target } => Copied::Link { target: target.into() },
                Item::Folder | Item::Scratch => Copied::Folder { mode: 0o755 },
            };
            let folders = path.ancestors().skip(1).map(|it| (it, Copied::Folder { mode: 0o755 }));
            let all = [(&*path, copy)].into_iter().chain(folders);
            for (path, copy) in all.take_while(|(path, _)| *path != self.root) {
                self.known.insert(path.to_owned(), Known { copy, origin: None, is_stale: false });
            }
        }
    }

    pub(crate) async fn push(
        &mut self,
        sandbox: &dyn Sandbox,
        selection: &Selection,
        most_bytes: u64,
    ) -> Result<(), Error> {
        let wanted = self.wanted(selection, most_bytes)?;
        let mut host = Host::default();
        let mut outdated = Vec::new();
        for (path, known) in self.known.iter().rev() {
            let is_gone = match wanted.get(path) {
                Some(origin) => !self.is_same_kind(path, origin.as_ref(), &known.copy),
                None => known.is_stale || known.origin.is_some() && host.node(path).is_none(),
            };
            outdated.extend(is_gone.then(|| path.clone()));
        }
        for path in outdated {
            sandbox.remove(&self.inside_of(&path)).await?;
            let later = self.known.range(path.clone()..).map(|(other, _)| other);
            let within: Vec<_> =
                later.take_while(|other| other.starts_with(&path)).cloned().collect();
            within.iter().for_each(|other| drop(self.known.remove(other)));
        }
        let due = wanted.iter().filter(|(path, origin)| !self.is_current(path, origin.as_ref()));
        let gifts: Vec<_> = due.map(|(path, origin)| self.give(sandbox, path, origin)).collect();
        let given: Vec<_> = stream::iter(gifts).buffered(IN_FLIGHT).collect().await;
        // Deepest first, since a mode may forbid what is still to be done in a folder.
        for (path, known) in
            given.into_iter().rev().filter_map(Result::transpose).collect::<Result<Vec<_>, _>>()?
        {
            let (Copied::File { mode, .. } | Copied::Folder { mode }) = known.copy else {
                self.known.insert(path, known);
                continue;
            };
            let is_usual = mode == usual_mode(mode & 0o100 != 0);
            if self.known.insert(path.clone(), known).is_some() || !is_usual {
                sandbox.set_mode(&self.inside_of(&path), mode).await?;
            }
        }
        Ok(())
    }

    /// Each path that the copy is to have, with what the host has there.
    pub(crate) fn wanted(
        &self,
        selection: &Selection,
        most: u64,
    ) -> Result<BTreeMap<PathBuf, Option<Found>>, Error> {
        let (mut host, mut wanted, mut bytes) = (Host::default(), BTreeMap::new(), 0);
        let listed: BTreeSet<_> = self.scan.entries.iter().chain(self.covers.keys()).collect();
        // A new file that is named needs its folders too.
        let named = selection.named.iter().filter(|_| self.extent == Extent::Named);
        let above = listed.iter().copied().chain(named).flat_map(|path| path.ancestors().skip(1));
        let above: BTreeSet<_> = above.map(Path::to_owned).collect();
        for path in listed.iter().copied().chain(&above) {
            let is_taken = self.is_foreign(path) || self.leads_to_foreign(path);
            if *path == self.root || !path.starts_with(&self.root) || is_taken {
                continue;
            }
            let unreadable = |source| Error::Unreadable { path: path.clone(), source };
            let origin = match self.extent {
                Extent::Lent => None,
                _ => host.look(path).map_err(unreadable)?,
            };
            let is_lent =
                self.covers.range(path.clone()..).next().is_some_and(|it| it.0.starts_with(path));
            match origin.as_ref().map(|found| &found.node) {
                None | Some(Node::Special) if !is_lent => continue,
                Some(node) if !listed.contains(path) && !node.is_folder() => continue,
                node => bytes += node.and_then(Node::size).unwrap_or(0),
            }
            if bytes > most {
                return Err(Error::TooLarge { folder: self.root.clone(), most });
            }
            wanted.insert(path.clone(), origin);
        }
        Ok(wanted)
    }

    fn is_same_kind(&self, path: &Path, origin: Option<&Found>, copy: &Copied) -> bool {
        let is_kept = self.is_current(path, origin);
        match (self.covers.get(path), origin.map(|found| &found.node), copy) {
            // A file that cannot be written to has to go first.
            (Some(Cover::File { .. }), _, Copied::File { mode, .. })
            | (None, Some(Node::File { .. }), Copied::File { mode, .. }) => {
                is_kept || mode & 0o200 != 0
            }
            (Some(Cover::Folder { .. }), _, Copied::Folder { .. })
            | (None, None | Some(Node::Folder { .. }), Copied::Folder { .. }) => true,
            _ => is_kept,
        }
    }

    fn is_current(&self, path: &Path, origin: Option<&Found>) -> bool {
        let Some(known) = self.known.get(path).filter(|known| !known.is_stale) else {
            return false;
        };
        match (self.covers.get(path), &known.origin, origin) {
            (Some(cover), ..) => known.copy == Copied::of(cover),
            (None, Some(then), Some(now)) => then.is_still(now),
            (None, then, now) => then.is_none() && now.is_none(),
        }
    }

    /// Leaves the mode to the caller. `None` if the file has just gone.
    async fn give(
        &self,
        sandbox: &dyn Sandbox,
        path: &Path,
        origin: &Option<Found>,
    ) -> Result<Option<(PathBuf, Known)>, Error> {
        let inside = self.inside_of(path);
        let attributes = |mode: u32, modified| FileAttributes {
            executable: mode & 0o100 != 0,
            modified: Some(modified),
        };
        let copy = match (self.covers.get(path), origin.as_ref().map(|found| &found.node)) {
            (Some(cover @ Cover::File { content, mode, modified }), _) => {
                sandbox
                    .write_file(&inside, attributes(*mode, *modified), &mut &content[..])
                    .await?;
                Copied::of(cover)
            }
            (Some(Cover::Link { target }), _) | (None, Some(Node::Link { target })) => {
                sandbox.make_link(&inside, target).await?;
                Copied::Link { target: target.clone() }
            }
            (None, Some(&Node::File { mode, modified, .. })) => {
                let file = match Host::default().open(path) {
                    Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
                    opened => {
                        opened.map_err(|source| Error::Unreadable { path: path.into(), source })?
                    }
                };
                let attributes = attributes(mode, system_time(modified));
                let fingerprint =
                    give_file_at(sandbox, &inside, attributes, file).await?.fingerprint;
                Copied::File { fingerprint, mode: mode & 0o777 }
            }
            (_, node) => {
                sandbox.make_folder(&inside).await?;
                Copied::Folder {
                    mode: node.and_then(Node::mode).unwrap_or(0o755) | rights_of_root(),
                }
            }
        };
        Ok(Some((path.to_owned(), Known { copy, origin: origin.clone(), is_stale: false })))
    }

    /// Nothing that the sandbox says is taken on trust.
    pub(crate) async fn pull(
        &mut self,
        sandbox: &dyn Sandbox,
        selection: &Selection,
        is_live: bool,
        draft: &mut Draft,
    ) -> Result<(), SandboxError> {
        let (present, gone) = self.survey(sandbox, draft).await?;
        let (content, mut fetches) = (draft.content.clone(), Vec::new());
        for (path, (listed, fingerprint)) in present {
            let is_unnamed = self.extent == Extent::OnlyNamed && !selection.is_given(&path);
            let mode = listed.mode & 0o777;
            let copy = match &listed.kind {
                _ if is_unnamed || self.is_foreign(&path) => continue,
                Kind::Folder if self.leads_to_foreign(&path) => continue,
                Kind::Folder => Copied::Folder { mode },
                Kind::File { .. } => Copied::File { fingerprint, mode },
                Kind::Link { target } => Copied::Link { target: target.into() },
                Kind::Special => {
                    draft.special.push(path);
                    continue;
                }
            };
            let node = node_of(listed);
            if self.known.get(&path).is_none_or(|known| known.copy != copy)
                && draft.admit(&path, node.size().unwrap_or(0))
            {
                let (inside, content) = (self.inside_of(&path), &content);
                fetches.push(async move {
                    let node = match node {
                        Node::File { .. } => fetch(content, sandbox, &inside, node).await,
                        other => Ok(other),
                    };
                    (path, copy, node)
                });
            }
        }
        for path in gone {
            if let Some(known) = self.known.remove(&path) {
                draft.edits.insert(path, Edit { after: None, basis: Basis::Copy(known.origin) });
            }
        }
        let mut fetched = stream::iter(fetches).buffered(IN_FLIGHT);
        while let Some((path, copy, node)) = fetched.next().await {
            let origin = self.known.get(&path).and_then(|known| known.origin.clone());
            match node {
                // A process is changing it, so the next survey tells of it again.
                Err(SandboxError::Failed(_)) if is_live => {}
                Err(SandboxError::Failed(reason)) => draft.gaps.push(reason),
                node => {
                    let edit = Edit { after: Some(node?), basis: Basis::Copy(origin.clone()) };
                    draft.edits.insert(path.clone(), edit);
                    self.known.insert(path, Known { copy, origin, is_stale: false });
                }
            }
        }
        Ok(())
    }

    /// What may have changed, and what has gone.
    async fn survey(
        &mut self,
        sandbox: &dyn Sandbox,
        draft: &mut Draft,
    ) -> Result<(BTreeMap<PathBuf, (Listed, Option<u128>)>, Vec<PathBuf>), SandboxError> {
        let (mut present, mut gone) = (BTreeMap::new(), Vec::new());
        for _ in 0..MOST_ROUNDS {
            let survey = sandbox.survey(&self.inside.to_string_lossy(), LARGEST_FILE).await?;
            let paths =
                survey.present.into_iter().map(|it| Some((below(&self.root, &it.0.path)?, it)));
            present.extend(paths.flatten());
            gone.extend(survey.gone.iter().filter_map(|path| below(&self.root, path)));
            if survey.has_gaps {
                draft.gaps.push("its folders are nested too deeply".into());
                return Ok((present, Vec::new()));
            }
            if !survey.has_more {
                // The first survey tells of everything, and so of no deletion.
                if !std::mem::replace(&mut self.is_surveyed, true) {
                    gone = self
                        .known
                        .keys()
                        .filter(|path| !present.contains_key(*path))
                        .cloned()
                        .collect();
                }
                return Ok((present, gone));
            }
        }
        Err(SandboxError::Failed("the script made too many files".into()))
    }

    fn inside_of(&self, path: &Path) -> PathBuf {
        self.path_inside(path).expect("a share knows only of paths below its root")
    }
}

/// `None` unless every step of a path that a sandbox named leads down.
pub(crate) fn below(folder: &Path, claimed: &[u8]) -> Option<PathBuf> {
    let steps = Path::new(OsStr::from_bytes(claimed)).components();
    let is_plain = !claimed.is_empty()
        && !claimed.contains(&0)
        && steps.clone().all(|step| matches!(step, Component::Normal(_)));
    is_plain.then(|| folder.components().chain(steps).collect())
}

pub(crate) fn node_of(Listed { kind, mode, modified, .. }: Listed) -> Node {
    let mode = mode & 0o777;
    match kind {
        Kind::File { size, .. } => {
            let modified = modified.and_then(|time| time.try_into().ok());
            Node::File {
                sha256: None,
                size,
                mode,
                modified: modified.unwrap_or_else(Timestamp::now),
            }
        }
        Kind::Folder => Node::Folder { mode },
        Kind::Link { target } => Node::Link { target: target.into() },
        Kind::Special => Node::Special,
    }
}

/// What a sandbox gives a new file, or a new folder if `executable`.
fn usual_mode(executable: bool) -> u32 {
    if executable { 0o755 } else { 0o644 }
}
