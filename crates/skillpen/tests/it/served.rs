//! A running `skillpen serve`, and blocking clients for its REST and MCP.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitStatus};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use reqwest::header::HeaderMap;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::support::World;

pub const MODERN: &str = "2026-07-28";
/// Only a test that is going to fail waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// It is killed when dropped. Its log is the world's `server.log`.
pub struct Served<'w> {
    pub world: &'w World,
    pub process: Child,
    /// What it printed when it began to listen.
    pub announced: Value,
    /// Sends no token.
    pub anonymous: Client,
    /// The first start's token, or else a new one.
    pub admin: Client,
}

#[derive(Clone)]
pub struct Client {
    pub url: String,
    pub http: reqwest::Client,
    headers: Vec<(String, String)>,
    mcp_path: String,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    pub bytes: bytes::Bytes,
}

/// An answer whose body is still arriving. Dropping it closes the connection.
pub struct Events {
    response: reqwest::Response,
    pending: Vec<u8>,
}

#[derive(Debug, Default)]
pub struct Event {
    pub id: String,
    pub name: String,
    pub data: Value,
}

impl<'w> Served<'w> {
    pub fn start(world: &'w World) -> Self {
        Self::spawn(world, world.command(&["serve", "--listen", "127.0.0.1:0", "--json"]))
    }

    /// `settings` become the world's config.toml, so the CLI reads them too.
    pub fn with_settings(world: &'w World, settings: &str) -> Self {
        Self::start(world.write("data/config.toml", settings))
    }

    /// `command` must end in `serve --json`.
    pub fn spawn(world: &'w World, mut command: Command) -> Self {
        let log = File::options().create(true).append(true).open(world.path("server.log"));
        let mut process = command.stderr(log.unwrap()).spawn().unwrap();
        let printed = BufReader::new(process.stdout.take().unwrap());
        let announced: Value = serde_json::Deserializer::from_reader(printed)
            .into_iter()
            .find_map(Result::ok)
            .unwrap_or_default();
        let Some(url) = announced["url"].as_str() else {
            let _ = (process.kill(), process.wait());
            panic!("the server did not start: {announced} {}", world.read("server.log"))
        };
        let anonymous = Client::new(url);
        let mut served = Self { world, process, announced, admin: anonymous.clone(), anonymous };
        served.admin = match served.announced["admin_token"].as_str() {
            Some(token) => served.anonymous.bearing(token),
            None => served.token(&format!("admin-{}", served.process.id()), &["--role", "admin"]),
        };
        served
    }

    /// A client with a new token. `flags` are those of `token create`.
    pub fn token(&self, name: &str, flags: &[&str]) -> Client {
        let made = self.world.skillpen(&[&["token", "create", name], flags].concat());
        self.anonymous.bearing(made.ok())
    }

    pub fn user(&self, name: &str) -> Client {
        self.token(name, &["--role", "user"])
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    pub fn stop(mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.process.wait().unwrap()
    }
}

impl Drop for Served<'_> {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
        if std::thread::panicking() {
            let log = std::fs::read_to_string(self.world.path("server.log")).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("{}", lines[lines.len().saturating_sub(10)..].join("\n"));
        }
    }
}

impl Client {
    pub fn new(url: &str) -> Self {
        let http = Self::builder().tls_certs_only([]).build().unwrap();
        Self { url: url.to_owned(), http, headers: Vec::new(), mcp_path: "/mcp".to_owned() }
    }

    pub fn builder() -> reqwest::ClientBuilder {
        reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(PATIENCE)
    }

    /// A copy that also sends this header, in place of any of the same name.
    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
        client.headers.push((name.to_owned(), value.to_owned()));
        client
    }

    pub fn bearing(&self, token: &str) -> Self {
        self.with("authorization", &format!("Bearer {token}"))
    }

    /// A copy for a server that was started again.
    pub fn at(&self, served: &Served) -> Self {
        Self { url: served.anonymous.url.clone(), ..self.clone() }
    }

    /// A copy that speaks MCP at another path, such as `/mcp?tools=files`.
    pub fn mcp_at(&self, path: &str) -> Self {
        Self { mcp_path: path.to_owned(), ..self.clone() }
    }

    pub fn get(&self, path: &str) -> Answer {
        self.json("GET", path, Value::Null)
    }

    pub fn post(&self, path: &str, body: Value) -> Answer {
        self.json("POST", path, body)
    }

    pub fn put(&self, path: &str, body: Value) -> Answer {
        self.json("PUT", path, body)
    }

    pub fn delete(&self, path: &str) -> Answer {
        self.json("DELETE", path, Value::Null)
    }

    /// Null is sent as no body.
    pub fn json(&self, method: &str, path: &str, body: Value) -> Answer {
        let answer = self.open(method, path, body).rest();
        crate::openapi::check(method, path, &answer);
        answer
    }

    pub fn send(&self, method: &str, path: &str, kind: &str, body: impl Into<Vec<u8>>) -> Answer {
        let answer = self.try_send(method, path, kind, body.into()).unwrap().rest();
        crate::openapi::check(method, path, &answer);
        answer
    }

    /// Returns once the answer's head has come.
    pub fn open(&self, method: &str, path: &str, body: Value) -> Events {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
        self.try_send(method, path, "application/json", body).unwrap()
    }

    pub fn try_send(
        &self,
        method: &str,
        path: &str,
        kind: &str,
        body: Vec<u8>,
    ) -> reqwest::Result<Events> {
        let mut request = self.http.request(method.parse().unwrap(), format!("{}{path}", self.url));
        for (name, value) in &self.with("content-type", kind).headers {
            request = request.header(name, value.as_bytes());
        }
        let response = RUNTIME.block_on(async { request.body(body).send().await })?;
        Ok(Events { response, pending: Vec::new() })
    }

    /// Stores a skill, and returns its entry in the report.
    #[track_caller]
    pub fn add(&self, name: &str, files: &[(&str, &str)]) -> Value {
        self.post("/api/v1/skills", json!({ "files": package(name, files) })).ok()["skills"][0]
            .take()
    }

    pub fn run(&self, skill: &str, script: &str) -> Answer {
        self.post("/api/v1/executions", json!({ "skill": skill, "script": script }))
    }

    /// A request of the modern era, which needs no handshake.
    pub fn open_rpc(&self, method: &str, params: Value) -> Events {
        let mut client = self
            .with("accept", "application/json, text/event-stream")
            .with("mcp-protocol-version", MODERN)
            .with("mcp-method", method);
        if let Some(name) = params["name"].as_str().or(params["uri"].as_str()) {
            client = client.with("mcp-name", name);
        }
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": modern(params) });
        client.open("POST", &self.mcp_path, body)
    }

    /// The whole JSON-RPC response, or the refusal that came in its place.
    pub fn rpc(&self, method: &str, params: Value) -> Value {
        self.open_rpc(method, params).response()
    }

    /// The result of a `tools/call`, which may have `isError`.
    #[track_caller]
    pub fn tool(&self, name: &str, arguments: Value) -> Value {
        result_of(self.rpc("tools/call", json!({ "name": name, "arguments": arguments })))
    }

    #[track_caller]
    pub fn tool_names(&self) -> Vec<String> {
        column(&result_of(self.rpc("tools/list", json!({})))["tools"], "name")
    }
}

impl Answer {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    /// The JSON of an answer that must be a success, or null if it has no body.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert!((200..300).contains(&self.status), "{}: {}", self.status, self.text);
        if self.text.is_empty() { Value::Null } else { self.json() }
    }

    /// Returns the error.
    #[track_caller]
    pub fn refuses(&self, status: u16, kind: &str) -> Value {
        let error = self.json()["error"].take();
        assert_eq!((self.status, error["kind"].as_str()), (status, Some(kind)), "{}", self.text);
        error
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

impl Events {
    pub fn status(&self) -> u16 {
        self.response.status().as_u16()
    }

    pub fn rest(self) -> Answer {
        self.try_rest().unwrap()
    }

    pub fn try_rest(self) -> reqwest::Result<Answer> {
        let (status, headers) = (self.status(), self.response.headers().clone());
        let bytes = RUNTIME.block_on(self.response.bytes())?;
        Ok(Answer { status, headers, text: String::from_utf8_lossy(&bytes).into_owned(), bytes })
    }

    /// Each message, whether one came alone or many in a stream.
    pub fn messages(self) -> Box<dyn Iterator<Item = Value>> {
        match self.response.headers().get("content-type") {
            Some(kind) if kind == "text/event-stream" => Box::new(self.map(|event| event.data)),
            _ => Box::new(std::iter::once(self.rest().json())),
        }
    }

    /// The last message, whether it came alone or at the end of a stream.
    pub fn response(self) -> Value {
        self.messages().last().unwrap()
    }
}

impl Iterator for Events {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        loop {
            let Some(end) = self.pending.windows(2).position(|pair| pair == b"\n\n") else {
                self.pending.extend(RUNTIME.block_on(self.response.chunk()).unwrap()?);
                continue;
            };
            let block: Vec<_> = self.pending.drain(..end + 2).collect();
            let mut event = Event::default();
            for line in block.lines().map(Result::unwrap) {
                match line.split_once(": ") {
                    Some(("id", id)) => event.id = id.to_owned(),
                    Some(("event", name)) => event.name = name.to_owned(),
                    Some(("data", data)) => event.data = serde_json::from_str(data).unwrap(),
                    _ => {}
                }
            }
            if !event.data.is_null() {
                return Some(event);
            }
        }
    }
}

/// Adds what every modern request says of its client, unless `params` has it.
pub fn modern(mut params: Value) -> Value {
    for (key, value) in [("protocolVersion", json!(MODERN)), ("clientCapabilities", json!({}))] {
        let slot = &mut params["_meta"][format!("io.modelcontextprotocol/{key}")];
        if slot.is_null() {
            *slot = value;
        }
    }
    params
}

/// A skill's `files`. It gets a plain SKILL.md unless one is among them.
pub fn package(name: &str, files: &[(&str, &str)]) -> Value {
    let plain = format!("---\nname: {name}\ndescription: Does one thing.\n---\nDo it.\n");
    let header = files
        .iter()
        .all(|(path, _)| !path.eq_ignore_ascii_case("SKILL.md"))
        .then_some(("SKILL.md", &*plain));
    let all = header.iter().chain(files);
    all.map(|(path, content)| json!({ "path": path, "content": content })).collect()
}

#[track_caller]
pub fn result_of(mut response: Value) -> Value {
    assert!(response["result"].is_object(), "{response:#}");
    response["result"].take()
}

/// All the text that a model would see in a tool's result.
pub fn text_of(result: &Value) -> String {
    column(&result["content"], "text").join("\n")
}

/// One text field of each object in a list that has it.
pub fn column(list: &Value, field: &str) -> Vec<String> {
    let items = list.as_array().unwrap_or_else(|| panic!("not a list: {list}"));
    items.iter().filter_map(|item| Some(item[field].as_str()?.to_owned())).collect()
}

#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_skill_that_is_added_runs_over_rest_and_mcp_until_the_server_is_stopped() {
    let world = World::new();
    let served = Served::with_settings(&world, "");
    served.admin.add("hello", &[("go.sh", "echo hi")]);
    let ann = served.user("ann");

    assert_eq!(ann.run("hello", "go.sh").ok()["stdout"], "hi\n");
    let result = ann.tool("skill_run_script", json!({ "skill": "hello", "script": "go.sh" }));
    assert_eq!(result["structuredContent"]["stdout"], "hi\n");
    served.anonymous.run("hello", "go.sh").refuses(401, "UNAUTHENTICATED");
    assert!(served.stop(Signal::TERM).success());
}
