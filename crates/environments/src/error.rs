use std::io;

use skillpen_egress::EgressError;
use skillpen_sandbox::SandboxError;

#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    /// An installer ran and gave up. `reason` is in its own words.
    #[error("{what} could not be installed: {reason}")]
    Failed { what: String, reason: String },
    #[error("the install was stopped at {what} (environments.{setting})")]
    PastLimit { what: String, setting: &'static str },
    #[error("`{path}` could not be written: {reason}")]
    Unlockable { path: String, reason: String },
    /// One of the host's own files of installer settings is unusable.
    #[error("{0}")]
    Settings(String),
    #[error(transparent)]
    Egress(#[from] EgressError),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
    #[error("the folder of environments cannot be used: {0}")]
    Disk(#[from] io::Error),
}

impl InstallError {
    pub(crate) fn failed(what: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::Failed { what: what.into(), reason: reason.into() }
    }
}
