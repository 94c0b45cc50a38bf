//! The background runs of this data folder. Each has a file that its process keeps locked.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use skillpen_policy::Error;

use super::Port;
use crate::Runs;

const STOP_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BackgroundRun {
    pub execution_id: String,
    /// The short name that commands take.
    pub run: String,
    pub command: String,
    pub folder: String,
    pub started_at: Timestamp,
    /// Of the skillpen that keeps it.
    pub pid: u32,
    pub ports: Vec<Port>,
    /// The latest, such as a change that was held.
    pub notices: Vec<String>,
}

/// Dropping it takes the run off the list.
pub(super) struct Listing {
    pub run: BackgroundRun,
    path: PathBuf,
    _lock: File,
}

impl Listing {
    pub fn new(runs: &Runs, run: BackgroundRun) -> io::Result<Self> {
        let path = runs.background_folder().join(&run.execution_id).with_extension("json");
        let lock = File::create(path.with_extension("lock"))?;
        lock.lock()?;
        let listing = Self { run, path, _lock: lock };
        listing.save().map(|()| listing)
    }

    pub fn save(&self) -> io::Result<()> {
        let new = self.path.with_extension("new");
        fs::write(&new, serde_json::to_vec(&self.run)?)?;
        fs::rename(new, &self.path)
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

fn remove(path: &Path) {
    let _ = fs::remove_file(path).and(fs::remove_file(path.with_extension("lock")));
}

/// `path` is any of the run's files.
pub(super) fn is_alive(path: &Path) -> bool {
    let lock = File::open(path.with_extension("lock"));
    lock.is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

impl Runs {
    pub fn background_runs(&self) -> Vec<BackgroundRun> {
        let entries = fs::read_dir(self.background_folder()).into_iter().flatten().flatten();
        let paths = entries
            .map(|entry| entry.path())
            .filter(|path| path.extension() == Some("json".as_ref()));
        let (alive, dead): (Vec<_>, Vec<_>) = paths.partition(|path| is_alive(path));
        dead.iter().for_each(|path| remove(path));
        let read = |path| serde_json::from_slice::<BackgroundRun>(&fs::read(path).ok()?).ok();
        let mut runs: Vec<_> = alive.into_iter().filter_map(read).collect();
        runs.sort_by_key(|run| run.started_at);
        runs
    }

    /// Returns once its last changes have come back and its sandbox is gone.
    pub async fn stop_background_run(&self, name: &str) -> Result<BackgroundRun, Error> {
        let mut runs = self.background_runs().into_iter();
        let run =
            runs.find(|run| run.run == name || run.execution_id == name).ok_or_else(|| {
                Error::not_found(
                    format!("there is no background run `{name}`"),
                    "`skillpen ps` lists them.",
                )
            })?;
        let path = self.background_folder().join(&run.execution_id).with_extension("json");
        let pid = Pid::from_raw(run.pid as i32)
            .ok_or_else(|| Error::internal("its listing is damaged"))?;
        kill_process(pid, Signal::TERM).map_err(Error::internal)?;
        let ended = async {
            while is_alive(&path) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(STOP_TIMEOUT, ended).await.map_err(|_| {
            Error::busy(
                format!("the run {name} has not ended yet"),
                "It may be writing many files. Try again.",
            )
        })?;
        Ok(run)
    }

    pub(super) fn background_folder(&self) -> PathBuf {
        self.policy.settings.home.join("background")
    }
}
