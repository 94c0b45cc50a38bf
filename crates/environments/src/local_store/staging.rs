//! The folder of an install under way. Strangers' code may have written in it.

use std::collections::HashMap;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::{ABOUT, About, LocalStore, children};

/// The installers' own files. It is in the root so that they can link from their caches.
const WORK: &str = ".work";
const LARGEST_TEXT: u64 = 64 << 20;

/// Removed when dropped. One whose process was killed goes at the next install or `gc`.
pub(crate) struct Staging {
    folder: PathBuf,
    _claim: File,
}

impl LocalStore {
    pub fn staging(&self) -> io::Result<Staging> {
        let parent = self.folder("staging")?;
        // Keeps a sweep from seeing the new folder before it is claimed.
        let creating = File::open(&parent)?;
        creating.lock_shared()?;
        let folder = tempfile::Builder::new().prefix("install").tempdir_in(parent)?.keep();
        let claim = File::open(&folder)?;
        claim.lock()?;
        let staging = Staging { folder, _claim: claim };
        fs::create_dir(staging.draft())?;
        make_open_folder(&staging.root())?;
        make_open_folder(&staging.work())?;
        Ok(staging)
    }

    /// Takes a folder out of sight at once, and then removes it. Returns the space that this frees.
    pub(super) fn discard(&self, folder: &Path) -> io::Result<u64> {
        let bin = self.staging()?;
        let discarded = bin.folder.join("discarded");
        match fs::rename(folder, &discarded) {
            // Another `gc` came first.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(0),
            renamed => renamed.map(|()| size_of_tree(&discarded)),
        }
    }

    /// Removes what killed installs left, and returns its size.
    pub fn sweep(&self) -> u64 {
        let parent = self.top.join("staging");
        let claim = |folder: PathBuf| {
            let claim = File::open(&folder).ok()?;
            claim.try_lock().ok().map(|()| Staging { folder, _claim: claim })
        };
        let abandoned: Vec<_> = match File::open(&parent) {
            Ok(sweeping) if sweeping.lock().is_ok() => {
                children(&parent).filter_map(claim).collect()
            }
            _ => Vec::new(),
        };
        abandoned.into_iter().map(|staging| size_of_tree(&staging.folder)).sum()
    }
}

impl Staging {
    pub fn draft(&self) -> PathBuf {
        self.folder.join("draft")
    }

    pub fn root(&self) -> PathBuf {
        self.draft().join("root")
    }

    /// The lock and the description of a draft that was unpacked whole.
    pub fn read_metadata(&self) -> io::Result<(String, About)> {
        let about = serde_json::from_str(&Self::read(&self.draft().join(ABOUT))?)?;
        Ok((Self::read(&self.draft().join("lock"))?, about))
    }

    pub fn work(&self) -> PathBuf {
        self.root().join(WORK)
    }

    /// The work folder, for a sandbox that has the root at `inside`.
    pub fn work_inside(inside: &str) -> String {
        format!("{inside}/{WORK}")
    }

    pub fn make_work_folder(&self, name: &str) -> io::Result<PathBuf> {
        let folder = self.work().join(name);
        make_open_folder(&folder).map(|()| folder)
    }

    pub fn clear_work(&self) -> io::Result<()> {
        if self.work().symlink_metadata().is_ok() { remove_tree(&self.work()) } else { Ok(()) }
    }

    /// Where wheels wait to be stored along with the draft. No sandbox sees it.
    pub fn new_wheels(&self) -> PathBuf {
        self.folder.join("wheels")
    }

    /// Writes a file that a sandbox may rewrite.
    pub fn write(path: &Path, text: &str) -> io::Result<()> {
        fs::write(path, text)?;
        fs::set_permissions(path, Permissions::from_mode(0o666))
    }

    /// Reads a file that a sandbox wrote.
    pub fn read(path: &Path) -> io::Result<String> {
        let flags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).bits() as i32;
        let file = File::options().read(true).custom_flags(flags).open(path)?;
        io::read_to_string(file.take(LARGEST_TEXT))
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // What cannot be removed now is tried again by the next sweep.
        let _ = remove_tree(&self.folder);
    }
}

/// Under root, a sandbox writes as another user.
fn make_open_folder(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(0o777))
}

/// Visits a folder before its contents, and follows no link.
fn walk(top: &Path, mut visit: impl FnMut(&Path, &Metadata)) {
    let mut ahead = vec![top.to_owned()];
    while let Some(path) = ahead.pop() {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        visit(&path, &metadata);
        if metadata.is_dir() {
            ahead.extend(children(&path));
        }
    }
}

/// The space that removing it would free. A file that also has a name elsewhere counts for nothing.
pub(crate) fn size_of_tree(top: &Path) -> u64 {
    let (mut bytes, mut names_seen) = (0, HashMap::new());
    walk(top, |_, metadata| {
        if !metadata.is_dir() && metadata.nlink() > 1 {
            let seen = names_seen.entry(metadata.ino()).or_insert(0);
            *seen += 1;
            if *seen < metadata.nlink() {
                return;
            }
        }
        bytes += metadata.blocks().max(1) * 512;
    });
    bytes
}

/// Undoes a strict umask, which would shut out a sandbox that runs as another user.
pub(crate) fn open_to_all(top: &Path) {
    walk(top, |path, metadata| {
        let mode = metadata.mode() & 0o777;
        let open = mode | if mode & 0o100 == 0 { 0o444 } else { 0o555 };
        if open != mode && !metadata.is_symlink() {
            let _ = fs::set_permissions(path, Permissions::from_mode(open));
        }
    });
}

pub(crate) fn remove_tree(top: &Path) -> io::Result<()> {
    walk(top, |path, metadata| {
        if metadata.is_dir() && metadata.mode() & 0o700 != 0o700 {
            let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
        }
    });
    fs::remove_dir_all(top)
}
