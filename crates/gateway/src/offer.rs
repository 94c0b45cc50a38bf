//! What a server offers, and the definitions that its tools are pinned to.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skillpen_mcp::{Era, Fault, Introduction, List, Object, Upstream};
use skillpen_policy::{Error, ErrorKind, Principal, listed};
use tokio::time::timeout;

use crate::pool::{Running, Slot};
use crate::records::Record;
use crate::relay::failure;
use crate::{Server, Servers, digest};

/// Pins are never dropped, or a tool could come back changed.
const MOST_PINS: usize = 5000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Offer {
    fingerprint: String,
    pub is_legacy: bool,
    pub introduction: Introduction,
    pub tools: Vec<Definition>,
    prompts: Vec<Object>,
    resources: Vec<Object>,
    templates: Vec<Object>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub name: String,
    pub digest: String,
    pub fields: Object,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Pins {
    pub pinned: BTreeMap<String, Definition>,
    /// As they were last seen, where that differs.
    pub changed: BTreeMap<String, Definition>,
}

impl Record for Offer {
    const KIND: &str = "offer";
}

impl Record for Pins {
    const KIND: &str = "pins";
}

impl Offer {
    pub async fn read(upstream: &Upstream, server: &Server) -> Result<Self, Fault> {
        // A server's tools are of use even if its other lists are broken.
        let other = async |list| upstream.list(list).await.unwrap_or_default();
        let (tools, prompts, resources, templates) = tokio::join!(
            upstream.list(List::Tools),
            other(List::Prompts),
            other(List::Resources),
            other(List::Templates)
        );
        let mut names = HashSet::new();
        let tools = tools?.into_iter().filter_map(Definition::new);
        Ok(Self {
            fingerprint: server.fingerprint.clone(),
            is_legacy: upstream.era() == Era::Legacy,
            introduction: upstream.introduction.clone(),
            tools: tools.filter(|tool| names.insert(tool.name.clone())).collect(),
            prompts,
            resources,
            templates,
        })
    }

    /// Without the tools that are hidden or held.
    pub fn items(&self, list: List, server: &Server, pins: &Pins) -> Vec<Object> {
        match list {
            List::Tools => {
                let is_offered =
                    |tool: &&Definition| server.spec.allows(&tool.name) && pins.cover(tool);
                self.tools.iter().filter(is_offered).map(|tool| tool.fields.clone()).collect()
            }
            List::Prompts => self.prompts.clone(),
            List::Resources => self.resources.clone(),
            List::Templates => self.templates.clone(),
        }
    }
}

impl Definition {
    fn new(fields: Object) -> Option<Self> {
        let name = fields.get("name")?;
        Some(Self { name, digest: digest(&sorted(&fields)?), fields })
    }
}

/// The same whatever the spacing and the order of keys.
pub(crate) fn sorted(fields: &Object) -> Option<Value> {
    let mut value: Value = serde_json::from_str(skillpen_mcp::raw(fields).get()).ok()?;
    value.sort_all_objects();
    Some(value)
}

impl Pins {
    pub fn cover(&self, tool: &Definition) -> bool {
        self.pinned.get(&tool.name).is_some_and(|pinned| pinned.digest == tool.digest)
    }

    /// Returns the tools that are held from now on. A change stays for review while one of the
    /// `running` copies has it.
    fn take_in(&mut self, tools: &[Definition], running: &[Arc<Offer>]) -> Vec<String> {
        let mut held = Vec::new();
        for tool in tools {
            if self.cover(tool) {
                let is_current = |change: &Definition| {
                    let mut offered = running.iter().flat_map(|offer| &offer.tools);
                    offered.any(|other| other.digest == change.digest)
                };
                if !self.changed.get(&tool.name).is_some_and(is_current) {
                    self.changed.remove(&tool.name);
                }
            } else if self.pinned.contains_key(&tool.name) {
                let before = self.changed.insert(tool.name.clone(), tool.clone());
                if before.is_none_or(|before| before.digest != tool.digest) {
                    held.push(tool.name.clone());
                }
            } else if self.pinned.len() < MOST_PINS {
                self.pinned.insert(tool.name.clone(), tool.clone());
            }
        }
        held
    }
}

impl Servers {
    pub(crate) fn stored_offer(&self, server: &Server) -> Option<Arc<Offer>> {
        let offer = self.cached().offers.get(&server.id, &server.account);
        offer.filter(|offer| offer.fingerprint == server.fingerprint)
    }

    pub(crate) fn pins_of(&self, server: &Server) -> Arc<Pins> {
        self.cached().pins.get(&server.id, &server.account).unwrap_or_default()
    }

    /// Only a fresh server's offer is stored for all. A later one may tell of its holder's work.
    pub(crate) async fn take_offer(
        &self,
        who: &Principal,
        server: &Server,
        offer: Offer,
        is_fresh: bool,
    ) -> Result<Arc<Offer>, Error> {
        let has = |name: &&String| offer.tools.iter().any(|tool| tool.name == **name);
        let lacking: Vec<_> =
            server.spec.tools.iter().flatten().filter(|name| !has(name)).collect();
        if is_fresh && !lacking.is_empty() {
            let (lacking, name) = (listed(lacking), &server.name);
            return Err(Error::new(
                ErrorKind::ServerUnavailable,
                format!("`tools` names {lacking}, which the server `{name}` lacks"),
                format!("Its tools are {}.", listed(offer.tools.iter().map(|tool| &tool.name))),
            ));
        }
        let others = self.instances().into_iter().filter(|(_, instance)| {
            instance.server.id == server.id && instance.server.holder != server.holder
        });
        let others: Vec<_> = others
            .filter_map(|(_, instance)| Some(instance.running()?.offer.lock().1.clone()))
            .collect();
        let mut held = Vec::new();
        let pin = |pins: &mut Pins| held = pins.take_in(&offer.tools, &others);
        self.revise_record(&server.id, &server.account, pin).await?;
        if !held.is_empty() {
            tracing::warn!(server = server.name, tools = held.join(", "), "changed tools are held");
            let details = json!({ "tools": held });
            self.policy.record(who, "server.hold", &server.name, "succeeded", details);
        }
        if is_fresh {
            self.write_record(&server.id, &server.account, |_| offer.clone()).await?;
        }
        Ok(Arc::new(offer))
    }

    /// Read again if the server has said that a list changed.
    pub(crate) async fn live_offer(
        &self,
        who: &Principal,
        server: &Server,
        slot: &Slot,
        running: &Running,
    ) -> Result<Arc<Offer>, Error> {
        let (changes, (seen, offer)) = (slot.changes.load(SeqCst), running.offer.lock().clone());
        if seen >= changes {
            return Ok(offer);
        }
        let read =
            timeout(server.spec.startup(), Box::pin(Offer::read(&running.upstream, server))).await;
        let offer = read.unwrap_or(Err(Fault::TimedOut)).map_err(|fault| failure(server, fault))?;
        let offer = Box::pin(self.take_offer(who, server, offer, false)).await?;
        let mut kept = running.offer.lock();
        if kept.0 < changes {
            *kept = (changes, offer.clone());
        }
        Ok(offer)
    }
}
