//! The result of a run, in the shape that every interface returns.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use skillpen_policy::{Error, ErrorKind};
use skillpen_sandbox::{Ending, Receipt};
use skillpen_skill::Script;
use utoipa::ToSchema;

use super::FileReport;
use crate::ResolvedSkill;

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Execution {
    pub execution_id: String,
    pub skill_id: String,
    pub revision_id: String,
    pub script_path: String,
    pub runtime: String,
    pub session: Option<String>,
    /// Whether an interpreter was waiting for it, with its imports loaded.
    pub warm: bool,
    pub status: Status,
    /// `None` where skillpen ended the script.
    pub exit_code: Option<u8>,
    pub error_kind: Option<ExecutionError>,
    pub hint: Option<String>,
    pub stdout: String,
    pub stderr: String,
    pub stdout_truncated: bool,
    pub stderr_truncated: bool,
    /// Raw, so that a large integer keeps every digit.
    #[schema(value_type = Value)]
    pub output_data: Option<Box<RawValue>>,
    pub files: Vec<FileReport>,
    /// The secret files that the script was kept from, less those that it surely did not open.
    #[serde(default)]
    pub withheld: Vec<String>,
    /// What was left out or handled otherwise than asked, and why.
    pub notices: Vec<String>,
    pub duration_ms: u64,
    pub cpu_time_ms: Option<u64>,
    pub memory_peak_bytes: Option<u64>,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    /// The receipt: what was seen to be enforced. Null until the script has run.
    pub isolation: Option<Receipt>,
    #[serde(skip)]
    pub ending: Option<Ending>,
    /// Files that the script made could not be saved.
    #[serde(skip)]
    pub lost_files: bool,
    /// What ran, in a few words.
    #[serde(skip)]
    pub command: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Queued,
    Running,
    Succeeded,
    Failed,
    TimedOut,
    ResourceExhausted,
    Cancelled,
}

/// Why a run did not succeed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum ExecutionError {
    Script(ScriptError),
    /// skillpen did not start the script, or ended it.
    Refused(ErrorKind),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ScriptError {
    #[serde(rename = "SCRIPT_EXECUTION_ERROR")]
    Failed,
    ExecutionTimeout,
    ResourceExhausted,
}

impl Execution {
    /// Lacks the revision, which takes time to work out.
    pub fn queued(skill: &ResolvedSkill, script: &Script<'_>) -> Self {
        Self {
            execution_id: uuid::Uuid::now_v7().to_string(),
            skill_id: skill.id().to_owned(),
            script_path: script.path.to_string(),
            runtime: script.runtime.to_string(),
            command: format!("{} {}", skill.package().id, script.path),
            ..Self::default()
        }
    }

    pub fn applied_files(&self) -> impl Iterator<Item = &FileReport> + Clone {
        self.files.iter().filter(|file| file.state == super::FileState::Applied)
    }

    /// For a caller who was promised an execution before the refusal came.
    pub fn refused(self, error: &Error) -> Self {
        Self {
            status: Status::Failed,
            error_kind: Some(ExecutionError::Refused(error.kind)),
            hint: Some(error.in_full()),
            finished_at: Some(Timestamp::now()),
            ..self
        }
    }
}

impl std::fmt::Display for Status {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

impl Status {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }

    pub(super) fn of(ending: &Ending) -> Self {
        match ending {
            Ending::Exited(0) => Self::Succeeded,
            Ending::Exited(_) | Ending::Lost(_) => Self::Failed,
            Ending::TimedOut => Self::TimedOut,
            Ending::Exhausted(..) => Self::ResourceExhausted,
            Ending::Cancelled => Self::Cancelled,
        }
    }

    pub(super) fn error_kind(self) -> Option<ExecutionError> {
        Some(ExecutionError::Script(match self {
            Self::Queued | Self::Running | Self::Succeeded | Self::Cancelled => return None,
            Self::Failed => ScriptError::Failed,
            Self::TimedOut => ScriptError::ExecutionTimeout,
            Self::ResourceExhausted => ScriptError::ResourceExhausted,
        }))
    }
}
