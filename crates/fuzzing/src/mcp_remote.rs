//! The input plays a remote MCP server. Its first step names the transport: `sse`, `legacy`, or else
//! modern Streamable HTTP. Each further step is a response: a line with `GET` or `POST`, a status, a
//! media type and a session, and then the body.

use std::sync::Arc;

use async_trait::async_trait;
use axum::http::{Method, Request, Response};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::json;
use skillpen_mcp::{Call, Fault, HttpBody, HttpSender, List, Object, Transport, Upstream, raw};

use crate::mcp_relay::{MESSAGE_BYTES, PATIENCE, sound_message, versioned};
use crate::runtime::{finish_within, settle};
use crate::steps;

const ORIGIN: &str = "https://server.example";

pub fn check(input: &[u8]) -> bool {
    let steps = steps(input);
    let responses = steps[1..].iter().map(|step| step.to_vec()).collect();
    let http = Arc::new(Script(Mutex::new(responses)));
    let url = url::Url::parse(&format!("{ORIGIN}/mcp")).unwrap();
    let transport = match steps[0] {
        b"sse" => Transport::Sse(http, url),
        _ => Transport::Streamable(http, url),
    };
    // Each response may ask for a pause before the next.
    finish_within(PATIENCE * steps.len() as u32, converse(transport, steps[0] == b"legacy"))
        .inspect_err(|fault| assert!(fault.to_string().len() <= 4 * MESSAGE_BYTES, "{fault}"))
        .is_ok()
}

async fn converse(transport: Transport, is_legacy: bool) -> Result<(), Fault> {
    let observer = Arc::new(());
    let upstream = Upstream::open(transport, is_legacy, json!({}), observer, MESSAGE_BYTES).await?;
    let tools = upstream.list(List::Tools).await?;
    assert!(raw(&tools).get().len() <= MESSAGE_BYTES);
    let params = json!({ "name": "t", "arguments": { "region": "é\r\n", "in": { "n": 1 } } });
    let call = Call::unattended("tools/call", Object::parse(&raw(&params)).unwrap());
    let result = upstream.relay("owner", &call, PATIENCE).await?;
    // A byte that is not UTF-8 becomes three.
    assert!(result.get().len() <= 3 * MESSAGE_BYTES);
    Ok(())
}

/// The responses that have not been used.
struct Script(Mutex<Vec<Vec<u8>>>);

#[async_trait]
impl HttpSender for Script {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<HttpBody>, Fault> {
        // Each request carries the server's keys.
        let url = url::Url::parse(&request.uri().to_string()).unwrap();
        assert_eq!(url.origin().ascii_serialization(), ORIGIN);
        if request.method() == Method::POST {
            let message = sound_message(str::from_utf8(request.body()).unwrap());
            if !(message.contains_key("id") && message.contains_key("method")) {
                return response(b"POST 202");
            }
        }
        let (mut unused, method) = (self.0.lock(), request.method().as_str().as_bytes());
        let next = unused.iter().position(|step| step.starts_with(method));
        response(&unused.remove(next.ok_or(Fault::Closed)?))
    }
}

fn response(step: &[u8]) -> Result<Response<HttpBody>, Fault> {
    let mut lines = step.split_inclusive(|byte| *byte == b'\n');
    let mut head =
        lines.next().unwrap_or_default().trim_ascii().split(|byte| *byte == b' ').skip(1);
    let mut response = Response::builder().status(head.next().unwrap_or_default());
    for (name, value) in ["content-type", "mcp-session-id"].into_iter().zip(head) {
        response = response.header(name, value);
    }
    let lines: Vec<_> = lines.map(Bytes::copy_from_slice).collect();
    let body = stream::iter(lines).then(|line| async {
        settle().await;
        Ok(line)
    });
    response.body(body.boxed()).map_err(|_| Fault::Closed)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let hello =
        r#"{"id":1,"result":{"protocolVersion":"2025-11-25","supportedVersions":["2026-07-28"]}}"#;
    let tools = r#"{"id":2,"result":{"tools":[{"name":"t","inputSchema":{"properties":{"region":{"x-mcp-header":"Region"},"in":{"properties":{"n":{"x-mcp-header":"N"}}}}}}]}}"#;
    let (ping, done) = (r#"{"id":"q","method":"ping"}"#, r#"{"id":3,"result":{"content":[]}}"#);
    let (json, events) = ("200 application/json session", "200 text/event-stream");
    let start = format!("~~POST {json}\n{hello}\n~~POST {events}\ndata: {tools}\n\n");
    let seeds = [
        format!("modern\n{start}\n~~POST {json}\n{done}"),
        format!("legacy\n{start}\n~~POST 404\nno session\n~~GET {events}\ndata: {ping}\n\n"),
        format!(
            "modern\n{start}\n~~POST {events}\nid: 1\nretry: 100\n: note\ndata: {ping}\n\n\n\
             ~~GET {events}\nevent: message\ndata: {done}\n\n"
        ),
        format!(
            "sse\n~~GET {events}\nevent: endpoint\ndata: /post?s=1\n\ndata: {hello}\n\n\
             data: {tools}\n\ndata: {done}\n\n: end\n~~POST 202\n~~POST 202\n~~POST 202"
        ),
    ];
    seeds.iter().map(|seed| versioned(seed)).collect()
}
