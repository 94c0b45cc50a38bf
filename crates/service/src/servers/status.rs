//! How one holder's server is doing. It is stored, so that other processes can show it.

use std::collections::VecDeque;
use std::sync::Mutex;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skillpen_store::Peer;
use utoipa::ToSchema;

use super::lock;
use super::records::Record;
use crate::Caller;

const LOG_LINES: usize = 200;
pub(super) const LONGEST_LINE: usize = 1000;

/// Of several processes, the greatest stands for the server.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Stopped,
    Failed,
    Starting,
    Running,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Status {
    pub state: State,
    pub error: Option<String>,
    /// The receipt of its last start.
    pub isolation: Value,
    /// The end of its stderr, with skillpen's own remarks.
    pub log: VecDeque<String>,
    pub changed_at: Timestamp,
    /// Of the skillpen that runs it.
    pub pid: u32,
    /// A replica may be on another machine, where its pid means nothing.
    pub replica: Option<String>,
}

impl Record for Status {
    const KIND: &str = "status";
}

/// A status, and whether the store lacks its last change.
#[derive(Default)]
pub(super) struct Diary(Mutex<(Status, bool)>);

impl Status {
    /// A skillpen that was killed could not say that its servers had ended.
    pub fn state_now(&self, replicas: &[Peer]) -> State {
        let is_gone = match &self.replica {
            Some(id) => replicas.iter().all(|replica| replica.id != *id),
            None => rustix::process::Pid::from_raw(self.pid as i32).is_none_or(|pid| {
                rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH)
            }),
        };
        if is_gone && self.state > State::Failed { State::Stopped } else { self.state }
    }
}

impl Diary {
    pub fn log(&self, line: &str) {
        self.change(|status| {
            if status.log.len() == LOG_LINES {
                status.log.pop_front();
            }
            status.log.push_back(line[..line.floor_char_boundary(LONGEST_LINE)].to_owned());
        });
    }

    pub fn notice_once(&self, text: &str) {
        let line = format!("skillpen: {text}");
        let is_known = lock(&self.0).0.log.iter().any(|known| {
            line.starts_with(known) && known.len() >= line.len().min(LONGEST_LINE - 3)
        });
        if !is_known {
            self.log(&line);
        }
    }

    pub fn enter(&self, state: State, error: Option<String>) {
        error.iter().for_each(|error| self.notice(error));
        self.change(|status| {
            (status.state, status.error) = (state, error);
            (status.changed_at, status.pid) = (Timestamp::now(), std::process::id());
        });
    }

    pub fn change(&self, change: impl FnOnce(&mut Status)) {
        let (status, is_unsaved) = &mut *lock(&self.0);
        change(status);
        *is_unsaved = true;
    }

    pub fn is_unsaved(&self) -> bool {
        lock(&self.0).1
    }

    pub fn take_for_saving(&self) -> Status {
        let (status, is_unsaved) = &mut *lock(&self.0);
        *is_unsaved = false;
        status.clone()
    }
}

impl Caller for Diary {
    fn notice(&self, text: &str) {
        self.log(&format!("skillpen: {text}"));
    }

    fn progress(&self, line: &str) {
        self.notice(line);
    }
}
