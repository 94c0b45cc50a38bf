//! Each skill as a prompt, which is how a person invokes one.

use serde_json::{Value, json};
use skillpen_chat::tools::Tools;
use skillpen_policy::Error;

use super::resources::{paged, skill_page};

pub(super) async fn list(tools: &Tools, cursor: Option<String>) -> Result<Value, Error> {
    let page = skill_page(tools, cursor, 200).await?;
    let arguments =
        json!([{ "name": "args", "description": "What to do with the skill", "required": false }]);
    let prompts = page.skills.iter().filter(|skill| skill.for_people).map(|skill| json!({ "name": skill.name, "description": skill.description, "arguments": arguments }));
    Ok(paged("prompts", prompts.collect(), page.next_cursor))
}

pub(super) async fn get(tools: &Tools, name: &str, arguments: Value) -> Result<Value, Error> {
    let (description, text) =
        tools.invoke(name, arguments["args"].as_str().unwrap_or_default()).await?;
    Ok(
        json!({ "description": description, "messages": [{ "role": "user", "content": { "type": "text", "text": text } }] }),
    )
}
