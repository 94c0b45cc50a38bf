//! Sandboxes that a caller creates and drives itself, as E2B's clients do.

mod expiry;
mod instance;
mod interpreter;
mod layer;
mod lifecycle;

mod network;
mod processes;
mod replicas;
mod templates;
mod terms;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use skillpen_policy::{Ability, Error, ErrorKind, Policy, Principal};
use skillpen_runner::{LaunchPlan, Runner};
use skillpen_store::{Keys, Lease, Purpose};
use tokio::sync::{OnceCell, Semaphore};

use crate::sessions::KeptFolders;

pub use skillpen_sandbox::{
    Duplex, Exit, FileEvent, FileEventKind, FileStatus, HOME, Interactive, Labels, Signal, Window,
};

pub use self::instance::E2bInstance;
pub use self::interpreter::INTERPRETER_PORT;
pub use self::network::NetworkRules;
pub use self::processes::{Launch, Output, Running};
pub use self::templates::Template;
pub use self::terms::NewSandbox;

/// What is known of a sandbox apart from its files and processes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    pub owner: String,
    pub template: String,
    pub metadata: BTreeMap<String, String>,
    pub env: BTreeMap<String, String>,
    pub network: NetworkRules,
    /// Whether its ports answer without a token.
    pub is_public: bool,
    pub cpus: f64,
    pub memory_bytes: u64,
    pub auto_pause: bool,
    pub auto_pause_keeps_processes: bool,
    pub auto_resume: bool,
    pub retention_seconds: Option<u64>,
    pub timeout_seconds: u64,
    pub started_at: Timestamp,
    /// Its deadline, or when it was paused.
    pub ends_at: Timestamp,
    /// Set while it is paused: when it is deleted.
    pub expires_at: Option<Timestamp>,
    idempotency_key: Option<String>,
}

pub struct E2bSandbox {
    /// For commands and files.
    pub access_token: String,
    /// For ports.
    pub traffic_token: String,
    state: Mutex<State>,
    /// Held through each change of state.
    changing: tokio::sync::Mutex<Persistence>,
    _lease: Option<Arc<Lease>>,
}

struct State {
    record: Record,
    instance: Option<Arc<E2bInstance>>,
}

#[derive(Default)]
struct Persistence {
    /// Those of the present instance.
    folders: Option<KeptFolders>,
    is_stored: bool,
    is_gone: bool,
}

pub struct E2bSandboxes {
    policy: Arc<Policy>,
    runner: Arc<Runner>,
    /// Those of the settings.
    templates: BTreeMap<String, Template>,
    plans: Mutex<HashMap<String, Arc<OnceCell<LaunchPlan>>>>,
    sandboxes: Mutex<HashMap<String, Arc<E2bSandbox>>>,
    /// One for each sandbox that may be live.
    places: Arc<Semaphore>,
    adopting: tokio::sync::Mutex<()>,
}

impl Record {
    pub fn is_paused(&self) -> bool {
        self.expires_at.is_some()
    }

    fn session(&self) -> String {
        session_of(&self.id)
    }
}

/// No caller can give a session this name.
fn session_of(id: &str) -> String {
    format!("\u{2}{id}")
}

/// It comes from the key, so it outlasts a restart and is stored nowhere.
fn token(keys: &Keys, usage: &str, id: &str) -> String {
    keys.sign(Purpose::Sandbox, format!("{usage} {id}").as_bytes())
}

impl E2bSandbox {
    pub fn record(&self) -> Record {
        self.look(Record::clone)
    }

    fn look<T>(&self, look: impl FnOnce(&Record) -> T) -> T {
        look(&self.state.lock().record)
    }

    fn instance(&self) -> Option<Arc<E2bInstance>> {
        self.state.lock().instance.clone()
    }
}

impl E2bSandboxes {
    pub(crate) fn new(
        policy: &Arc<Policy>,
        runner: &Arc<Runner>,
        templates: BTreeMap<String, Template>,
    ) -> Arc<Self> {
        let places = Semaphore::new(policy.limits().sandboxes.min(Semaphore::MAX_PERMITS)).into();
        let (plans, sandboxes, adopting) = Default::default();
        let (policy, runner) = (policy.clone(), runner.clone());
        Arc::new(Self { policy, runner, templates, plans, sandboxes, places, adopting })
    }

    pub fn is_served(&self) -> bool {
        self.policy.settings.access.e2b.is_some()
    }

    /// Another's sandbox is not found, as if there were none.
    pub fn sandbox(&self, who: &Principal, id: &str) -> Result<Arc<E2bSandbox>, Error> {
        self.policy.require(who, Ability::E2b)?;
        let found = self.by_id(id).filter(|sandbox| sandbox.look(|record| record.owner == who.id));
        found.ok_or_else(|| not_found(id))
    }

    /// For a caller who holds one of a sandbox's own tokens, which `admits` checks. A signed URL
    /// may name no sandbox.
    pub async fn enter_sandbox(
        self: &Arc<Self>,
        id: Option<&str>,
        admits: impl Fn(&E2bSandbox) -> bool,
    ) -> Result<Arc<E2bInstance>, Error> {
        let sandbox = match id {
            Some(id) => Some(self.by_id(id).ok_or_else(|| not_found(id))?).filter(|it| admits(it)),
            None => self.all().into_iter().find(|sandbox| admits(sandbox)),
        };
        let sandbox = sandbox.ok_or_else(|| {
            Error::new(
                ErrorKind::Unauthenticated,
                "the sandbox's token or signature is missing or wrong",
                "Send X-Access-Token for commands and files, and E2B-Traffic-Access-Token for ports.",
            )
        })?;
        if sandbox.look(|record| record.is_paused() && record.auto_resume) {
            Box::pin(self.wake(sandbox.clone())).await?;
        }
        let state = sandbox.state.lock();
        let instance = state.instance.clone().filter(|_| !state.record.is_paused());
        instance.ok_or_else(|| not_found(&state.record.id))
    }

    fn all(&self) -> Vec<Arc<E2bSandbox>> {
        self.sandboxes.lock().values().cloned().collect()
    }

    fn by_id(&self, id: &str) -> Option<Arc<E2bSandbox>> {
        self.sandboxes.lock().get(id).cloned()
    }
}

/// Compares in a time that tells nothing of the expected text.
pub fn same_secret(given: &str, expected: &str) -> bool {
    Sha256::digest(given) == Sha256::digest(expected)
}

pub fn unsupported(what: &str) -> Error {
    Error::invalid(format!("skillpen does not support {what}"), "docs/e2b.md lists what it does.")
}

/// The SDKs look for the words `was not found`.
pub fn not_found(id: &str) -> Error {
    Error::not_found(
        format!("the sandbox {id} was not found"),
        "It was killed, timed out or is paused.",
    )
}
