//! A history, in a form that either protocol can be made from.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

const ATTACHMENTS: &str = "[skillpen] The user has put these in /workspace:";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Message {
    /// It has no parts once it has been taken back.
    User(Vec<Part>),
    /// skillpen's own words. Models get them in the user's role.
    Note(String),
    Assistant(AssistantMessage),
    Tool {
        call: String,
        outcome: Outcome,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Text(String),
    /// In base64.
    Image {
        media_type: String,
        data: String,
    },
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AssistantMessage {
    pub text: String,
    pub calls: Vec<ToolCall>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) original: Option<Original>,
    /// The size of the context up to and with this message, as its provider counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) tokens: Option<u64>,
}

/// A reply as its provider gave it, with any thinking and signatures.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Original {
    /// A digest of what must be unchanged for the provider to take it back.
    pub binding: String,
    pub json: Box<RawValue>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = ModelToolCall)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them.
    pub arguments: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub parts: Vec<Part>,
    pub is_error: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub execution_id: Option<String>,
}

impl Message {
    /// It goes before the message that the files came with, and lasts as long as that does.
    pub fn attachment_note(names: &str) -> Self {
        Self::Note(format!("{ATTACHMENTS} {names}"))
    }

    pub fn is_attachment_note(&self) -> bool {
        matches!(self, Self::Note(note) if note.starts_with(ATTACHMENTS))
    }

    /// Whether it is neither the user's nor the model's.
    pub fn is_aside(&self) -> bool {
        match self {
            Self::User(parts) => parts.is_empty(),
            other => matches!(other, Self::Note(_)),
        }
    }

    /// For after a change to what comes before it, which voids a provider's signatures and counts.
    pub fn detach(&mut self) {
        if let Self::Assistant(said) = self {
            (said.original, said.tokens) = (None, None);
        }
    }
}

impl AssistantMessage {
    pub fn text(text: String) -> Self {
        Self { text, ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.text.trim().is_empty()
    }
}

impl ToolCall {
    pub fn object(&self) -> Result<&RawValue, String> {
        match serde_json::from_str::<&RawValue>(&self.arguments) {
            Ok(json) if json.get().starts_with('{') => Ok(json),
            Ok(_) => Err("they are another kind of value".into()),
            Err(error) => Err(error.to_string()),
        }
    }

    /// Providers refuse a history with malformed arguments in it.
    pub(crate) fn sendable_arguments(&self) -> &RawValue {
        self.object().unwrap_or_else(|_| serde_json::from_str("{}").expect("this is JSON"))
    }
}

impl Outcome {
    pub fn text(text: impl Into<String>) -> Self {
        Self { parts: vec![Part::Text(text.into())], ..Self::default() }
    }

    pub fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::text(text) }
    }
}

impl Part {
    /// For where an image cannot go.
    pub fn as_text(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Image { .. } => "[An image]",
        }
    }

    pub fn joined(parts: &[Self]) -> String {
        parts.iter().map(Self::as_text).collect::<Vec<_>>().join("\n\n")
    }
}

/// The calls of the last reply that have no result. A history is valid only without any.
pub fn unanswered(history: &[Message]) -> Vec<ToolCall> {
    let mut answered = Vec::new();
    for message in history.iter().rev() {
        match message {
            Message::Tool { call, .. } => answered.push(call),
            Message::Assistant(said) => {
                let open = said.calls.iter().filter(|call| !answered.contains(&&call.id));
                return open.cloned().collect();
            }
            _ => break,
        }
    }
    Vec::new()
}
