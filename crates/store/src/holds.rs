//! The sole right to change something, among all processes. It ends with its process, even on a crash.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::{Result, Store};

pub struct Hold {
    path: PathBuf,
    file: File,
}

impl Store {
    /// `None` if another has it. `id` is one that the store made.
    pub fn hold(&self, id: &str) -> Result<Option<Hold>> {
        fs::create_dir_all(&self.holds)?;
        let path = self.holds.join(id);
        loop {
            let file = File::create(&path)?;
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
            // The holder before may have removed the file that was opened here.
            if path.metadata().ok().map(|now| now.ino()) == Some(file.metadata()?.ino()) {
                return Ok(Some(Hold { path, file }));
            }
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let _ = (fs::remove_file(&self.path), self.file.unlock());
    }
}
