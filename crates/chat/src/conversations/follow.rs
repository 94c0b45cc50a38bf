//! Reads a conversation's events from any offset: from memory while its turn runs here, and
//! otherwise from the store.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use serde_json::Value;
use skillpen_policy::{Error, Principal};
use skillpen_store::StoredConversation;

use super::log::Log;
use super::record::Record;
use crate::Chat;

const POLL_EVERY: Duration = Duration::from_millis(200);

#[derive(Debug, Clone)]
pub struct ChatEvent {
    /// Ids rise through a conversation, and may skip.
    pub id: u64,
    pub kind: String,
    /// One line, with `id` and `type`.
    pub json: String,
}

struct Follower {
    chat: Arc<Chat>,
    who: Principal,
    stored: StoredConversation,
    after: u64,
    is_endless: bool,
}

impl ChatEvent {
    pub(super) fn new(id: u64, fields: &Value) -> Self {
        let kind = fields["type"].as_str().unwrap_or_default().to_owned();
        Self { id, kind, json: fields.to_string() }
    }

    pub fn fields(&self) -> Value {
        self.json.parse().unwrap_or_default()
    }
}

impl Chat {
    /// It ends once no turn is running, unless it is endless.
    pub async fn follow_conversation(
        self: &Arc<Self>,
        who: &Principal,
        name: &str,
        after: u64,
        is_endless: bool,
    ) -> Result<impl Stream<Item = ChatEvent> + Send + use<>, Error> {
        let stored = self.find_conversation(who, name).await?;
        let follower = Follower { chat: self.clone(), who: who.clone(), stored, after, is_endless };
        let runs = stream::unfold(follower, async |mut follower| {
            let events = follower.next().await.ok()?;
            follower.after = events.last()?.id;
            Some((stream::iter(events), follower))
        });
        Ok(runs.flatten())
    }
}

impl Follower {
    /// Empty at the end.
    async fn next(&self) -> Result<Vec<ChatEvent>, Error> {
        loop {
            let live = self.chat.live(&self.stored.id);
            if let Some(log) = &live
                && let Some(events) = self.recent(log).await
            {
                return Ok(events);
            }
            // Asked first, so that a turn's last events are stored by the time they are read.
            let is_open = live.is_some() || self.is_open().await?;
            let events = self.stored().await?;
            if !events.is_empty() || !is_open && !self.is_endless {
                return Ok(events);
            }
            if live.is_none() {
                tokio::time::sleep(POLL_EVERY).await;
            }
        }
    }

    /// `None` if the next event is no longer in memory, or the turn has ended.
    async fn recent(&self, log: &Log) -> Option<Vec<ChatEvent>> {
        let mut changes = log.recent.subscribe();
        tokio::select! {
            biased;
            recent = changes.wait_for(|recent| recent.last > self.after) => {
                let events = &recent.ok()?.events;
                let start = events.partition_point(|event| event.id <= self.after);
                (events.get(start)?.id == self.after + 1 || start > 0).then(|| events.range(start..).cloned().collect())
            }
            _ = log.ended.wait() => None,
        }
    }

    async fn is_open(&self) -> Result<bool, Error> {
        let now = self.chat.settled_conversation(&self.who, &self.stored.name).await?;
        if now.id != self.stored.id {
            return Err(super::manage::not_found(&now.name));
        }
        Ok(Record::of(&now)?.is_open)
    }

    async fn stored(&self) -> Result<Vec<ChatEvent>, Error> {
        let runs = self.chat.policy.store().await?.events(&self.stored.id, self.after).await?;
        let events = runs.iter().flat_map(|run| run.lines()).filter_map(|line| {
            let fields: Value = line.parse().ok()?;
            let id = fields["id"].as_u64()?;
            (id > self.after).then(|| ChatEvent::new(id, &fields))
        });
        Ok(events.collect())
    }
}
