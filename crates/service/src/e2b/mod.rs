//! Sandboxes that a caller creates and drives itself, as E2B's clients do.

mod clock;
mod elsewhere;
mod interpreter;
mod layer;
mod lifecycle;
mod machine;
mod network;
mod processes;
mod templates;
mod terms;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
pub use skillpen_sandbox::{
    Duplex, Exit, FileEvent, FileEventKind, FileStatus, HOME, Interactive, Labels, Signal, Window,
};
use skillpen_store::{Keys, Lease, Purpose};
use tokio::sync::{OnceCell, Semaphore};

pub use self::interpreter::INTERPRETER_PORT;
pub use self::machine::Machine;
pub use self::network::NetworkRules;
pub use self::processes::{Launch, Output, Running};
pub use self::templates::Template;
pub use self::terms::NewSandbox;
use crate::sessions::KeptFolders;
use crate::{Ability, Error, ErrorKind, Principal, Service};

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

pub struct Hosted {
    /// For commands and files.
    pub access_token: String,
    /// For ports.
    pub traffic_token: String,
    state: Mutex<State>,
    /// Held through each change of state.
    turn: tokio::sync::Mutex<Keeping>,
    _lease: Option<Arc<Lease>>,
}

struct State {
    record: Record,
    machine: Option<Arc<Machine>>,
}

#[derive(Default)]
struct Keeping {
    /// Those of the present machine.
    folders: Option<KeptFolders>,
    is_stored: bool,
    is_gone: bool,
}

pub(crate) struct Fleet {
    sandboxes: Mutex<HashMap<String, Arc<Hosted>>>,
    templates: Mutex<HashMap<String, Arc<OnceCell<Arc<templates::Built>>>>>,
    room: Arc<Semaphore>,
    adopting: tokio::sync::Mutex<()>,
}

impl Fleet {
    pub fn new(most_live: usize) -> Self {
        let room = Arc::new(Semaphore::new(most_live.min(Semaphore::MAX_PERMITS)));
        Self {
            sandboxes: Mutex::default(),
            templates: Mutex::default(),
            room,
            adopting: Default::default(),
        }
    }

    fn all(&self) -> Vec<Arc<Hosted>> {
        locked(&self.sandboxes).values().cloned().collect()
    }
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

impl Hosted {
    pub fn record(&self) -> Record {
        self.look(Record::clone)
    }

    fn look<T>(&self, look: impl FnOnce(&Record) -> T) -> T {
        look(&locked(&self.state).record)
    }

    fn machine(&self) -> Option<Arc<Machine>> {
        locked(&self.state).machine.clone()
    }
}

impl Service {
    pub fn serves_e2b(&self) -> bool {
        self.config.access.e2b.is_some()
    }

    /// Another's sandbox is not found, as if there were none.
    pub fn sandbox(&self, who: &Principal, id: &str) -> Result<Arc<Hosted>, Error> {
        self.require(who, Ability::E2b)?;
        let found = self.hosted(id).filter(|hosted| hosted.look(|record| record.owner == who.id));
        found.ok_or_else(|| not_found(id))
    }

    /// For a caller who holds one of a sandbox's own tokens, which `admits` checks. A signed URL
    /// may name no sandbox.
    pub async fn enter_sandbox(
        &self,
        id: Option<&str>,
        admits: impl Fn(&Hosted) -> bool,
    ) -> Result<Arc<Machine>, Error> {
        let hosted = match id {
            Some(id) => Some(self.hosted(id).ok_or_else(|| not_found(id))?).filter(|it| admits(it)),
            None => self.fleet.all().into_iter().find(|hosted| admits(hosted)),
        };
        let hosted = hosted.ok_or_else(|| {
            Error::new(
                ErrorKind::Unauthenticated,
                "the sandbox's token or signature is missing or wrong",
                "Send X-Access-Token for commands and files, and E2B-Traffic-Access-Token for ports.",
            )
        })?;
        if hosted.look(|record| record.is_paused() && record.auto_resume) {
            Box::pin(self.wake(hosted.clone())).await?;
        }
        let state = locked(&hosted.state);
        let machine = state.machine.clone().filter(|_| !state.record.is_paused());
        machine.ok_or_else(|| not_found(&state.record.id))
    }

    fn hosted(&self, id: &str) -> Option<Arc<Hosted>> {
        locked(&self.fleet.sandboxes).get(id).cloned()
    }

    fn shared(&self) -> Result<Arc<Self>, Error> {
        self.own.upgrade().ok_or_else(|| Error::internal("the server is stopping"))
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
    Error::new(
        ErrorKind::NotFound,
        format!("the sandbox {id} was not found"),
        "It was killed, timed out or is paused.",
    )
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
