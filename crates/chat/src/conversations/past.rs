//! The turns that have ended: their messages and files, and their removal.

use std::io::Read;
use std::ops::RangeBounds;

use serde::Deserialize;
use serde_json::json;
use skillpen_agent::Message;
use skillpen_policy::{Ability, Error, Principal};
use skillpen_store::{Addition, Store, TurnSpan};

use super::log::{Log, addition};
use super::record::Record;
use super::{history, titles, workspace};
use crate::Chat;

#[derive(Debug, Clone, Deserialize)]
pub struct PastTurn {
    pub turn: u32,
    /// The user's message.
    pub text: String,
    /// Those that came with it.
    pub files: Vec<String>,
    #[serde(rename = "id")]
    first_event: u64,
    #[serde(skip)]
    last_event: u64,
}

/// A removal that has been checked, and is not stored yet.
pub(super) struct Removal {
    /// The first of the turns that go.
    pub first: PastTurn,
    pub history: Vec<Message>,
    spans: Vec<TurnSpan>,
    /// Those that no other turn worked on.
    tasks: Vec<String>,
    /// As the turns that stay would have made it.
    title: String,
}

impl Chat {
    /// The latest that has not been removed.
    pub async fn last_turn(&self, who: &Principal, name: &str) -> Result<PastTurn, Error> {
        let stored = self.settled_conversation(who, name).await?;
        past_turns(self.policy.store().await?, &stored.id).await?.pop().ok_or_else(|| {
            Error::not_found(format!("`{name}` has no message yet"), "Send one first.")
        })
    }

    /// With its message, the replies and its copies of files. The workspace stays as it is.
    pub async fn remove_turn(&self, who: &Principal, name: &str, turn: u32) -> Result<(), Error> {
        let removing = async {
            self.policy.require_own(who, Ability::Chat)?;
            let log = self.take(who, &self.find_conversation(who, name).await?).await?;
            self.plan_removal(&log, turn..=turn).await?.store(&log).await
        };
        self.policy
            .audited(who, "conversation.remove", name, json!({ "turn": turn }), removing)
            .await
    }

    /// A file as it was after a turn, with its size. One that no turn has kept comes from the session.
    pub async fn turn_file(
        &self,
        who: &Principal,
        name: &str,
        turn: u32,
        path: &str,
        as_attached: bool,
    ) -> Result<(Box<dyn Read + Send>, u64), Error> {
        let (stored, store) =
            (self.find_conversation(who, name).await?, self.policy.store().await?);
        let path = skillpen_runs::work_path(path)?;
        let Some(file) = store.kept_file(&stored.id, turn, path.as_str(), as_attached).await?
        else {
            let record = Record::of(&stored)?;
            return self
                .runs
                .sessions
                .session_file(who, self.session_for(who, &record), path.as_str())
                .await;
        };
        store.blobs().fetch(&file.blob).await?;
        Ok((Box::new(store.blobs().open(&file.blob)?), file.size))
    }

    /// The range starts at a turn that exists.
    pub(super) async fn plan_removal(
        &self,
        log: &Log,
        turns: impl RangeBounds<u32>,
    ) -> Result<Removal, Error> {
        let all = past_turns(self.policy.store().await?, &log.stored.id).await?;
        let (going, staying): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|it| turns.contains(&it.turn));
        let first = going
            .first()
            .filter(|it| turns.start_bound().cloned() == std::ops::Bound::Included(it.turn));
        let first = first.cloned().ok_or_else(|| {
            let message = format!("`{}` has no such turn", log.stored.name);
            Error::not_found(message, "Show the conversation to see its turns.")
        })?;
        let (mut history, count) = (log.main().repaired_history().await?, log.record.lock().turns);
        for past in &going {
            let start = history::start_of(&history, count - past.turn).ok_or_else(|| {
                Error::conflict(
                    format!(
                        "turn {} has become part of a summary, and cannot be taken out of it",
                        past.turn
                    ),
                    "Tell the model what has changed, or start a new conversation.",
                )
            })?;
            history::remove(&mut history, start);
        }
        let spans = going.iter().map(|&PastTurn { turn, first_event, last_event, .. }| TurnSpan {
            turn,
            first_event,
            last_event,
        });
        let title = staying
            .iter()
            .fold(String::new(), |title, it| titles::improved(title, &it.text, &it.files));
        let mut tasks = log.record.lock().tasks.clone();
        tasks.retain(|_, task| turns.contains(&task.first_turn) && turns.contains(&task.last_turn));
        let tasks = tasks.into_keys().collect();
        Ok(Removal { first, history, spans: spans.collect(), tasks, title })
    }
}

impl Removal {
    pub fn update(&self, record: &mut Record) {
        record.removed_turns += self.spans.len() as u32;
        workspace::forget_listing(&mut record.announced);
        for (id, task) in &mut record.tasks {
            task.is_removed |= self.tasks.contains(id);
        }
        if !record.is_renamed {
            record.title.clone_from(&self.title);
        }
    }

    pub async fn store(&self, log: &Log) -> Result<(), Error> {
        // First, so that a crash cannot leave them without a turn to remove them by.
        for task in &self.tasks {
            log.write(Addition { replaces_history: true, ..addition(task, &[]) }, false).await?;
        }
        self.update(&mut log.record.lock());
        for span in &self.spans {
            log.tell("", &json!({ "type": "turn_removed", "turn": span.turn }));
        }
        let (removed_turns, words) = (self.spans.clone(), vec![log.title_words()]);
        log.write(
            Addition {
                replaces_history: true,
                removed_turns,
                words,
                ..addition("", &self.history)
            },
            true,
        )
        .await
    }
}

async fn past_turns(store: &Store, id: &str) -> Result<Vec<PastTurn>, Error> {
    #[derive(Deserialize)]
    struct Event {
        id: u64,
        r#type: String,
    }
    let (mut turns, mut after) = (Vec::<PastTurn>::new(), 0);
    loop {
        let (runs, before) = (store.events(id, after).await?, after);
        for line in runs.iter().flat_map(|run| run.lines()) {
            let Ok(Event { id, r#type }) = serde_json::from_str(line) else { continue };
            after = id;
            match (&*r#type, turns.last_mut()) {
                ("turn_started", _) => turns.extend(serde_json::from_str::<PastTurn>(line)),
                ("turn_ended", Some(turn)) => turn.last_event = id,
                _ => {}
            }
        }
        if after == before {
            return Ok(turns);
        }
    }
}
