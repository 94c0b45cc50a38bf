//! Runs that a caller asks for: from the command line, served, in sessions, and in E2B sandboxes.

mod background;
pub mod e2b;
mod executions;
mod files;
mod local;
mod returned;
mod sessions;
mod work_path;

use std::collections::BTreeMap;
use std::sync::Arc;

use skillpen_catalogue::Catalogue;
use skillpen_policy::Policy;
use skillpen_runner::Runner;

pub use background::{Background, BackgroundLog, BackgroundRun, Port};
pub use executions::{Event, ExecutionRequest, Executions, Live, SentPackage};
pub use files::{
    HostFiles, Projects, Review, RunChanges, SkillState, Skipped, WorkspaceChoice, real_path,
    without_dots, workspace_at,
};
pub use local::{RunRequest, SkillChoice};
pub use sessions::{
    DEFAULT_SESSION, Entries, KeptHome, Preview, SandboxInfo, Session, SessionFile, SessionInfo,
    Sessions, Visit, new_file, session_lease,
};
pub use work_path::work_path;

pub struct Runs {
    policy: Arc<Policy>,
    runner: Arc<Runner>,
    catalogue: Arc<Catalogue>,
    pub projects: Arc<Projects>,
    pub sessions: Arc<Sessions>,
    pub executions: Arc<Executions>,
    pub e2b: Arc<e2b::E2bSandboxes>,
}

impl Runs {
    pub fn new(
        policy: &Arc<Policy>,
        runner: &Arc<Runner>,
        catalogue: &Arc<Catalogue>,
        templates: BTreeMap<String, e2b::Template>,
    ) -> Arc<Self> {
        let projects = Arc::new(Projects { policy: policy.clone() });
        let sessions = Arc::new(Sessions::new(policy, runner, catalogue, &projects));
        let executions = Executions::new(policy, runner, catalogue, &sessions);
        let e2b = e2b::E2bSandboxes::new(policy, runner, templates);
        let (policy, runner, catalogue) = (policy.clone(), runner.clone(), catalogue.clone());
        Arc::new(Self { policy, runner, catalogue, projects, sessions, executions, e2b })
    }
}
