//! What one run changed, as it is stored.

use std::collections::HashSet;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::node::{Node, any_path, is_folder};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub about: About,
    /// By path. A path comes twice where one change to it was applied and a later one is held.
    pub changes: Vec<Change>,
}

/// It is the first line of a record's file, and can be read alone.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct About {
    pub id: String,
    /// What ran, in a few words.
    pub command: String,
    pub time: Timestamp,
    /// The project, or the folder of a run without one.
    #[serde(with = "any_path")]
    pub root: PathBuf,
    #[serde(with = "any_path")]
    pub started_in: PathBuf,
    pub applied: usize,
    pub held: usize,
    /// Of the contents that are kept.
    pub bytes: u64,
    /// Its changes were dropped to make room. This line stays, so that `undo` can say so.
    #[serde(default)]
    pub is_dropped: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Change {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub before: Option<Node>,
    pub after: Option<Node>,
    pub state: State,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub git: Option<GitPart>,
    /// If there is one, a person must name the path to apply the change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub risk: Option<Risk>,
}

/// What applying a held change would cost.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Risk {
    /// One that was made on the host during the run.
    Edit,
    /// The content of a withheld file.
    Secret,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Applied,
    /// With the reason, as the words after "because".
    Held(String),
    Undone,
}

/// The parts of a git folder that come back.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GitPart {
    Object,
    /// Or its log.
    Ref,
    Index,
}

impl About {
    pub fn new(id: String, command: String, root: PathBuf, started_in: PathBuf) -> Self {
        Self {
            id,
            command,
            time: Timestamp::now(),
            root,
            started_in,
            applied: 0,
            held: 0,
            bytes: 0,
            is_dropped: false,
        }
    }
}

impl Change {
    pub fn is_held(&self) -> bool {
        matches!(self.state, State::Held(_))
    }

    /// Whether it was to be applied, and the disk refused.
    pub fn has_failed(&self) -> bool {
        matches!(&self.state, State::Held(reason) if reason.starts_with(crate::write::UNWRITTEN))
    }

    /// The first reason stays.
    pub(crate) fn hold(&mut self, reason: &str) {
        if !self.is_held() {
            self.state = State::Held(reason.to_owned());
        }
    }

    pub(crate) fn makes_folder(&self) -> bool {
        is_folder(&self.after) && !is_folder(&self.before)
    }

    pub(crate) fn removes_folder(&self) -> bool {
        is_folder(&self.before) && !is_folder(&self.after)
    }
}

impl Record {
    /// Makes one change of two that were applied to a path, and counts them all.
    pub(crate) fn tidy(&mut self) {
        self.changes
            .sort_by(|one, other| (&one.path, one.is_held()).cmp(&(&other.path, other.is_held())));
        self.changes.dedup_by(|later, first| {
            let is_pair = later.path == first.path && later.state == first.state;
            if is_pair {
                first.after = later.after.take();
            }
            is_pair
        });
        self.changes.retain(|change| change.before.is_some() || change.after.is_some());
        // Objects stay when a run is undone, since later commits may need them.
        let counted = || self.changes.iter().filter(|change| change.git != Some(GitPart::Object));
        self.about.applied = counted().filter(|change| change.state == State::Applied).count();
        self.about.held = self.changes.iter().filter(|change| change.is_held()).count();
    }

    pub(crate) fn contents(&self) -> HashSet<&str> {
        let nodes = self.changes.iter().flat_map(|change| [&change.before, &change.after]);
        nodes.flatten().filter_map(Node::sha256).collect()
    }
}
