//! Takes a user's message, and starts the turn that follows from it.

use std::sync::Arc;

use futures_util::{Stream, StreamExt};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use skillpen_agent::{Budget, LOAD_SKILL, Message, Part, mentions, tokens_in};
use skillpen_catalogue::SentFiles;
use skillpen_policy::{Ability, Error, ErrorKind, Principal};
use skillpen_runner::Consent;
use skillpen_store::Addition;
use utoipa::ToSchema;

use super::executor::Shared;
use super::log::{Log, addition};
use super::record::{Record, Turn, TurnStatus};
use super::run::Run;
use super::{ChatEvent, history, titles, workspace};
use crate::Chat;

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sending {
    #[serde(alias = "content", alias = "message")]
    pub text: String,
    /// Put into the session's workspace first.
    pub files: SentFiles,
    /// With `false`, the answer is 202 at once.
    pub wait: Option<bool>,
    /// With `true`, the answer is the turn's events.
    pub stream: bool,
    /// A turn whose place this message takes. It and all later turns are removed. Without `text`, its own message is sent again.
    pub replaces: Option<u32>,
    /// The conversation's from now on.
    #[serde(skip)]
    pub session: Option<String>,
    /// Paths that the sender has uploaded for this message.
    #[serde(skip)]
    pub uploaded: Vec<String>,
    #[serde(skip)]
    pub consent: Consent,
}

/// A turn that runs to its end, whether or not anybody waits for it.
pub struct StartedTurn {
    pub turn: Turn,
    log: Arc<Log>,
    chat: Arc<Chat>,
    who: Principal,
}

impl Chat {
    /// Makes the conversation on first use. After an error, its history is as it was.
    pub async fn send(
        self: &Arc<Self>,
        who: &Principal,
        name: &str,
        sending: Sending,
    ) -> Result<StartedTurn, Error> {
        let found = self.find_conversation(who, name).await;
        let is_new = found.is_err_and(|error| error.kind == ErrorKind::NotFound);
        let started = Box::pin(self.begin(who, name, sending)).await;
        if is_new && started.is_err() {
            let _ = self.discard_unused(who, name).await;
        }
        started
            .map_err(|error| self.policy.refused(who, "conversation.turn", name, json!({}), error))
    }

    async fn begin(
        self: &Arc<Self>,
        who: &Principal,
        name: &str,
        sending: Sending,
    ) -> Result<StartedTurn, Error> {
        self.policy.require_own(who, Ability::Chat)?;
        let (limits, place) = (self.policy.limits(), self.turns.token());
        if self.is_closed() {
            return Err(Error::busy("skillpen is stopping", "Try again soon."));
        }
        let permit = self.policy.quotas.turns.try_take(&who.id, 1).ok_or_else(|| {
            Error::busy("your share of limits.turns is running already", "Try again soon.")
        })?;
        self.policy.check_can_record()?;
        self.policy.check_room(&who.id, sending.text.len() as u64).await?;
        if sending.text.trim().is_empty() && sending.replaces.is_none() {
            return Err(Error::invalid("the message is empty", "Send some `text`."));
        }
        let log = self.take(who, &self.open_conversation(who, name).await?).await?;
        if log.stored.bytes > limits.conversation_bytes {
            let hint = "Start another with the same session, or raise limits.conversation_size in the settings.";
            return Err(Error::too_much(format!("the conversation `{name}` is full"), hint));
        }
        let (run, history, opening) = self.prepare_turn(who, log.into(), sending).await?;
        let log = run.shared.log.clone();
        let mut turn = log.record.lock().turn(&log.stored, TurnStatus::Running);
        (turn.session, turn.notices) =
            (run.turn_tools.session().to_owned(), run.turn_tools.notices.clone());
        self.live.lock().insert(log.stored.id.clone(), log.clone());
        if self.is_closed() {
            log.cancel.cancel();
        }
        let (chat, owner, running) = (self.clone(), who.clone(), turn.clone());
        tokio::spawn(async move {
            chat.run_turn(&owner, run, (history, opening), running).await;
            drop((place, permit));
        });
        Ok(StartedTurn { turn, log, chat: self.clone(), who: who.clone() })
    }

    /// Returns the history, and what opens the turn, which is not stored yet.
    async fn prepare_turn(
        self: &Arc<Self>,
        who: &Principal,
        log: Arc<Log>,
        sending: Sending,
    ) -> Result<(Run, Vec<Message>, Addition), Error> {
        let Sending { mut text, files, wait, stream, replaces, session, mut uploaded, consent } =
            sending;
        let (mut record, limits) = (log.record.lock().clone(), self.policy.limits());
        let mut removal = None;
        if let Some(turn) = replaces {
            let removal = removal.insert(self.plan_removal(&log, turn..).await?);
            removal.update(&mut record);
            uploaded.extend(removal.first.files.iter().cloned());
            if text.trim().is_empty() {
                text.clone_from(&removal.first.text);
            }
        }
        if let Some(session) = session {
            super::manage::check_name("session", &session)?;
            record.session = session;
        }
        let model = self.model(who, self.setup_of(&record)?.model.as_deref())?;
        let daily = self.policy.daily_tokens(who).await?;
        let small_window = model.learn_window().await;
        if tokens_in(&text) > model.window() / 4 * 3 {
            let message =
                format!("the message is too long for a window of {} tokens", model.window());
            let hint =
                format!("Attach the long part as a file. {}", small_window.unwrap_or_default());
            return Err(Error::too_much(message, hint.trim_end()));
        }
        let (mut mentioned, notices) = self.enable_mentioned(who, &text, &mut record).await?;
        let setup = self.setup_of(&record)?;
        let mut turn_tools = self.turn_tools(who, &record, &setup).await?;
        turn_tools.notices.extend(notices.into_iter().chain(small_window));
        if turn_tools.specs.len() > model.most_tools() {
            turn_tools.notices.push(format!(
                "The model takes up to {} tools, so it finds those of servers and skills by a search.",
                model.most_tools()
            ));
        }
        if !mentioned.is_empty() && !turn_tools.has(LOAD_SKILL) {
            turn_tools.notices.push(format!(
                "@{} has no effect, since this conversation lacks the skills tools.",
                mentioned[0]
            ));
            mentioned.clear();
        }
        for path in turn_tools.attach(files.into_list()).await? {
            uploaded.retain(|other| *other != path);
            uploaded.push(path);
        }
        let (prompt, files_before) = (turn_tools.prompt().await?, turn_tools.entries().await?);
        turn_tools.notices.extend(prompt.0.iter().filter_map(|item| item.notice.clone()));
        if !files_before.is_empty() {
            // Its files are kept for as long as the conversation is in use.
            self.runs.sessions.open_session(who, turn_tools.session()).await?;
        }
        if let Some(removal) = removal {
            removal.store(&log).await?;
        }
        let (mut history, _) = log.revise(history::withdraw_unanswered).await?;
        if history::is_last_turn_removed(&history) {
            workspace::forget_listing(&mut record.announced);
        }
        let system = turn_tools.system(setup.instructions.as_deref());
        let reasoning_effort =
            setup.reasoning_effort.or_else(|| model.reasoning_effort().map(str::to_owned));
        let prefix = turn_tools.prefix(&model, reasoning_effort.as_deref(), &system);

        (record.turns, record.is_open, record.events_before_turn) =
            (record.turns + 1, true, log.recent.borrow().last);
        log.tell("", &json!({ "type": "turn_started", "turn": record.turns, "text": text, "files": uploaded, "model": model.name(), "at": Timestamp::now() }));
        for notice in turn_tools.notices.iter().filter(|notice| !record.notices.contains(*notice)) {
            log.notice("", notice);
        }
        let broken = record.prefix.as_ref().and_then(|before| prefix.change_from(before));
        for event in prompt.changes(&record.announced).iter().chain(&broken) {
            log.tell("", event);
        }

        let notes = [
            prompt.update(&record.announced).map(Message::Note),
            (!uploaded.is_empty()).then(|| workspace::attachment_note(&uploaded)),
            (!mentioned.is_empty()).then(|| Message::Note(history::mention_note(&mentioned))),
        ];
        if !record.is_renamed {
            record.title = titles::improved(record.title, &text, &uploaded);
        }
        let (turn, earlier) = (record.turns, history.len());
        history.extend(notes.into_iter().flatten());
        history.push(Message::User(vec![Part::Text(text.clone())]));
        (record.announced, record.prefix) = (prompt.announced(), Some(prefix));
        record.notices = turn_tools.notices.iter().cloned().collect();
        *log.record.lock() = record;
        let files = turn_tools.to_keep(&files_before, uploaded.iter());
        let opening = Addition {
            words: vec![log.title_words(), (turn, text)],
            files: files.into_iter().map(|file| (turn, file.attached())).collect(),
            ..addition("", &history[earlier..])
        };

        let budget = Budget::new(
            setup.max_steps.unwrap_or(u32::MAX).min(limits.turn_steps),
            setup.max_tokens.unwrap_or(u64::MAX).min(limits.turn_tokens),
        )
        .within(daily.used, daily.most);
        let budget = log.budget.get_or_init(|| budget.into()).clone();
        let is_attended = stream || wait == Some(false);
        let run = Run {
            shared: Shared { log, budget, consent, is_attended, busy_tasks: Default::default() },
            turn_tools,
            model,
            reasoning_effort,
            system,
            prompt: prompt.whole(),
            mentioned,
            files_before,
        };
        Ok((run, history, opening))
    }

    /// Returns their names, and why others could not be enabled. A word that is no skill's name is just a word.
    async fn enable_mentioned(
        &self,
        who: &Principal,
        text: &str,
        record: &mut Record,
    ) -> Result<(Vec<String>, Vec<String>), Error> {
        let (mut names, mut notices) = (Vec::new(), Vec::new());
        for word in mentions(text) {
            match self.usable_skill(who, &word).await {
                Ok(skill) if names.contains(&skill.name) => {}
                Ok(skill) => names.push(skill.name),
                Err(error) if error.kind == ErrorKind::SkillNotFound => {}
                Err(error) if error.kind == ErrorKind::Internal => return Err(error),
                Err(error) => notices.push(format!("@{word} has no effect: {error}.")),
            }
        }
        record.mentioned.extend(names.iter().cloned());
        Ok((names, notices))
    }
}

impl StartedTurn {
    pub async fn end(&self) -> Turn {
        self.log.ended.wait().await.clone()
    }

    pub fn cancel(&self) {
        self.log.cancel.cancel();
    }

    /// This turn's. The conversation takes another message by the time that the last one comes.
    pub async fn events(&self) -> Result<impl Stream<Item = ChatEvent> + Send + use<>, Error> {
        let Self { chat, who, turn, log } = self;
        let events =
            chat.follow_conversation(who, &turn.conversation, turn.events_after, false).await?;
        Ok(futures_util::stream::unfold(Some((Box::pin(events), log.clone())), async |state| {
            let (mut events, log) = state?;
            let event = events.next().await?;
            if event.kind == "turn_ended" {
                log.ended.wait().await;
                return Some((event, None));
            }
            Some((event, Some((events, log))))
        }))
    }
}
