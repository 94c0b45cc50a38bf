use serde::Serialize;
use skillpen_environments::Planned;
use skillpen_sandbox::SandboxError;
use skillpen_store::StoreError;
use utoipa::ToSchema;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ErrorKind {
    AccessDenied,
    SkillNotFound,
    SkillArchived,
    SkillBlocked,
    RevisionNotFound,
    ScriptNotFound,
    InvalidComponentType,
    InvalidPackage,
    InvalidRequest,
    EnvironmentNotReady,
    LimitExceeded,
    SandboxUnavailable,
    ServerUnavailable,
    ModelUnavailable,
    Unauthenticated,
    NotFound,
    Conflict,
    Busy,
    Internal,
}

impl std::fmt::Display for ErrorKind {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

/// A refusal: nothing was run.
#[derive(Debug, Clone, thiserror::Error, Serialize, ToSchema)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub hint: String,
    /// What would have to be installed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<Object>, required = false)]
    pub plan: Vec<Planned>,
    /// Whether the audit log has it.
    #[serde(skip)]
    pub(crate) is_recorded: bool,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            hint: hint.into(),
            plan: Vec::new(),
            is_recorded: false,
        }
    }

    pub fn invalid(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidRequest, message, hint)
    }

    pub fn denied(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(ErrorKind::AccessDenied, message, hint)
    }

    pub fn internal(cause: impl std::fmt::Display) -> Self {
        Self::new(
            ErrorKind::Internal,
            cause.to_string(),
            "This machine may be short of memory, disk space, processes or open files.",
        )
    }

    pub(crate) fn of_package(refusal: skillpen_skill::Refusal) -> Self {
        let kind =
            if refusal.past_limit { ErrorKind::LimitExceeded } else { ErrorKind::InvalidPackage };
        Self::new(kind, refusal.message, refusal.fix)
    }

    pub fn past_limit(message: impl Into<String>, setting: &str) -> Self {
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
            SandboxError::Failed(_) | SandboxError::Host(_) | SandboxError::NoView(_) => {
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
                "Put it back from a backup or another replica, or set SKILLPEN_KEY to what it held. Secrets and the audit log cannot be read without it."
            }
            StoreError::Setting { fix, .. } => return Self::invalid(error.to_string(), fix),
            StoreError::Nul => return Self::invalid(error.to_string(), "Leave it out."),
            StoreError::Expelled => "Try again. If this is frequent, raise server.lease_seconds.",
            StoreError::Unreachable(_) => {
                "Try again, with the same Idempotency-Key if it was a run."
            }
            StoreError::Bucket(_) => {
                "Check blob_url, the AWS_ variables, and that the bucket exists."
            }
            StoreError::Damaged(_) => "Store it again, or put the data folder back from a backup.",
            StoreError::Disk(_) => "Check the permissions and the free space of SKILLPEN_HOME.",
            StoreError::Database(_) => {
                "Check the permissions and the free space of SKILLPEN_HOME, or of the database at database_url."
            }
        };
        Self::new(ErrorKind::Internal, error.to_string(), hint)
    }
}
