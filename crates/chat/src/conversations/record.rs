//! What is stored of a conversation, besides its messages and events.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use skillpen_agent::{Ending, Usage};
use skillpen_policy::Error;
use skillpen_store::{StoreError, StoredConversation};
use utoipa::ToSchema;

use super::prompt::{Announced, Prefix};
use super::setup::Setup;
use crate::Chat;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    pub agent: Option<String>,
    pub session: String,
    /// Its own choices, which outrank the agent's.
    pub setup: Setup,
    /// The skills that `@name` has enabled.
    pub mentioned: BTreeSet<String>,
    pub title: String,
    /// A person has given the title.
    pub is_renamed: bool,
    /// With those that were removed, since a turn's number is never used again.
    pub turns: u32,
    pub removed_turns: u32,
    /// The last turn has begun and not ended. Its process may have died.
    pub is_open: bool,
    pub events_before_turn: u64,
    pub usage: Usage,
    /// The open turn's steps so far and their tokens, for its report after a crash.
    pub spent: (u32, Usage),
    pub announced: Announced,
    pub prefix: Option<Prefix>,
    /// Each is told once, until its cause has gone.
    pub notices: BTreeSet<String>,
    pub tasks: BTreeMap<String, Task>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Task {
    pub subagent: String,
    /// The last call that worked on it.
    pub call: String,
    pub announced: Announced,
    /// The turns that worked on it. The first is 0 if an older version began it.
    pub first_turn: u32,
    pub last_turn: u32,
    /// It went with its turns, and stays listed so that its id is not used again.
    pub is_removed: bool,
}

/// One message of the user's, and all that came of it.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Turn {
    pub conversation: String,
    pub session: String,
    /// From 1.
    pub turn: u32,
    pub status: TurnStatus,
    /// Of a turn that is `completed` or `stopped`.
    pub stop_reason: Option<Ending>,
    /// The model's last message.
    pub text: String,
    /// Requests to models, as `usage` counts them: with those of subagents, summaries and probes.
    pub steps: u32,
    pub usage: Usage,
    /// What it changed in the session's workspace.
    pub files: Vec<ChangedFile>,
    pub notices: Vec<String>,
    pub error: Option<Error>,
    /// Its message is not sent to the model again, unless the user retries it.
    pub withdrawn: bool,
    /// Its events come after this id.
    pub events_after: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TurnStatus {
    Running,
    Completed,
    /// By a bound, or by a refusal.
    Stopped,
    Cancelled,
    Failed,
    /// Its process died.
    Interrupted,
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct ChangedFile {
    pub path: String,
    /// `created`, `modified` or `deleted`.
    pub change: &'static str,
    pub size: Option<u64>,
}

impl Record {
    pub fn of(stored: &StoredConversation) -> Result<Self, Error> {
        Ok(serde_json::from_str(&stored.record).map_err(StoreError::from)?)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn turn(&self, stored: &StoredConversation, status: TurnStatus) -> Turn {
        Turn {
            conversation: stored.name.clone(),
            session: self.session.clone(),
            turn: self.turns,
            status,
            stop_reason: None,
            text: String::new(),
            steps: self.spent.0,
            usage: self.spent.1,
            files: Vec::new(),
            notices: Vec::new(),
            error: None,
            withdrawn: false,
            events_after: self.events_before_turn,
        }
    }
}

impl Chat {
    /// Its own choices over its agent's, with the skills that were mentioned.
    pub(super) fn setup_of(&self, record: &Record) -> Result<Setup, Error> {
        let mut setup = record.setup.clone().or(self.agent(record.agent.as_deref())?);
        let skills = setup.skills.get_or_insert_default();
        let added: Vec<_> =
            record.mentioned.iter().filter(|name| !skills.contains(name)).cloned().collect();
        skills.extend(added);
        Ok(setup)
    }
}
