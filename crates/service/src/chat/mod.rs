//! Conversations with a model. It reaches tools only through this service, with its user's rights.

mod briefing;
mod cost;
mod follow;
mod hosted;
mod kit;
mod log;
mod manage;
mod models;
mod questions;
mod record;
mod results;
mod setup;
mod subagents;
mod tasks;
mod toolbox;
mod turn;
mod workspace;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub use skillpen_agent::{Ending, ModelSpec, Usage};
use tokio_util::task::TaskTracker;

pub use self::cost::{Cost, CostReport};
pub use self::follow::ChatEvent;
use self::log::Log;
pub use self::manage::{
    Catalogue, Change, Conversation, ConversationPage, HistoryItem, NewConversation,
};
pub use self::questions::{Question, Response};
pub use self::record::{ChangedFile, Turn, TurnStatus};
pub use self::setup::Setup;
pub use self::turn::{Begun, Sending};
use crate::Service;

/// The model and the agent of a conversation that names none.
pub const DEFAULT: &str = "default";

#[derive(Debug, Default)]
pub struct Settings {
    pub models: BTreeMap<String, ModelSpec>,
    pub agents: BTreeMap<String, Setup>,
    /// A later folder's subagent replaces an earlier one's of the same name.
    pub subagent_folders: Vec<PathBuf>,
}

#[derive(Default)]
pub(crate) struct Chats {
    /// The turns that run in this process, by their conversations' ids.
    live: Mutex<HashMap<String, Arc<Log>>>,
    /// Each keeps its connections.
    models: Mutex<HashMap<String, Arc<skillpen_agent::Model>>>,
    turns: TaskTracker,
}

impl Chats {
    pub fn is_closed(&self) -> bool {
        self.turns.is_closed()
    }

    fn live(&self, id: &str) -> Option<Arc<Log>> {
        lock(&self.live).get(id).cloned()
    }
}

impl Service {
    pub(crate) fn cancel_turns(&self) {
        lock(&self.chats.live).values().for_each(|log| log.cancel.cancel());
    }

    /// Cancels the turns that have not ended within `patience`. Returns how long it took.
    pub(crate) async fn end_turns(&self, patience: Duration) -> Duration {
        let (began, chats) = (Instant::now(), &self.chats);
        chats.turns.close();
        let _ = tokio::time::timeout(patience, chats.turns.wait()).await;
        self.cancel_turns();
        chats.turns.wait().await;
        began.elapsed()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
