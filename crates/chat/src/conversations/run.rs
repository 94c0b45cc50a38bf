//! Runs a turn that has been prepared, and records how it ended.

use std::sync::Arc;

use serde_json::json;
use skillpen_agent::{Agent, Ending, Message, Model, TurnError};
use skillpen_policy::Principal;
use skillpen_runs::Entries;
use skillpen_store::Addition;

use super::executor::{Shared, ToolExecutor};
use super::history::{self, Setback};
use super::record::{Turn, TurnStatus};
use super::tool_search::Offer;
use super::turn_tools::TurnTools;
use super::{models, workspace};
use crate::Chat;

pub(super) struct Run {
    pub shared: Shared,
    pub turn_tools: TurnTools,
    pub model: Arc<Model>,
    pub reasoning_effort: Option<String>,
    pub system: String,
    pub prompt: String,
    /// By the names that the model knows.
    pub mentioned: Vec<String>,
    pub files_before: Entries,
}

impl Chat {
    /// `history` ends with the messages that `opening` stores.
    pub(super) async fn run_turn(
        &self,
        who: &Principal,
        run: Run,
        (mut history, opening): (Vec<Message>, Addition),
        mut turn: Turn,
    ) {
        let log = &run.shared.log;
        let opened = log.write(opening, true).await;
        let outcome = match &opened {
            Err(error) => Some(Err(TurnError::Journal(error.message.clone()))),
            Ok(()) => tokio::select! {
                biased;
                () = log.cancel.cancelled() => None,
                outcome = Box::pin(self.run_agent(&run, &mut history)) => Some(outcome),
                () = log.keep_storing() => None,
            },
        };
        // A shutdown cancels too, and the user may well want to go on after it.
        let setback = match &outcome {
            None if !self.is_closed() => Some(Setback::Stopped),
            Some(Ok(Ending::Refused)) => Some(Setback::Refused),
            Some(Err(TurnError::Model(error))) if error.is_about_content() => {
                Some(Setback::Refused)
            }
            Some(Ok(Ending::MaxTokens) | Err(_)) | None => Some(Setback::Failed),
            Some(Ok(_)) => None,
        };
        turn.text = last_answer(&history);
        if let Some(setback) = setback {
            // If this fails too, the next turn repairs the history.
            let _ = log.keep_unfinished().await;
            let revising = log.revise(|history| {
                history.extend(opened.is_err().then(|| Message::User(Vec::new())));
                turn.text = last_answer(history);
                history::withdraw(history, setback)
            });
            turn.withdrawn = revising.await.is_ok_and(|(_, has_changed)| has_changed);
        }
        (turn.status, turn.stop_reason, turn.error) = match outcome {
            None => (TurnStatus::Cancelled, None, None),
            Some(Ok(Ending::Answered)) => (TurnStatus::Completed, Some(Ending::Answered), None),
            Some(Ok(ending)) => (TurnStatus::Stopped, Some(ending), None),
            Some(Err(failure)) => {
                let error =
                    opened.err().unwrap_or_else(|| models::failed(run.model.name(), failure));
                (TurnStatus::Failed, None, Some(error))
            }
        };
        self.end_turn(who, &run, turn).await;
    }

    async fn end_turn(&self, who: &Principal, run: &Run, mut turn: Turn) {
        let (log, mut kept) = (&run.shared.log, Vec::new());
        (turn.steps, turn.usage) = run.shared.budget.spent();
        match run.turn_tools.entries().await {
            Ok(files) => {
                turn.files = workspace::changes(&run.files_before, &files);
                kept = run.turn_tools.to_keep(&files, turn.files.iter().map(|file| &file.path));
            }
            Err(error) => {
                turn.notices.push(format!("The changed files could not be listed: {error}"))
            }
        }
        if let Err(error) = log.close(&turn, kept).await {
            (turn.status, turn.error) = (TurnStatus::Failed, Some(error));
        }
        let outcome = match turn.status {
            TurnStatus::Completed | TurnStatus::Stopped => "succeeded",
            TurnStatus::Cancelled => "cancelled",
            _ => "failed",
        };
        let details = json!({ "turn": turn.turn, "model": run.model.name(), "steps": turn.steps, "usage": turn.usage, "stop_reason": turn.stop_reason });
        self.policy.record(who, "conversation.turn", &turn.conversation, outcome, details);
        self.live.lock().remove(&log.stored.id);
        log.release();
        let _ = log.ended.set(turn);
    }

    async fn run_agent(&self, run: &Run, history: &mut Vec<Message>) -> Result<Ending, TurnError> {
        let Run { shared, turn_tools, model, .. } = run;
        let reasoning_effort = run.reasoning_effort.as_deref();
        let is_forced = !run.mentioned.is_empty()
            && self.can_be_forced(model, reasoning_effort, &shared.budget).await;
        let agent = Agent {
            model,
            reasoning_effort,
            system: &run.system,
            active_notes: &run.prompt,
            toolbox: &Offer::new(ToolExecutor {
                shared,
                turn_tools,
                model,
                reasoning_effort,
                task: "",
            }),
            journal: &shared.log.main(),
            budget: &shared.budget,
            forced_loads: if is_forced { run.mentioned.clone() } else { Vec::new() },
        };
        agent.run(history).await
    }
}

/// The last text of the model's since the user's last message.
pub(super) fn last_answer(history: &[Message]) -> String {
    let turn = history.iter().rev().take_while(|message| !matches!(message, Message::User(_)));
    let mut texts = turn.filter_map(|message| {
        if let Message::Assistant(said) = message { Some(&said.text) } else { None }
    });
    texts.find(|text| !text.trim().is_empty()).cloned().unwrap_or_default()
}
