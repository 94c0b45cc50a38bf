//! Events that enter the log only if their process dies. Each waits in a file that the process keeps locked.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::{AuditEvent, Journal, Result};

const FOLDER: &str = "audit.pending";
/// A file that is empty for this long is not about to be written.
const ABANDONED: Duration = Duration::from_secs(60);

/// Dropping it withdraws the event.
pub struct PendingEvent {
    path: PathBuf,
    file: File,
}

impl Drop for PendingEvent {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Journal {
    pub fn append_on_crash(&self, event: &AuditEvent) -> Result<PendingEvent> {
        let folder = self.home().join(FOLDER);
        let path = folder.join(&event.id);
        let create = || File::options().write(true).create_new(true).mode(0o600).open(&path);
        let file = create().or_else(|_| {
            crate::installation::make_home(self.home())?;
            fs::create_dir_all(&folder)?;
            Result::Ok(create()?)
        })?;
        let mut pending = PendingEvent { path, file };
        pending.file.lock()?;
        pending.file.write_all(&serde_json::to_vec(event)?)?;
        Ok(pending)
    }

    /// Appends the events that dead processes have left. Returns whether there were any.
    pub(crate) fn append_pending(&self) -> Result<bool> {
        let mut has_found = false;
        for entry in self.home().join(FOLDER).read_dir().into_iter().flatten() {
            let Some(left) = take_over(&entry?.path()) else { continue };
            // A power cut may have taken its content.
            if let Ok(event) = serde_json::from_reader(io::BufReader::new(&left.file)) {
                self.append(&event)?;
                has_found = true;
            }
        }
        Ok(has_found)
    }
}

fn take_over(path: &Path) -> Option<PendingEvent> {
    let file = File::open(path).ok()?;
    file.try_lock().ok()?;
    let found = file.metadata().ok()?;
    let is_new = found.len() == 0 && found.modified().ok()?.elapsed().ok()? < ABANDONED;
    (found.nlink() > 0 && !is_new).then(|| PendingEvent { path: path.to_owned(), file })
}
