//! Hosts other people's MCP servers: who may use which, how each runs, and what it may offer.

mod child;
mod command;
mod directory;
mod gateway;
mod import;
mod life;
mod login;
mod manage;
mod merged;
mod mounts;
mod news;
mod offer;
mod packaged;
mod pool;
mod presence;
mod records;
mod remote;
mod report;
mod search;
mod single;
mod spec;
mod stage;
mod state;
mod status;

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::Serialize;
use sha2::{Digest, Sha256};

pub use self::directory::Server;
pub use self::gateway::{Answer, Gateway};
pub use self::import::{ImportOptions, ImportReport, Imported, NetworkNeed};
pub(crate) use self::packaged::packaged_servers;
pub use self::records::Choice;
pub use self::report::{HeldChange, ServerDetails, ServerInfo};
pub use self::single::SingleRun;
pub use self::spec::{Isolation, ServerMount, ServerSpec, check_name};
pub use self::status::State;
use crate::{Error, ErrorKind};

#[derive(Default)]
pub(crate) struct Servers {
    book: Mutex<records::Book>,
    pool: pool::Pool,
    watchers: std::sync::Arc<news::Watchers>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn digest(value: &impl Serialize) -> String {
    hex::encode(&Sha256::digest(serde_json::to_vec(value).unwrap_or_default())[..16])
}

/// `what` is what the server did, such as "ended before it answered".
fn unavailable(name: &str, what: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::ServerUnavailable,
        format!("the server `{name}` {what}"),
        format!("`skillpen mcp show {name}` has its log."),
    )
}
