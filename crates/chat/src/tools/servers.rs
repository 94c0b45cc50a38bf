//! The tools of MCP servers, for a caller that is not an MCP client itself.

use serde_json::{Value, json};
use skillpen_gateway::{Answer, Gateway};
use skillpen_mcp::{Call, List, Object};
use skillpen_policy::{Ability, Error};

use super::{Tool, ToolCall, ToolResult, ToolSet, Tools};

impl Tools {
    pub fn gateway(&self) -> Gateway {
        Gateway { servers: self.servers.clone(), who: self.who.clone() }
    }

    /// Whether any set reaches the servers.
    pub fn has_servers(&self) -> bool {
        self.has(ToolSet::Servers) || self.has(ToolSet::ServerSearch)
    }

    /// As the servers define them, with every field.
    pub async fn of_servers(&self, list: List) -> Result<Vec<Object>, Error> {
        let is_searched = list == List::Tools
            && self.has(ToolSet::ServerSearch)
            && self.policy.may(&self.who, Ability::Run);
        let search = if is_searched { Gateway::search_tools() } else { Vec::new() };
        let listed =
            if self.has(ToolSet::Servers) { self.gateway().list(list).await? } else { Vec::new() };
        Ok([search, listed].concat())
    }

    /// `None` if the request is not for a server.
    pub async fn answer_for_server(&self, call: &Call) -> Option<Result<Answer, Error>> {
        let name = call.params.get::<String>("name").filter(|_| call.method == "tools/call");
        if self.has(ToolSet::ServerSearch)
            && name.is_some_and(|name| Gateway::is_search_tool(&name))
        {
            return Some(Box::pin(self.gateway().answer_search(call.clone())).await);
        }
        if self.has_servers() && Gateway::is_meant_by(call) {
            return Some(Box::pin(self.gateway().answer_merged(call.clone())).await);
        }
        None
    }

    pub(super) async fn server_tools(&self) -> Result<Vec<Tool>, Error> {
        let tools = self.of_servers(List::Tools).await?.into_iter().map(|tool| Tool {
            name: tool.get("name").unwrap_or_default(),
            description: tool.get("description").unwrap_or_default(),
            input_schema: tool.get("inputSchema").unwrap_or_else(|| json!({ "type": "object" })),
            annotations: tool.get("annotations").unwrap_or_else(|| json!({})),
        });
        Ok(tools.collect())
    }

    pub(super) async fn call_server(
        &self,
        call: ToolCall<'_>,
    ) -> Option<Result<ToolResult, Error>> {
        let mut params = Object::default();
        params.set("name", call.name);
        call.arguments.inspect(|arguments| params.set("arguments", arguments));
        let answer = self.answer_for_server(&Call::unattended("tools/call", params)).await?;
        Some(answer.map(ToolResult::from))
    }
}

impl From<Answer> for ToolResult {
    fn from(answer: Answer) -> Self {
        match answer.map(|result| Object::parse(&result).unwrap_or_default()) {
            Ok(mut result) => Self {
                content: result.get::<Vec<Value>>("content").unwrap_or_default(),
                structured_content: result.take("structuredContent"),
                is_error: result.get("isError") == Some(true),
            },
            Err(error) => Self { is_error: true, ..Self::text(error.message) },
        }
    }
}
