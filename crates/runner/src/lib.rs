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

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use skillpen_environments::Environments;
use skillpen_policy::Policy;
use skillpen_sandbox::{Driver, Level};
use tokio_util::task::TaskTracker;

pub use backend::{Backend, Backends};
pub use caller::{Caller, Control, Unattended};
pub use doctor::{Check, DoctorReport, DriverReport, SelfTest};
pub use execute::{
    Ended, Execution, ExecutionError, FileChange, FileKind, FileReport, FileState, Job, LOCAL_PORT,
    OutputLog, Place, Returned, Status, TRANSFER_TIMEOUT, Workspace,
};
pub use install::{
    Approval, Consent, Dependencies, InstallRequest, Installed, Installer, Readiness, ScriptReport,
    SharedEnvironments, check_package, is_portable, plan_fingerprint,
};
pub use launch::{
    LaunchPlan, LimitWatcher, NO_DEADLINE, ResolvedGrant, RunningSandbox, Workload, Workloads,
    computing_variables,
};
pub use queue::{Queue, Slot};
pub use script::{Fingerprint, ScriptPlan, Stdio, add_user_settings, expected_links};
pub use skill::{Contents, Origin, ResolvedSkill, is_test, shell};
pub use standby::{Language, Learned, SharedSandbox, Standbys};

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
    pub backends: Backends,
    pub installer: Arc<Installer>,
    pub workloads: Arc<Workloads>,
    pub standbys: Arc<Standbys>,
    pub queue: Queue,
    /// Runs, and the starting and stopping of sandboxes, that shutdown waits for.
    pub tasks: TaskTracker,
    is_serving: bool,
    /// It has one standby, for the one run that it will serve.
    is_standing_by: AtomicBool,
    self_test: tokio::sync::Mutex<Option<SelfTest>>,
    metrics: metrics::Metrics,
}

impl Runner {
    pub fn new(policy: &Arc<Policy>, settings: RunnerSettings) -> Arc<Self> {
        let RunnerSettings { drivers, driver, min_level, environments, approval, is_serving } =
            settings;
        let environments = Arc::new(Environments::new(&policy.settings.home, environments));
        let queue = Queue::new(policy.limits().concurrency, policy.limits().queue);
        let (tasks, self_test, metrics) = Default::default();
        let backends = Backends::new(policy, &environments, drivers, driver, min_level);
        let installer = Arc::new(Installer::new(policy, environments, approval));
        let workloads = Arc::new(Workloads::new(policy, &installer, &tasks));
        let standbys = Arc::new(Standbys::new(policy, &workloads, &queue, &tasks));
        Arc::new(Self {
            policy: policy.clone(),
            backends,
            installer,
            workloads,
            standbys,
            queue,
            tasks,
            is_serving,
            is_standing_by: false.into(),
            self_test,
            metrics,
        })
    }

    /// Takes no more runs, and makes no more standbys.
    pub fn close(&self) {
        self.queue.close();
        self.standbys.closing.cancel();
        self.tasks.close();
    }
}
