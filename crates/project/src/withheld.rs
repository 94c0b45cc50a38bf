//! What must be covered in a folder that is mounted as it is.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::git::{self, Repository};
use crate::host::Host;
use crate::scan::{Scan, Scanner};
use crate::{Bounds, Secrets, Selection};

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
    let repository = Repository::at(folder).filter(|_| !scan.secrets.is_empty());
    if let Some(repository) = &repository {
        for file in repository.unchanged_among(|file| scan.secrets.contains(file)) {
            scan.secrets.remove(&file);
        }
    }
    let excludes = repository.and_then(|it| excluding(&it, scan.secrets.iter()));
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

/// The real path of the folder that has a work tree's hooks and config.
pub fn git_folder(top: &Path) -> Option<PathBuf> {
    Some(Repository::at(top)?.common)
}

/// Git's folder, where it lies outside a work tree, as that of a linked worktree does.
pub fn git_folder_outside(top: &Path, bounds: &Bounds) -> Option<PathBuf> {
    git_folder(top).filter(|it| !it.starts_with(top) && !bounds.is_private(it))
}
