use serde::Serialize;
use skillpen_environments::Planned;
use skillpen_sandbox::SandboxError;
use skillpen_store::StoreError;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ErrorKind {
    SkillNotFound,
    ScriptNotFound,
    InvalidComponentType,
    InvalidPackage,
    InvalidRequest,
    EnvironmentNotReady,
    LimitExceeded,
    SandboxUnavailable,
    NotFound,
    Internal,
}

impl std::fmt::Display for ErrorKind {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

/// A refusal: nothing was run.
#[derive(Debug, Clone, thiserror::Error, Serialize)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub hint: String,
    /// What would have to be installed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub plan: Vec<Planned>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { kind, message: message.into(), hint: hint.into(), plan: Vec::new() }
    }

    pub fn invalid(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidRequest, message, hint)
    }

    pub(crate) fn past_limit(message: impl Into<String>, setting: &str) -> Self {
        Self::new(
            ErrorKind::LimitExceeded,
            message,
            format!("Send less, or raise limits.{setting} in the settings."),
        )
    }
}

impl From<SandboxError> for Error {
    fn from(error: SandboxError) -> Self {
        let message = error.to_string();
        match error {
            SandboxError::Unavailable { hint, .. } => {
                Self::new(ErrorKind::SandboxUnavailable, message, hint)
            }
            SandboxError::Full(_) => Self::past_limit(message, "scratch"),
            SandboxError::Lost(_) => Self::new(
                ErrorKind::SandboxUnavailable,
                message,
                "Run `skillpen doctor` to see what this host allows.",
            ),
            SandboxError::Failed(_) | SandboxError::Host(_) => {
                Self::new(ErrorKind::Internal, message, "Run `skillpen doctor` to test this host.")
            }
        }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let hint = match error {
            StoreError::Full => {
                "Nothing was changed. Free some space; `skillpen gc` removes what is unused."
            }
            StoreError::Newer { .. } => {
                "Use the newer skillpen that wrote it, or another SKILLPEN_HOME."
            }
            StoreError::Key(_) => {
                "Put it back from a backup. Secrets and the audit log cannot be read without it."
            }
            StoreError::Damaged(_) => "Store it again, or put the data folder back from a backup.",
            StoreError::Disk(_) | StoreError::Database(_) => {
                "Check the permissions and the free space of SKILLPEN_HOME."
            }
        };
        Self::new(ErrorKind::Internal, error.to_string(), hint)
    }
}
