//! One client's standing with a server: a stdio connection, a legacy HTTP session, or a single
//! modern request. It answers the methods that belong to the protocol itself.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::era::{LOG_LEVELS, SUBSCRIPTION_KEY};
use crate::{Call, Client, Era, Handler, Message, Object, Peer, Raw, RpcError, era, raw};

const SUBSCRIPTIONS: [(&str, &str); 3] = [
    ("toolsListChanged", "notifications/tools/list_changed"),
    ("promptsListChanged", "notifications/prompts/list_changed"),
    ("resourcesListChanged", "notifications/resources/list_changed"),
];
const LEGACY_ONLY: [&str; 5] =
    ["initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"];

type Answer = Result<Raw, RpcError>;
type Subscriptions = HashMap<String, Arc<dyn Any + Send + Sync>>;

#[derive(Default)]
pub(crate) struct Link {
    state: Mutex<State>,
    /// By the resource's URI.
    subscriptions: Mutex<Subscriptions>,
    /// Ends all of its requests.
    pub closed: CancellationToken,
}

#[derive(Default)]
struct State {
    client: Option<Arc<Client>>,
    /// By a number of our own, since a client may use one id twice.
    running: HashMap<u64, (String, CancellationToken)>,
    asked: HashMap<u64, oneshot::Sender<Answer>>,
    has_hung_up: bool,
    counter: u64,
    log_level: Option<&'static str>,
}

/// A request that may be cancelled, until this is dropped.
struct Running(Arc<Link>, u64);

impl Link {
    pub fn with_client(client: Client) -> Arc<Self> {
        let link = Self::default();
        link.state.lock().client = Some(Arc::new(client));
        Arc::new(link)
    }

    /// The response, or `None` if the request was cancelled. It can be from the moment of this call.
    pub fn answer(
        self: &Arc<Self>,
        handler: Arc<dyn Handler>,
        id: Raw,
        method: String,
        params: Object,
        outbox: mpsc::Sender<Message>,
    ) -> impl Future<Output = Option<Message>> + use<> {
        let (cancel, mut state) = (self.closed.child_token(), self.state.lock());
        state.counter += 1;
        let running = Running(self.clone(), state.counter);
        state.running.insert(running.1, (id.get().to_owned(), cancel.clone()));
        if method == "initialize"
            && !era::is_modern(&method, &params)
            && state.client.as_ref().is_none_or(|client| client.era == Era::Legacy)
        {
            state.client = Some(Arc::new(Client::of_initialize(&params)));
        }
        let client = match era::is_modern(&method, &params) {
            true => Client::of_modern(&params).map(Arc::new),
            false => Ok(state.client.clone().unwrap_or_else(|| Arc::new(Client::unknown(None)))),
        };
        async move {
            let peer = Peer { outbox, link: running.0.clone() };
            let outcome = match client {
                Ok(client) => {
                    cancel
                        .run_until_cancelled(outcome(
                            &*handler,
                            &id,
                            Call { method, params, client, peer },
                        ))
                        .await?
                }
                Err(error) => Err(error),
            };
            drop(running);
            Some(Message::Response { id, outcome })
        }
    }

    /// Takes in a notification or a response.
    pub fn hear(&self, handler: &dyn Handler, message: Message) {
        match message {
            Message::Notification { method, params } if method == "notifications/cancelled" => {
                let (state, wanted) =
                    (self.state.lock(), params.raw("requestId").map(|id| id.get()));
                state
                    .running
                    .values()
                    .filter(|(id, _)| Some(id.as_str()) == wanted)
                    .for_each(|(_, cancel)| cancel.cancel());
            }
            Message::Response { id, outcome } => self.take_answer(&id, outcome),
            Message::Notification { method, .. } => handler.hear(&method),
            Message::Request { .. } => {}
        }
    }

    pub fn client(&self) -> Option<Arc<Client>> {
        self.state.lock().client.clone()
    }

    pub fn log_level(&self) -> &'static str {
        self.state.lock().log_level.unwrap_or(LOG_LEVELS[0])
    }

    pub fn subscriptions(&self) -> MutexGuard<'_, Subscriptions> {
        self.subscriptions.lock()
    }

    pub fn expect_answer(&self) -> (Raw, oneshot::Receiver<Answer>) {
        let ((sender, receiver), mut state) = (oneshot::channel(), self.state.lock());
        state.asked.retain(|_, asker| !asker.is_closed());
        state.counter += 1;
        let id = state.counter;
        if !state.has_hung_up {
            state.asked.insert(id, sender);
        }
        (raw(&id), receiver)
    }

    pub fn take_answer(&self, id: &Raw, outcome: Answer) {
        if let Some(asker) =
            id.get().parse().ok().and_then(|id| self.state.lock().asked.remove(&id))
        {
            let _ = asker.send(outcome);
        }
    }

    /// No answer will come to what has been asked, or is asked later.
    pub fn hang_up(&self) {
        let mut state = self.state.lock();
        state.has_hung_up = true;
        state.asked.clear();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.state.lock().running.remove(&self.1);
    }
}

async fn outcome(handler: &dyn Handler, id: &Raw, call: Call) -> Answer {
    let (era, method) = (call.client.era, call.method.clone());
    let result = match (era, method.as_str()) {
        (Era::Legacy, "initialize") => {
            introduction(
                handler,
                json!({ "protocolVersion": call.client.version, "serverInfo": handler.info() }),
            )
            .await
        }
        (Era::Legacy, "ping") => Ok(raw(&json!({}))),
        (Era::Legacy, "logging/setLevel") => set_log_level(&call),
        (Era::Legacy, "resources/unsubscribe") => call.param("uri").map(|uri: String| {
            call.peer.link.subscriptions().remove(&uri);
            raw(&json!({}))
        }),
        (Era::Modern, "server/discover") => {
            introduction(handler, json!({ "supportedVersions": era::supported() })).await
        }
        (Era::Modern, "subscriptions/listen") => listen(handler, id, call).await,
        (Era::Modern, method) if LEGACY_ONLY.contains(&method) => Err(RpcError::no_method(method)),
        _ => handler.handle(call).await,
    };
    match result {
        Ok(result) => Ok(era::complete(era, &method, result, &handler.info())),
        Err(error) if era == Era::Modern && error.code == RpcError::NO_RESOURCE => {
            Err(RpcError { code: RpcError::INVALID_PARAMS, ..error })
        }
        Err(error) => Err(error),
    }
}

fn set_log_level(call: &Call) -> Answer {
    let wanted: String = call.param("level")?;
    let level = LOG_LEVELS.into_iter().find(|level| *level == wanted).ok_or_else(|| {
        RpcError::invalid_params(format!("`level` is one of {}", LOG_LEVELS.join(", ")))
    })?;
    call.peer.link.state.lock().log_level = Some(level);
    Ok(raw(&json!({})))
}

async fn introduction(handler: &dyn Handler, mut result: Value) -> Answer {
    let description = handler.describe().await?;
    result["capabilities"] = description.capabilities;
    if let Some(instructions) = description.instructions {
        result["instructions"] = instructions.into();
    }
    Ok(raw(&result))
}

async fn listen(handler: &dyn Handler, id: &Raw, call: Call) -> Answer {
    let asked: Value = call.param("notifications")?;
    let wanted: Vec<_> = SUBSCRIPTIONS.into_iter().filter(|(key, _)| asked[key] == true).collect();
    let mut granted: serde_json::Map<_, _> =
        wanted.iter().map(|(key, _)| ((*key).to_owned(), true.into())).collect();
    let (outbox, mut notifications) = mpsc::channel(64);
    // A link of its own, so that its subscriptions end with it.
    let peer = Peer { outbox, link: Link::with_client(Client::clone(&call.client)) };
    for uri in asked["resourceSubscriptions"].as_array().into_iter().flatten() {
        let mut params = Object::default();
        params.set("uri", uri);
        let (method, client) = ("resources/subscribe".to_owned(), call.client.clone());
        if handler.handle(Call { method, params, client, peer: peer.clone() }).await.is_ok() {
            let uris = granted.entry("resourceSubscriptions").or_insert(json!([]));
            uris.as_array_mut().into_iter().for_each(|uris| uris.push(uri.clone()));
        }
    }
    let mut acknowledgement = Object::default();
    acknowledgement.set("notifications", &granted);
    acknowledgement.set_meta(SUBSCRIPTION_KEY, id);
    call.peer.notify("notifications/subscriptions/acknowledged", &acknowledgement).await;

    let passing_on = async {
        while let Some(message) = notifications.recv().await {
            if let Message::Notification { method, mut params } = message
                && (method == "notifications/resources/updated"
                    || wanted.iter().any(|(_, wanted)| *wanted == method))
            {
                params.set_meta(SUBSCRIPTION_KEY, id);
                call.peer.notify(&method, &params).await;
            }
        }
    };
    tokio::join!(handler.watch(peer), passing_on);
    let mut result = Object::default();
    result.set_meta(SUBSCRIPTION_KEY, id);
    Ok(raw(&result))
}
