//! An MCP client of a process's stdio, one message at a time.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::served::{modern, result_of};

pub struct StdioClient {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
    sent: u64,
}

impl StdioClient {
    pub fn start(command: &mut Command) -> Self {
        let mut process = command.stderr(Stdio::inherit()).spawn().unwrap();
        Self { output: BufReader::new(process.stdout.take().unwrap()).lines(), process, sent: 0 }
    }

    fn write(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.process.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    /// Returns the request's id.
    pub fn send(&mut self, method: &str, params: Value) -> Value {
        self.sent += 1;
        self.write(json!({ "id": self.sent, "method": method, "params": params }));
        self.sent.into()
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.write(json!({ "method": method, "params": params }));
    }

    pub fn answer(&mut self, request: &Value, result: Value) {
        self.write(json!({ "id": request["id"], "result": result }));
    }

    pub fn next(&mut self) -> Value {
        serde_json::from_str(&self.output.next().unwrap().unwrap()).unwrap()
    }

    /// Passes over notifications.
    pub fn result_for(&mut self, id: &Value) -> Value {
        let response =
            std::iter::repeat_with(|| self.next()).find(|it| it.get("id").is_some()).unwrap();
        assert_eq!(response["id"], *id, "{response:#}");
        result_of(response)
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.result_for(&id)
    }

    pub fn initialize(&mut self, name: &str, capabilities: Value) -> Value {
        let params = json!({ "protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": { "name": name, "version": "1" } });
        let result = self.request("initialize", params);
        self.notify("notifications/initialized", json!({}));
        result
    }

    /// As a client without a handshake does.
    pub fn call(&mut self, name: &str, arguments: Value) -> Value {
        self.request("tools/call", modern(json!({ "name": name, "arguments": arguments })))
    }

    /// Waiting closes its input.
    pub fn stop(mut self) {
        assert!(self.process.wait().unwrap().success());
    }
}
