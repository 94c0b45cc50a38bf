use async_trait::async_trait;
use skillpen_sandbox::{Baseline, Outcome, Sandbox, SandboxError};

use crate::FileReport;

/// Where a run's files come from, and where its changes go.
#[async_trait]
pub(crate) trait Workspace: Send {
    async fn copy_in(&mut self, sandbox: &dyn Sandbox) -> Result<Baseline, SandboxError>;

    /// Comes before the files are copied out.
    fn note(&mut self, _outcome: &Outcome) {}

    async fn copy_out(&mut self, sandbox: &dyn Sandbox, baseline: &Baseline) -> Returned;
}

#[derive(Default)]
pub(crate) struct Returned {
    pub files: Vec<FileReport>,
    pub notices: Vec<String>,
    pub lost_files: bool,
    /// For a run that failed and has no better one.
    pub hint: Option<String>,
}
