//! The output of background runs. It outlasts a run, since it tells why a server stopped.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use serde::Serialize;
use skillpen_policy::Error;
use skillpen_runner::OutputLog;

use super::listing::is_alive;
use crate::Runs;
use crate::files::short_id;

const EXTENSION: &str = "log";
const MOST_ENDED_RUNS: usize = 20;

#[derive(Serialize)]
pub struct BackgroundLog {
    pub execution_id: String,
    pub running: bool,
    /// Both outputs, in the order of their arrival.
    pub output: String,
}

impl Runs {
    /// Without a name, it is that of the run which has written last.
    pub fn background_log(&self, name: Option<&str>) -> Result<BackgroundLog, Error> {
        let mut logs = self.logs_from_newest().into_iter().filter_map(|path| {
            let id = path.file_stem()?.to_str()?.to_owned();
            name.is_none_or(|name| name == id || name == short_id(&id)).then_some((id, path))
        });
        let (execution_id, path) = logs.next().ok_or_else(|| {
            let message = name.map_or("there has been no background run".into(), |name| {
                format!("there is no output of a background run `{name}`")
            });
            Error::not_found(message, "`skillpen ps` lists the runs.")
        })?;
        let bytes = OutputLog::read(&path).map_err(Error::internal)?;
        let output = String::from_utf8_lossy(&bytes).into_owned();
        Ok(BackgroundLog { execution_id, running: is_alive(&path), output })
    }

    pub(crate) fn new_background_log(&self, execution_id: &str) -> io::Result<OutputLog> {
        let folder = self.background_folder();
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let ended = self.logs_from_newest().into_iter().filter(|path| !is_alive(path));
        ended.skip(MOST_ENDED_RUNS).for_each(|path| OutputLog::remove(&path));
        OutputLog::create(folder.join(execution_id).with_extension(EXTENSION))
    }

    fn logs_from_newest(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.background_folder()).into_iter().flatten().flatten();
        let mut logs: Vec<_> = entries.map(|entry| entry.path()).collect();
        logs.retain(|path| path.extension() == Some(EXTENSION.as_ref()));
        logs.sort_by_cached_key(|path| Reverse(path.metadata().and_then(|it| it.modified()).ok()));
        logs
    }
}
