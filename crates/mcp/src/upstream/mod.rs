//! The client's side: one connection to a server of either era, which many callers can share.

mod events;
mod handshake;
mod lists;
mod multiplexer;
mod pipes;
mod relay;
mod sender;
mod sse;
mod streamable;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use url::Url;

pub use self::handshake::Introduction;
pub use self::lists::List;
use self::multiplexer::{Event, Exchange, Multiplexer};
use self::relay::Parked;
pub use self::sender::{HttpBody, HttpSender, read_body};
use crate::era::{CAPABILITIES_KEY, INFO_KEY, MODERN, VERSION_KEY};
use crate::mirrored::Mirrored;
use crate::{Era, Message, Object, Raw, RpcError, raw};

pub enum Transport {
    Pipes {
        stdin: Box<dyn AsyncWrite + Send + Unpin>,
        stdout: Box<dyn AsyncRead + Send + Unpin>,
    },
    Streamable(Arc<dyn HttpSender>, Url),
    /// HTTP with server-sent events, as in 2024-11-05.
    Sse(Arc<dyn HttpSender>, Url),
}

/// Takes what a server says outside any call.
#[async_trait]
pub trait Observer: Send + Sync {
    /// Sees all of the server's text first, and may take secrets out.
    fn clean(&self, text: String) -> String;

    /// Text that is no message, or a message that had nowhere to go.
    fn stray_output(&self, line: &str);

    fn notified(&self, method: &str, params: Object);

    async fn ask(&self, method: &str, params: Object) -> Result<Raw, RpcError>;
}

/// For a relay whose owner watches nothing and answers nothing.
#[async_trait]
impl Observer for () {
    fn clean(&self, text: String) -> String {
        text
    }

    fn stray_output(&self, _: &str) {}

    fn notified(&self, _: &str, _: Object) {}

    async fn ask(&self, method: &str, _: Object) -> Result<Raw, RpcError> {
        Err(RpcError::no_method(method))
    }
}

/// Why a request has no result. Each reads as what the server did.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Fault {
    #[error("answered with the error {}: {}", .0.code, .0.message)]
    Rpc(RpcError),
    #[error("ended before it answered")]
    Closed,
    /// The request was not carried out, so it may be sent again on a new connection.
    #[error("has ended its session")]
    Expired,
    #[error("answered with HTTP status {0}: {1}")]
    Status(u16, String),
    #[error("did not answer in time")]
    TimedOut,
    #[error("sent a message past the limit of {0} bytes")]
    TooLarge(usize),
    #[error("{0}")]
    Other(String),
}

/// Dropping it closes the connection.
pub struct Upstream {
    multiplexer: Arc<Multiplexer>,
    pub introduction: Introduction,
    /// Our own name and version.
    info: Value,
    /// A modern server's notification streams: for its lists under `None`, and for each resource.
    listening: Mutex<HashMap<Option<String>, Exchange>>,
    parked: Mutex<HashMap<String, Parked>>,
    /// By tool, the arguments that a modern HTTP request repeats in headers.
    mirrored: Mutex<HashMap<String, Vec<Mirrored>>>,
}

impl Upstream {
    /// Without `is_legacy`, the server is asked first whether it is modern.
    pub async fn open(
        transport: Transport,
        is_legacy: bool,
        info: Value,
        observer: Arc<dyn Observer>,
        message_bytes: usize,
    ) -> Result<Self, Fault> {
        let (multiplexer, outgoing) = Multiplexer::new(observer, message_bytes);
        let is_legacy = is_legacy || matches!(transport, Transport::Sse(..));
        let mut upstream = Self {
            multiplexer: multiplexer.clone(),
            introduction: Introduction::default(),
            info,
            listening: Mutex::default(),
            parked: Mutex::default(),
            mirrored: Mutex::default(),
        };
        match transport {
            Transport::Pipes { stdin, stdout } => {
                pipes::attach(multiplexer, outgoing, stdin, stdout)
            }
            Transport::Streamable(http, url) => {
                streamable::attach(multiplexer, outgoing, http, url)
            }
            Transport::Sse(http, url) => sse::attach(multiplexer, outgoing, http, url).await?,
        }
        upstream.handshake(is_legacy).await?;
        Ok(upstream)
    }

    pub fn era(&self) -> Era {
        if self.introduction.version == MODERN { Era::Modern } else { Era::Legacy }
    }

    /// Fails what is under way, and closes the server's input.
    pub fn close(&self) {
        self.multiplexer.close();
    }

    pub async fn closed(&self) {
        self.multiplexer.closed.cancelled().await;
    }

    pub fn is_closed(&self) -> bool {
        self.multiplexer.closed.is_cancelled()
    }

    /// Updates go to the observer.
    pub async fn subscribe(&self, uri: &str) -> Result<(), Fault> {
        match self.era() {
            Era::Legacy => {
                self.request("resources/subscribe", &json!({ "uri": uri })).await.map(drop)
            }
            Era::Modern => {
                let mut exchange = self.listen(json!({ "resourceSubscriptions": [uri] })).await?;
                match exchange.next().await {
                    Event::Done(Err(fault)) => return Err(fault),
                    _ => self.listening.lock().insert(Some(uri.to_owned()), exchange),
                };
                Ok(())
            }
        }
    }

    pub fn unsubscribe(&self, uri: &str) {
        match self.era() {
            Era::Legacy => {
                self.multiplexer.tell("resources/unsubscribe", object(&json!({ "uri": uri })))
            }
            Era::Modern => drop(self.listening.lock().remove(&Some(uri.to_owned()))),
        }
    }

    pub fn roots_changed(&self) {
        if self.era() == Era::Legacy {
            self.multiplexer.post(notification("notifications/roots/list_changed", &json!({})));
        }
    }

    async fn listen(&self, notifications: Value) -> Result<Exchange, Fault> {
        let params = self.own_params(self.era(), &json!({ "notifications": notifications }));
        self.multiplexer.begin("subscriptions/listen", params, None, Vec::new()).await
    }

    /// One of our own, on no caller's behalf.
    async fn request(&self, method: &str, params: &Value) -> Result<Raw, Fault> {
        self.request_in(self.era(), method, params).await
    }

    async fn request_in(&self, era: Era, method: &str, params: &Value) -> Result<Raw, Fault> {
        let params = self.own_params(era, params);
        let mut exchange = self.multiplexer.begin(method, params, None, Vec::new()).await?;
        loop {
            if let Event::Done(outcome) = exchange.next().await {
                return outcome;
            }
        }
    }

    fn own_params(&self, era: Era, params: &Value) -> Object {
        let mut params = object(params);
        if era == Era::Modern {
            params.set_meta(VERSION_KEY, MODERN);
            params.set_meta(CAPABILITIES_KEY, &handshake::capabilities());
            params.set_meta(INFO_KEY, &self.info);
        }
        params
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.close();
    }
}

fn object(value: &Value) -> Object {
    Object::parse(&raw(value)).unwrap_or_default()
}

fn notification(method: &str, params: &Value) -> Message {
    Message::Notification { method: method.to_owned(), params: object(params) }
}
