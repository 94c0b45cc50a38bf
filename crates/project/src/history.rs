//! The records of runs, in a folder of skillpen's own: `runs/ID/record` and `runs/ID/content/`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::content::{Content, make_private_folder};
use crate::decide;
use crate::draft::Draft;
use crate::journal::{Journal, publish};
use crate::node::system_time;
use crate::record::{About, Change, Record, State};
use crate::shares::Shares;

const FORMAT: u32 = 1;
const PRUNE_EVERY: Duration = Duration::from_hours(1);
/// A run that keeps more does not wait for the next pruning.
const SMALL_RUN: u64 = 1 << 20;

/// How long applied changes can be undone. Held changes are kept until they are dealt with.
#[derive(Debug, Clone, Copy)]
pub struct Retention {
    pub time: Duration,
    pub bytes: u64,
}

#[derive(Debug, Clone)]
pub struct History {
    /// A real path.
    pub(crate) folder: PathBuf,
    retention: Retention,
}

/// How a draft was decided.
#[derive(Default)]
pub struct WriteBack {
    pub changes: Vec<Change>,
    /// Files that were replaced, and whose other names keep the old content.
    pub unlinked: Vec<PathBuf>,
    /// The ids of the earlier runs whose changes were dropped to make room.
    pub dropped: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    #[serde(flatten)]
    about: About,
}

impl History {
    pub fn new(folder: PathBuf, retention: Retention) -> Self {
        Self { folder, retention }
    }

    /// `most_bytes` may come back.
    pub fn draft(&self, id: &str, most_bytes: u64) -> Draft {
        Draft::new(self.content(id), most_bytes)
    }

    /// Applies what may be applied, and holds the rest. `hold` is a reason to hold everything.
    /// A further draft with the same id adds to the record.
    pub fn write_back(
        &self,
        draft: Draft,
        shares: &Shares,
        about: About,
        hold: Option<&str>,
    ) -> io::Result<WriteBack> {
        let id = about.id.clone();
        if draft.is_empty() {
            self.remove_unless_recorded(&id);
            return Ok(WriteBack::default());
        }
        let written = self.lock().and_then(|_lock| {
            let mut record = self.load(&id).unwrap_or(Record { about, changes: Vec::new() });
            let earlier = std::mem::take(&mut record.changes);
            let edited: Vec<_> = draft.paths().cloned().collect();
            let mut decided = decide::decide(draft, shares, &earlier, hold, self.retention.bytes)?;
            let is_outdated = |it: &Change| it.is_held() && edited.binary_search(&it.path).is_ok();
            record.changes = earlier.into_iter().filter(|change| !is_outdated(change)).collect();
            let first = record.changes.len();
            record.changes.extend(decided.changes.iter().cloned());
            (record.about.time, record.about.is_dropped) = (Timestamp::now(), false);
            if record.changes.is_empty() {
                return self.remove(&id).map(|()| decided);
            }
            let due =
                (first..record.changes.len()).filter(|at| !record.changes[*at].is_held()).collect();
            let completed = self.commit(Journal::new(record, due, false))?;
            for (path, reason) in completed.failures {
                if let Ok(at) = decided.changes.binary_search_by(|change| change.path.cmp(&path)) {
                    decided.changes[at].state = State::Held(reason);
                }
            }
            if completed.record.about.bytes > SMALL_RUN || self.is_pruning_due() {
                decided.dropped = self.prune_all_but(&id);
            }
            Ok(decided)
        });
        written.inspect_err(|_| self.remove_unless_recorded(&id))
    }

    /// Completes each write that a crash interrupted, and returns those runs.
    pub fn recover(&self) -> io::Result<Vec<Record>> {
        if fs::read_dir(self.journals()).map_or(true, |mut entries| entries.next().is_none()) {
            return Ok(Vec::new());
        }
        let _lock = self.bare_lock()?;
        self.complete_journals()
    }

    /// The newest comes first.
    pub fn runs(&self) -> impl Iterator<Item = About> {
        let mut runs: Vec<_> = self.ids().filter_map(|id| Some(self.open(&id).ok()?.0)).collect();
        runs.sort_by_key(|about| about.time);
        runs.into_iter().rev()
    }

    pub fn load(&self, id: &str) -> io::Result<Record> {
        let (about, rest) = self.open(id)?;
        Ok(Record { about, changes: serde_json::from_reader(rest)? })
    }

    /// The content that a record has for a file.
    pub fn open_content(&self, id: &str, sha256: &str) -> io::Result<File> {
        File::open(self.content(id).path(sha256))
    }

    /// Removes the records that are past the retention, unless they have held changes.
    /// Returns the ids of those that were dropped before their time, to make room.
    pub fn prune(&self) -> io::Result<Vec<String>> {
        if !self.folder.exists() {
            return Ok(Vec::new());
        }
        let _lock = self.lock()?;
        Ok(self.prune_all_but(""))
    }

    fn prune_all_but(&self, newest: &str) -> Vec<String> {
        let is_old = |time: SystemTime| time.elapsed().is_ok_and(|age| age > self.retention.time);
        let (mut bytes, mut dropped) = (0, Vec::new());
        for run in self.runs().filter(|run| run.held == 0) {
            bytes += run.bytes;
            if run.id == newest {
                continue;
            }
            if is_old(system_time(run.time)) {
                let _ = self.remove(&run.id);
            } else if bytes > self.retention.bytes && !run.is_dropped {
                dropped.push(run.id.clone());
                let _ = self.drop_changes(run);
            }
        }
        // A crash can leave content without a record.
        for id in self.ids() {
            if self.run_folder(&id).metadata().and_then(|it| it.modified()).is_ok_and(is_old) {
                self.remove_unless_recorded(&id);
            }
        }
        let _ = File::create(self.folder.join("pruned"))
            .and_then(|it| it.set_modified(SystemTime::now()));
        dropped
    }

    fn drop_changes(&self, run: About) -> io::Result<()> {
        let about = About { bytes: 0, is_dropped: true, ..run };
        match self.write_record(&about, &[], false) {
            Ok(()) => fs::remove_dir_all(self.content(&about.id).0),
            // A full disk needs the room all the more.
            Err(_) => self.remove(&about.id),
        }
    }

    fn is_pruning_due(&self) -> bool {
        let last = self.folder.join("pruned").metadata().and_then(|it| it.modified());
        last.map_or(true, |time| time.elapsed().map_or(true, |age| age > PRUNE_EVERY))
    }

    /// One writer at a time, so that each sees all that the one before it did.
    pub(crate) fn lock(&self) -> io::Result<File> {
        let lock = self.bare_lock()?;
        self.complete_journals().map(|_| lock)
    }

    fn bare_lock(&self) -> io::Result<File> {
        make_private_folder(&self.folder)?;
        let lock = File::create(self.folder.join("lock"))?;
        lock.lock().map(|()| lock)
    }

    pub(crate) fn save(&self, record: &mut Record, is_durable: bool) -> io::Result<()> {
        record.tidy();
        let nodes = record.changes.iter().flat_map(|change| [&change.before, &change.after]);
        let sizes: std::collections::HashMap<_, _> =
            nodes.flatten().filter_map(|node| node.sha256().zip(node.size())).collect();
        record.about.bytes = sizes.values().sum();
        self.write_record(&record.about, &record.changes, is_durable)
    }

    fn write_record(&self, about: &About, changes: &[Change], is_durable: bool) -> io::Result<()> {
        publish(&self.record_file(&about.id), is_durable, |file| {
            serde_json::to_writer(&mut *file, &Header { format: FORMAT, about: about.clone() })?;
            file.write_all(b"\n")?;
            Ok(serde_json::to_writer(file, changes)?)
        })
    }

    pub(crate) fn content(&self, id: &str) -> Content {
        Content(self.run_folder(id).join("content"))
    }

    fn open(&self, id: &str) -> io::Result<(About, BufReader<File>)> {
        let (mut file, mut line) =
            (BufReader::new(File::open(self.record_file(id))?), String::new());
        file.read_line(&mut line)?;
        match serde_json::from_str(&line)? {
            Header { format: FORMAT, about } => Ok((about, file)),
            _ => Err(io::Error::other("a newer skillpen wrote it")),
        }
    }

    fn ids(&self) -> impl Iterator<Item = String> {
        let entries = fs::read_dir(self.folder.join("runs")).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    }

    fn remove_unless_recorded(&self, id: &str) {
        if !self.record_file(id).exists() && !self.journals().join(id).exists() {
            let _ = self.remove(id);
        }
    }

    pub(crate) fn remove(&self, id: &str) -> io::Result<()> {
        // Without its record, what a crash leaves of the rest is pruned later.
        let _ = fs::remove_file(self.record_file(id));
        fs::remove_dir_all(self.run_folder(id)).or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => Ok(()),
            _ => Err(error),
        })
    }

    fn record_file(&self, id: &str) -> PathBuf {
        self.run_folder(id).join("record")
    }

    fn run_folder(&self, id: &str) -> PathBuf {
        self.folder.join("runs").join(Path::new(id))
    }
}
