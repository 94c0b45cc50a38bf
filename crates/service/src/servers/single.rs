//! One confined server on the caller's own stdio. Its messages pass as they are, so the client and
//! the server agree on the protocol themselves.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::json;
use skillpen_egress::{Mask, MaskedWriter};
use skillpen_mcp::{Line, Message, Object, RpcError, Skipped, read_line};
use skillpen_sandbox::Streams;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::command::{Launch, file_name};
use super::directory::Source;
use super::stage::Locked;
use super::{Server, ServerSpec, digest, lock};
use crate::secrets::OPERATOR;
use crate::{Ability, Caller, Error, Principal, Service};

/// For the answers to what was asked before the input ended.
const LAST_ANSWERS: Duration = Duration::from_secs(30);
const LAST_WORDS: Duration = Duration::from_secs(1);
/// These use nothing of the server's.
const UNRECORDED: [&str; 4] = ["initialize", "ping", "server/discover", "subscriptions/listen"];

pub struct SingleRun<'a> {
    pub spec: ServerSpec,
    /// Installs its packages anew.
    pub update: bool,
    pub streams: Streams<'a>,
    pub caller: &'a dyn Caller,
}

struct Tap<'a> {
    service: &'a Service,
    who: &'a Principal,
    name: &'a str,
    level: serde_json::Value,
    /// By id: the method, the target, and when it began.
    pending: Mutex<HashMap<String, (String, String, Instant)>>,
    to_client: mpsc::Sender<String>,
}

impl Service {
    /// Returns the server's exit status, or 0 if it had to be stopped.
    pub async fn run_server(
        &self,
        who: &Principal,
        run: SingleRun<'_>,
        cancel: impl Future<Output = ()>,
    ) -> Result<u8, Error> {
        let SingleRun { spec, update, streams, caller } = run;
        self.require(who, Ability::Administer)?;
        spec.check()?;
        let launch = Launch::of(&spec)?;
        let package = launch.packages.first().and_then(|package| package.split_once(':'));
        let name = package.map_or(file_name(&launch.words[0]), |(_, package)| package);
        let id = format!("run:{}", digest(&(&launch.packages, &spec.packages)));
        self.catch_up().await?;
        let server = Server::new(&self.book(), who, (name, id), spec, Source::Stored, OPERATOR);
        let (locked, mut cancel) =
            (if update { Locked::Replace } else { Locked::Prefer }, std::pin::pin!(cancel));
        let (child, mut pipes) = tokio::select! {
            () = &mut cancel => return Ok(0),
            spawned = self.spawn_server(who, &server, locked, caller) => {
                spawned.map_err(|error| self.refused(who, "server.start", name, json!({}), error))?
            }
        };
        self.record(
            who,
            "server.start",
            name,
            "succeeded",
            json!({ "isolation": child.isolation() }),
        );

        let (to_client, mut lines) = mpsc::channel::<String>(4);
        let level = child.isolation()["level"].take();
        let tap = Tap { service: self, who, name, level, pending: Mutex::default(), to_client };
        let mut status = 0;
        {
            let output = async {
                let writing = async {
                    while let Some(line) = lines.recv().await.filter(|line| !line.is_empty()) {
                        streams.stdout.write_all(line.as_bytes()).await?;
                        streams.stdout.flush().await?;
                    }
                    Ok(())
                };
                let logging = async {
                    let mut stderr = MaskedWriter::new(streams.stderr, &child.mask);
                    let _ = tokio::io::copy(&mut pipes.stderr, &mut stderr).await;
                    let _ = stderr.shutdown().await;
                    Ok(())
                };
                let _ = tokio::try_join!(
                    tap.pass_output(pipes.stdout, &child.mask, caller),
                    writing,
                    logging
                );
            };
            let telling = async {
                for told in 0.. {
                    while child.network_problems().len() <= told {
                        sleep(LAST_WORDS).await;
                    }
                    caller.notice(&child.network_problems()[told]);
                }
            };
            let mut output = std::pin::pin!(futures_util::future::maybe_done(output));
            tokio::select! {
                () = cancel => {}
                () = tap.pass_input(streams.stdin, pipes.stdin) => {}
                () = &mut output => {}
                () = telling => {}
                _ = child.ended() => {}
            }
            let (_, ended) =
                tokio::join!(timeout(LAST_WORDS, output), timeout(LAST_WORDS, child.ended()));
            if let Ok((code @ 1.., what)) = ended {
                caller.notice(&format!("the server {what}"));
                status = code;
            }
        }
        let unanswered: Vec<_> = lock(&tap.pending).keys().cloned().collect();
        unanswered.iter().for_each(|id| tap.record(id, "cancelled"));
        child.stop().await;
        Ok(status)
    }
}

impl Tap<'_> {
    async fn pass_input(&self, input: impl AsyncRead + Unpin, mut server: impl AsyncWrite + Unpin) {
        let mut input = BufReader::new(input);
        while let Some(mut line) = self.next_line(&mut input, true).await {
            match Message::parse(&line) {
                Ok(Message::Request { id, method, params }) => {
                    let item = params.get::<String>("name").or_else(|| params.get("uri"));
                    let target =
                        item.map_or(self.name.to_owned(), |item| format!("{}/{item}", self.name));
                    self.record(id.get(), "cancelled");
                    lock(&self.pending)
                        .insert(id.get().to_owned(), (method, target, Instant::now()));
                }
                Ok(Message::Notification { method, params })
                    if method == "notifications/cancelled" =>
                {
                    params.raw("requestId").inspect(|id| self.record(id.get(), "cancelled"));
                }
                _ => {}
            }
            if !line.ends_with(b"\n") {
                line.push(b'\n');
            }
            if server.write_all(&line).await.is_err() {
                return;
            }
        }
        let _ = server.shutdown().await;
        let deadline = Instant::now() + LAST_ANSWERS;
        let is_awaited =
            |(method, ..): &(String, String, Instant)| method != "subscriptions/listen";
        while lock(&self.pending).values().any(is_awaited) && Instant::now() < deadline {
            sleep(Duration::from_millis(20)).await;
        }
    }

    async fn pass_output(
        &self,
        output: impl AsyncRead + Unpin,
        mask: &Mask,
        caller: &dyn Caller,
    ) -> std::io::Result<()> {
        let mut output = BufReader::with_capacity(1 << 16, output);
        while let Some(line) = self.next_line(&mut output, false).await {
            let text = mask.json(String::from_utf8_lossy(&line).trim());
            match Message::parse(text.as_bytes()) {
                Ok(Message::Response { id, outcome }) => {
                    let fields = outcome.as_ref().ok().and_then(|result| Object::parse(result));
                    let has_failed =
                        fields.is_none_or(|fields| fields.get("isError") == Some(true));
                    self.record(id.get(), if has_failed { "failed" } else { "succeeded" });
                }
                Ok(_) => {}
                Err(_) if text.is_empty() => continue,
                // Text on stdout would break the client's handshake.
                Err(_) => {
                    caller.notice(&format!("the server printed: {text}"));
                    continue;
                }
            }
            let _ = self.to_client.send(text + "\n").await;
        }
        // An empty line ends the writer.
        let _ = self.to_client.send(String::new()).await;
        Ok(())
    }

    /// A message past the limit fails its own call and no other.
    async fn next_line(
        &self,
        input: &mut BufReader<impl AsyncRead + Unpin>,
        is_client: bool,
    ) -> Option<Vec<u8>> {
        let most = self.service.config.limits.mcp_message_bytes;
        loop {
            match read_line(input, most).await.ok()? {
                Line::Text(line) => return Some(line),
                Line::End => return None,
                Line::TooLong(skipped) => {
                    // Any other id is of the server's numbering.
                    let id = match (skipped, is_client) {
                        (Skipped::Request(id), true) | (Skipped::Response(id), false) => Some(id),
                        _ => None,
                    };
                    id.iter().for_each(|id| self.record(id.get(), "failed"));
                    let message =
                        format!("a message is past the limit of {most} bytes (limits.mcp_message)");
                    let failure = Message::failure(id, RpcError::new(RpcError::INTERNAL, message));
                    let _ = self.to_client.send(failure.to_line() + "\n").await;
                }
            }
        }
    }

    fn record(&self, id: &str, outcome: &str) {
        let Some((method, target, began)) = lock(&self.pending).remove(id) else { return };
        if !UNRECORDED.contains(&method.as_str()) && !method.ends_with("/list") {
            let details = json!({ "method": method, "isolation": self.level, "duration_ms": began.elapsed().as_millis() as u64 });
            self.service.record(self.who, "server.call", &target, outcome, details);
        }
    }
}
