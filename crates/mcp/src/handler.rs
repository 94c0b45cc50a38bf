//! What a server implements, whatever the era and the transport.

use std::sync::Arc;

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::mpsc;

use crate::link::Link;
use crate::{Client, Message, Object, Raw, RpcError, raw};

#[async_trait]
pub trait Handler: Send + Sync {
    /// The server's name and version.
    fn info(&self) -> Value;

    async fn describe(&self) -> Result<Description, RpcError>;

    /// The future is dropped if the client cancels or leaves.
    async fn handle(&self, call: Call) -> Result<Raw, RpcError>;

    /// Tells of changes to lists, for as long as it is polled.
    async fn watch(&self, peer: Peer);
}

pub struct Description {
    pub capabilities: Value,
    pub instructions: Option<String>,
}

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

impl Call {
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

    /// For news that a slow client can do without.
    pub fn try_notify(&self, method: &str, params: &impl Serialize) {
        let _ = self.outbox.try_send(notification(method, params));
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
