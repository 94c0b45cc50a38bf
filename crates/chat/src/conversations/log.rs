//! Writes a conversation while it is held: its messages, its record, and its events. Followers see
//! an event at once. It is stored with the next message, or within a second.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use skillpen_agent::{
    AssistantMessage, Budget, Event, Journal, Message, Outcome, TASK, TurnError, unanswered,
};
use skillpen_policy::{Error, Principal};
use skillpen_store::{Addition, Hold, KeptFile, Store, StoreError, StoredConversation};
use tokio::sync::{SetOnce, watch};
use tokio_util::sync::CancellationToken;

use super::questions::Pending;
use super::record::{Record, Task, Turn, TurnStatus};
use super::{ChatEvent, history};
use crate::Chat;

const STORE_EVERY: Duration = Duration::from_secs(1);
/// A follower may have seen ids that a crash kept from being stored. They are never used again.
const IDS_LOST_IN_A_CRASH: u64 = 1 << 24;

pub(super) struct Log {
    /// As it was when it was taken.
    pub stored: StoredConversation,
    pub record: Mutex<Record>,
    pub recent: watch::Sender<Recent>,
    pub questions: Mutex<BTreeMap<String, Pending>>,
    pub cancel: CancellationToken,
    pub ended: SetOnce<Turn>,
    /// The turn's. Each write stores what it has charged since the last, so that a crash keeps that.
    pub budget: OnceLock<Arc<Budget>>,
    /// The text of the reply that is being streamed, outside any task.
    unfinished: Mutex<String>,
    owner: String,
    /// How much of the budget's charge is in the owner's stored count.
    counted: Arc<AtomicU64>,
    store: Arc<Store>,
    writing: Arc<tokio::sync::Mutex<()>>,
    hold: Mutex<Option<Hold>>,
}

/// The events that are not stored yet, and the run before them.
#[derive(Default)]
pub(super) struct Recent {
    pub events: VecDeque<ChatEvent>,
    pub last: u64,
    last_stored: u64,
}

/// One history of a conversation.
pub(super) struct Thread<'a> {
    pub log: &'a Log,
    /// Empty for the conversation's own.
    pub task: &'a str,
}

impl Chat {
    /// `None` if a turn is running, here or in another process. One that died is closed first.
    pub(super) async fn try_take(
        &self,
        who: &Principal,
        stored: &StoredConversation,
    ) -> Result<Option<Log>, Error> {
        let store = self.policy.store().await?.clone();
        let Some(hold) = store.hold(&stored.id).await? else { return Ok(None) };
        // The holder before may have changed it since it was read.
        let current = store.conversation(&who.id, &stored.name).await?;
        let current = current.filter(|current| current.id == stored.id);
        let stored = current.ok_or_else(|| super::manage::not_found(&stored.name))?;
        let record = Record::of(&stored)?;
        let (has_crashed, last) = (record.is_open, stored.last_event);
        let log = Log {
            recent: watch::Sender::new(Recent { last, last_stored: last, ..Recent::default() }),
            record: record.into(),
            questions: Mutex::default(),
            cancel: CancellationToken::new(),
            ended: SetOnce::new(),
            unfinished: Mutex::default(),
            owner: who.id.clone(),
            budget: OnceLock::new(),
            counted: Arc::default(),
            writing: Arc::default(),
            hold: Some(hold).into(),
            stored,
            store,
        };
        if has_crashed {
            log.recent.send_modify(|recent| recent.last += IDS_LOST_IN_A_CRASH);
            let mut turn = log.record.lock().turn(&log.stored, TurnStatus::Interrupted);
            turn.withdrawn = log.revise(history::withdraw_unanswered).await?.1;
            log.close(&turn, Vec::new()).await?;
        }
        Ok(Some(log))
    }

    pub(super) async fn take(
        &self,
        who: &Principal,
        stored: &StoredConversation,
    ) -> Result<Log, Error> {
        // A reader holds it for a moment, to learn whether a turn's process is alive.
        for wait in [5, 20, 100, 0].map(Duration::from_millis) {
            if let Some(log) = self.try_take(who, stored).await? {
                return Ok(log);
            }
            tokio::time::sleep(wait).await;
        }
        Err(Error::conflict(
            format!("the conversation `{}` is in the middle of a turn", stored.name),
            "Wait for its end, or cancel it.",
        ))
    }
}

impl Log {
    pub fn main(&self) -> Thread<'_> {
        Thread { log: self, task: "" }
    }

    /// `event` is an object with a `type`.
    pub fn tell(&self, task: &str, event: &impl Serialize) {
        let mut fields = json!(event);
        if !task.is_empty() {
            fields["task"] = task.into();
        }
        self.recent.send_modify(|recent| {
            recent.last += 1;
            fields["id"] = recent.last.into();
            recent.events.push_back(ChatEvent::new(recent.last, &fields));
        });
    }

    pub fn notice(&self, task: &str, text: &str) {
        self.tell(task, &json!({ "type": "notice", "text": text }));
    }

    /// With the record, and the events so far.
    pub async fn save(&self, task: &str, messages: &[Message]) -> Result<(), Error> {
        self.write(addition(task, messages), true).await
    }

    /// Never ends. A failure here shows at the next message.
    pub async fn keep_storing(&self) {
        loop {
            tokio::time::sleep(STORE_EVERY).await;
            let is_due = {
                let recent = self.recent.borrow();
                recent.last > recent.last_stored
            };
            if is_due || self.uncounted() > 0 {
                let _ = self.write(Addition::default(), false).await;
            }
        }
    }

    /// Keeps as much of a reply as had come when the turn broke off.
    pub async fn keep_unfinished(&self) -> Result<(), Error> {
        let text = std::mem::take(&mut *self.unfinished.lock());
        if text.trim().is_empty() {
            return Ok(());
        }
        self.save("", &[Message::Assistant(AssistantMessage::text(text))]).await
    }

    /// `change` returns whether it has changed the history, and so does this.
    pub async fn revise(
        &self,
        change: impl FnOnce(&mut Vec<Message>) -> bool,
    ) -> Result<(Vec<Message>, bool), Error> {
        let mut history = self.main().repaired_history().await?;
        let has_changed = change(&mut history);
        if has_changed {
            self.write(Addition { replaces_history: true, ..addition("", &history) }, false)
                .await?;
        }
        Ok((history, has_changed))
    }

    /// What a search finds the conversation by, apart from its turns.
    pub fn title_words(&self) -> (u32, String) {
        (0, format!("{} {}", self.stored.name, self.record.lock().title))
    }

    pub async fn save_record(&self) -> Result<(), Error> {
        self.write(Addition { words: vec![self.title_words()], ..Addition::default() }, true).await
    }

    fn uncounted(&self) -> u64 {
        let counted = self.counted.load(Relaxed);
        self.budget.get().map_or(0, |budget| budget.charged().saturating_sub(counted))
    }

    pub async fn close(&self, turn: &Turn, files: Vec<KeptFile>) -> Result<(), Error> {
        {
            let mut record = self.record.lock();
            (record.is_open, record.usage) = (false, record.usage + turn.usage);
            record.spent = Default::default();
        }
        let mut event = json!(turn);
        event["type"] = "turn_ended".into();
        self.tell("", &event);
        let (words, files) =
            (vec![(turn.turn, turn.text.clone())], files.into_iter().map(|file| (turn.turn, file)));
        self.write(Addition { words, files: files.collect(), ..Addition::default() }, true).await
    }

    pub fn release(&self) {
        self.hold.lock().take();
    }

    /// It goes on if the caller is cancelled, so that what is stored is never in doubt.
    pub async fn write(&self, mut addition: Addition, with_record: bool) -> Result<(), Error> {
        let permit = self.writing.clone().lock_owned().await;
        let (tokens, counted) = (self.uncounted(), self.counted.clone());
        addition.record = (with_record || tokens > 0).then(|| {
            let mut record = self.record.lock();
            if let Some(budget) = self.budget.get().filter(|_| record.is_open) {
                record.spent = budget.spent();
            }
            record.to_json()
        });
        addition.model_tokens = (tokens > 0).then(|| (self.owner.clone(), tokens));
        let before = {
            let recent = self.recent.borrow();
            let new = recent.events.iter().filter(|event| event.id > recent.last_stored);
            let lines: String = new.flat_map(|event| [&*event.json, "\n"]).collect();
            addition.events = (!lines.is_empty()).then_some((recent.last, lines));
            recent.last_stored
        };
        let (store, id, recent) = (self.store.clone(), self.stored.id.clone(), self.recent.clone());
        let writing = tokio::spawn(async move {
            store.add_to_conversation(&id, &addition).await?;
            counted.fetch_add(tokens, Relaxed);
            if let Some((last, _)) = addition.events {
                recent.send_if_modified(|recent| {
                    recent.events.retain(|event| event.id > before);
                    recent.last_stored = last;
                    false
                });
            }
            drop(permit);
            Ok(())
        });
        writing.await.map_err(Error::internal)?
    }
}

impl Thread<'_> {
    /// Gives a result to each call that a crash or a cancel left without one.
    pub async fn repaired_history(&self) -> Result<Vec<Message>, Error> {
        let Self { log, task } = self;
        drop(log.writing.lock().await);
        let mut history = read_history(&log.store, &log.stored.id, task).await?;
        let mut results = Vec::new();
        for call in unanswered(&history) {
            let mut text = "This call was interrupted and has not been repeated. It may have taken effect in part or in whole, so check before you make it again.".to_owned();
            let is_its_task = |task: &Task| call.name == TASK && task.call == call.id;
            if let Some((id, _)) =
                log.record.lock().tasks.iter().find(|(_, task)| is_its_task(task))
            {
                text += &format!(" To go on with it, give task_id {id}.");
            }
            let outcome = Outcome::error(text);
            log.tell(task, &Event::result(&call, &outcome));
            results.push(Message::Tool { call: call.id, outcome });
        }
        if !results.is_empty() {
            log.save(task, &results).await?;
        }
        history.extend(results);
        Ok(history)
    }
}

#[async_trait]
impl Journal for Thread<'_> {
    fn tell(&self, event: Event) {
        match &event {
            _ if !self.task.is_empty() => {}
            Event::Text { text } => self.log.unfinished.lock().push_str(text),
            Event::Step { .. } | Event::Retry { .. } => self.log.unfinished.lock().clear(),
            _ => {}
        }
        self.log.tell(self.task, &event);
    }

    async fn append(&self, message: &Message) -> Result<(), TurnError> {
        let addition = addition(self.task, std::slice::from_ref(message));
        let writing = self.log.write(addition, matches!(message, Message::Assistant(_)));
        writing.await.map_err(|error| TurnError::Journal(error.message))
    }

    async fn replace(&self, history: &[Message]) -> Result<(), TurnError> {
        let addition = Addition { replaces_history: true, ..addition(self.task, history) };
        self.log.write(addition, false).await.map_err(|error| TurnError::Journal(error.message))
    }
}

pub(super) fn addition(task: &str, messages: &[Message]) -> Addition {
    let messages =
        messages.iter().map(|message| serde_json::to_string(message).unwrap_or_default());
    Addition { task: task.to_owned(), messages: messages.collect(), ..Addition::default() }
}

pub(super) async fn read_history(
    store: &Store,
    id: &str,
    task: &str,
) -> Result<Vec<Message>, Error> {
    let records = store.history(id, task).await?;
    let messages =
        records.iter().map(|record| serde_json::from_str(record).map_err(StoreError::from));
    Ok(messages.collect::<Result<_, _>>()?)
}
