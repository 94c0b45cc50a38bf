//! What must be covered in a folder that is mounted as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::folders::{holds_builds, is_dependency_folder};
use crate::git::{self, Repository};
use crate::held::held_names;
use crate::host::Host;
use crate::pattern::any_matches;
use crate::scan::{Scan, Scanner};
use crate::{Bounds, Secrets, Selection, enclosing_project};

/// What exists in a folder, and would be held if a script changed it. All paths are real ones.
#[derive(Default)]
pub struct Held {
    pub paths: BTreeSet<PathBuf>,
    /// Their hooks and config are among the paths.
    pub git_folders: Vec<PathBuf>,
}

/// Whether a person who names this folder means the secrets and settings in it, as with `~/.aws`.
/// Nothing that can be written inside the folder makes this true.
pub fn is_given_whole(folder: &Path, secrets: &Secrets, bounds: &Bounds) -> bool {
    let project = folder.ancestors().find_map(|it| enclosing_project(it, bounds));
    folder.ends_with(".git")
        || secrets.covers(project.as_deref().unwrap_or("/".as_ref()), folder)
        || bounds.is_in_dot_folder(folder) && project.is_none()
}

/// A folder that is held itself has nothing to hold, since a person has named it.
pub fn held_in(top: &Path, bounds: &Bounds) -> Held {
    let (names, mut held) = (held_names(), Held::default());
    let project = top.parent().and_then(|above| enclosing_project(above, bounds));
    let mut above = top.ancestors().take_while(|it| Some(*it) != project.as_deref());
    // Coding agents keep work trees in their own folders.
    let is_repository = top.ends_with(".git") || top.join(".git").exists();
    if above.any(|it| any_matches(&names, it)) && !is_repository {
        return held;
    }
    let (mut found, mut ahead) = (Vec::new(), vec![(top.to_owned(), false)]);
    while let Some((folder, is_held)) = ahead.pop() {
        let is_git = folder.ends_with(".git") || git::is_git_folder(&folder);
        if is_git && !is_held {
            found.extend(git::CONFIGS.into_iter().chain(["hooks"]).map(|it| folder.join(it)));
            held.git_folders.extend(folder.ends_with(".git").then(|| folder.clone()));
        }
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let (path, name) = (entry.path(), entry.file_name());
            let Ok(kind) = entry.file_type() else { continue };
            let is_data = is_git && ["objects", "refs", "logs", "lfs"].iter().any(|it| name == *it);
            // Compiled files are many, and a new one would do the same.
            let is_built = kind.is_dir() && holds_builds(&name)
                || path.extension().is_some_and(|it| it == "pyc");
            if is_data || is_built || bounds.is_private(&path) {
                continue;
            }
            let has_dependencies = kind.is_dir() && is_dependency_folder(&path);
            let is_listed =
                has_dependencies || any_matches(&names, &path) || name == ".git" && kind.is_file();
            if kind.is_dir() && !has_dependencies {
                ahead.push((path.clone(), is_held || is_listed));
            }
            // A link in a held folder has its target loaded.
            if is_held && kind.is_symlink() || !is_held && is_listed {
                found.push(path);
            }
        }
    }
    found.extend(git::obeyed_paths(top, held.git_folders.iter()));
    let real = found.into_iter().filter_map(|path| path.canonicalize().ok());
    held.paths = real
        .filter(|it| it.starts_with(top) && it != top && !bounds.is_private(it))
        .filter(|it| it.is_file() || it.is_dir())
        .collect();
    held
}

/// The secret files below a folder, each with what may be shown of it. One whose content git has is
/// not among them: git would show it anyway, and would take its cover for a change.
pub fn withheld_in(
    folder: &Path,
    secrets: &Secrets,
    bounds: &Bounds,
) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let selection = &Selection::new(folder.to_owned(), true, bounds.clone());
    let (mut scan, tracked) = (Scan::default(), Default::default());
    Scanner { selection, secrets: Some(secrets), skipped: &[], listing: None, tracked }
        .add(folder, &mut scan);
    let nested = scan.git_folders.iter().filter_map(|it| it.parent());
    let tops: BTreeSet<_> = nested.chain([folder]).filter(|it| it.starts_with(folder)).collect();
    let mut excludes = Vec::new();
    for repository in tops.into_iter().filter_map(Repository::at) {
        if scan.secrets.iter().any(|file| file.starts_with(&repository.top)) {
            for file in repository.unchanged_among(|file| scan.secrets.contains(file)) {
                scan.secrets.remove(&file);
            }
            excludes.extend(excluding(&repository, scan.secrets.iter()));
        }
    }
    let configs = scan.git_configs.into_iter().filter_map(|path| {
        let redacted = git::redact(&Host::default().read(&path).ok()?)?;
        Some((path, Some(redacted)))
    });
    let files = scan.secrets.into_iter().filter(|path| path.starts_with(folder));
    files.map(|path| (path, None)).chain(configs).chain(excludes).collect()
}

/// Git's list of ignored files with these added, so that `git add .` stages no cover.
fn excluding<'a>(
    repository: &Repository,
    files: impl Iterator<Item = &'a PathBuf>,
) -> Option<(PathBuf, Option<Vec<u8>>)> {
    let path = Some(repository.common.join("info/exclude"))
        .filter(|it| it.starts_with(&repository.top))?;
    let mut list = Host::default().read(&path).ok()?;
    for file in files.filter_map(|file| file.strip_prefix(&repository.top).ok()) {
        list.extend(b"\n/");
        for byte in file.as_os_str().as_encoded_bytes() {
            list.extend(b"\\*?[ ".contains(byte).then_some(b'\\'));
            list.push(*byte);
        }
    }
    Some((path, Some(list)))
}

/// Git's folder, where it lies outside a work tree, as that of a linked worktree does.
pub fn git_folder_outside(top: &Path, bounds: &Bounds) -> Option<PathBuf> {
    Some(Repository::at(top)?.common).filter(|it| !it.starts_with(top) && !bounds.is_private(it))
}
