//! Answers MCP's methods with one hosted server, under its own names.

use async_trait::async_trait;
use serde_json::Value;
use skillpen_chat::tools::ToolResult;
use skillpen_gateway::{Answer, Gateway, Server};
use skillpen_mcp::{Call, Description, Handler, Object, Peer, Raw, RpcError, raw};
use skillpen_policy::{Error, ErrorKind, UnknownTool};

use super::handler::rpc_error;

pub(super) struct ServerEndpoint {
    pub gateway: Gateway,
    pub server: Server,
}

#[async_trait]
impl Handler for ServerEndpoint {
    fn info(&self) -> Value {
        self.gateway.info(&self.server)
    }

    async fn describe(&self) -> Result<Description, RpcError> {
        self.gateway.describe(&self.server).await.map_err(|error| rpc_error("", "", error))
    }

    async fn handle(&self, call: Call) -> Result<Raw, RpcError> {
        let method = call.method.clone();
        answer_of(&method, self.gateway.answer(&self.server, call).await)
    }

    async fn watch(&self, peer: Peer) {
        self.gateway.watch(Some(&self.server), peer).await;
    }

    fn definition(&self, tool: &str) -> Option<Object> {
        self.gateway.definition(&self.server, tool)
    }

    fn hear(&self, method: &str) {
        self.gateway.notify(Some(&self.server), method);
    }
}

/// A model is told in words why a tool did not run, unless the request itself was at fault.
pub(super) fn answer_of(method: &str, outcome: Result<Answer, Error>) -> Answer {
    outcome.unwrap_or_else(|error| {
        let is_malformed =
            error.is_caused_by::<UnknownTool>() || error.kind == ErrorKind::InvalidRequest;
        match method {
            "tools/call" if !is_malformed => Ok(raw(&ToolResult::from(error))),
            _ => Err(rpc_error(method, "", error)),
        }
    })
}
