//! Finds out whether a model can be made to call a tool. Many servers take `tool_choice` and ignore
//! it, and some refuse it while the model thinks.

use std::time::Duration;

use serde_json::json;

use super::{Model, ModelError, Request};
use crate::{Budget, Message, ToolSpec};

const PATIENCE: Duration = Duration::from_secs(30);

impl Model {
    /// `None` if nothing was learned.
    pub async fn honours_tool_choice(
        &self,
        reasoning_effort: Option<&str>,
        budget: &Budget,
    ) -> Option<bool> {
        let tool = ToolSpec {
            name: "probe".into(),
            description: "Does nothing.".into(),
            input_schema: json!({ "type": "object", "properties": {} }),
            is_ordered: false,
        };
        // A model that is free to choose has no reason to call it.
        let request = Request {
            system: "",
            tools: &[tool],
            messages: &[Message::Note("Say hello.".into())],
            reasoning_effort,
            forced_tool: Some("probe"),
            max_output_tokens: Some(512),
        };
        match tokio::time::timeout(PATIENCE, self.ask_once(&request, budget, &drop)).await.ok()? {
            Ok(reply) => Some(reply.said.calls.iter().any(|call| call.name == "probe")),
            Err(ModelError::Rejected { status: 400 | 422, .. }) => Some(false),
            Err(_) => None,
        }
    }
}
