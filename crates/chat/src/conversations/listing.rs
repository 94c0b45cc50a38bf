//! Lists, searches and shows conversations.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use skillpen_agent::{Message, Part, ToolCall, Usage};
use skillpen_policy::{Ability, Error, Principal, skipped_by};
use skillpen_store::StoredConversation;
use utoipa::{IntoParams, ToSchema};

use super::Question;
use super::log::read_history;
use super::record::Record;
use super::setup::Setup;
use crate::Chat;

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ConversationQuery {
    /// Words that must each be in its title, its name, its messages or its answers.
    pub query: Option<String>,
    /// Only those that work in this session.
    pub session: Option<String>,
    /// 100 by default, and at most 1000.
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Conversation {
    pub name: String,
    /// Made from its first message, until it is renamed.
    pub title: String,
    pub agent: Option<String>,
    pub session: String,
    /// With its agent's choices, and the skills that were mentioned.
    #[serde(flatten)]
    pub setup: Setup,
    pub running: bool,
    pub turns: u32,
    pub usage: Usage,
    /// The id of its last event so far.
    pub last_event: u64,
    pub questions: Vec<Question>,
    pub created_at: Timestamp,
    pub used_at: Timestamp,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ConversationPage {
    pub conversations: Vec<Conversation>,
    pub total: u64,
    pub next_cursor: Option<String>,
}

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct HistoryItem {
    /// `user`, `note`, `assistant` or `tool`.
    pub role: &'static str,
    pub text: String,
    /// An assistant's.
    pub calls: Vec<ToolCall>,
    /// The id that a tool's result is for.
    pub call: Option<String>,
    pub is_error: bool,
}

impl Chat {
    pub async fn conversation(&self, who: &Principal, name: &str) -> Result<Conversation, Error> {
        self.describe_conversation(who, self.settled_conversation(who, name).await?)
    }

    pub async fn conversations(
        &self,
        who: &Principal,
        wanted: &ConversationQuery,
    ) -> Result<ConversationPage, Error> {
        self.policy.require_own(who, Ability::Read)?;
        let (skip, limit): (u32, _) =
            (skipped_by(wanted.cursor.as_deref())?, wanted.limit.unwrap_or(100).clamp(1, 1000));
        let (store, words) =
            (self.policy.store().await?, wanted.query.as_deref().unwrap_or_default());
        let (page, total) = match &wanted.session {
            None => store.conversations(&who.id, words, (skip, limit)).await?,
            Some(session) => {
                let (mut all, _) = store.conversations(&who.id, words, (0, u32::MAX)).await?;
                all.retain(|it| {
                    Record::of(it).is_ok_and(|record| self.session_for(who, &record) == session)
                });
                let total = all.len() as u64;
                (all.into_iter().skip(skip as usize).take(limit as usize).collect(), total)
            }
        };
        let mut conversations = Vec::new();
        for stored in page {
            conversations.push(self.describe_conversation(who, self.settled(who, stored).await?)?);
        }
        let end = u64::from(skip) + conversations.len() as u64;
        let next_cursor = (end < total).then(|| end.to_string());
        Ok(ConversationPage { conversations, total, next_cursor })
    }

    /// As the model is sent it, so a summary may stand for its start.
    pub async fn conversation_history(
        &self,
        who: &Principal,
        name: &str,
        task: &str,
    ) -> Result<Vec<HistoryItem>, Error> {
        let stored = self.settled_conversation(who, name).await?;
        if !task.is_empty() && !Record::of(&stored)?.tasks.contains_key(task) {
            return Err(Error::not_found(
                format!("`{name}` has no such task"),
                "Its `task_started` events have the ids.",
            ));
        }
        let item = |role, text| HistoryItem { role, text, ..HistoryItem::default() };
        let history = read_history(self.policy.store().await?, &stored.id, task).await?;
        let sent = history
            .into_iter()
            .filter(|it| !matches!(it, Message::User(parts) if parts.is_empty()));
        let items = sent.map(|message| match message {
            Message::User(parts) => item("user", Part::joined(&parts)),
            Message::Note(text) => item("note", text),
            Message::Assistant(said) => {
                HistoryItem { calls: said.calls, ..item("assistant", said.text) }
            }
            Message::Tool { call, outcome } => HistoryItem {
                call: Some(call),
                is_error: outcome.is_error,
                ..item("tool", Part::joined(&outcome.parts))
            },
        });
        Ok(items.collect())
    }

    fn describe_conversation(
        &self,
        who: &Principal,
        stored: StoredConversation,
    ) -> Result<Conversation, Error> {
        let live = self.live(&stored.id);
        let record = live
            .as_ref()
            .map_or_else(|| Record::of(&stored), |log| Ok(log.record.lock().clone()))?;
        let mut questions = Vec::new();
        if let Some(log) = &live {
            questions.extend(log.questions.lock().values().map(|pending| pending.question.clone()));
        }
        Ok(Conversation {
            // Its agent may have gone from the settings.
            setup: self.setup_of(&record).unwrap_or_else(|_| record.setup.clone()),
            session: self.session_for(who, &record).to_owned(),
            questions,
            last_event: live.as_ref().map_or(stored.last_event, |log| log.recent.borrow().last),
            name: stored.name,
            title: record.title,
            agent: record.agent,
            running: record.is_open,
            turns: record.turns - record.removed_turns,
            usage: record.usage,
            created_at: stored.created_at,
            used_at: stored.used_at,
        })
    }
}
