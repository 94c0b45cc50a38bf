//! One start of a server: the handshake, the watch over it, and its end.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use secrecy::ExposeSecret;
use serde_json::{Value, json};
use skillpen_egress::{Mask, MaskedWriter};
use skillpen_mcp::{Fault, Line, Transport, Upstream, read_line};
use tokio::io::{AsyncRead, AsyncWriteExt, BufReader};
use tokio::time::{sleep, timeout};

use super::child::Child;
use super::news::Ear;
use super::offer::Offer;
use super::pool::{Life, Running, Slot};
use super::stage::Locked;
use super::status::{State, Status};
use super::{Server, lock, unavailable};
use crate::{Caller, Error, ErrorKind, Principal, Service};

const TICK: Duration = Duration::from_secs(1);
/// For the last output of a process that has ended, and for the exit of one that closed its output.
const LAST_WORDS: Duration = Duration::from_millis(300);

impl Service {
    pub(super) async fn live(self: &Arc<Self>, who: &Principal, slot: &Arc<Slot>, life: &Life) {
        let (server, diary, mut child) = (&life.server, &slot.diary, None);
        diary.enter(State::Starting, None);
        self.save_status(slot, server).await;
        let started =
            life.retired.run_until_cancelled(self.bring_up(who, slot, server, &mut child)).await;
        let started = started.unwrap_or_else(|| {
            Err(Error::new(
                ErrorKind::Busy,
                format!("the server `{}` was stopped", server.name),
                "Try again.",
            ))
        });
        let isolation = child
            .as_ref()
            .map_or_else(|| json!({ "level": server.spec.isolation_word() }), Child::isolation);
        let details = json!({ "isolation": isolation, "shared": server.holder.is_empty() });
        diary.change(|status| status.isolation = isolation);
        let failure = match started {
            Err(error) => {
                let error = self.refused(who, "server.start", &server.name, details, error);
                slot.retire(life, Some(error.clone()));
                Some(error)
            }
            Ok(running) => {
                tracing::info!(
                    server = server.name,
                    isolation = running.level,
                    "a server has started"
                );
                self.record(who, "server.start", &server.name, "succeeded", details);
                diary.enter(State::Running, None);
                life.touch();
                let _ = life.started.set(Ok(running));
                self.keep(who, slot, life, child.as_ref()).await
            }
        };
        slot.retire(life, failure.clone());
        match failure.as_ref().filter(|error| error.kind != ErrorKind::Busy) {
            Some(error) => {
                tracing::warn!(server = server.name, reason = error.message, "a server has failed");
                let hint = Some(error.hint.as_str()).filter(|hint| !hint.contains("mcp show"));
                diary.enter(
                    State::Failed,
                    Some(format!("{error}. {}", hint.unwrap_or_default()).trim().into()),
                );
            }
            None => diary.enter(State::Stopped, None),
        }
        if let Some(error) = failure {
            let _ = life.started.set(Err(error));
        }
        if let Some(running) = life.running() {
            running.upstream.close();
            running.upstream.has_parked_calls();
            // A slot keeps its last life, which need not keep the lists.
            lock(&running.offer).1 = Arc::default();
        }
        if let Some(child) = child {
            child.network_problems().iter().for_each(|problem| diary.notice_once(problem));
            child.stop().await;
        }
        self.save_status(slot, server).await;
    }

    async fn bring_up(
        self: &Arc<Self>,
        who: &Principal,
        slot: &Arc<Slot>,
        server: &Server,
        child: &mut Option<Child>,
    ) -> Result<Running, Error> {
        let changes = slot.changes.load(SeqCst);
        let (upstream, offer) = match server.spec.url {
            Some(_) => self.reach_remote(slot, server).await?,
            None => self.start_local(who, slot, server, child).await?,
        };
        let offer = self.take_offer(who, server, offer, true).await?;
        let is_lacking = |name: &&String| offer.tools.iter().all(|tool| tool.name != **name);
        for name in server.spec.hidden_tools.iter().filter(is_lacking) {
            tracing::warn!(
                server = server.name,
                tool = name,
                "hidden_tools names a tool that the server lacks"
            );
            slot.diary
                .notice_once(&format!("hidden_tools names `{name}`, which the server lacks."));
        }
        let uris: Vec<_> = lock(&slot.subscriptions).keys().cloned().collect();
        for uri in uris {
            let _ = timeout(server.spec.startup(), upstream.subscribe(&uri)).await;
        }
        let level = child.as_ref().map(Child::isolation).unwrap_or(Value::Null);
        let level = level["level"].as_str().unwrap_or("remote").to_owned();
        Ok(Running { upstream, offer: Mutex::new((changes, offer)), level })
    }

    async fn start_local(
        &self,
        who: &Principal,
        slot: &Arc<Slot>,
        server: &Server,
        kept: &mut Option<Child>,
    ) -> Result<(Upstream, Offer), Error> {
        let was_legacy = self.stored_offer(server).is_some_and(|offer| offer.is_legacy);
        let mut is_legacy = was_legacy;
        loop {
            let (child, pipes) =
                self.spawn_server(who, server, Locked::Insist, &slot.diary).await?;
            tokio::spawn(keep_log(pipes.stderr, child.mask.clone(), slot.clone()));
            let child = kept.insert(child);
            let transport = Transport::Pipes { stdin: pipes.stdin, stdout: pipes.stdout };
            let fault = tokio::select! {
                greeted = self.greet(slot, server, transport, is_legacy, child.mask.clone()) => match greeted {
                    Ok(greeted) => return Ok(greeted),
                    Err(fault) => fault,
                },
                _ = async { (child.ended().await, sleep(LAST_WORDS).await) } => Fault::Closed,
            };
            // Some legacy servers exit at a first request that they do not know, and one that was
            // legacy may be no longer.
            let is_worth_a_retry = match fault {
                Fault::Closed => !is_legacy,
                Fault::Rpc(_) => is_legacy,
                _ => false,
            };
            if !is_worth_a_retry || is_legacy != was_legacy {
                let ended = timeout(LAST_WORDS, child.ended())
                    .await
                    .ok()
                    .filter(|_| matches!(fault, Fault::Closed));
                let what = ended.map_or(fault.to_string(), |(_, what)| what);
                let mut error = unavailable(&server.name, format!("did not start: it {what}"));
                if super::command::script_place(&server.spec).is_some()
                    && server.spec.mounts.is_empty()
                {
                    error.hint += " If its script needs the files beside it, mount their folder.";
                }
                return Err(error);
            }
            is_legacy = !is_legacy;
            if let Some(child) = kept.take() {
                child.stop().await;
            }
        }
    }

    async fn reach_remote(
        self: &Arc<Self>,
        slot: &Arc<Slot>,
        server: &Server,
    ) -> Result<(Upstream, Offer), Error> {
        let web = Arc::new(self.web_for(server).await?);
        let greet = |transport| self.greet(slot, server, transport, false, web.mask());
        let greeted = match greet(Transport::Streamable(web.clone(), web.url.clone())).await {
            Err(first @ Fault::Status(400 | 404 | 405, _)) => {
                greet(Transport::Sse(web.clone(), web.url.clone())).await.map_err(|_| first)
            }
            greeted => greeted,
        };
        greeted.map_err(|fault| super::gateway::failure(server, fault))
    }

    async fn greet(
        &self,
        slot: &Arc<Slot>,
        server: &Server,
        transport: Transport,
        is_legacy: bool,
        mask: Mask,
    ) -> Result<(Upstream, Offer), Fault> {
        let ear = Arc::new(Ear::new(self.servers.watchers.clone(), slot, server, mask));
        let info = json!({ "name": "skillpen", "version": env!("CARGO_PKG_VERSION") });
        let greeting = async {
            let most = self.config.limits.mcp_message_bytes;
            let upstream = Upstream::open(transport, is_legacy, info, ear, most).await?;
            let offer = Offer::read(&upstream, server).await?;
            Ok((upstream, offer))
        };
        timeout(server.spec.startup(), greeting).await.unwrap_or(Err(Fault::TimedOut))
    }

    /// Returns when it is to be stopped, with the reason if that is a failure.
    async fn keep(
        &self,
        who: &Principal,
        slot: &Slot,
        life: &Life,
        child: Option<&Child>,
    ) -> Option<Error> {
        let (server, upstream) = (&life.server, &life.running()?.upstream);
        let ended = || async { Some(child?.ended().await.1) };
        let tending = async {
            let secrets = self.secrets_digest(server).await;
            loop {
                self.save_status(slot, server).await;
                sleep(TICK.min(server.spec.idle())).await;
                let problems = child.map(Child::network_problems).unwrap_or_default();
                problems.iter().for_each(|problem| slot.diary.notice_once(problem));
                if self.servers.watchers.await_updates(slot, server) {
                    life.touch();
                }
                let is_current = server.source == super::directory::Source::Skill
                    || self.catch_up_if_due().await.is_err()
                    || self
                        .declared(who, &server.name)
                        .is_some_and(|now| now.fingerprint == server.fingerprint);
                let is_current = is_current && self.secrets_digest(server).await == secrets;
                slot.retire_if_idle(
                    life,
                    if is_current { server.spec.idle() } else { Duration::ZERO },
                );
            }
        };
        let what = tokio::select! {
            biased;
            () = upstream.closed() => timeout(LAST_WORDS, ended()).await.unwrap_or(Some("closed its output".into())),
            Some(what) = ended() => {
                let _ = timeout(LAST_WORDS, upstream.closed()).await;
                Some(what)
            }
            () = life.retired.cancelled() => None,
            () = tending => None,
        };
        // A call that began before the entry changed may still end.
        while what.is_none()
            && life.is_in_use()
            && !upstream.is_closed()
            && !self.are_servers_stopping().is_cancelled()
        {
            sleep(Duration::from_millis(20)).await;
        }
        what.map(|what| unavailable(&server.name, what))
    }

    async fn secrets_digest(&self, server: &Server) -> Option<String> {
        let secrets = self.secrets_for(server).await.ok()?;
        let values = secrets
            .iter()
            .map(|secret| (secret.value.expose_secret(), format!("{:?}", secret.binding)));
        Some(super::digest(&values.collect::<Vec<_>>()))
    }

    pub(super) async fn save_status(&self, slot: &Slot, server: &Server) {
        let now = |_: Option<Status>| Status {
            replica: self.replica_id().map(str::to_owned),
            ..slot.diary.take_for_saving()
        };
        if slot.diary.is_unsaved()
            && let Err(error) = self.write_record(&server.id, &server.holder, now).await
        {
            tracing::error!(%error, server = server.name, "a server's state could not be stored");
        }
    }
}

/// Masked as a stream, since a secret may have several lines.
async fn keep_log(mut stderr: Box<dyn AsyncRead + Send + Unpin>, mask: Mask, slot: Arc<Slot>) {
    let (masked, lines) = tokio::io::duplex(1 << 14);
    let masking = async {
        let mut masked = MaskedWriter::new(masked, &mask);
        let _ = tokio::io::copy(&mut stderr, &mut masked).await;
        let _ = masked.shutdown().await;
    };
    let logging = async {
        let mut lines = BufReader::new(lines);
        loop {
            match read_line(&mut lines, 1 << 16).await {
                Ok(Line::Text(line)) => slot.diary.log(String::from_utf8_lossy(&line).trim_end()),
                Ok(Line::TooLong { .. }) => slot.diary.notice("a line of over 64 KiB is left out"),
                Ok(Line::End) | Err(_) => return,
            }
        }
    };
    tokio::join!(masking, logging);
}
