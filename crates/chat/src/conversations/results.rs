//! A tool's result, from MCP's shapes to a model's.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use skillpen_agent::{Outcome, Part};

use crate::tools::{EXECUTION_FILES, ToolResult, image_block};

impl From<ToolResult> for Outcome {
    fn from(result: ToolResult) -> Self {
        let mut parts: Vec<_> = result.content.iter().map(part).collect();
        let structured = result.structured_content.as_deref().map(|json| json.get());
        if !parts.iter().any(|part| matches!(part, Part::Text(text) if !text.is_empty())) {
            parts.extend(structured.map(|json| Part::Text(json.to_owned())));
        }
        Self { parts, is_error: result.is_error, execution_id: None }
    }
}

pub(super) fn part(block: &Value) -> Part {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let resource = &block["resource"];
    Part::Text(match block["type"].as_str().unwrap_or_default() {
        "text" => text(&block["text"]),
        "image" if let Some(image) = image(&block["data"]) => return image,
        "image" => "[An image that is too large, or of a kind that models do not take]".into(),
        "resource_link" if text(&block["uri"]).starts_with(EXECUTION_FILES) => {
            format!("Wrote {} ({} bytes).", text(&block["name"]), block["size"])
        }
        "resource_link" => format!("[A link to {}: {}]", text(&block["name"]), text(&block["uri"])),
        "resource" if resource["text"].is_string() => {
            format!("{}:\n{}", text(&resource["uri"]), text(&resource["text"]))
        }
        "resource" if let Some(image) = image(&resource["blob"]) => return image,
        "resource" => format!("[The binary resource {}]", text(&resource["uri"])),
        other => format!("[Content of the type `{other}`, which cannot be shown]"),
    })
}

/// Its own bytes say what it is, whatever the server claims.
fn image(data: &Value) -> Option<Part> {
    let block = image_block(&BASE64_STANDARD.decode(data.as_str()?).ok()?)?;
    Some(Part::Image {
        media_type: block["mimeType"].as_str()?.to_owned(),
        data: block["data"].as_str()?.to_owned(),
    })
}
