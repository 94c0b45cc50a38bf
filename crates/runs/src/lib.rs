//! Runs that a caller asks for: from the command line, served, in sessions, and in E2B sandboxes.

mod background;
pub mod e2b;
mod executions;
mod files;
mod local;
mod sessions;
mod work_path;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use skillpen_catalogue::Catalogue;
use skillpen_policy::Policy;
use skillpen_runner::Runner;
use tokio_util::sync::CancellationToken;

pub use background::{Background, BackgroundRun, Port};
pub use executions::{Event, ExecutionRequest, Live, SentPackage};
pub use files::{
    HostFiles, Projects, Review, RunChanges, SkillState, Skipped, WorkspaceChoice, workspace_at,
};
pub use local::RunRequest;
pub use sessions::{
    DEFAULT_SESSION, Entries, KeptHome, Preview, SandboxInfo, Session, SessionFile, SessionInfo,
    Sessions, Visit,
};
pub use work_path::work_path;

pub struct Runs {
    policy: Arc<Policy>,
    runner: Arc<Runner>,
    catalogue: Arc<Catalogue>,
    pub projects: Arc<Projects>,
    pub sessions: Sessions,
    pub e2b: Arc<e2b::E2bSandboxes>,
    /// The served runs that have not ended, by id.
    live: Mutex<HashMap<String, Arc<Live>>>,
    stopping: CancellationToken,
}

impl Runs {
    pub fn new(
        policy: &Arc<Policy>,
        runner: &Arc<Runner>,
        catalogue: &Arc<Catalogue>,
        templates: BTreeMap<String, e2b::Template>,
    ) -> Arc<Self> {
        let projects = Arc::new(Projects { policy: policy.clone() });
        Arc::new(Self {
            policy: policy.clone(),
            runner: runner.clone(),
            catalogue: catalogue.clone(),
            sessions: Sessions::new(policy, runner, catalogue, &projects),
            projects,
            e2b: e2b::E2bSandboxes::new(policy, runner, templates),
            live: Mutex::default(),
            stopping: CancellationToken::new(),
        })
    }

    /// Every served run, those that are still queued too.
    pub fn cancel_all(&self) {
        self.stopping.cancel();
    }
}
