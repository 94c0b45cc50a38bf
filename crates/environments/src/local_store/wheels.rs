//! The unpacked wheels that environments share, by hard links.
//!
//! No sandbox sees a stored wheel but through a read-only environment. An environment has its own
//! names for the files, so it stays whole whatever becomes of the wheel.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use super::{About, LocalStore, Staging, children};

const WHEELS: &str = "wheels";

/// For `gc`: how many environments have each wheel. No install can take one while this is held.
pub(super) struct WheelUsers {
    counts: BTreeMap<String, usize>,
    _guard: File,
}

impl LocalStore {
    /// Keeps `gc` from the wheels until it is dropped.
    pub fn hold_wheels(&self) -> io::Result<File> {
        let guard = File::open(self.folder(WHEELS)?)?;
        guard.lock_shared().map(|()| guard)
    }

    pub fn wheel(&self, key: &str) -> Option<PathBuf> {
        Some(self.top.join(WHEELS).join(key)).filter(|folder| folder.is_dir())
    }

    /// Their files must be on disk already.
    pub(super) fn keep_wheels(&self, staging: &Staging) -> io::Result<()> {
        for wheel in children(&staging.new_wheels()) {
            let kept = self.folder(WHEELS)?.join(wheel.file_name().unwrap_or_default());
            match fs::rename(&wheel, &kept) {
                // Another install came first.
                Err(_) if kept.is_dir() => {}
                renamed => renamed?,
            }
        }
        Ok(())
    }

    /// `None` while an install is under way.
    pub(super) fn wheel_users(&self) -> Option<WheelUsers> {
        let guard = File::open(self.top.join(WHEELS)).ok()?;
        guard.try_lock().ok()?;
        let stored = children(&self.top.join(WHEELS));
        let mut counts: BTreeMap<_, _> =
            stored.filter_map(|wheel| Some((wheel.file_name()?.to_str()?.to_owned(), 0))).collect();
        for key in self.all_ready().into_iter().flat_map(|(about, _)| about.wheels) {
            counts.entry(key).and_modify(|count| *count += 1);
        }
        Some(WheelUsers { counts, _guard: guard })
    }

    /// Removes the wheels that no environment has, and returns the space that this frees.
    pub(super) fn free_wheels(&self, users: &mut WheelUsers) -> io::Result<u64> {
        let mut bytes = 0;
        for (key, _) in users.counts.extract_if(.., |_, count| *count == 0) {
            bytes += self.discard(&self.top.join(WHEELS).join(key))?;
        }
        Ok(bytes)
    }
}

impl WheelUsers {
    pub fn forget(&mut self, environment: &About) {
        for key in &environment.wheels {
            self.counts.get_mut(key).into_iter().for_each(|count| *count = count.saturating_sub(1));
        }
    }
}
