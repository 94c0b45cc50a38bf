//! Brings what servers say outside any call to the clients that may hear it.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::json;
use skillpen_egress::Mask;
use skillpen_mcp::{Object, Observer, Peer, Raw, RpcError};

use crate::merged::merged_uri;
use crate::pool::Slot;
use crate::{Gateway, Server};

const WATCH_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Watchers(Mutex<Vec<Weak<Watcher>>>);

struct Watcher {
    principal: String,
    /// The id of the one server that it is connected to. `None` has all under one endpoint.
    server: Option<String>,
    peer: Peer,
}

/// Listens to one running server.
pub(crate) struct NotificationListener {
    watchers: Arc<Watchers>,
    slot: Weak<Slot>,
    server: Server,
    mask: Mask,
}

/// The server is told to stop its updates when the last client lets go of this.
pub(crate) struct Subscription {
    slot: Weak<Slot>,
    uri: String,
}

impl Gateway {
    /// Passes on the notifications of one server or of all, for as long as it is polled.
    pub async fn watch(&self, server: Option<&Server>, peer: Peer) {
        let (servers, principal) = (&self.servers, self.who.id.clone());
        let watcher =
            Arc::new(Watcher { principal, server: server.map(|server| server.id.clone()), peer });
        {
            let mut watchers = servers.watchers.0.lock();
            watchers.retain(|other| other.strong_count() > 0);
            watchers.push(Arc::downgrade(&watcher));
        }
        let generation = async || {
            let _ = servers.catch_up_if_due().await;
            servers.cached().generation
        };
        let mut seen = generation().await;
        let stopping = servers.stopping();
        while stopping.run_until_cancelled(tokio::time::sleep(WATCH_EVERY)).await.is_some() {
            let now = generation().await;
            if std::mem::replace(&mut seen, now) != now {
                for list in ["tools", "prompts", "resources"] {
                    let method = format!("notifications/{list}/list_changed");
                    watcher.peer.notify(&method, &json!({})).await;
                }
            }
        }
    }

    /// A shared server is never told of one caller's roots.
    pub fn notify(&self, server: Option<&Server>, method: &str) {
        if method != "notifications/roots/list_changed" {
            return;
        }
        for (_, instance) in self.servers.instances() {
            if instance.server.holder == self.who.id
                && server.is_none_or(|server| server.id == instance.server.id)
            {
                instance.running().inspect(|running| running.upstream.roots_changed());
            }
        }
    }
}

impl Watchers {
    /// Whether a client that is listening has subscribed to one of the server's resources.
    pub fn await_updates(&self, slot: &Slot, server: &Server) -> bool {
        let uris: Vec<_> = slot.subscriptions.lock().keys().cloned().collect();
        self.of(server).iter().any(|watcher| {
            uris.iter().any(|uri| watcher.peer.is_subscribed(&watcher.uri(server, uri)))
        })
    }

    fn of(&self, server: &Server) -> Vec<Arc<Watcher>> {
        let watchers = self.0.lock();
        let hears = |watcher: &Arc<Watcher>| {
            (server.holder.is_empty() || server.holder == watcher.principal)
                && watcher.server.as_ref().is_none_or(|id| *id == server.id)
        };
        watchers.iter().filter_map(Weak::upgrade).filter(hears).collect()
    }
}

impl Watcher {
    fn uri(&self, server: &Server, uri: &str) -> String {
        if self.server.is_some() { uri.to_owned() } else { merged_uri(server, uri) }
    }
}

impl NotificationListener {
    pub fn new(watchers: Arc<Watchers>, slot: &Arc<Slot>, server: &Server, mask: Mask) -> Self {
        Self { watchers, slot: Arc::downgrade(slot), server: server.clone(), mask }
    }

    /// Nobody, for a shared server: its words may be about another user's work.
    fn private_watchers(&self) -> Vec<Arc<Watcher>> {
        if self.server.holder.is_empty() { Vec::new() } else { self.watchers.of(&self.server) }
    }
}

#[async_trait]
impl Observer for NotificationListener {
    fn clean(&self, text: String) -> String {
        if self.mask.is_empty() { text } else { self.mask.json(&text) }
    }

    fn stray_output(&self, line: &str) {
        self.slot.upgrade().inspect(|slot| slot.status.log(line));
    }

    fn notified(&self, method: &str, mut params: Object) {
        match method {
            "notifications/progress" | "notifications/subscriptions/acknowledged" => {}
            "notifications/resources/updated" => {
                let uri: String = params.get("uri").unwrap_or_default();
                for watcher in self.watchers.of(&self.server) {
                    let uri = watcher.uri(&self.server, &uri);
                    if watcher.peer.is_subscribed(&uri) {
                        params.set("uri", &uri);
                        watcher.peer.try_notify(method, &params);
                    }
                }
            }
            _ if method.ends_with("/list_changed") => {
                if let Some(slot) = self.slot.upgrade() {
                    slot.changes.fetch_add(1, SeqCst);
                }
                let watchers = self.watchers.of(&self.server);
                watchers.iter().for_each(|watcher| watcher.peer.try_notify(method, &json!({})));
            }
            _ => {
                let is_log = method == "notifications/message";
                if let Some(data) = params.raw("data").filter(|_| is_log) {
                    self.stray_output(data.get());
                }
                for watcher in self.private_watchers() {
                    if !is_log || watcher.peer.wants_log(&params) {
                        watcher.peer.try_notify(method, &params);
                    }
                }
            }
        }
    }

    async fn ask(&self, method: &str, params: Object) -> Result<Raw, RpcError> {
        // Only the peer is kept, so that a long question does not keep a closed watcher alive.
        let peer = self
            .private_watchers()
            .into_iter()
            .map(|watcher| watcher.peer.clone())
            .rfind(|peer| peer.takes(method, &params));
        let refusal =
            || RpcError::new(RpcError::NO_METHOD, format!("no client takes `{method}` now"));
        peer.ok_or_else(refusal)?.ask(method, &params).await
    }
}

impl Subscription {
    /// With whether the server has yet to be told.
    pub fn to(slot: &Arc<Slot>, uri: &str) -> (Arc<Self>, bool) {
        let mut all = slot.subscriptions.lock();
        if let Some(known) = all.get(uri).and_then(Weak::upgrade) {
            return (known, false);
        }
        let new = Arc::new(Self { slot: Arc::downgrade(slot), uri: uri.to_owned() });
        all.insert(uri.to_owned(), Arc::downgrade(&new));
        (new, true)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let Some(slot) = self.slot.upgrade() else { return };
        let (instance, mut all) = (slot.instance(), slot.subscriptions.lock());
        if all.get(&self.uri).is_some_and(|current| current.strong_count() == 0) {
            all.remove(&self.uri);
            if let Some(running) = instance.as_ref().and_then(|instance| instance.running()) {
                running.upstream.unsubscribe(&self.uri);
            }
        }
    }
}
