//! For large catalogues: one tool that finds servers' tools, and one that calls them.

use serde_json::{Value, json};
use skillpen_mcp::{Call, List, Object, raw};

use super::{Answer, Gateway};
use crate::Error;
use crate::tools::no_tool;

const SEARCH: &str = "server_tool_search";
const CALL: &str = "server_tool_call";

impl Gateway {
    pub fn is_search_tool(name: &str) -> bool {
        [SEARCH, CALL].contains(&name)
    }

    pub fn search_tools() -> Vec<Object> {
        let tool = |name, description, properties: Value, required| {
            let schema =
                json!({ "type": "object", "properties": properties, "required": [required] });
            let tool = json!({ "name": name, "description": description, "inputSchema": schema, "annotations": { "readOnlyHint": name == SEARCH } });
            Object::parse(&raw(&tool)).unwrap_or_default()
        };
        vec![
            tool(
                SEARCH,
                "Finds tools of the connected MCP servers, and gives each one's name and input schema.",
                json!({ "query": { "type": "string", "description": "A few words on what the tool should do" }, "limit": { "type": "integer", "description": "5 by default" } }),
                "query",
            ),
            tool(
                CALL,
                "Calls a tool that server_tool_search has found.",
                json!({ "name": { "type": "string" }, "arguments": { "type": "object", "description": "As the tool's input schema describes them" } }),
                "name",
            ),
        ]
    }

    /// For a call of either tool.
    pub async fn answer_search(&self, mut call: Call) -> Result<Answer, Error> {
        let arguments: Object = call.params.get("arguments").unwrap_or_default();
        if call.params.get::<String>("name").as_deref() == Some(CALL) {
            let name: String = arguments.get("name").unwrap_or_default();
            call.params.set("name", &name);
            call.params.set("arguments", &arguments.get::<Object>("arguments").unwrap_or_default());
            return if Self::is_meant_by(&call) {
                self.answer_merged(call).await
            } else {
                Err(no_tool(&name))
            };
        }
        let searching = async {
            let query: String = arguments.get("query").unwrap_or_default();
            let mut found = ranked(self.list(List::Tools).await?, &query);
            found.truncate(arguments.get("limit").unwrap_or(5).clamp(1, 50));
            let (mut listing, mut result) = (Object::default(), Object::default());
            listing.set("tools", &found);
            result.set("content", &json!([{ "type": "text", "text": raw(&listing).get() }]));
            result.set("structuredContent", &listing);
            Ok(Ok(raw(&result)))
        };
        self.service.audited(&self.who, "tool", SEARCH, json!({}), searching).await
    }
}

/// A word counts for more in a name than in a description, and the rarer it is.
fn ranked(tools: Vec<Object>, query: &str) -> Vec<Object> {
    let text = |tool: &Object, key| tool.get::<String>(key).unwrap_or_default().to_lowercase();
    let texts: Vec<_> =
        tools.iter().map(|tool| (text(tool, "name"), text(tool, "description"))).collect();
    let (query, mut scores) = (query.to_lowercase(), vec![0.0; tools.len()]);
    let words =
        query.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty());
    for word in words.take(32) {
        let stem = word.strip_suffix('s').filter(|stem| stem.len() > 2).unwrap_or(word);
        let weights: Vec<_> = texts
            .iter()
            .map(|(name, description)| {
                2.0 * f64::from(name.contains(stem)) + f64::from(description.contains(stem))
            })
            .collect();
        let having = weights.iter().filter(|weight| **weight > 0.0).count().max(1);
        let rarity = (1.0 + tools.len() as f64 / having as f64).ln();
        scores.iter_mut().zip(weights).for_each(|(score, weight)| *score += weight * rarity);
    }
    let scored =
        scores.into_iter().zip(tools).filter(|(score, _)| *score > 0.0 || query.trim().is_empty());
    let mut scored: Vec<_> = scored.collect();
    scored.sort_by(|(one, _), (other, _)| other.total_cmp(one));
    scored.into_iter().map(|(_, tool)| tool).collect()
}
