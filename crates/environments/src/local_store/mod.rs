//! This machine's environments. One is either whole in `ready`, or not there at all.
//!
//! - `ready/<key>/` holds `root`, which sandboxes see, `lock` and `about.json`.
//! - `recipes/<id>` says which environment a recipe led to.
//! - `uses/<owner>/<script>` says which ones a script last ran with.
//! - `wheels/<key>/` holds one unpacked wheel, whose files environments share.
//! - `recent/` says which Python releases were lately the newest.
//! - `staging/` holds installs under way, and `turns/` the locks that order them.

mod collect;
mod recent;
mod staging;
mod uses;
mod wheels;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skillpen_sandbox::{Mount, MountKind};
use skillpen_skill::Version;

pub use self::collect::{Collected, Freed};
pub(crate) use self::staging::{Staging, open_to_all, remove_tree, size_of_tree};
pub use self::uses::User;
use crate::recipe::Recipe;

const FORMAT: &str = "v1";
const ABOUT: &str = "about.json";

#[derive(Clone)]
pub(crate) struct LocalStore {
    top: PathBuf,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct About {
    /// What it holds, for people.
    pub label: String,
    /// The environment of its interpreter, unless that is the host's.
    pub base: Option<String>,
    pub python: Option<Version>,
    /// The keys of the wheels that it shares.
    #[serde(default)]
    pub wheels: Vec<String>,
    /// The Python packages that its interpreter brings.
    #[serde(default)]
    pub from_conda: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub recipe: Recipe,
    pub key: String,
    /// Specs that could not be had, and that the script did not seem to need.
    pub left_out: Vec<String>,
}

/// While this is held, `gc` leaves the environment alone.
#[derive(Debug)]
pub(crate) struct Environment {
    pub key: String,
    pub about: About,
    pub root: PathBuf,
    _lease: File,
}

pub(crate) fn inside(key: &str) -> String {
    format!("/env/{key}")
}

impl Environment {
    pub fn inside(&self) -> String {
        inside(&self.key)
    }

    pub fn lock(&self) -> io::Result<String> {
        fs::read_to_string(self.root.with_file_name("lock"))
    }

    pub fn mount(&self) -> Mount {
        Mount {
            source: self.root.clone(),
            target: self.inside().into(),
            writable: false,
            kind: MountKind::Fixed,
        }
    }
}

impl LocalStore {
    pub fn new(folder: &Path) -> Self {
        Self { top: folder.join(FORMAT) }
    }

    pub fn open(&self, key: &str) -> Option<Arc<Environment>> {
        let folder = self.top.join("ready").join(key);
        let lease = File::open(folder.join(ABOUT)).ok()?;
        lease.lock_shared().ok()?;
        // By name again, since `gc` may have taken it away before the lock was ours.
        let about = read_json(&folder.join(ABOUT))?;
        Some(Arc::new(Environment {
            key: key.into(),
            about,
            root: folder.join("root"),
            _lease: lease,
        }))
    }

    pub fn entry(&self, recipe: &Recipe) -> Option<Entry> {
        read_json(&self.top.join("recipes").join(recipe.id()))
    }

    pub fn forget(&self, recipe: &Recipe) -> io::Result<()> {
        match fs::remove_file(self.top.join("recipes").join(recipe.id())) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    pub fn remember(&self, entry: &Entry) -> io::Result<()> {
        write_json(&self.folder("recipes")?, &entry.recipe.id(), entry)
    }

    /// Waits until no other process or task has the turn of this name.
    pub async fn turn(&self, name: &str, on_wait: impl FnOnce()) -> io::Result<File> {
        let file = File::create(self.folder("turns")?.join(name))?;
        let mut on_wait = Some(on_wait);
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) => on_wait.take().into_iter().for_each(|say| say()),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// The caller holds the key's turn.
    pub fn publish(
        &self,
        staging: Staging,
        key: &str,
        lock: &str,
        about: About,
    ) -> io::Result<Arc<Environment>> {
        let draft = staging.draft();
        fs::write(draft.join("lock"), lock)?;
        fs::write(draft.join(ABOUT), serde_json::to_vec(&about)?)?;
        let lease = File::open(draft.join(ABOUT))?;
        lease.lock_shared()?;
        // Otherwise a power cut could leave the new name on files that are still empty.
        #[cfg(target_os = "linux")]
        rustix::fs::syncfs(&lease)?;
        self.keep_wheels(&staging)?;
        let folder = self.folder("ready")?.join(key);
        if folder.exists() {
            // It has lost its `about.json`, or it would have been opened.
            self.discard(&folder)?;
        }
        fs::rename(draft, &folder)?;
        Ok(Arc::new(Environment {
            key: key.into(),
            about,
            root: folder.join("root"),
            _lease: lease,
        }))
    }

    /// Each environment's description and folder.
    fn all_ready(&self) -> Vec<(About, PathBuf)> {
        let folders = children(&self.top.join("ready"));
        folders.map(|folder| (read_json(&folder.join(ABOUT)).unwrap_or_default(), folder)).collect()
    }

    /// Private, because what lies below is open to all so that a sandbox's user can use it.
    fn folder(&self, name: &str) -> io::Result<PathBuf> {
        let folder = self.top.join(name);
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        Ok(folder)
    }
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

fn write_json(folder: &Path, name: &str, value: &impl Serialize) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&serde_json::to_vec(value)?)?;
    file.persist(folder.join(name))?;
    Ok(())
}
