//! What a tool returns, in MCP's shapes.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use skillpen_agent::{Part, scaled_image};
use skillpen_policy::{Error, ErrorKind};
use utoipa::ToSchema;

/// The largest image that is shown inline. Models' APIs take little more.
pub(super) const IMAGE_BYTES: u64 = 2 << 20;

#[derive(Debug, Clone, Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToolResult {
    pub content: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub structured_content: Option<Box<RawValue>>,
    #[schema(required = false)]
    pub is_error: bool,
}

impl ToolResult {
    pub(super) fn text(text: impl Into<String>) -> Self {
        Self { content: vec![text_block(text)], ..Self::default() }
    }

    /// As text too, for clients that show nothing else.
    pub(super) fn json(document: &impl Serialize) -> Self {
        Self::text(serde_json::to_string(document).unwrap_or_default()).with(document)
    }

    pub(super) fn with(self, document: &impl Serialize) -> Self {
        Self { structured_content: to_raw_value(document).ok(), ..self }
    }
}

impl From<Error> for ToolResult {
    fn from(error: Error) -> Self {
        let next = match error.kind {
            ErrorKind::EnvironmentNotReady if !error.plan.is_empty() => {
                "You cannot approve an install. Show the user this plan and command, and try again once they have run it."
            }
            ErrorKind::SandboxUnavailable => {
                "There is no sandbox for this now. Tell the user. Skills can still be loaded and read; do not run their scripts some other way."
            }
            ErrorKind::SkillNotFound => "Call skill_search to find its name.",
            ErrorKind::AccessDenied | ErrorKind::SkillBlocked | ErrorKind::SkillArchived => {
                "Do not try again. Tell the user."
            }
            _ => "",
        };
        let plan: String = error.plan.iter().map(|planned| format!("- {planned}\n")).collect();
        let text = format!("{}: {error}\n{plan}{}\n{next}", error.kind, error.hint);
        Self { is_error: true, ..Self::text(text.trim_end()).with(&json!({ "error": error })) }
    }
}

pub(super) fn text_block(text: impl Into<String>) -> Value {
    json!({ "type": "text", "text": text.into() })
}

/// By the content, since a model's API refuses an image that is not what it claims to be.
pub(super) fn image_type(start: &[u8]) -> Option<&'static str> {
    match start {
        [0x89, b'P', b'N', b'G', b'\r', b'\n', ..] => Some("image/png"),
        [0xFF, 0xD8, 0xFF, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

pub(crate) fn image_block(content: &[u8]) -> Option<Value> {
    let media_type = image_type(content).filter(|_| content.len() as u64 <= IMAGE_BYTES)?;
    Some(encoded_image_block(media_type, &BASE64_STANDARD.encode(content)))
}

fn encoded_image_block(media_type: &str, data: &str) -> Value {
    json!({ "type": "image", "mimeType": media_type, "data": data })
}

/// Scales it down if it is too large to show as it is.
pub(super) async fn read_image(
    mut content: impl std::io::Read + Send + 'static,
) -> Result<ToolResult, Error> {
    let reading = tokio::task::spawn_blocking(move || {
        let mut file = Vec::new();
        content.read_to_end(&mut file).map(|_| file)
    });
    let file = reading.await.map_err(Error::internal)?.map_err(Error::internal)?;
    let block = match image_block(&file) {
        Some(block) => block,
        None => match scaled_image(file).await {
            Part::Image { media_type, data } => encoded_image_block(&media_type, &data),
            Part::Text(problem) => text_block(problem),
        },
    };
    Ok(ToolResult { content: vec![block], ..ToolResult::default() })
}

pub(super) fn as_text(content: &[u8]) -> Option<&str> {
    str::from_utf8(content).ok().filter(|text| !text.contains('\0'))
}

pub fn media_type(path: &str) -> &'static str {
    match path.rsplit('.').next() {
        // The table takes these for video.
        Some("ts" | "mts") => "text/plain",
        _ => mime_guess::from_path(path).first_raw().unwrap_or("application/octet-stream"),
    }
}

/// One entry of a `resources/read` result. Either form gives back the exact bytes.
pub fn resource_contents(uri: &str, path: &str, content: &[u8]) -> Value {
    match (as_text(content), media_type(path)) {
        (Some(text), "application/octet-stream") => {
            json!({ "uri": uri, "mimeType": "text/plain", "text": text })
        }
        (Some(text), media_type) => json!({ "uri": uri, "mimeType": media_type, "text": text }),
        (None, media_type) => {
            json!({ "uri": uri, "mimeType": media_type, "blob": BASE64_STANDARD.encode(content) })
        }
    }
}
