//! What the loop reports while it runs.

use serde::Serialize;

use crate::Usage;

#[derive(Debug, Clone, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    Text {
        text: String,
    },
    Thinking {
        text: String,
    },
    /// The text and thinking since the last `Step` are void.
    Retry {
        seconds: f64,
        reason: String,
    },
    /// A reply is whole.
    Step {
        usage: Usage,
    },
    ToolCall {
        call: String,
        name: String,
        /// As the model wrote them, which need not be JSON.
        arguments: String,
    },
    ToolResult {
        call: String,
        name: String,
        is_error: bool,
        text: String,
        execution_id: Option<String>,
    },
    Compacted {
        tokens_before: u64,
        tokens_after: u64,
    },
}
