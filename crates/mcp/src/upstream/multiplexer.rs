//! Gives every request an id of our own, and brings what the server says to the right caller.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use super::{Fault, Observer, notification};
use crate::era::SUBSCRIPTION_KEY;
use crate::{Client, Message, Object, Raw, RpcError, Skipped, raw};

/// The least that a waiting notification or question counts for.
const LEAST_BYTES: usize = 4096;

pub(super) struct Multiplexer {
    state: Mutex<State>,
    outbox: mpsc::Sender<Outgoing>,
    observer: Arc<dyn Observer>,
    /// In bytes, for what callers have not yet taken. A slow one must not hold up the others.
    room: Arc<Semaphore>,
    pub message_bytes: usize,
    pub legacy_version: OnceLock<&'static str>,
    pub closed: CancellationToken,
}

#[derive(Default)]
struct State {
    pending: BTreeMap<u64, Pending>,
    counter: u64,
}

struct Pending {
    events: mpsc::UnboundedSender<(Event, Option<OwnedSemaphorePermit>)>,
    /// `None` for our own requests.
    origin: Option<Origin>,
    is_parked: bool,
}

pub(super) struct Origin {
    pub owner: String,
    pub client: Arc<Client>,
}

pub(super) struct Outgoing {
    pub message: Message,
    pub headers: Vec<(String, String)>,
    /// Set once nobody waits for the answer.
    pub abandoned: CancellationToken,
}

pub(super) enum Event {
    Notification(String, Object),
    Question(Question),
    Done(Result<Raw, Fault>),
}

/// A request under way. Dropping it cancels the request.
pub(super) struct Exchange {
    multiplexer: Arc<Multiplexer>,
    id: u64,
    events: mpsc::UnboundedReceiver<(Event, Option<OwnedSemaphorePermit>)>,
    abandoned: CancellationToken,
    can_be_cancelled: bool,
}

/// A server's request. Dropping it answers with an error, so that no server waits for ever.
pub(super) struct Question {
    pub method: String,
    pub params: Object,
    id: Option<Raw>,
    outbox: mpsc::Sender<Outgoing>,
    _room: Option<OwnedSemaphorePermit>,
}

impl Multiplexer {
    pub fn new(
        observer: Arc<dyn Observer>,
        message_bytes: usize,
    ) -> (Arc<Self>, mpsc::Receiver<Outgoing>) {
        let (outbox, outgoing) = mpsc::channel(256);
        let multiplexer = Self {
            state: Mutex::default(),
            outbox,
            observer,
            room: Arc::new(Semaphore::new(message_bytes.max(1024 * LEAST_BYTES))),
            message_bytes,
            legacy_version: OnceLock::new(),
            closed: CancellationToken::new(),
        };
        (Arc::new(multiplexer), outgoing)
    }

    pub async fn begin(
        self: &Arc<Self>,
        method: &str,
        mut params: Object,
        origin: Option<Origin>,
        headers: Vec<(String, String)>,
    ) -> Result<Exchange, Fault> {
        let place = self.closed.run_until_cancelled(self.outbox.reserve()).await;
        let ((sender, events), mut state) = (mpsc::unbounded_channel(), self.state.lock());
        let place = place.and_then(Result::ok).filter(|_| !self.closed.is_cancelled());
        let place = place.ok_or(Fault::Closed)?;
        state.counter += 1;
        let (id, abandoned) = (state.counter, CancellationToken::new());
        state.pending.insert(id, Pending { events: sender, origin, is_parked: false });
        drop(state);
        // A server may read what we cannot, and find there a token that names another's call.
        if params.get::<Object>("_meta").is_none() {
            params.take("_meta");
        }
        if params.meta().raw("progressToken").is_some() {
            params.set_meta("progressToken", &id);
        }
        let message = Message::Request { id: raw(&id), method: method.to_owned(), params };
        place.send(Outgoing { message, headers, abandoned: abandoned.clone() });
        let can_be_cancelled = !matches!(method, "initialize" | "server/discover");
        Ok(Exchange { multiplexer: self.clone(), id, events, abandoned, can_be_cancelled })
    }

    /// A request whose answer does not matter.
    pub fn tell(&self, method: &str, params: Object) {
        let mut state = self.state.lock();
        state.counter += 1;
        self.post(Message::Request { id: raw(&state.counter), method: method.to_owned(), params });
    }

    /// Lost if the server has stopped reading.
    pub fn post(&self, message: Message) {
        let _ = self.outbox.try_send(message.into());
    }

    pub fn close(&self) {
        self.closed.cancel();
        let pending = std::mem::take(&mut self.state.lock().pending);
        drop(pending);
    }

    pub fn is_pending(&self, id: u64) -> bool {
        self.state.lock().pending.contains_key(&id)
    }

    pub fn finish(&self, id: u64, outcome: Result<Raw, Fault>) {
        let pending = self.state.lock().pending.remove(&id);
        if let Some(pending) = pending {
            let _ = pending.events.send((Event::Done(outcome), None));
        }
    }

    /// A message was too large to read.
    pub fn skipped(&self, skipped: Skipped) {
        let fault = Fault::TooLarge(self.message_bytes);
        self.observer.stray_output(&format!("skillpen: the server {fault}"));
        match skipped {
            Skipped::Response(id) if let Some(id) = number(&id) => self.finish(id, Err(fault)),
            Skipped::Request(id) => {
                let error = RpcError::new(RpcError::INVALID_REQUEST, format!("the server {fault}"));
                self.post(Message::failure(Some(id), error));
            }
            _ => {}
        }
    }

    pub fn text(&self, bytes: Vec<u8>) -> String {
        let text = String::from_utf8(bytes);
        self.observer
            .clean(text.unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into()))
    }

    /// `cause` is the request on whose stream it came, where the transport tells.
    pub fn receive(&self, bytes: Vec<u8>, cause: Option<u64>) {
        let text = self.text(bytes);
        let room = || {
            let bytes = u32::try_from(text.len().max(LEAST_BYTES)).ok()?;
            self.room.clone().try_acquire_many_owned(bytes).ok()
        };
        match Message::parse(text.as_bytes()) {
            Ok(Message::Response { id, outcome }) => {
                if let Some(id) = number(&id).or(cause) {
                    self.finish(id, outcome.map_err(Fault::Rpc));
                }
            }
            Ok(Message::Notification { method, params }) => {
                self.tell_of(method, params, cause, room())
            }
            Ok(Message::Request { id, method, params }) => {
                let outbox = self.outbox.clone();
                self.ask(Question { method, params, id: Some(id), outbox, _room: room() }, cause);
            }
            Err(_) if text.trim().is_empty() => {}
            Err(_) => self.observer.stray_output(text.trim_end()),
        }
    }

    fn tell_of(
        &self,
        method: String,
        mut params: Object,
        cause: Option<u64>,
        room: Option<OwnedSemaphorePermit>,
    ) {
        let mut meta = params.meta();
        let subscription = meta.take(SUBSCRIPTION_KEY);
        if subscription.is_some() {
            params.set("_meta", &meta);
        }
        let state = self.state.lock();
        let by_id = |id: Option<&serde_json::value::RawValue>| state.pending.get(&number(id?)?);
        let is_change = method.ends_with("/list_changed") || method.ends_with("/resources/updated");
        let addressee = match method.as_str() {
            "notifications/cancelled" => return,
            "notifications/progress" => by_id(params.raw("progressToken")),
            "notifications/subscriptions/acknowledged" => by_id(subscription.as_deref()),
            _ if is_change => None,
            _ => state.caller(cause, |_| true).ok().flatten(),
        };
        match addressee {
            Some(_) if room.is_none() => {}
            Some(pending) => drop(pending.events.send((Event::Notification(method, params), room))),
            None => {
                drop(state);
                self.observer.notified(&method, params);
            }
        }
    }

    fn ask(&self, question: Question, cause: Option<u64>) {
        if question.method == "ping" {
            return question.answer(Ok(raw(&json!({}))));
        }
        if question._room.is_none() {
            return question.refuse("too many requests are waiting for an answer");
        }
        let state = self.state.lock();
        let is_able = |client: &Client| client.lacks(&question.method, &question.params).is_none();
        match state.caller(cause, is_able) {
            Ok(Some(pending)) => drop(pending.events.send((Event::Question(question), None))),
            Ok(None) => {
                let (observer, closed) = (self.observer.clone(), self.closed.clone());
                tokio::spawn(closed.run_until_cancelled_owned(async move {
                    let answer = observer.ask(&question.method, question.params.clone()).await;
                    question.answer(answer);
                }));
            }
            Err(SeveralOwners) => question.refuse(
                "several users are calling this shared server, so none of them can be asked",
            ),
        }
    }
}

struct SeveralOwners;

impl State {
    /// On stdio nothing says which call a message belongs to. A guess is safe only while all calls
    /// are one owner's.
    fn caller(
        &self,
        cause: Option<u64>,
        is_able: impl Fn(&Client) -> bool,
    ) -> Result<Option<&Pending>, SeveralOwners> {
        if let Some(cause) = cause {
            return Ok(self.pending.get(&cause).filter(|pending| pending.origin.is_some()));
        }
        let calls = self.pending.values().filter_map(|call| Some((call, call.origin.as_ref()?)));
        let mut owners = calls.clone().map(|(_, origin)| &origin.owner);
        if owners.next().is_some_and(|first| owners.any(|other| other != first)) {
            return Err(SeveralOwners);
        }
        let best = calls.max_by_key(|(call, origin)| (is_able(&origin.client), !call.is_parked));
        Ok(best.map(|(call, _)| call))
    }
}

impl Exchange {
    pub async fn next(&mut self) -> Event {
        self.events.recv().await.map_or(Event::Done(Err(Fault::Closed)), |(event, _)| event)
    }

    pub fn set_parked(&self, is_parked: bool) {
        if let Some(pending) = self.multiplexer.state.lock().pending.get_mut(&self.id) {
            pending.is_parked = is_parked;
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let pending = self.multiplexer.state.lock().pending.remove(&self.id);
        if pending.is_some() && self.can_be_cancelled {
            self.multiplexer
                .post(notification("notifications/cancelled", &json!({ "requestId": self.id })));
        }
        if pending.is_some() {
            self.abandoned.cancel();
        }
    }
}

impl Question {
    pub fn answer(mut self, outcome: Result<Raw, RpcError>) {
        self.send(outcome);
    }

    fn refuse(self, reason: &str) {
        self.answer(Err(RpcError::new(RpcError::INTERNAL, reason)));
    }

    fn send(&mut self, outcome: Result<Raw, RpcError>) {
        if let Some(id) = self.id.take() {
            let _ = self.outbox.try_send(Message::Response { id, outcome }.into());
        }
    }
}

impl Drop for Question {
    fn drop(&mut self) {
        self.send(Err(RpcError::new(RpcError::INTERNAL, "the client has gone")));
    }
}

impl From<Message> for Outgoing {
    fn from(message: Message) -> Self {
        Self { message, headers: Vec::new(), abandoned: CancellationToken::new() }
    }
}

/// Some servers give an id back as a string.
pub(super) fn number(id: &serde_json::value::RawValue) -> Option<u64> {
    id.get().trim_matches('"').parse().ok()
}
