//! A hook's answer, in each agent's own form.

use serde_json::{Value, json};
use skillpen_policy::Error;

use super::event::Event;
use crate::Agent;

pub struct Reply {
    agent: Agent,
    event: Value,
    arguments: Value,
    /// In place of the original.
    pub(super) command: Option<String>,
    /// The command runs only if the person agrees to all of these.
    pub(super) questions: Vec<String>,
    pub(super) refusal: Option<String>,
}

impl Reply {
    pub(super) fn to(event: &Event) -> Self {
        let (name, arguments) = (event.whole["hook_event_name"].clone(), event.arguments.clone());
        Self { event: name, arguments, ..Self::leaving(event.agent) }
    }

    fn leaving(agent: Agent) -> Self {
        let (event, arguments, command, questions, refusal) = Default::default();
        Self { agent, event, arguments, command, questions, refusal }
    }

    /// For an event that could not be read.
    pub fn refusing(agent: Agent, error: &Error) -> Self {
        Self { refusal: Some(error.in_full()), ..Self::leaving(agent) }
    }

    /// `None` where the agent is told nothing.
    pub fn document(self) -> Option<Value> {
        let Self { agent, event, mut arguments, command, questions, refusal } = self;
        let (decision, reason) = match refusal {
            Some(reason) => (Some("deny"), Some(reason)),
            None if questions.is_empty() => (None, None),
            None => (Some("ask"), Some(questions.join("\n\n"))),
        };
        let reason = reason.map(|text| format!("skillpen: {text}"));
        if decision.is_none() && command.is_none() && agent != Agent::Cursor {
            return None;
        }
        let arguments = command.as_ref().map(|command| {
            arguments["command"] = json!(command);
            arguments
        });
        let mut document = match agent {
            _ if event == "UserPromptExpansion" => json!({ "decision": "block", "reason": reason }),
            Agent::Claude | Agent::Codex => json!({ "hookSpecificOutput": {
                "hookEventName": "PreToolUse",
                // Codex takes a new command only with this word, and still applies its own approvals.
                "permissionDecision": decision.or((agent == Agent::Codex).then_some("allow")),
                "permissionDecisionReason": reason,
                "updatedInput": arguments,
            } }),
            Agent::Gemini => json!({
                "decision": decision,
                "reason": reason,
                "systemMessage": reason.as_ref().filter(|_| decision == Some("ask")),
                "hookSpecificOutput": arguments.map(|arguments| json!({ "tool_input": arguments })),
            }),
            Agent::Copilot => json!({
                "permissionDecision": decision,
                "permissionDecisionReason": reason,
                "modifiedArgs": arguments,
            }),
            Agent::Cursor => json!({
                "permission": decision.unwrap_or("allow"),
                "user_message": reason,
                "agent_message": reason,
                "updated_input": arguments,
            }),
            Agent::OpenCode | Agent::Pi => {
                json!({ "decision": decision, "reason": reason, "command": command })
            }
        };
        for pointer in ["", "/hookSpecificOutput"] {
            let fields = document.pointer_mut(pointer).and_then(Value::as_object_mut);
            fields.into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        }
        Some(document)
    }

    /// The new command in such a document.
    pub(crate) fn command_in(document: &Value) -> Option<&str> {
        let inner = document.get("hookSpecificOutput").unwrap_or(document);
        let keys = ["updatedInput", "tool_input", "modifiedArgs", "updated_input"];
        keys.iter().find_map(|key| inner.get(key)).unwrap_or(inner)["command"].as_str()
    }
}
