//! Says what is about to be written, so that the next command can complete it after a crash.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::content::make_private_folder;
use crate::history::History;
use crate::host::flush;
use crate::node::is_folder;
use crate::record::{GitPart, Record, Risk, State};
use crate::write::{self, Step, crash_point};

#[derive(Serialize, Deserialize)]
pub(crate) struct Journal {
    record: Record,
    /// Positions in the record, in the order of their steps.
    changes: Vec<usize>,
    is_undo: bool,
}

/// A record as it is after its journal.
pub(crate) struct Completed {
    pub record: Record,
    /// The steps that were not done, and why.
    pub failures: Vec<(PathBuf, String)>,
}

impl Journal {
    pub fn new(record: Record, mut changes: Vec<usize>, is_undo: bool) -> Self {
        // No ref may name an object that is not there yet.
        changes.sort_by_key(|at| {
            let change = &record.changes[*at];
            (change.git != Some(GitPart::Object), &change.path)
        });
        Self { record, changes, is_undo }
    }

    fn steps(&self) -> Vec<Step> {
        let steps = self.changes.iter().map(|at| {
            let change = self.record.changes[*at].clone();
            let (from, to) = if self.is_undo {
                (change.after, change.before)
            } else {
                (change.before, change.after)
            };
            Step { path: change.path, from, to }
        });
        steps.collect()
    }
}

/// Where only new files are made, a power cut can cost nothing that the user had.
fn destroys(steps: &[Step]) -> bool {
    steps.iter().any(|step| step.from.is_some() && !is_folder(&step.from))
}

/// The caller holds the lock.
impl History {
    /// After an error nothing has changed, or the journal is left for the next command.
    pub(crate) fn commit(&self, journal: Journal) -> io::Result<Completed> {
        let (id, steps) = (&journal.record.about.id, journal.steps());
        let is_durable = destroys(&steps);
        if is_durable {
            let content = self.content(id);
            let nodes = steps.iter().flat_map(|step| [&step.from, &step.to]).flatten();
            let files = nodes.filter_map(|node| Some(content.path(node.sha256()?)));
            let folders = content.0.ancestors().take(3).map(Path::to_owned);
            flush(&files.chain(folders).collect::<Vec<_>>())?;
        }
        if !steps.is_empty() {
            crash_point();
            let write = |file: &mut dyn Write| Ok(serde_json::to_writer(file, &journal)?);
            publish(&self.journals().join(id), is_durable, write)?;
        }
        self.complete(journal, &steps)
    }

    /// Completes what crashes left, and returns those records.
    pub(crate) fn complete_journals(&self) -> io::Result<Vec<Record>> {
        let mut records = Vec::new();
        for entry in fs::read_dir(self.journals()).into_iter().flatten() {
            let path = entry?.path();
            // One that was not written whole has not been acted on.
            let Ok(journal) = serde_json::from_slice::<Journal>(&fs::read(&path)?) else {
                fs::remove_file(path)?;
                continue;
            };
            let steps = journal.steps();
            write::sweep(&steps, &journal.record.about.id);
            records.push(self.complete(journal, &steps)?.record);
            let _ = fs::remove_file(path);
        }
        Ok(records)
    }

    fn complete(&self, journal: Journal, steps: &[Step]) -> io::Result<Completed> {
        let Journal { mut record, changes, is_undo } = journal;
        let (id, is_durable) = (record.about.id.clone(), destroys(steps));
        let mut left = write::perform(steps, &self.content(&id), &id, is_durable);
        let mut failures = Vec::new();
        for (number, at) in changes.into_iter().enumerate() {
            let (change, failure) = (&mut record.changes[at], left.remove(&number));
            failures.extend(failure.clone().map(|reason| (change.path.clone(), reason)));
            change.state = match (failure, is_undo) {
                (None, false) | (Some(_), true) => State::Applied,
                (None, true) => State::Undone,
                (Some(reason), false) => {
                    change.risk =
                        change.risk.or((reason == write::CHANGED_MEANWHILE).then_some(Risk::Edit));
                    State::Held(reason)
                }
            };
        }
        crash_point();
        self.save(&mut record, is_durable)?;
        crash_point();
        let _ = fs::remove_file(self.journals().join(&id));
        self.content(&id).retain(&record.contents());
        Ok(Completed { record, failures })
    }

    pub(crate) fn journals(&self) -> PathBuf {
        self.folder.join("journal")
    }
}

/// Writes a file so that a reader finds the old one or the whole new one.
pub(crate) fn publish(
    path: &Path,
    is_durable: bool,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidFilename)?;
    make_private_folder(folder)?;
    let mut file = BufWriter::new(tempfile::NamedTempFile::new_in(folder)?);
    write(&mut file)?;
    let file = file.into_inner().map_err(io::IntoInnerError::into_error)?;
    if is_durable {
        file.as_file().sync_data()?;
    }
    file.persist(path)?;
    if is_durable { flush(&[folder.to_owned()]) } else { Ok(()) }
}
