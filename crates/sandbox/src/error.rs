use std::io;

#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    /// The driver cannot enforce the spec on this host. Nothing ran.
    #[error("{reason}")]
    Unavailable { reason: String, hint: String },
    /// A view cannot be mounted, and why. A spec without it may work.
    #[error("{0}")]
    NoView(String),
    /// The sandbox ended, stopped answering, or broke the protocol.
    #[error("the sandbox was lost: {0}")]
    Lost(String),
    /// The scratch space is full.
    #[error("the sandbox has no room for {0}")]
    Full(String),
    /// One operation failed inside a sandbox that still works.
    #[error("{0}")]
    Failed(String),
    /// The host's end of a copy failed.
    #[error(transparent)]
    Host(#[from] io::Error),
}

impl SandboxError {
    pub fn unavailable(reason: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Unavailable { reason: reason.into(), hint: hint.into() }
    }
}
