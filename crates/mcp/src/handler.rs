//! What a server implements, whatever the era and the transport.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::mpsc;

use crate::link::Link;
use crate::{Client, Message, Object, Raw, RpcError, era, raw};

#[async_trait]
pub trait Handler: Send + Sync {
    /// The server's name and version.
    fn info(&self) -> Value;

    async fn describe(&self) -> Result<Description, RpcError>;

    /// The future is dropped if the client cancels or leaves.
    async fn handle(&self, call: Call) -> Result<Raw, RpcError>;

    /// Tells of changes to lists, for as long as it is polled.
    async fn watch(&self, peer: Peer);

    /// A tool's definition, if it may have arguments that headers repeat.
    fn definition(&self, _tool: &str) -> Option<Object> {
        None
    }

    /// Takes note of a client's notification.
    fn hear(&self, _method: &str) {}
}

pub struct Description {
    pub capabilities: Value,
    pub instructions: Option<String>,
}

#[derive(Clone)]
pub struct Call {
    pub method: String,
    pub params: Object,
    pub client: Arc<Client>,
    pub peer: Peer,
}

/// The way back to the client.
#[derive(Clone)]
pub struct Peer {
    pub(crate) outbox: mpsc::Sender<Message>,
    pub(crate) link: Arc<Link>,
}

/// What a server asks during a call that skillpen itself makes.
pub struct Questions {
    inbox: mpsc::Receiver<Message>,
    link: Arc<Link>,
}

impl Questions {
    /// One at a time, for as long as the call lasts.
    pub async fn answer_with<F: Future<Output = Result<Raw, RpcError>>>(
        mut self,
        answer: impl Fn(String, Object) -> F,
    ) {
        while let Some(message) = self.inbox.recv().await {
            if let Message::Request { id, method, params } = message {
                self.link.take_answer(&id, answer(method, params).await);
            }
        }
    }
}

impl Call {
    /// One with no client behind it, so nobody is told or asked anything.
    pub fn unattended(method: &str, params: Object) -> Self {
        let peer = Peer { outbox: mpsc::channel(1).0, link: Arc::default() };
        Self { method: method.to_owned(), params, client: Arc::new(Client::unknown(None)), peer }
    }

    /// One for which skillpen is the client, with these capabilities.
    pub fn attended(method: &str, params: Object, capabilities: Value) -> (Self, Questions) {
        let client = Client { capabilities, ..Client::unknown(Some(era::LEGACY[0])) };
        let ((outbox, inbox), link) = (mpsc::channel(64), Link::with_client(client.clone()));
        let peer = Peer { outbox, link: link.clone() };
        (
            Self { method: method.to_owned(), params, client: Arc::new(client), peer },
            Questions { inbox, link },
        )
    }

    pub fn param<T: DeserializeOwned>(&self, key: &str) -> Result<T, RpcError> {
        self.params.get(key).ok_or_else(|| {
            RpcError::invalid_params(format!("`{key}` is missing, or of the wrong type"))
        })
    }
}

impl Peer {
    pub async fn notify(&self, method: &str, params: &impl Serialize) {
        let _ = self.outbox.send(notification(method, params)).await;
    }

    /// For a notification that a slow client can do without.
    pub fn try_notify(&self, method: &str, params: &impl Serialize) {
        let _ = self.outbox.try_send(notification(method, params));
    }

    /// Whether the client takes this request outside any call of its own.
    pub fn takes(&self, method: &str, params: &Object) -> bool {
        let client = self.link.client();
        client.is_some_and(|client| {
            client.era == era::Era::Legacy && client.lacks(method, params).is_none()
        })
    }

    /// By the level that a legacy client has set.
    pub fn wants_log(&self, log: &Object) -> bool {
        era::is_severe(log, self.link.log_level())
    }

    /// `hold` is dropped when the client unsubscribes or leaves.
    pub fn subscribe(&self, uri: &str, hold: Arc<dyn Any + Send + Sync>) -> Result<(), RpcError> {
        const MOST: usize = 1000;
        let mut subscriptions = self.link.subscriptions();
        if subscriptions.len() >= MOST {
            return Err(RpcError::invalid_params(format!(
                "a client has up to {MOST} subscriptions"
            )));
        }
        subscriptions.insert(uri.to_owned(), hold);
        Ok(())
    }

    pub fn is_subscribed(&self, uri: &str) -> bool {
        self.link.subscriptions().contains_key(uri)
    }

    /// Only a legacy client takes requests.
    pub async fn ask(&self, method: &str, params: &impl Serialize) -> Result<Raw, RpcError> {
        let gone = || RpcError::new(RpcError::INTERNAL, "the client has gone");
        let (id, answer) = self.link.expect_answer();
        let request = Message::Request {
            id,
            method: method.to_owned(),
            params: Object::parse(&raw(params)).unwrap_or_default(),
        };
        self.outbox.send(request).await.map_err(|_| gone())?;
        answer.await.map_err(|_| gone())?
    }
}

fn notification(method: &str, params: &impl Serialize) -> Message {
    Message::Notification {
        method: method.to_owned(),
        params: Object::parse(&raw(params)).unwrap_or_default(),
    }
}
