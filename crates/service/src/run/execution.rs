//! The result of a run, in the shape that every front door returns.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;
use skillpen_sandbox::{Ending, Receipt};

use crate::FileReport;

#[derive(Debug, Serialize)]
pub struct Execution {
    pub execution_id: String,
    pub skill_id: String,
    pub revision_id: String,
    pub script_path: String,
    pub runtime: String,
    pub status: Status,
    /// `None` where skillpen ended the script.
    pub exit_code: Option<u8>,
    pub error_kind: Option<&'static str>,
    pub hint: Option<String>,
    pub stdout: String,
    pub stderr: String,
    pub stdout_truncated: bool,
    pub stderr_truncated: bool,
    /// Raw, so that a large integer keeps every digit.
    pub output_data: Option<Box<RawValue>>,
    pub files: Vec<FileReport>,
    /// What was left out or handled otherwise than asked, and why.
    pub notices: Vec<String>,
    pub duration_ms: u64,
    pub cpu_time_ms: Option<u64>,
    pub memory_peak_bytes: Option<u64>,
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
    pub isolation: Receipt,
    #[serde(skip)]
    pub ending: Ending,
    /// Files that the script made could not be saved.
    #[serde(skip)]
    pub lost_files: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Succeeded,
    Failed,
    TimedOut,
    ResourceExhausted,
    Cancelled,
}

impl Status {
    pub(super) fn of(ending: &Ending) -> Self {
        match ending {
            Ending::Exited(0) => Self::Succeeded,
            Ending::Exited(_) | Ending::Lost(_) => Self::Failed,
            Ending::TimedOut => Self::TimedOut,
            Ending::Exhausted(..) => Self::ResourceExhausted,
            Ending::Cancelled => Self::Cancelled,
        }
    }

    pub(super) fn error_kind(self) -> Option<&'static str> {
        match self {
            Self::Succeeded | Self::Cancelled => None,
            Self::Failed => Some("SCRIPT_EXECUTION_ERROR"),
            Self::TimedOut => Some("EXECUTION_TIMEOUT"),
            Self::ResourceExhausted => Some("RESOURCE_EXHAUSTED"),
        }
    }
}
