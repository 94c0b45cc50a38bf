//! Chooses a driver, installs what a workload needs, starts its sandbox, and executes scripts there.

mod backend;
mod caller;
mod doctor;
mod execute;
mod install;
mod launch;
mod metrics;
mod queue;
mod script;
mod skill;
mod standby;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use skillpen_egress::HostNetwork;
use skillpen_environments::Environments;
use skillpen_policy::Policy;
use skillpen_sandbox::{Driver, Level};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use backend::Backend;
pub use caller::{Caller, Control, Unattended};
pub use doctor::{Check, DoctorReport, DriverReport, SelfTest};
pub use execute::{
    Ended, Execution, ExecutionError, FileChange, FileKind, FileReport, FileState, Job, Place,
    Returned, Status, TRANSFER_TIMEOUT, Workspace,
};
pub use install::{
    Approval, Consent, Dependencies, InstallRequest, Installed, Readiness, ScriptReport,
    SharedEnvironments, is_portable, plan_fingerprint,
};
pub use launch::{
    LaunchPlan, LimitWatcher, NO_DEADLINE, ResolvedGrant, RunningSandbox, Workload,
    computing_variables,
};
pub use queue::{Queue, Slot};
pub use script::{Fingerprint, ScriptPlan, Stdio, expected_links};
pub use skill::{Contents, Origin, ResolvedSkill, is_test, shell};
pub use standby::SharedSandbox;

pub struct RunnerSettings {
    /// In order of preference.
    pub drivers: Vec<Arc<dyn Driver>>,
    /// `None` takes the first driver that works.
    pub driver: Option<String>,
    pub min_level: Level,
    pub environments: skillpen_environments::Settings,
    pub approval: Approval,
    /// Whether the process stays for further runs, so that standbys are worth making.
    pub is_serving: bool,
}

pub struct Runner {
    policy: Arc<Policy>,
    settings: RunnerSettings,
    /// With the host's programs.
    pub environments: Arc<Environments>,
    pub queue: Queue,
    /// Runs, and the starting and stopping of sandboxes, that shutdown waits for.
    pub tasks: TaskTracker,
    /// Ends work that no caller is waiting for.
    closing: CancellationToken,
    backends: Mutex<HashMap<&'static str, Arc<Backend>>>,
    host_network: OnceLock<Arc<HostNetwork>>,
    synced: install::Synced,
    standbys: standby::Standbys,
    self_test: tokio::sync::Mutex<Option<SelfTest>>,
    metrics: metrics::Metrics,
}

impl Runner {
    pub fn new(policy: &Arc<Policy>, settings: RunnerSettings) -> Arc<Self> {
        let environments = Environments::new(&policy.settings.home, settings.environments.clone());
        Arc::new(Self {
            policy: policy.clone(),
            settings,
            environments: environments.into(),
            queue: Queue::new(policy.limits().concurrency, policy.limits().queue),
            tasks: TaskTracker::new(),
            closing: CancellationToken::new(),
            backends: Mutex::default(),
            host_network: OnceLock::new(),
            synced: Default::default(),
            standbys: Default::default(),
            self_test: Default::default(),
            metrics: Default::default(),
        })
    }

    /// Takes no more runs, and makes no more standbys.
    pub fn close(&self) {
        self.queue.close();
        self.closing.cancel();
        self.tasks.close();
    }
}
