//! One confined server on the caller's own stdio. Its messages pass as they are, so the client and
//! the server agree on the protocol themselves.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::json;
use skillpen_egress::{Mask, MaskedWriter};
use skillpen_mcp::{Line, Message, Object, RpcError, Skipped, read_line};
use skillpen_policy::{Ability, Error, OPERATOR, Policy, Principal};
use skillpen_runner::Caller;
use skillpen_sandbox::Streams;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};

use crate::call_record::{CallRecord, target_of};
use crate::command_line::{CommandLine, file_name};
use crate::directory::Source;
use crate::early_answers::{self, EarlyAnswers};
use crate::workload::Locked;
use crate::{Server, ServerSpec, Servers, digest};

/// For the answers to what was asked before the input ended.
const LAST_ANSWERS: Duration = Duration::from_secs(30);
const OUTPUT_GRACE: Duration = Duration::from_secs(1);
/// These use nothing of the server's.
const UNRECORDED: [&str; 4] = ["initialize", "ping", "server/discover", "subscriptions/listen"];

pub struct SingleRun<'a> {
    pub spec: ServerSpec,
    /// Installs its packages anew.
    pub update: bool,
    pub streams: Streams<'a>,
    pub caller: &'a dyn Caller,
}

struct StdioRelay<'a> {
    policy: &'a Policy,
    who: &'a Principal,
    name: &'a str,
    level: String,
    /// By the request's id.
    pending: Mutex<HashMap<String, CallRecord<'a>>>,
    to_client: mpsc::Sender<String>,
    /// The id of a handshake that the client has had an early answer to, until the server answers.
    answered: Mutex<Option<String>>,
    has_started: Notify,
}

impl Servers {
    /// Returns the server's exit status, or 0 if it had to be stopped.
    pub async fn run_server(
        &self,
        who: &Principal,
        run: SingleRun<'_>,
        cancel: impl Future<Output = ()>,
    ) -> Result<u8, Error> {
        let SingleRun { spec, update, streams, caller } = run;
        self.policy.require(who, Ability::Administer)?;
        spec.check()?;
        let line = CommandLine::of(&spec)?;
        let package = line.packages.first().and_then(|package| package.split_once(':'));
        let name = package.map_or(file_name(&line.words[0]), |(_, package)| package);
        let id = format!("run:{}", digest(&(&line.packages, &spec.packages)));
        self.catch_up().await?;
        let server = Server::new(&self.cached(), who, (name, id), spec, Source::Stored, OPERATOR);
        let (locked, mut cancel) =
            (if update { Locked::Replace } else { Locked::Prefer }, std::pin::pin!(cancel));
        let (mut early, mut input) = (EarlyAnswers::default(), BufReader::new(streams.stdin));
        let starting = std::pin::pin!(self.spawn_server(who, &server, locked, caller));
        let most = self.policy.limits().mcp_message_bytes;
        let (child, mut pipes) = tokio::select! {
            () = &mut cancel => return Ok(0),
            spawned = early.until(starting, (&mut input, &mut *streams.stdout), name, most) => {
                spawned.map_err(|error| self.policy.refused(who, "server.start", name, json!({}), error))?
            }
        };
        let details = json!({ "isolation": child.isolation() });
        self.policy.record(who, "server.start", name, "succeeded", details);

        let (to_client, mut lines) = mpsc::channel::<String>(4);
        let (level, pending) = (child.isolation().level(), Mutex::default());
        let (answered, has_started) = (Mutex::new(early.handshake), Notify::new());
        let relay = StdioRelay {
            policy: &self.policy,
            who,
            name,
            level,
            pending,
            to_client,
            answered,
            has_started,
        };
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
                let relaying = relay.pass_output(pipes.stdout, &child.mask, caller);
                let _ = tokio::try_join!(relaying, writing, logging);
            };
            let telling = async {
                for told in 0.. {
                    while child.network_problems().len() <= told {
                        sleep(OUTPUT_GRACE).await;
                    }
                    caller.notice(&child.network_problems()[told]);
                }
            };
            let mut output = std::pin::pin!(futures_util::future::maybe_done(output));
            tokio::select! {
                () = cancel => {}
                () = relay.pass_input(early.backlog.as_slice().chain(input), pipes.stdin) => {}
                () = &mut output => {}
                () = telling => {}
                _ = child.ended() => {}
            }
            let (_, ended) =
                tokio::join!(timeout(OUTPUT_GRACE, output), timeout(OUTPUT_GRACE, child.ended()));
            if let Ok((code @ 1.., what)) = ended {
                caller.notice(&format!("the server {what}"));
                status = code;
            }
        }
        drop(relay);
        child.stop().await;
        Ok(status)
    }
}

impl<'a> StdioRelay<'a> {
    async fn pass_input(&self, input: impl AsyncRead + Unpin, mut server: impl AsyncWrite + Unpin) {
        let mut input = BufReader::new(input);
        while let Some(mut line) = self.next_line(&mut input, true).await {
            let mut is_handshake = false;
            match Message::parse(&line) {
                Ok(Message::Request { id, method, params }) => {
                    is_handshake = method == "initialize";
                    let target = target_of(self.name, &params);
                    let mut record =
                        CallRecord::new((self.policy, self.who), target, &method, &self.level);
                    record
                        .outcome
                        .take_if(|_| UNRECORDED.contains(&&*method) || method.ends_with("/list"));
                    // One that had this id before counts as cancelled.
                    self.pending.lock().insert(id.get().to_owned(), record);
                }
                Ok(Message::Notification { method, params })
                    if method == "notifications/cancelled" =>
                {
                    drop(params.raw("requestId").and_then(|id| self.take(id.get())));
                }
                _ => {}
            }
            if !line.ends_with(b"\n") {
                line.push(b'\n');
            }
            if server.write_all(&line).await.is_err() {
                return;
            }
            if is_handshake && self.answered.lock().is_some() {
                self.has_started.notified().await;
            }
        }
        let _ = server.shutdown().await;
        let deadline = Instant::now() + LAST_ANSWERS;
        let is_awaited = |record: &CallRecord| record.details["method"] != "subscriptions/listen";
        while self.pending.lock().values().any(is_awaited) && Instant::now() < deadline {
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
                    self.take(id.get()).into_iter().for_each(|record| record.answered(&outcome));
                    if self.answered.lock().take_if(|own| own == id.get()).is_some() {
                        let result = outcome.ok().and_then(|result| Object::parse(&result));
                        self.has_started.notify_one();
                        for line in early_answers::changes(&result.unwrap_or_default()) {
                            let _ = self.to_client.send(line).await;
                        }
                        continue;
                    }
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
        let most = self.policy.limits().mcp_message_bytes;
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
                    id.iter().filter_map(|id| self.take(id.get())).for_each(|it| it.end("failed"));
                    let message =
                        format!("a message is past the limit of {most} bytes (limits.mcp_message)");
                    let failure = Message::failure(id, RpcError::new(RpcError::INTERNAL, message));
                    let _ = self.to_client.send(failure.to_line() + "\n").await;
                }
            }
        }
    }

    fn take(&self, id: &str) -> Option<CallRecord<'a>> {
        self.pending.lock().remove(id)
    }
}
