//! Frees the environments that nothing uses.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::uses::Use;
use super::{ABOUT, About, Entry, LocalStore, children, read_json};

#[derive(Debug, Default, Serialize)]
pub struct Collected {
    pub removed: Vec<Freed>,
    pub kept: usize,
    /// Also counts downloads, and what interrupted installs left.
    pub freed_bytes: u64,
}

#[derive(Debug, Serialize)]
pub struct Freed {
    pub key: String,
    pub label: String,
    /// What its removal freed, which is not the files that another environment shares.
    pub size: u64,
}

impl LocalStore {
    /// Keeps what is running, and what a skill that still `exists` has used within `recent`.
    pub fn collect(
        &self,
        recent: Duration,
        exists: impl Fn(&str) -> bool,
    ) -> io::Result<Collected> {
        let wanted = self.wanted(recent, exists);
        let mut collected = Collected { freed_bytes: self.sweep(), ..Collected::default() };
        let mut wheels = self.wheel_users();
        let mut free_wheels = |of: &About| {
            wheels.as_mut().map_or(Ok(0), |users| {
                users.forget(of);
                self.free_wheels(users)
            })
        };
        collected.freed_bytes += free_wheels(&About::default())? + self.forget_recent()?;
        let mut all = self.all_ready();
        // An interpreter is judged after the environments that stand on it.
        all.sort_by_key(|(about, folder)| (about.base.is_none(), folder.clone()));
        let mut bases = BTreeSet::new();
        for (about, folder) in all {
            let key = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let removed = if wanted.contains(&key) || bases.contains(&key) {
                None
            } else {
                self.remove(&folder)?
            };
            match removed {
                Some(size) => {
                    let size = size + free_wheels(&about)?;
                    collected.freed_bytes += size;
                    collected.removed.push(Freed { key, label: about.label, size });
                }
                None => {
                    collected.kept += 1;
                    bases.extend(about.base);
                }
            }
        }
        for path in children(&self.top.join("recipes")) {
            if read_json::<Entry>(&path).is_some_and(|entry| self.open(&entry.key).is_none()) {
                let _ = fs::remove_file(path);
            }
        }
        Ok(collected)
    }

    /// Forgets the uses that have lapsed, and returns the keys of the others.
    fn wanted(&self, recent: Duration, exists: impl Fn(&str) -> bool) -> BTreeSet<String> {
        let mut keys = BTreeSet::new();
        for folder in children(&self.top.join("uses")) {
            for path in children(&folder) {
                let Some(used) = read_json::<Use>(&path) else { continue };
                let age = path
                    .metadata()
                    .and_then(|file| file.modified())
                    .ok()
                    .and_then(|time| time.elapsed().ok());
                if age.unwrap_or_default() < recent && exists(&used.owner) {
                    keys.extend(used.entries.into_iter().map(|entry| entry.key));
                } else {
                    let _ = fs::remove_file(path);
                }
            }
            // Succeeds only once it is empty.
            let _ = fs::remove_dir(folder);
        }
        keys
    }

    /// Returns its size, or `None` if a run holds it.
    fn remove(&self, folder: &Path) -> io::Result<Option<u64>> {
        let lease = File::open(folder.join(ABOUT)).ok();
        if lease.as_ref().is_some_and(|lease| lease.try_lock().is_err()) {
            return Ok(None);
        }
        self.discard(folder).map(Some)
    }
}
