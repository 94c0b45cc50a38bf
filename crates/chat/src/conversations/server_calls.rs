//! Calls an MCP server's tool, and is its client meanwhile: sampling goes to the model, and
//! elicitation to the user.

use serde_json::value::RawValue;
use serde_json::{Value, json};
use skillpen_agent::{AssistantMessage, Message, Part, Request, Stop};
use skillpen_gateway::Server;
use skillpen_mcp::{Call, Object, Raw, RpcError, raw};
use skillpen_policy::Error;

use super::executor::ToolExecutor;
use super::questions::Question;
use super::results::part;
use crate::tools::ToolResult;

const MOST_SAMPLED_TOKENS: u64 = 8192;

impl ToolExecutor<'_> {
    pub async fn call_server(
        &self,
        server: &Server,
        name: &str,
        arguments: Option<&RawValue>,
    ) -> Result<ToolResult, Error> {
        let mut params = Object::default();
        params.set("name", name);
        arguments.inspect(|arguments| params.set("arguments", arguments));
        let mut capabilities = json!({ "elicitation": { "form": {}, "url": {} } });
        if server.may_sample() {
            capabilities["sampling"] = json!({});
        }
        let (call, questions) = Call::attended("tools/call", params, capabilities);
        let answering = async {
            let answer = |method: String, params: Object| async move {
                match method.as_str() {
                    "elicitation/create" => Ok(self.elicit(server, &params).await),
                    "sampling/createMessage" if server.may_sample() => {
                        self.sample(server, &params).await
                    }
                    other => Err(RpcError::no_method(other)),
                }
            };
            questions.answer_with(answer).await;
            std::future::pending().await
        };
        let gateway = self.turn_tools.tools.gateway();
        tokio::select! {
            answer = Box::pin(gateway.answer_merged(call)) => answer.map(ToolResult::from),
            never = answering => never,
        }
    }

    async fn elicit(&self, server: &Server, params: &Object) -> Raw {
        let is_url = params.get::<String>("mode").as_deref() == Some("url");
        let is_web = |url: &String| {
            url::Url::parse(url).is_ok_and(|url| ["http", "https"].contains(&url.scheme()))
        };
        let message: String = params.get("message").unwrap_or_default();
        let question = Question {
            question: String::new(),
            kind: if is_url { "url" } else { "form" }.into(),
            server: Some(server.name().to_owned()),
            message: skillpen_agent::abridged(&message, 8 << 10),
            schema: params.get("requestedSchema").filter(|_| !is_url),
            url: params.get("url").filter(is_web),
        };
        raw(&self.ask(question).await)
    }

    /// The server gets nothing of the conversation and no tools, and spends the turn's tokens.
    async fn sample(&self, server: &Server, params: &Object) -> Result<Raw, RpcError> {
        let (shared, tools) = (self.shared, &self.turn_tools.tools);
        let sent: Vec<Value> = params.get("messages").unwrap_or_default();
        if sent.is_empty() || params.raw("tools").is_some() {
            return Err(RpcError::invalid_params(
                "sampling takes at least one message, and no tools",
            ));
        }
        if shared.budget.is_spent() {
            return Err(RpcError::new(RpcError::INTERNAL, "the turn's tokens are spent"));
        }
        let mut messages: Vec<_> = sent.iter().map(message).collect();
        for message in &mut messages {
            message.scale_images().await;
        }
        let most_tokens = params.get("maxTokens").unwrap_or(MOST_SAMPLED_TOKENS);
        let request = Request {
            system: &params.get::<String>("systemPrompt").unwrap_or_default(),
            messages: &messages,
            max_output_tokens: Some(most_tokens.clamp(1, MOST_SAMPLED_TOKENS)),
            ..Request::default()
        };
        let reply = self.model.ask(&request, &shared.budget, &drop).await;
        let (outcome, usage) =
            reply.as_ref().map_or(("failed", None), |reply| ("succeeded", Some(reply.usage)));
        let details = json!({ "usage": usage });
        tools.policy.record(&tools.who, "server.sample", server.name(), outcome, details);
        // A provider's complaint can name the operator's account.
        let reply = reply.map_err(|error| {
            let notice = format!("The model failed the server `{}`: {error}", server.name());
            shared.log.notice(self.task, &notice);
            RpcError::new(RpcError::INTERNAL, "the model failed")
        })?;
        let event = json!({ "type": "sampled", "server": server.name(), "usage": reply.usage });
        shared.log.tell(self.task, &event);
        Ok(raw(&json!({
            "role": "assistant", "content": { "type": "text", "text": reply.said.text }, "model": self.model.name(),
            "stopReason": if reply.stop == Stop::Length { "maxTokens" } else { "endTurn" },
        })))
    }
}

fn message(sent: &Value) -> Message {
    let blocks =
        sent["content"].as_array().map_or(std::slice::from_ref(&sent["content"]), Vec::as_slice);
    let parts: Vec<_> = blocks.iter().map(part).collect();
    if sent["role"] == "assistant" {
        Message::Assistant(AssistantMessage::text(Part::joined(&parts)))
    } else {
        Message::User(parts)
    }
}
