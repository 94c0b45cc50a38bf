//! The loop: ask the model, run its calls, and go on until it has none.

use async_trait::async_trait;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::size::context_tokens;
use crate::{
    Budget, Event, Message, Model, ModelError, Reply, Request, Stop, ToolCall, ToolSpec, Toolbox,
    tokens_in,
};

pub const LOAD_SKILL: &str = "skill_load";
/// Each time halves the window that is believed in.
const MOST_OVERFLOWS: u32 = 5;

/// Where one history is kept, and its events go.
#[async_trait]
pub trait Journal: Sync {
    fn tell(&self, event: Event);

    /// The message is safe once this returns.
    async fn append(&self, message: &Message) -> Result<(), TurnError>;

    async fn replace(&self, history: &[Message]) -> Result<(), TurnError>;
}

pub struct Agent<'a> {
    pub model: &'a Model,
    pub reasoning_effort: Option<&'a str>,
    pub system: &'a str,
    /// All that notes have announced and that still holds. It follows a summary.
    pub active_notes: &'a str,
    pub toolbox: &'a dyn Toolbox,
    pub journal: &'a dyn Journal,
    pub budget: &'a Budget,
    /// The model is made to load these skills first. It must be known to honour `tool_choice`.
    pub forced_loads: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Answered,
    MaxSteps,
    MaxTokens,
    /// The last reply was cut off.
    MaxOutput,
    /// By the model or its provider.
    Refused,
}

#[derive(Debug, thiserror::Error)]
pub enum TurnError {
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error("the conversation could not be stored: {0}")]
    Journal(String),
}

impl Agent<'_> {
    pub async fn run(mut self, history: &mut Vec<Message>) -> Result<Ending, TurnError> {
        let mut window = self.model.window();
        // Release 0.1.0 stored them as they came.
        for message in history.iter_mut() {
            message.scale_images().await;
        }
        for step in 1..=self.budget.steps {
            if self.budget.is_spent() {
                return Ok(Ending::MaxTokens);
            }
            let Reply { said, stop, usage } = self.step(history, &mut window).await?;
            let calls = said.calls.clone();
            self.journal.tell(Event::Step { usage });
            // Stored before any call begins, so that a crash cannot hide one.
            self.add(history, Message::Assistant(said)).await?;
            match stop {
                Stop::Length if calls.is_empty() => return Ok(Ending::MaxOutput),
                Stop::Refusal if calls.is_empty() => return Ok(Ending::Refused),
                _ if calls.is_empty() => return Ok(Ending::Answered),
                _ => self.run_calls(history, &calls, stop, window).await?,
            }
            self.note_loads(&calls, step);
        }
        Ok(Ending::MaxSteps)
    }

    async fn step(
        &mut self,
        history: &mut Vec<Message>,
        window: &mut u64,
    ) -> Result<Reply, TurnError> {
        let mut overflows = 0;
        loop {
            let mut size = self.size(history);
            if size > *window / 5 * 4 {
                self.compact(history, window).await?;
                size = self.size(history);
            }
            let request = Request {
                system: self.system,
                tools: self.toolbox.tools(),
                messages: history,
                reasoning_effort: self.reasoning_effort,
                forced_tool: (!self.forced_loads.is_empty()).then_some(LOAD_SKILL),
                max_output_tokens: None,
            };
            let tell = |event| self.journal.tell(event);
            match self.model.ask(&request, self.budget, &tell).await {
                Ok(reply) => return Ok(reply),
                Err(ModelError::Overflow(_))
                    if overflows < MOST_OVERFLOWS && cut_is_possible(history) =>
                {
                    (overflows, *window) = (overflows + 1, size.min(*window) / 2);
                    self.model.note_overflow(size);
                }
                // The note that asks for the same is still there.
                Err(ModelError::Rejected { .. }) if request.forced_tool.is_some() => {
                    self.forced_loads.clear()
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Forcing chooses the tool and not the skill, so it stops when it has been of no use.
    fn note_loads(&mut self, calls: &[ToolCall], step: u32) {
        let loads = calls.iter().filter(|call| call.name == LOAD_SKILL);
        let loads: Vec<Value> = loads.filter_map(|call| call.arguments.parse().ok()).collect();
        let before = self.forced_loads.len();
        self.forced_loads.retain(|name| loads.iter().all(|load| load["skill"] != **name));
        if self.forced_loads.len() == before || step + 1 == self.budget.steps {
            self.forced_loads.clear();
        }
    }

    pub(crate) fn size(&self, history: &[Message]) -> u64 {
        let tools = self.toolbox.tools().iter().map(ToolSpec::tokens);
        context_tokens(history, || tokens_in(self.system) + tools.sum::<u64>())
    }

    pub(crate) async fn add(
        &self,
        history: &mut Vec<Message>,
        message: Message,
    ) -> Result<(), TurnError> {
        self.journal.append(&message).await?;
        history.push(message);
        Ok(())
    }
}

/// Whether there is anything besides notes and the request that is being worked on.
pub(crate) fn cut_is_possible(history: &[Message]) -> bool {
    history.iter().filter(|message| !message.is_aside()).nth(1).is_some()
}
