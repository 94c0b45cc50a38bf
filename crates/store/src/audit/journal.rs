//! Where audit events land first. One append costs microseconds and needs no database, and the
//! events are chained into the log soon after.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::disk::{Disk, Need};
use crate::{Result, StoreError};

const FILE: &str = "audit.journal";
/// The events that are being chained. Writers never wait for the database.
const TAKEN: &str = "audit.journal.taken";

/// Its length counts the events that could not be written. That takes no room on a full disk.
const LOST: &str = "audit.lost";
pub(crate) const GAP: &str = "audit.gap";

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct AuditEvent {
    pub id: String,
    pub at: Timestamp,
    pub actor: String,
    pub action: String,
    pub target: String,
    pub outcome: String,
    pub details: Value,
}

#[derive(Clone)]
pub struct Journal(PathBuf);

/// Holds the lock for chaining events until it is dropped.
pub(crate) struct Batch {
    pub lines: io::Split<io::BufReader<File>>,
    path: PathBuf,
    _lock: File,
}

impl Journal {
    pub fn new(home: &Path) -> Self {
        Self(home.to_owned())
    }

    pub(crate) fn home(&self) -> &Path {
        &self.0
    }

    /// An event that cannot be written is counted, and the log later shows the gap. Returns its length.
    pub fn append(&self, event: &AuditEvent) -> Result<usize> {
        let written = self.write(event).or_else(|error| match error {
            StoreError::Full if Disk::at(&self.0).make_room(Need::Audit) => self.write(event),
            error => Err(error),
        });
        written.inspect_err(|_| drop(crate::disk::count_in(&self.0.join(LOST))))
    }

    pub(crate) fn record_gap(&self) -> Result<()> {
        let path = self.0.join(LOST);
        if !path.metadata().is_ok_and(|counter| counter.len() > 0) {
            return Ok(());
        }
        let counter = OpenOptions::new().write(true).open(path)?;
        counter.lock()?;
        let count @ 1.. = counter.metadata()?.len() else { return Ok(()) };
        self.write(&AuditEvent {
            id: uuid::Uuid::now_v7().to_string(),
            at: Timestamp::now(),
            actor: "skillpen".into(),
            action: GAP.into(),
            target: String::new(),
            outcome: "failed".into(),
            details: serde_json::json!({ "count": count }),
        })?;
        Ok(counter.set_len(0)?)
    }

    pub fn check_writable(&self) -> Result<()> {
        self.write_line("")
    }

    fn write(&self, event: &AuditEvent) -> Result<usize> {
        // The line break in front parts this event from one that a full disk cut short.
        let line = format!("\n{}\n", serde_json::to_string(event)?);
        self.write_line(&line).map(|()| line.len())
    }

    fn write_line(&self, line: &str) -> Result<()> {
        let path = self.0.join(FILE);
        loop {
            let mut file =
                match OpenOptions::new().append(true).create(true).mode(0o600).open(&path) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound && !self.0.exists() => {
                        crate::installation::make_home(&self.0)?;
                        continue;
                    }
                    other => other?,
                };
            file.lock_shared()?;
            let opened = file.metadata()?;
            if path.metadata().is_ok_and(|now| is_same(&now, &opened)) {
                return Ok(file.write_all(line.as_bytes())?);
            }
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.0.join(TAKEN).exists()
            && !self.0.join(FILE).metadata().is_ok_and(|file| file.len() > 0)
    }

    /// What a crash left half done, or else all that has been appended.
    pub(crate) fn take(&self) -> Result<Option<Batch>> {
        let folder = File::open(&self.0)?;
        folder.lock()?;
        let path = self.0.join(TAKEN);
        if !path.exists() {
            match std::fs::rename(self.0.join(FILE), &path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                other => other?,
            }
        }
        let file = File::open(&path)?;
        // Waits for writers that had the file under its old name.
        file.lock()?;
        file.unlock()?;
        Ok(Some(Batch {
            lines: io::BufRead::split(io::BufReader::new(file), b'\n'),
            path,
            _lock: folder,
        }))
    }
}

impl Batch {
    pub fn finish(self) -> Result<()> {
        Ok(std::fs::remove_file(&self.path)?)
    }
}

fn is_same(one: &std::fs::Metadata, other: &std::fs::Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}
