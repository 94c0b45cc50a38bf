//! One folder of the host, as a sandbox has it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use skillpen_sandbox::{Cover, SandboxSpec};

use crate::copy::Known;
use crate::scan::Scan;

pub struct Share {
    pub root: PathBuf,
    pub inside: PathBuf,
    pub(crate) extent: Extent,
    /// What the caller has the script see, by host path.
    pub(crate) lent: BTreeMap<PathBuf, Cover>,
    /// Those, and what stands in for secrets.
    pub(crate) covers: BTreeMap<PathBuf, Cover>,
    pub(crate) scan: Scan,
    /// What else the sandbox has in it, by the path that it would have on the host.
    pub(crate) foreign: BTreeSet<PathBuf>,
    /// Its position among the spec's views. Without one it is a copy.
    pub(crate) view: Option<usize>,
    pub(crate) known: BTreeMap<PathBuf, Known>,
    /// Whether the sandbox has told of its files before.
    pub(crate) is_surveyed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    Whole,
    /// What the selection names in it.
    Named,
    /// What `--file` names, in a folder whose other files are the sandbox's own affair.
    OnlyNamed,
    /// All of a folder of skillpen's own, in which nothing is secret.
    Own,
    /// What is lent, and nothing of the host's.
    Lent,
}

impl Share {
    pub fn whole(root: PathBuf, inside: PathBuf) -> Self {
        Self::new(root, inside, Extent::Whole)
    }

    pub fn named(root: PathBuf, inside: PathBuf) -> Self {
        let extent = if inside == Path::new("/tmp") { Extent::OnlyNamed } else { Extent::Named };
        Self::new(root, inside, extent)
    }

    /// The folder need not exist yet.
    pub fn own(root: PathBuf, inside: PathBuf) -> Self {
        Self::new(root, inside, Extent::Own)
    }

    /// For a folder that the spec's items fill.
    pub fn of_items(root: PathBuf, inside: PathBuf) -> Self {
        Self::new(root, inside, Extent::Lent)
    }

    fn new(root: PathBuf, inside: PathBuf, extent: Extent) -> Self {
        Self {
            root,
            inside,
            extent,
            lent: BTreeMap::new(),
            covers: BTreeMap::new(),
            scan: Scan::default(),
            foreign: BTreeSet::new(),
            view: None,
            known: BTreeMap::new(),
            is_surveyed: false,
        }
    }

    /// Shows something that the host does not have there. It comes back only if it is changed.
    pub fn lend(&mut self, path: PathBuf, cover: Cover) {
        self.lent.insert(path, cover);
    }

    pub fn retain_lent(&mut self, is_kept: impl Fn(&Path) -> bool) {
        self.lent.retain(|path, _| is_kept(path));
    }

    pub fn path_inside(&self, path: &Path) -> Option<PathBuf> {
        Some(self.inside.iter().chain(path.strip_prefix(&self.root).ok()?).collect())
    }

    pub(crate) fn path_on_host(&self, inside: &Path) -> Option<PathBuf> {
        Some(self.root.iter().chain(inside.strip_prefix(&self.inside).ok()?).collect())
    }

    /// Notes what the spec puts in it. `others` are the places of the other shares.
    pub(crate) fn find_foreign(&mut self, spec: &SandboxSpec, others: &[PathBuf]) {
        let items = spec.items.iter().filter(|_| self.extent != Extent::Lent);
        let mounts = spec.mounts.iter().map(|mount| mount.target.as_path());
        let places = items.map(|(path, _)| Path::new(path)).chain(mounts);
        let places = places.chain(others.iter().map(PathBuf::as_path));
        let below = places.filter_map(|place| self.path_on_host(place));
        self.foreign = below.filter(|path| *path != self.root).collect();
    }

    pub(crate) fn is_foreign(&self, path: &Path) -> bool {
        !self.foreign.is_empty() && path.ancestors().any(|above| self.foreign.contains(above))
    }

    /// Whether a folder is there only to hold something foreign.
    pub(crate) fn leads_to_foreign(&self, folder: &Path) -> bool {
        let next = self.foreign.range(folder.to_owned()..).next();
        next.is_some_and(|foreign| foreign.starts_with(folder))
    }
}
