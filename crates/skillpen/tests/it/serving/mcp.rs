//! The protocol in both eras, over stdio and HTTP. interop/mcp.sh does this with the official clients.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout};

use serde_json::{Value, json};

use super::{SLOW, header};
use crate::served::{MODERN, Served, column, eventually, modern, result_of, text_of};
use crate::support::World;

const LEGACY: &str = "2025-11-25";
const SKILLS_EXTENSION: &str = "io.modelcontextprotocol/skills";

/// `skillpen mcp serve`, and the client's end of its pipes.
pub(super) struct Desktop {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Desktop {
    pub fn start(mut command: std::process::Command) -> Self {
        let mut process = command.stderr(std::process::Stdio::null()).spawn().unwrap();
        Self { lines: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    pub fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = json!("2.0");
        writeln!(self.process.stdin.as_ref().unwrap(), "{message}").unwrap();
    }

    /// The next request or response. Notifications are passed over.
    pub fn receive(&mut self) -> Value {
        let mut messages = self.lines.by_ref().map(|line| line.unwrap().parse::<Value>().unwrap());
        messages.find(|message| message.get("id").is_some()).unwrap()
    }

    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({ "id": 1, "method": method, "params": params }));
        self.receive()
    }

    pub fn initialize(&mut self, capabilities: Value) -> Value {
        let result = result_of(self.ask("initialize", greeting(capabilities)));
        self.send(json!({ "method": "notifications/initialized" }));
        result
    }

    fn leave(mut self) {
        drop(self.process.stdin.take());
        assert!(self.process.wait().unwrap().success());
    }
}

impl Drop for Desktop {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

fn greeting(capabilities: Value) -> Value {
    json!({ "protocolVersion": LEGACY, "capabilities": capabilities, "clientInfo": { "name": "test", "version": "1" } })
}

/// `word` must be new, since a file that a session has already is no change.
fn load_run_and_read(word: &str, mut ask: impl FnMut(&str, Value) -> Value) {
    let mut ask = |method: &str, params| result_of(ask(method, params));
    assert!(ask("tools/list", json!({})).to_string().contains("- demo: Does one thing."));
    let loaded =
        ask("tools/call", json!({ "name": "skill_load", "arguments": { "skill": "demo" } }));
    assert!(text_of(&loaded).contains("- go.sh (bash)"), "{loaded}");
    let arguments = json!({ "skill": "demo", "script": "go.sh", "args": [word] });
    let ran = ask("tools/call", json!({ "name": "skill_run_script", "arguments": arguments }));
    let read = ask("resources/read", json!({ "uri": column(&ran["content"], "uri")[0] }));
    assert_eq!(read["contents"][0]["text"], format!("{word}\n"));
}

#[test]
fn a_client_of_either_era_loads_runs_and_reads_over_stdio() {
    let world = World::with_script("echo $1 > 'a b.txt'");
    let start = || Desktop::start(world.command(&["mcp", "serve", "--skills", "../skill"]));
    let mut legacy = start();
    assert_eq!(legacy.initialize(json!({}))["protocolVersion"], LEGACY);
    load_run_and_read("안녕", |method, params| legacy.ask(method, params));
    legacy.leave();

    let mut current = start();
    let found = result_of(current.ask("server/discover", modern(json!({}))));
    assert_eq!(found["supportedVersions"][0], MODERN);
    load_run_and_read("你好", |method, params| current.ask(method, modern(params)));
    world.write("skill/go.sh", "echo edited");
    let call =
        json!({ "name": "skill_run_script", "arguments": { "skill": "demo", "script": "go.sh" } });
    assert!(text_of(&result_of(current.ask("tools/call", modern(call)))).contains("edited"));
    current.leave();
}

#[test]
fn a_client_of_either_era_loads_runs_and_reads_over_http() {
    let world = World::with_script("echo $1 > 'a b.txt'");
    world.skillpen(&["add", "../skill"]).ok();
    let served = Served::start(&world);
    let (ann, bob) = (served.user("ann"), served.user("bob"));
    load_run_and_read("안녕", |method, params| ann.rpc(method, params));
    assert_eq!(result_of(ann.rpc("tools/list", json!({})))["cacheScope"], "private");

    let request = |method: &str, params| json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
    let opened = ann.post("/mcp", request("initialize", greeting(json!({}))));
    assert!(opened.ok()["result"]["capabilities"]["extensions"][SKILLS_EXTENSION].is_object());
    let [ann, bob] = [ann, bob].map(|client| {
        client
            .with("mcp-session-id", opened.header("mcp-session-id"))
            .with("mcp-protocol-version", LEGACY)
    });
    load_run_and_read("你好", |method, params| {
        ann.open("POST", "/mcp", request(method, params)).response()
    });
    assert_eq!(bob.post("/mcp", request("ping", json!({}))).status, 404);

    let mut changes = ann.open("GET", "/mcp", Value::Null);
    let told = std::thread::spawn(move || changes.next().unwrap().data["method"].take());
    // The stream's head comes before the server has looked at the skills.
    let mut number = 0;
    eventually("the client was told", || {
        number += 1;
        ann.add_echo("", "new", &number.to_string());
        told.is_finished().then_some(())
    });
    assert_eq!(told.join().unwrap(), "notifications/tools/list_changed");
    ann.delete("/mcp").ok();
    assert_eq!(ann.post("/mcp", request("ping", json!({}))).status, 404);
}

#[test]
fn cancelling_a_call_ends_its_script() {
    let world = World::new();
    world.write("skill/slow.sh", SLOW.1).skillpen(&["add", "../skill"]).ok();
    let mut desktop = Desktop::start(world.command(&["mcp", "serve"]));
    desktop.initialize(json!({}));
    let call =
        json!({ "name": "skill_run_script", "arguments": { "skill": "demo", "script": SLOW.0 } });
    desktop.send(json!({ "id": "slow", "method": "tools/call", "params": call }));
    let recorded = |outcome| {
        let found = world.skillpen(&["audit", "--action", "run", "--outcome", outcome, "--json"]);
        found.json()["records"].get(0).map(drop)
    };
    eventually("the script ran", || recorded("running"));
    desktop.send(json!({ "method": "notifications/cancelled", "params": { "requestId": "slow" } }));
    eventually("the script was cancelled", || recorded("cancelled"));
    assert_eq!(desktop.ask("ping", json!({}))["id"], 1);
}

#[test]
fn the_skills_extension_serves_exact_bytes_under_the_declared_name() {
    let world = World::new();
    let served = Served::start(&world);
    let (ann, text) = (served.user("ann"), header("guide", "Guides.", "metadata: {level: 2}\r\n"));
    served.admin.add("guide", &[]);
    ann.add("", &[("skill.md", &*text), ("references/a b.md", "abc")]);
    let uri = "skill://personal.guide/guide";
    let skill =
        result_of(ann.rpc("skills/get", json!({ "uri": format!("{uri}/SKILL.md") })))["skill"]
            .take();
    assert!(
        result_of(ann.rpc("skills/list", json!({})))["skills"].as_array().unwrap().contains(&skill)
    );
    assert_eq!(skill["frontmatter"]["metadata"], json!({ "level": 2 }));
    let digest = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let reference =
        json!({ "uri": format!("{uri}/references/a%20b.md"), "digest": digest, "size": 3 });
    assert!(skill["resources"].as_array().unwrap().contains(&reference), "{skill}");

    let read = |path: &str| ann.rpc("resources/read", json!({ "uri": format!("{uri}/{path}") }));
    assert_eq!(read("SKILL.md")["result"]["contents"][0]["text"], text);
    assert_eq!(read("absent")["error"]["code"], -32602);
    let folder = result_of(ann.rpc("resources/directory/read", json!({ "uri": uri })));
    assert_eq!(column(&folder["resources"], "mimeType"), ["text/markdown", "inode/directory"]);
}
