//! A client of either era that answers a server's questions.

use serde_json::{Value, json};

use crate::served::{Client, Events};

pub const ERAS: [&str; 2] = ["legacy", "modern"];

pub struct Talker {
    /// With a legacy client's session.
    client: Client,
    path: String,
    is_modern: bool,
    capabilities: Value,
}

/// What a talker says to a question.
pub fn answer_to(method: &str) -> Value {
    match method {
        "elicitation/create" => json!({ "action": "accept", "content": { "name": "Ann" } }),
        "roots/list" => json!({ "roots": [{ "uri": "file:///work" }] }),
        _ => {
            json!({ "role": "assistant", "model": "m", "content": { "type": "text", "text": "Hi" } })
        }
    }
}

impl Talker {
    pub fn new(client: &Client, path: &str, era: &str) -> Self {
        Self::able_to(client, path, era, json!({ "elicitation": {}, "sampling": {}, "roots": {} }))
    }

    pub fn able_to(client: &Client, path: &str, era: &str, capabilities: Value) -> Self {
        let mut client = client.mcp_at(path).with("accept", "application/json, text/event-stream");
        if era == "legacy" {
            let params = json!({ "protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": { "name": "test", "version": "1" } });
            let answer = client.post(
                path,
                json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params }),
            );
            assert!(answer.text.contains("serverInfo"), "{}", answer.text);
            client = client.with("mcp-session-id", answer.header("mcp-session-id"));
        }
        Self { client, path: path.to_owned(), is_modern: era == "modern", capabilities }
    }

    /// Every request has the id 1.
    pub fn open(&self, method: &str, mut params: Value) -> Events {
        if self.is_modern {
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
                self.capabilities.clone();
            return self.client.open_rpc(method, params);
        }
        self.client.open(
            "POST",
            &self.path,
            json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }),
        )
    }

    pub fn send(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.client.post(&self.path, message).ok();
    }

    /// The response, and the notifications that came before it.
    pub fn talk(&self, method: &str, mut params: Value) -> (Value, Vec<Value>) {
        let mut heard = Vec::new();
        loop {
            let mut response = Value::Null;
            for message in self.open(method, params.clone()).messages() {
                match message["method"].as_str() {
                    None => response = message,
                    Some(_) if message["id"].is_null() => heard.push(message),
                    Some(method) => {
                        assert!(!self.is_modern, "a modern client was sent {message}");
                        self.send(json!({ "id": message["id"], "result": answer_to(method) }));
                    }
                }
            }
            let Some(requests) = response["result"]["inputRequests"].as_object() else {
                return (response, heard);
            };
            assert!(self.is_modern, "a legacy client was sent {response}");
            let answers = requests
                .iter()
                .map(|(key, request)| (key, answer_to(request["method"].as_str().unwrap())));
            params["inputResponses"] = answers.collect();
            params["requestState"] = response["result"]["requestState"].clone();
        }
    }

    #[track_caller]
    pub fn result(&self, method: &str, params: Value) -> Value {
        crate::served::result_of(self.talk(method, params).0)
    }

    #[track_caller]
    pub fn tool(&self, name: &str, arguments: Value) -> Value {
        self.result("tools/call", json!({ "name": name, "arguments": arguments }))
    }

    /// A stream of changes to the tools and to one resource.
    pub fn listen(&self, uri: &str) -> Events {
        if self.is_modern {
            let wanted = json!({ "toolsListChanged": true, "resourceSubscriptions": [uri] });
            return self.open("subscriptions/listen", json!({ "notifications": wanted }));
        }
        self.result("resources/subscribe", json!({ "uri": uri }));
        self.client.open("GET", &self.path, Value::Null)
    }
}
