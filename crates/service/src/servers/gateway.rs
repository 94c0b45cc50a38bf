//! The one way of every request to a server: who may, which tool, and the audit record.

use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};
use skillpen_mcp::{Call, Description, Fault, List, Object, Raw, RpcError, raw};
use tokio::time::timeout;

use super::merged::merged_name;
use super::news::Subscription;
use super::offer::Offer;
use super::pool::{Lease, Running};
use super::{Server, unavailable};
use crate::tools::no_tool;
use crate::{Error, ErrorKind, Principal, Service};

/// A server's own result or error.
pub type Answer = Result<Raw, RpcError>;

/// The servers of one principal.
#[derive(Clone)]
pub struct Gateway {
    pub service: Arc<Service>,
    pub who: Principal,
}

/// Whether a request has the names of the endpoint that joins all servers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Names {
    Own,
    Merged,
}

/// Written when it is dropped, so that a cancelled call is on record too.
struct Entry<'a> {
    gateway: &'a Gateway,
    target: String,
    details: Value,
    /// `None` once something else has recorded it.
    outcome: Option<&'static str>,
    began: Instant,
}

impl Gateway {
    /// The server's name and version, as far as they are known.
    pub fn info(&self, server: &Server) -> Value {
        let known = self.service.stored_offer(server).map(|offer| offer.introduction.info.clone());
        known
            .filter(Value::is_object)
            .unwrap_or_else(|| json!({ "name": server.name, "version": "unknown" }))
    }

    /// As it was last seen, by the name that it has at the server's own endpoint.
    pub fn definition(&self, server: &Server, name: &str) -> Option<Object> {
        let offer = self.service.stored_offer(server)?;
        Some(offer.tools.iter().find(|tool| tool.name == name)?.fields.clone())
    }

    pub async fn describe(&self, server: &Server) -> Result<Description, Error> {
        let introduction = self.offer(server).await?.introduction.clone();
        let mut capabilities = introduction.capabilities;
        for list in ["tools", "prompts", "resources"] {
            if list == "tools" && !capabilities[list].is_object() {
                capabilities[list] = json!({});
            }
            if capabilities[list].is_object() {
                capabilities[list]["listChanged"] = true.into();
            }
        }
        Ok(Description { capabilities, instructions: introduction.instructions })
    }

    /// For the endpoint of one server. An error is skillpen's refusal.
    pub async fn answer(&self, server: &Server, call: Call) -> Result<Answer, Error> {
        let is_live = |list| {
            list != List::Tools
                && (call.params.raw("cursor").is_some() || self.service.awake(server).is_some())
        };
        let Some(list) = List::of_method(&call.method).filter(|list| !is_live(*list)) else {
            return self.relay(server, call, Names::Own).await;
        };
        self.service.catch_up().await?;
        let offer = self.offer(server).await?;
        if list != List::Tools && offer.introduction.capabilities[list.capability()].is_null() {
            return Ok(Err(RpcError::no_method(&call.method)));
        }
        let mut result = Object::default();
        result.set(list.key(), &offer.items(list, server, &self.service.pins_of(server)));
        Ok(Ok(raw(&result)))
    }

    /// Starts the server only if it has never been seen as it now is.
    pub(super) async fn offer(&self, server: &Server) -> Result<Arc<Offer>, Error> {
        let service = &self.service;
        if service.awake(server).is_none()
            && let Some(offer) = service.stored_offer(server)
        {
            return Ok(offer);
        }
        let lease = service.wake_server(&self.who, server)?;
        service.live_offer(&self.who, server, &lease.slot, lease.running().await?).await
    }

    pub(super) async fn relay(
        &self,
        server: &Server,
        mut call: Call,
        names: Names,
    ) -> Result<Answer, Error> {
        let mut entry = Entry {
            gateway: self,
            target: target_of(server, &call),
            details: json!({ "method": call.method, "isolation": server.spec.isolation_word() }),
            outcome: Some("cancelled"),
            began: Instant::now(),
        };
        match self.carry(server, &mut call, names, &mut entry).await {
            Ok(answer) => {
                let is_error = |result: &Raw| {
                    result.get().contains("isError")
                        && Object::parse(result).and_then(|fields| fields.get("isError"))
                            == Some(true)
                };
                entry.outcome = Some(if answer.as_ref().map_or(true, is_error) {
                    "failed"
                } else {
                    "succeeded"
                });
                Ok(answer)
            }
            Err(mut error) if error.kind == ErrorKind::ServerUnavailable => {
                (entry.outcome, entry.details["message"]) = (Some("failed"), json!(error.message));
                error.is_recorded = true;
                Err(error)
            }
            Err(error) => {
                entry.outcome = None;
                Err(self.service.refused(
                    &self.who,
                    "server.call",
                    &entry.target,
                    entry.details.take(),
                    error,
                ))
            }
        }
    }

    async fn carry(
        &self,
        server: &Server,
        call: &mut Call,
        mut names: Names,
        entry: &mut Entry<'_>,
    ) -> Result<Answer, Error> {
        let method = call.method.to_lowercase();
        if method.starts_with("tools/") && call.method != "tools/call"
            || method.starts_with("tasks/") && server.holder.is_empty()
        {
            return Ok(Err(RpcError::no_method(&call.method)));
        }
        // Some servers match keys in any case, and would read another name than we judged.
        call.params.retain(|key| key == "name" || !key.eq_ignore_ascii_case("name"));
        let mut may_renew = true;
        loop {
            let lease = self.service.wake_server(&self.who, server)?;
            let running = lease.running().await?;
            entry.details["isolation"] = running.level.as_str().into();
            let admitted = self
                .admit(server, call, std::mem::replace(&mut names, Names::Own), &lease, running)
                .await;
            entry.target = target_of(server, call);
            admitted?;
            if may_renew {
                self.open_state(server, call).await?;
            }
            match self.send(server, call, &lease, running).await {
                Ok(result) => {
                    lease.slot.has_answered();
                    return Ok(Ok(self.seal_state(server, call, result).await?));
                }
                Err(Fault::Rpc(error)) => return Ok(Err(error)),
                Err(Fault::Expired) if std::mem::take(&mut may_renew) => {
                    lease.slot.retire(&lease.life, None)
                }
                Err(fault) => return Err(failure(server, fault)),
            }
        }
    }

    /// Leaves the server's own name for a tool or a prompt in the call.
    async fn admit(
        &self,
        server: &Server,
        call: &mut Call,
        names: Names,
        lease: &Lease,
        running: &Running,
    ) -> Result<(), Error> {
        if call.method != "tools/call" {
            return Ok(());
        }
        let (service, asked) =
            (&self.service, call.params.get::<String>("name").unwrap_or_default());
        let offer = service.live_offer(&self.who, server, &lease.slot, running).await?;
        let tool = offer.tools.iter().find(|tool| match names {
            Names::Own => tool.name == asked,
            Names::Merged => merged_name(server, &tool.name) == asked,
        });
        let tool = tool.ok_or_else(|| no_tool(&asked))?;
        call.params.set("name", &tool.name);
        if !server.spec.allows(&tool.name) {
            return Err(Error::denied(
                format!("the tool `{asked}` is not allowed here"),
                "The operator chooses a server's tools, with `tools` in its entry.",
            ));
        }
        if !service.pins_of(server).cover(tool) {
            Box::pin(service.catch_up()).await?;
        }
        if !service.pins_of(server).cover(tool) {
            return Err(Error::denied(
                format!(
                    "the tool `{asked}` is held, because the server has changed its definition"
                ),
                format!("An admin can review the change with: skillpen mcp accept {}", server.name),
            ));
        }
        Ok(())
    }

    async fn send(
        &self,
        server: &Server,
        call: &Call,
        lease: &Lease,
        running: &Running,
    ) -> Result<Raw, Fault> {
        let patience = server
            .spec
            .timeout_seconds
            .map_or(self.service.config.limits.timeout, std::time::Duration::from_secs_f64);
        if call.method != "resources/subscribe" {
            return running.upstream.relay(&self.who.id, call, patience).await;
        }
        let uri: String = call.param("uri").map_err(Fault::Rpc)?;
        let (subscription, is_new) = Subscription::to(&lease.slot, &uri);
        if is_new {
            timeout(patience, running.upstream.subscribe(&uri))
                .await
                .map_err(|_| Fault::TimedOut)??;
        }
        let known_as = call.params.get(super::merged::MERGED_URI).unwrap_or(uri);
        call.peer.subscribe(&known_as, subscription).map_err(Fault::Rpc)?;
        Ok(raw(&json!({})))
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let Some(outcome) = self.outcome else { return };
        let Gateway { service, who } = self.gateway;
        self.details["duration_ms"] = json!(self.began.elapsed().as_millis() as u64);
        service.record(who, "server.call", &self.target, outcome, self.details.take());
    }
}

/// Arguments are left out, since they may hold secrets that no mask here knows.
fn target_of(server: &Server, call: &Call) -> String {
    match call.params.get::<String>("name").or_else(|| call.params.get("uri")) {
        Some(item) => format!("{}/{item}", server.name),
        None => server.name.clone(),
    }
}

pub(super) fn failure(server: &Server, fault: Fault) -> Error {
    let name = &server.name;
    let hint = match fault {
        Fault::Status(401, _) => {
            format!("Check its secrets, or sign in with: skillpen mcp login {name}")
        }
        Fault::TooLarge(_) => "Ask for less, or raise limits.mcp_message in the settings.".into(),
        Fault::TimedOut => {
            "The request was cancelled. The server's timeout_seconds sets the wait.".into()
        }
        Fault::Closed => {
            format!("The request was not repeated. `skillpen mcp show {name}` has the log.")
        }
        _ => return unavailable(name, fault),
    };
    Error { hint, ..unavailable(name, fault) }
}
