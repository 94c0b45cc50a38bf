//! How one holder's server is doing. It is stored, so that other processes can show it.

use std::collections::VecDeque;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use skillpen_runner::Caller;
use skillpen_sandbox::Receipt;
use skillpen_store::Peer;
use utoipa::ToSchema;

use crate::records::Record;

const LOG_LINES: usize = 200;
const LONGEST_LINE: usize = 1000;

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
pub(crate) struct Status {
    pub state: State,
    pub error: Option<String>,
    pub isolation: Option<ServerReceipt>,
    /// The end of its stderr, with skillpen's own remarks.
    pub log: VecDeque<String>,
    pub changed_at: Timestamp,
    /// Of the skillpen that runs it.
    pub pid: u32,
    /// A replica may be on another machine, where its pid means nothing.
    pub replica: Option<String>,
}

/// Of a server's last start.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum ServerReceipt {
    Observed(Receipt),
    /// `none`, `remote`, or `sandbox` for one that did not start.
    Declared {
        level: String,
    },
}

impl ServerReceipt {
    pub(crate) fn level(&self) -> String {
        match self {
            Self::Observed(receipt) => receipt.level.to_string(),
            Self::Declared { level } => level.clone(),
        }
    }
}

impl Record for Status {
    const KIND: &str = "status";
}

/// A status, and whether the store lacks its last change.
#[derive(Default)]
pub(crate) struct StatusLog(Mutex<(Status, bool)>);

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

impl StatusLog {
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
        let is_known = self.0.lock().0.log.iter().any(|known| {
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
        let (status, is_unsaved) = &mut *self.0.lock();
        change(status);
        *is_unsaved = true;
    }

    pub fn is_unsaved(&self) -> bool {
        self.0.lock().1
    }

    pub fn take_for_saving(&self) -> Status {
        let (status, is_unsaved) = &mut *self.0.lock();
        *is_unsaved = false;
        status.clone()
    }
}

impl Caller for StatusLog {
    fn notice(&self, text: &str) {
        self.log(&format!("skillpen: {text}"));
    }

    fn progress(&self, line: &str) {
        self.notice(line);
    }
}
