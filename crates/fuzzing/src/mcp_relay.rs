//! Two clients share one stdio server through the relay, and the input speaks for all three. Each
//! line starts with its speaker: `a`, `b` or `s`. A speaker's letter alone closes its output.
//! An input that starts with `m` has a modern server.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use skillpen_mcp::{
    Call, Description, Fault, Handler, List, Peer, Raw, RpcError, Transport, Upstream, raw,
    serve_stdio,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

use crate::runtime::{finish_within, settle};

pub(crate) const MESSAGE_BYTES: usize = 600;
pub(crate) const PATIENCE: Duration = Duration::from_secs(300);
/// Enough that no writer waits for a reader.
const PIPE: usize = 16 << 20;

type Fields = BTreeMap<String, Raw>;

pub fn check(input: &[u8]) -> bool {
    // Once everyone has hung up, nothing may wait out its patience.
    let [to_a, to_b, to_server] = finish_within(PATIENCE / 2, converse(input));
    assert_fit_for_the_server(&to_server);
    assert_fit_for_a_client(&to_a, &said_by(b'a', input));
    assert_fit_for_a_client(&to_b, &said_by(b'b', input));
    to_a.contains("relayed")
}

/// What each of the three was told.
async fn converse(input: &[u8]) -> [String; 3] {
    let (mut writers, mut readers) = (BTreeMap::new(), Vec::new());
    let [a, b, (stdout, stdin)] = [b'a', b'b', b's'].map(|speaker| {
        let ((writer, from), (to, reader)) = (duplex(PIPE), duplex(PIPE));
        writers.insert(speaker, writer);
        readers.push(reader);
        (from, to)
    });
    let pipes = Transport::Pipes { stdin: Box::new(stdin), stdout: Box::new(stdout) };
    let is_legacy = !input.starts_with(b"m");
    let relaying = async {
        let opened = Upstream::open(pipes, is_legacy, json!({}), Arc::new(()), MESSAGE_BYTES);
        let Ok(upstream) = opened.await.map(Arc::new) else { return };
        let serve = |owner, (from, to): (DuplexStream, DuplexStream)| {
            let relay = Arc::new(Relay { upstream: upstream.clone(), owner });
            serve_stdio(relay, from, to, MESSAGE_BYTES)
        };
        tokio::try_join!(serve("a", a), serve("b", b)).unwrap();
    };
    let speaking = async move {
        for line in input.split(|byte| *byte == b'\n') {
            settle().await;
            match line {
                [speaker] => drop(writers.remove(speaker)),
                [speaker, text @ ..] if let Some(writer) = writers.get_mut(speaker) => {
                    let _ = writer.write_all(&[text, b"\n"].concat()).await;
                }
                _ => {}
            }
        }
        settle().await;
    };
    tokio::join!(relaying, speaking);
    let mut told: [String; 3] = Default::default();
    for (mut reader, text) in readers.into_iter().zip(&mut told) {
        reader.read_to_string(text).await.expect("all that is sent is UTF-8");
    }
    told
}

fn said_by(speaker: u8, input: &[u8]) -> Vec<String> {
    let lines = input.split(|byte| *byte == b'\n').filter_map(|line| line.strip_prefix(&[speaker]));
    lines.map(|line| String::from_utf8_lossy(line).into_owned()).collect()
}

/// Judged without the relay's own parser.
pub(crate) fn sound_message(line: &str) -> Fields {
    // A byte that is not UTF-8 becomes three, and a message may quote another.
    assert!(line.len() <= 8 * MESSAGE_BYTES, "{line}");
    let fields: Fields = serde_json::from_str(line).expect(line);
    let kinds = ["method", "result", "error"].into_iter().filter(|key| fields.contains_key(*key));
    assert!(fields["jsonrpc"].get() == "\"2.0\"" && kinds.count() == 1, "{line}");
    let id = fields.get("id").map_or("0", |id| id.get());
    let is_plain = id.starts_with(|c: char| c == '"' || c == '-' || c.is_ascii_digit());
    assert!(is_plain || id == "null" && fields.contains_key("error"), "{line}");
    fields
}

/// A client's own id or token could be another client's too, so the server sees neither.
fn assert_fit_for_the_server(told: &str) {
    let mut ids = HashSet::new();
    for message in told.lines().map(sound_message) {
        let (Some(id), Some(params)) = (message.get("id"), message.get("params")) else { continue };
        assert!(ids.insert(id.get().parse::<u64>().unwrap()), "{id} is used twice");
        let params: Fields = serde_json::from_str(params.get()).unwrap();
        if let Some(meta) = params.get("_meta").filter(|meta| meta.get().starts_with('{')) {
            let meta: Fields =
                serde_json::from_str(meta.get()).unwrap_or_else(|_| panic!("{meta}"));
            assert!(meta.get("progressToken").is_none_or(|token| token.get() == id.get()));
        }
    }
}

fn assert_fit_for_a_client(told: &str, said: &[String]) {
    let is_response = |line: &str| {
        serde_json::from_str::<Fields>(line).is_ok_and(|fields| {
            let is_current =
                fields.get("jsonrpc").is_some_and(|version| version.get() == "\"2.0\"");
            is_current && fields.contains_key("result") && !fields.contains_key("method")
        })
    };
    // The lossy copy of a line, and a line break that became a space, no longer match.
    let has_said = |text: &str, line: &String| line.contains(text) || line.contains('\r');
    let mut answers = 0;
    for message in told.lines().map(sound_message) {
        match (message.get("id").map(|id| id.get()), message.get("method").map(|name| name.get())) {
            (Some(id), None) => {
                answers += 1;
                let mut asked = said.iter().filter(|line| !is_response(line));
                assert!(id == "null" || asked.any(|line| has_said(id, line)), "{id} was not asked");
            }
            (Some(_), Some(method)) => {
                let capability = method.trim_matches('"').split('/').next().unwrap();
                let declares = |line: &String| line.contains(capability) || line.contains('\\');
                assert!(said.iter().any(declares), "{method} was not declared");
            }
            (None, Some("\"notifications/progress\"")) => {
                let params: Fields = serde_json::from_str(message["params"].get()).unwrap();
                let token = params["progressToken"].get();
                assert!(said.iter().any(|line| has_said(token, line)), "{token} is another's");
            }
            (None, _) => {}
        }
    }
    assert!(answers <= said.len());
}

struct Relay {
    upstream: Arc<Upstream>,
    owner: &'static str,
}

#[async_trait]
impl Handler for Relay {
    fn info(&self) -> Value {
        json!({ "name": "relay" })
    }

    async fn describe(&self) -> Result<Description, RpcError> {
        let capabilities = self.upstream.introduction.capabilities.clone();
        Ok(Description { capabilities, instructions: None })
    }

    async fn handle(&self, call: Call) -> Result<Raw, RpcError> {
        let outcome = match (List::of_method(&call.method), call.method.as_str()) {
            (Some(list), _) => self.upstream.list(list).await.map(|items| raw(&items)),
            (_, "resources/subscribe") => self.upstream.subscribe("uri").await.map(|()| raw(&0)),
            _ => self.upstream.relay(self.owner, &call, PATIENCE).await,
        };
        outcome.map_err(|fault| match fault {
            Fault::Rpc(error) => error,
            other => RpcError::new(RpcError::INTERNAL, other.to_string()),
        })
    }

    async fn watch(&self, _: Peer) {
        self.upstream.closed().await;
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let legacy_server = r#"s{"id":1,"result":{"protocolVersion":"2025-11-25","capabilities":{}}}"#;
    let modern_server = concat!(
        "m\n",
        r#"s{"id":1,"result":{"supportedVersions":["2026-07-28"],"capabilities":{}}}"#
    );
    let legacy_client = r#"a{"id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{"sampling":{},"roots":{}}}}
a{"method":"notifications/initialized"}
a{"id":"x","method":"tools/call","params":{"name":"t","_meta":{"progressToken":"p"}}}"#;
    let modern_client = r#"a{"id":7,"method":"tools/call","params":{"name":"t","_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"sampling":{}}}}}"#;
    let long = format!(r#"{{"id":2,"result":{{"text":"{}"}}}}"#, "x".repeat(MESSAGE_BYTES));
    let long =
        format!("s{long}\nb{}", long.replace("\"result\"", "\"method\":\"ping\",\"params\""));
    let courses = [
        r#"s{"method":"notifications/progress","params":{"progressToken":2,"progress":1}}
s{"method":"notifications/message","params":{"level":"error","data":"d"}}
s{"id":"q","method":"sampling/createMessage","params":{}}
a{"id":3,"result":{"role":"user"}}
s{"id":2,"result":{"text":"relayed"}}"#,
        r#"s{"id":2,"result":{"resultType":"input_required","requestState":"r","inputRequests":{"k":{"method":"roots/list"}}}}
a{"id":3,"result":{"roots":[]}}
s{"id":3,"result":{"text":"relayed"}}"#,
        r#"b{"id":"x","method":"tools/call","params":{"_meta":{"progressToken":2,"\u00e9":1}}}
s{"id":1,"method":"elicitation/create","params":{"mode":"url"}}
b{"method":"notifications/cancelled","params":{"requestId":"x"}}
b{"id":1,"method":"tools/list"}
s{"id":4,"result":{"tools":[{"name":"t"}],"nextCursor":"c"}}
b
s{"id":2,"error":{"code":-32002,"message":"relayed","data":[1]}}"#,
        &long,
        &long.replace("b{\"id\":2", "b{\"id\":[]").replacen('s', "b", 1),
        r#"b{"id":1,"method":"tools/call","params":{"_meta":{"\ud800":0,"progressToken":2}}}
s{"id":3,"error":"no"}
a
s{"id":2,"result":{"resultType":"input_required","inputRequests":{"k":{"method":"roots/list"}}}}"#,
    ];
    let mut seeds = Vec::new();
    for server in [legacy_server, modern_server] {
        for client in [legacy_client, modern_client] {
            seeds.extend(courses.map(|course| versioned(&[server, client, course].join("\n"))));
        }
    }
    seeds
}

/// Adds what every message starts with.
pub(crate) fn versioned(text: &str) -> Vec<u8> {
    let text = text.replace(r#"{"id":"#, r#"{"jsonrpc":"2.0","id":"#);
    text.replace(r#"{"method":"n"#, r#"{"jsonrpc":"2.0","method":"n"#).into_bytes()
}
