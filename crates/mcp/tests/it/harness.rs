//! A relay in memory, whose client and server a test plays.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use skillpen_mcp::{
    Call, Description, Fault, Handler, Peer, Raw, RpcError, Transport, Upstream, serve_stdio,
};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex, split};

pub const MESSAGE_BYTES: usize = 1000;

pub struct Harness {
    pub client: Party,
    pub server: Party,
}

pub struct Party(BufReader<DuplexStream>);

impl Harness {
    /// Both are of the legacy era, and have shaken hands.
    pub async fn open() -> Self {
        let ((client, front), (server, back)) = (duplex(1 << 16), duplex(1 << 16));
        tokio::spawn(async {
            let ((input, output), (stdout, stdin)) = (split(front), split(back));
            let pipes = Transport::Pipes { stdin: Box::new(stdin), stdout: Box::new(stdout) };
            let opened = Upstream::open(pipes, true, json!({}), Arc::new(()), MESSAGE_BYTES);
            serve_stdio(Arc::new(Relay(opened.await.unwrap())), input, output, MESSAGE_BYTES).await
        });
        let [mut client, mut server] = [client, server].map(|end| Party(BufReader::new(end)));
        let id = server.hear().await["id"].clone();
        server.say(&format!(r#""id":{id},"result":{{"protocolVersion":"2025-11-25"}}"#)).await;
        server.hear().await;
        client.say(r#""id":0,"method":"initialize","params":{"capabilities":{"roots":{}}}"#).await;
        client.hear().await;
        Self { client, server }
    }
}

impl Party {
    /// The fields after `jsonrpc`, as they are written.
    pub async fn say(&mut self, fields: &str) {
        self.0.write_all(format!("{{\"jsonrpc\":\"2.0\",{fields}}}\n").as_bytes()).await.unwrap();
    }

    pub async fn hear(&mut self) -> Value {
        let mut line = String::new();
        self.0.read_line(&mut line).await.unwrap();
        serde_json::from_str(&line).expect(&line)
    }

    pub async fn hang_up(&mut self) {
        self.0.shutdown().await.unwrap();
    }
}

struct Relay(Upstream);

#[async_trait]
impl Handler for Relay {
    fn info(&self) -> Value {
        json!({})
    }

    async fn describe(&self) -> Result<Description, RpcError> {
        Ok(Description { capabilities: json!({}), instructions: None })
    }

    async fn handle(&self, call: Call) -> Result<Raw, RpcError> {
        self.0.relay("owner", &call, Duration::from_secs(600)).await.map_err(|fault| match fault {
            Fault::Rpc(error) => error,
            other => RpcError::new(RpcError::INTERNAL, other.to_string()),
        })
    }

    async fn watch(&self, _: Peer) {}
}
