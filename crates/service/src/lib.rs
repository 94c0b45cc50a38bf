//! The use cases. Every front door calls the same method here, so each rule exists once.

mod access;
mod activity;
mod audit;
mod background;
mod backup;
mod builtin;
mod caller;
pub mod chat;
mod check;
mod cluster;
mod collect;
mod depot;
mod doctor;
pub mod e2b;
mod error;
mod executions;
mod files;
mod grant;
mod ground;
mod install;
mod limits;
mod loaded;
mod locate;
mod metrics;
mod prepare;
mod readiness;
mod run;
mod secrets;
pub mod servers;
mod sessions;
mod shell;
mod skills;
mod standby;
pub mod tools;
mod user;
mod workspace;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicI64;
use std::sync::{Arc, OnceLock, Weak};

pub use access::{Ability, Access, Ceiling, Principal, SIGN_IN_SPAN, SignIn, TokenRequest, Via};
pub use activity::{Activity, Period};
pub use audit::audit_csv;
pub use background::{Background, BackgroundRun, Port};
pub use caller::{Caller, Control, Unattended};
pub use check::{CheckReport, RefusedSkill, SkillReport};
pub use cluster::{Holdings, Subject, Whereabouts};
pub use doctor::{Check, DoctorReport, DriverReport, SelfTest};
pub use error::{Error, ErrorKind};
pub use executions::{Event, ExecutionRequest, Live, SentPackage, word};
pub use files::{
    FileChange, FileKind, FileReport, FileState, HostFiles, Review, RunChanges, SkillState,
    Skipped, WorkspaceChoice,
};
pub use grant::{Grant, Variable};
pub use install::{Approval, Consent, plan_fingerprint};
pub use limits::Limits;
pub use prepare::{PrepareReport, PrepareRequest, Prepared};
pub use readiness::{Readiness, ScriptReport};
pub use run::{Execution, RunRequest, Status, Stdio};
pub use secrets::SECRET_BYTES;
pub use sessions::{
    DEFAULT_SESSION, KeptHome, Preview, SandboxInfo, SessionFile, SessionInfo, Visit,
};
use skillpen_egress::HostNetwork;
use skillpen_environments::Environments;
pub use skillpen_project::Action;
use skillpen_sandbox::{Driver, Level};
pub use skillpen_sandbox::{Duplex, FileAttributes};
pub use skillpen_store::{
    AuditFilter, AuditRecord, Contents as BackupContents, Keys, Lease, Peer, Purpose, Replica,
    Role, SecretInfo, SecretTerms, Storage, Token, TokenScope, USUAL_LEASE, Verdict,
};
use skillpen_store::{Journal, Store};
pub use skills::{
    AddOptions, AddReport, AddedSkill, FileDifference, FileInfo, GitSource, GrantReport,
    RevisionInfo, ScanReport, SentFile, SentFiles, SkillDetails, SkillInfo, SkillPage, SkillQuery,
    SkillText, Upload,
};
use tokio::sync::{Mutex, Notify, OnceCell};

pub struct Config {
    /// skillpen's data folder.
    pub home: PathBuf,
    pub storage: Storage,
    /// The settings file, which sandboxes must not see either.
    pub settings_file: PathBuf,
    /// In order of preference.
    pub drivers: Vec<Arc<dyn Driver>>,
    /// `None` takes the first driver that works.
    pub driver: Option<String>,
    pub min_level: Level,
    pub limits: Limits,
    pub environments: skillpen_environments::Settings,
    pub approval: Approval,
    pub access: Access,
    pub ceiling: Ceiling,
    /// For the global stored skills of these names.
    pub grants: BTreeMap<String, Grant>,
    /// The MCP servers of the settings, by name.
    pub servers: BTreeMap<String, servers::ServerSpec>,
    /// Skills that are served from where they lie.
    pub skills_folder: Option<PathBuf>,
    /// The workspace of the default session.
    pub workspace_folder: Option<PathBuf>,
    /// Patterns of further files that scripts are not shown.
    pub withhold: Vec<String>,
    /// Whether callers may be others than the user of this machine.
    pub serves_others: bool,
    /// For shell commands that name no skill.
    pub shell: Grant,
    /// Whether the process stays for further runs, so that standbys are worth making.
    pub is_serving: bool,
    /// For the E2B API, besides or in place of those that are built in.
    pub templates: BTreeMap<String, e2b::Template>,
    pub chat: chat::Settings,
}

pub struct Service {
    config: Config,
    /// With the host's programs.
    environments: Arc<Environments>,
    grounds: ground::Grounds,
    store: OnceCell<Arc<Store>>,
    outside: OnceLock<Arc<HostNetwork>>,
    journal: Journal,
    commits: audit::Commits,
    strangers: audit::Strangers,
    cluster: cluster::Cluster,
    agreed: depot::Agreed,
    /// The store's count when it was last looked at, or -1.
    restores: AtomicI64,
    catalogue: Mutex<skills::Catalogue>,
    cache: skills::Cache,
    chats: chat::Chats,
    /// Wakes running scripts' watchers when this process has stored a block.
    blocks: Notify,
    queue: executions::Queue,
    executions: executions::Executions,
    invoked: tools::Invoked,
    servers: servers::Servers,
    metrics: metrics::Metrics,
    rooms: sessions::Rooms,
    fleet: e2b::Fleet,
    standbys: standby::Standbys,
    refilling: Mutex<()>,
    self_test: Mutex<Option<doctor::SelfTest>>,
    own: Weak<Self>,
}

impl Service {
    pub fn new(config: Config) -> Arc<Self> {
        let metrics = metrics::Metrics::default();
        let gauges = [metrics.running.clone(), metrics.queued.clone()];
        Arc::new_cyclic(|own| Self {
            own: own.clone(),
            rooms: Default::default(),
            fleet: e2b::Fleet::new(config.limits.sandboxes),
            standbys: Default::default(),
            refilling: Mutex::default(),
            self_test: Mutex::default(),
            environments: Environments::new(&config.home, config.environments.clone()).into(),
            grounds: Default::default(),
            store: OnceCell::new(),
            outside: OnceLock::new(),
            journal: Journal::new(&config.home),
            commits: Default::default(),
            strangers: Default::default(),
            cluster: Default::default(),
            agreed: Default::default(),
            restores: AtomicI64::new(-1),
            catalogue: Mutex::default(),
            cache: Default::default(),
            chats: Default::default(),
            blocks: Notify::new(),
            queue: executions::Queue::new(config.limits.concurrency, config.limits.queue, gauges),
            executions: Default::default(),
            invoked: Default::default(),
            servers: Default::default(),
            metrics,
            config,
        })
    }

    pub fn limits(&self) -> &Limits {
        &self.config.limits
    }

    /// For signing what travels through a client and comes back.
    pub async fn keys(&self) -> Result<&Keys, Error> {
        Ok(self.store().await?.keys())
    }

    /// Whether the store answers.
    pub async fn ping(&self) -> Result<(), Error> {
        Ok(self.store().await?.clock().await.map(drop)?)
    }

    fn has_store(&self) -> bool {
        self.config.storage.exists_in(&self.config.home)
    }

    /// Opened on first use, since running a folder needs no database.
    async fn store(&self) -> Result<&Store, Error> {
        Ok(self.shared_store().await?)
    }

    async fn shared_store(&self) -> Result<&Arc<Store>, Error> {
        Ok(self
            .store
            .get_or_try_init(async || {
                Store::open(&self.config.home, &self.config.storage).await.map(Arc::new)
            })
            .await?)
    }

    /// skillpen's own files, under the names that they really have.
    fn own_paths(&self) -> Vec<PathBuf> {
        [&self.config.home, &self.config.settings_file]
            .into_iter()
            .filter_map(|path| path.canonicalize().ok())
            .collect()
    }
}

/// Clients drop these from a path, however they are encoded, so no route could name such a thing.
fn fits_in_a_url(name: &str) -> bool {
    !matches!(name, "" | "." | "..")
}

/// How many items of a list come before the page that a cursor names.
fn skipped_by<T: std::str::FromStr>(cursor: Option<&str>) -> Result<T, Error> {
    cursor.unwrap_or("0").parse().map_err(|_| {
        Error::invalid(
            "the cursor is not one of ours",
            "Send the cursor of the page before, unchanged.",
        )
    })
}
