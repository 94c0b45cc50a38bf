//! A folder or a zip that holds one skill or many.

mod archive;
mod discover;
mod folder;
mod gather;
mod linked;
mod secrets;
mod shared;
mod tree;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rayon::prelude::*;

use self::archive::Archive;
use self::discover::{Candidate, Discovery, discover, is_skill};
use self::folder::Folder;
use self::linked::Linked;
pub use self::secrets::HoldsSecret;
pub use self::shared::IsSecret;
use self::shared::{Boundary, Modules, Private};
use self::tree::{Destination, Node, Tree, follow};
use crate::package::{Purpose, SKILL_FILE, skill_file};
use crate::path::{join, split};
use crate::{File, Finding, Package, PackageLimits, PackagePath, Refusal};

/// Folders in which a SKILL.md is plainly a sample, and no skill.
const SAMPLE_FOLDERS: [&str; 9] = [
    "assets",
    "references",
    "scripts",
    "examples",
    "samples",
    "templates",
    "tests",
    "fixtures",
    "evals",
];

pub struct Source {
    tree: Box<dyn Tree>,
    name: String,
    /// Its real path, if it is a folder.
    folder: Option<PathBuf>,
    limits: PackageLimits,
    linked: Linked,
    /// Set if this machine's user gave it. It may then be read where it leads, and with what is around it.
    is_secret: Option<Box<IsSecret>>,
    /// Set if its skills are read to be handed to others, and not to run where they lie.
    holds_secret: Option<Box<HoldsSecret>>,
    modules: OnceLock<Modules>,
}

/// What became of everything in a source, by its path there. The top is `.`.
pub struct Reading<T> {
    pub skills: Vec<(String, Result<T, Refusal>)>,
    /// Zips that lie in the source and were not opened.
    pub archives: Vec<String>,
}

impl Source {
    /// Nothing outside of it is read.
    pub fn open(path: &Path, limits: PackageLimits) -> Result<Self, Refusal> {
        let unreadable = |error| {
            Refusal::new(
                format!("it cannot be read: {error}"),
                "Give a skill's folder, or a .zip or .skill file of it.",
            )
        };
        let is_skill_file =
            skill_file(path.file_name().and_then(OsStr::to_str)).is_some() && !path.is_dir();
        let path = if is_skill_file { &path.with_file_name(".") } else { path };
        let real = fs::canonicalize(path).map_err(unreadable)?;
        let is_folder = real.is_dir();
        let name = if is_folder { path.file_name().or(real.file_name()) } else { path.file_stem() };
        let name = name.unwrap_or_default().to_string_lossy().into_owned();
        let tree: Box<dyn Tree> = match () {
            () if is_folder => Box::new(Folder(real.clone())),
            () if real.is_file() => {
                Box::new(Archive::open(fs::File::open(&real).map_err(unreadable)?)?)
            }
            () => {
                return Err(unreadable(std::io::Error::other("it is neither a folder nor a file")));
            }
        };
        let linked = Linked::within(limits);
        let folder = is_folder.then_some(real);
        Ok(Self {
            tree,
            name,
            folder,
            limits,
            linked,
            is_secret: None,
            holds_secret: None,
            modules: OnceLock::new(),
        })
    }

    /// For a path that this machine's user gave. Installers fill such a folder with links to skills
    /// elsewhere, and each of those is then read as a source of its own. A skill that is the whole
    /// source may take shared files from its plugin, or code from the skills beside it.
    pub fn open_own(
        path: &Path,
        limits: PackageLimits,
        is_secret: Box<IsSecret>,
    ) -> Result<Self, Refusal> {
        Ok(Self { is_secret: Some(is_secret), ..Self::open(path, limits)? })
    }

    /// Leaves out the secret files that git ignores, and warns of the others.
    pub fn for_storing(self, holds_secret: Box<HoldsSecret>) -> Self {
        Self { holds_secret: Some(holds_secret), ..self }
    }

    /// The skill in one folder, if that is a skill's. The top is the empty string.
    pub fn skill_at(&self, folder: &str) -> Option<Result<Package, Refusal>> {
        self.at(folder, Purpose::Listing)
    }

    /// As [`Self::skill_at`], but its SKILL.md need not have a header.
    pub fn runnable_at(&self, folder: &str) -> Option<Result<Package, Refusal>> {
        self.at(folder, Purpose::Running)
    }

    fn at(&self, folder: &str, purpose: Purpose) -> Option<Result<Package, Refusal>> {
        let path = match follow(self.tree.as_ref(), folder) {
            Destination::Inside(real, Node::Folder) if is_skill(&self.tree.list(&real).ok()?) => {
                real
            }
            _ => self.linked_skill(folder).map(|_| folder.to_owned())?,
        };
        Some(self.load(&path, &self.linked, purpose))
    }

    /// The skill outside that this path is a link to, if such links are followed.
    fn linked_skill(&self, path: &str) -> Option<Folder> {
        let tree = self.tree.as_ref();
        let is_link_out = self.is_secret.is_some()
            && matches!(follow(tree, split(path).0), Destination::Inside(..))
            && matches!(tree.node(path), Some(Node::Link(_)))
            && matches!(follow(tree, path), Destination::Outside);
        is_link_out.then(|| tree.skill_behind(path).map(Folder))?
    }

    /// All of a source whose top has no SKILL.md, such as a plugin with scripts of its own.
    pub fn as_one_skill(&self, name: &str) -> Result<Package, Refusal> {
        let (mut files, _) = gather::gather(self.tree.as_ref(), "", self.limits, &self.linked)?;
        let header =
            format!("---\nname: {}\ndescription: Shared code.\n---\n", serde_json::json!(name));
        let file = File { content: header.into(), executable: false };
        files.extend(PackagePath::parse(SKILL_FILE).map(|path| (path, file)));
        Package::new(files, Some(&self.name), name)
    }

    /// The outermost folders that have a SKILL.md. No file is read.
    pub fn skill_folders(&self) -> Vec<String> {
        self.discover().candidates.into_iter().map(|candidate| candidate.path).collect()
    }

    /// Reads every skill, several at a time, and keeps only what `keep` makes of each.
    pub fn read_all<T: Send>(&self, keep: impl Fn(&str, Package) -> T + Sync) -> Reading<T> {
        let found = self.discover();
        let mut skills = self.read_each(&found.candidates.iter().collect::<Vec<_>>(), &keep);
        skills.extend(
            found
                .refused
                .into_iter()
                .map(|(path, refusal)| (shown(&path).to_owned(), Err(refusal))),
        );
        Reading { skills, archives: found.archives }
    }

    fn discover(&self) -> Discovery {
        let mut found = discover(self.tree.as_ref());
        let links = found.refused.extract_if(.., |(path, _)| self.linked_skill(path).is_some());
        found.candidates.extend(links.map(|(path, _)| Candidate { path, nested: Vec::new() }));
        found
    }

    /// Skills that have links share one budget. They wait for the others and are then read in
    /// order, so that which of them load does not depend on timing.
    fn read_each<T: Send>(
        &self,
        candidates: &[&Candidate],
        keep: &(impl Fn(&str, Package) -> T + Sync),
    ) -> Vec<(String, Result<T, Refusal>)> {
        let without_links = in_parallel(candidates, |candidate| {
            let none = Linked::none();
            let loaded = self.load(&candidate.path, &none, Purpose::Listing);
            (!none.is_spent()).then(|| kept(candidate, loaded, keep))
        });
        let mut skills = Vec::new();
        for (candidate, read) in candidates.iter().zip(without_links) {
            let (skill, separate) = read.unwrap_or_else(|| {
                kept(candidate, self.load(&candidate.path, &self.linked, Purpose::Listing), keep)
            });
            skills.push((shown(&candidate.path).to_owned(), skill));
            skills.extend(self.read_each(&separate, keep));
        }
        skills
    }

    fn load(&self, path: &str, linked: &Linked, purpose: Purpose) -> Result<Package, Refusal> {
        if crate::is_budget_spent() {
            return Err(Refusal::new("it was not read", "Send fewer skills at a time."));
        }
        let outside = self.linked_skill(path);
        let (mut files, mut findings) = match &outside {
            Some(outside) => gather::gather(outside, "", self.limits, linked)?,
            None => gather::gather(self.tree.as_ref(), path, self.limits, linked)?,
        };
        if let Some(holds_secret) = self.holds_secret.as_deref() {
            findings.extend(match (&self.folder, self.is_secret.as_deref()) {
                (Some(top), Some(is_secret)) => {
                    let (skill, top) =
                        outside.as_ref().map_or((top.join(path), top), |it| (it.0.clone(), &it.0));
                    secrets::drop_from_folder(&mut files, &skill, top, is_secret)
                }
                _ => secrets::drop_from_source(&mut files, self, path, holds_secret),
            });
        }
        let folder = if path.is_empty() {
            self.folder.as_ref().map(|_| self.name.as_str())
        } else {
            Some(split(path).1)
        };
        let mut package = Package::made_for(purpose, files, folder, &self.name)?;
        package.findings.extend(findings);
        let own = self.folder.as_ref().filter(|_| self.is_secret.is_some() && path.is_empty());
        if let Some(real) = outside.as_ref().map(|folder| &folder.0).or(own) {
            self.add_from_around(&mut package, real, linked);
        } else if !path.is_empty() {
            let is_mixed = self.folder.as_deref().is_some_and(|it| !shared::is_one_authors(it));
            let private = self.folder.as_deref().and_then(|top| self.private(top));
            let boundary = Boundary::within(self.tree.as_ref(), path, is_mixed);
            shared::add(&mut package, &boundary, private, &self.modules, self.limits, linked);
        }
        Ok(package)
    }

    fn private(&self, top: &Path) -> Option<Private<'_>> {
        Some(Private::new(top, self.is_secret.as_deref()?))
    }

    fn add_from_around(&self, package: &mut Package, real: &Path, linked: &Linked) -> Option<()> {
        let (top, is_mixed) = shared::around(real)?;
        let (skill, tree) = (real.strip_prefix(&top).ok()?.to_str()?, Folder(top));
        let boundary = Boundary::within(&tree, skill, is_mixed);
        shared::add(
            package,
            &boundary,
            self.private(&tree.0),
            &OnceLock::new(),
            self.limits,
            linked,
        );
        Some(())
    }
}

fn in_parallel<'a, T: Send>(
    candidates: &[&'a Candidate],
    read: impl Fn(&'a Candidate) -> T + Sync,
) -> Vec<T> {
    // Each thread holds one whole skill, so their number bounds the memory.
    const MOST_THREADS: usize = 4;
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let pool = (candidates.len() > 1 && !crate::budget::has_budget())
        .then(|| rayon::ThreadPoolBuilder::new().num_threads(threads).build().ok());
    match pool.flatten() {
        Some(pool) => pool.install(|| candidates.par_iter().map(|one| read(one)).collect()),
        None => candidates.iter().map(|one| read(one)).collect(),
    }
}

/// What `keep` makes of a skill, and the skills in its folder that count as separate ones.
fn kept<'a, T>(
    outer: &'a Candidate,
    mut loaded: Result<Package, Refusal>,
    keep: &impl Fn(&str, Package) -> T,
) -> (Result<T, Refusal>, Vec<&'a Candidate>) {
    let mut separate = Vec::new();
    for nested in &outer.nested {
        let path = nested.path[outer.path.len()..].trim_start_matches('/');
        match &mut loaded {
            Ok(_) if path.split('/').any(|part| SAMPLE_FOLDERS.contains(&part)) => {}
            Ok(package) if !split(path).0.split('/').any(|part| part == "skills") => {
                let message =
                    "this lies inside another skill, so it counts as one of that skill's files";
                let fix = "To use it alone, give its folder as the source.";
                package.findings.push(
                    Finding::note("nested-skill", message, fix).in_file(join(path, "SKILL.md")),
                );
            }
            // Either it is in a `skills` folder, or a refused skill would hide it.
            _ => separate.push(nested),
        }
    }
    (loaded.map(|package| keep(shown(&outer.path), package)), separate)
}

fn shown(path: &str) -> &str {
    if path.is_empty() { "." } else { path }
}
