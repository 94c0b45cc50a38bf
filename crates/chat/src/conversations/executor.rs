//! Makes the calls of a conversation, or of one of its tasks.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use serde_json::value::RawValue;
use skillpen_agent::{Budget, Model, Outcome, TASK, ToolCall};
use skillpen_mcp::Object;
use skillpen_policy::{Ability, Error};
use skillpen_runner::{Caller, Consent, plan_fingerprint};

use super::log::Log;
use super::questions::{Question, Response};
use super::turn_tools::TurnTools;
use crate::tools::{self, ToolResult};

/// One for a turn and all of its tasks.
pub(super) struct Shared {
    pub log: Arc<Log>,
    pub budget: Arc<Budget>,
    pub consent: Consent,
    /// Whether the sender will see questions.
    pub is_attended: bool,
    pub busy_tasks: Mutex<HashSet<String>>,
}

pub(super) struct ToolExecutor<'a> {
    pub shared: &'a Shared,
    pub turn_tools: &'a TurnTools,
    pub model: &'a Arc<Model>,
    pub reasoning_effort: Option<&'a str>,
    /// Empty outside a task.
    pub task: &'a str,
}

struct Progress<'a>(&'a ToolExecutor<'a>, &'a str);

impl ToolExecutor<'_> {
    pub async fn call(&self, call: &ToolCall) -> Outcome {
        let arguments = call.object().ok();
        let outcome = match self.turn_tools.of_servers.get(&call.name) {
            Some((server, name)) => {
                self.call_server(server, name, arguments).await.map(Outcome::from)
            }
            None if call.name == TASK => self.delegate(call).await,
            None => self.call_own(call, arguments).await.map(|result| {
                let fields = result.structured_content.as_deref().and_then(Object::parse);
                Outcome {
                    execution_id: fields.and_then(|fields| fields.get("execution_id")),
                    ..result.into()
                }
            }),
        };
        outcome.unwrap_or_else(|error| ToolResult::from(error).into())
    }

    async fn call_own(
        &self,
        call: &ToolCall,
        arguments: Option<&RawValue>,
    ) -> Result<ToolResult, Error> {
        let (tools, caller) = (&self.turn_tools.tools, &Progress(self, &call.id));
        let first =
            tools::ToolCall { name: &call.name, arguments, consent: &self.shared.consent, caller };
        let refusal = match tools.call(first).await {
            Err(error)
                if !error.plan.is_empty() && tools.policy.may(&tools.who, Ability::Install) =>
            {
                error
            }
            outcome => return outcome,
        };
        let lines: String = refusal.plan.iter().map(|planned| format!("\n- {planned}")).collect();
        let message = format!(
            "A skill's script needs these, which would be installed for its sandbox alone:{lines}"
        );
        match self.ask(Question { kind: "install".into(), message, ..Question::default() }).await {
            Response::Accept { .. } => {
                let consent = &Consent::To(plan_fingerprint(&refusal.plan));
                tools.call(tools::ToolCall { consent, ..first }).await
            }
            Response::Decline => Err(Error::denied(
                "the user declined to install what the script needs",
                "Do without it.",
            )),
            Response::Cancel => Err(refusal),
        }
    }
}

impl Caller for Progress<'_> {
    fn progress(&self, line: &str) {
        let Self(executor, call) = self;
        let event = json!({ "type": "tool_progress", "call": call, "text": line });
        executor.shared.log.tell(executor.task, &event);
    }
}
