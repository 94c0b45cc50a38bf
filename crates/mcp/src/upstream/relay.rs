//! Carries one client's request to the server, and translates between their eras.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::multiplexer::{Event, Exchange, Origin, Question};
use super::{Fault, Upstream};
use crate::era::{self, CAPABILITIES_KEY, INFO_KEY, LOG_LEVEL_KEY, MODERN, VERSION_KEY};
use crate::{Call, Era, Object, Raw, RpcError, raw};

/// For a person's answer.
const PATIENCE: Duration = Duration::from_secs(600);
const MOST_ROUNDS: usize = 32;
const MOST_PARKED: usize = 256;
/// The one key of `inputRequests` when a legacy server asks.
const QUESTION: &str = "question";
/// Only these may be answered with `input_required`.
const CAN_ASK: [&str; 3] = ["tools/call", "prompts/get", "resources/read"];

/// A legacy server's call, which waits while a modern client fetches an answer.
pub(super) struct Parked {
    owner: String,
    exchange: Exchange,
    question: Question,
    since: Instant,
}

impl Upstream {
    /// `owner` tells callers apart. `patience` is the longest that the server may stay silent.
    pub async fn relay(&self, owner: &str, call: &Call, patience: Duration) -> Result<Raw, Fault> {
        let mut params = self.translated(call);
        match (call.client.era, self.era(), call.params.get::<String>("requestState")) {
            (Era::Modern, Era::Legacy, Some(state)) => {
                self.resume(owner, call, &state, patience).await
            }
            (Era::Legacy, Era::Modern, _) => {
                for _ in 0..MOST_ROUNDS {
                    let result = self.send(owner, call, params.clone(), patience).await?;
                    let Some(mut fields) = Object::parse(&result) else { return Ok(result) };
                    if fields
                        .take("resultType")
                        .is_none_or(|kind| kind.get() != "\"input_required\"")
                    {
                        return Ok(raw(&fields));
                    }
                    params.set("inputResponses", &ask_each(call, &fields).await?);
                    params.take("requestState");
                    fields.raw("requestState").inspect(|state| params.set("requestState", state));
                }
                Err(Fault::Other(format!(
                    "asked for input more than {MOST_ROUNDS} times in one call"
                )))
            }
            _ => self.send(owner, call, params, patience).await,
        }
    }

    /// Whether a call waits for a client to come back with an answer. Those that waited too long
    /// are cancelled.
    pub fn has_parked_calls(&self) -> bool {
        let mut parked = self.parked.lock();
        parked.retain(|_, call| call.since.elapsed() < PATIENCE);
        !parked.is_empty()
    }

    fn translated(&self, call: &Call) -> Object {
        let mut params = call.params.clone();
        if call.client.era == self.era() {
            return params;
        }
        let mut meta = params.meta();
        if self.era() == Era::Modern {
            let declared = call.client.capabilities.as_object().cloned().unwrap_or_default();
            meta.set(VERSION_KEY, MODERN);
            meta.set(CAPABILITIES_KEY, &declared);
            meta.set(INFO_KEY, &self.info);
            meta.set(LOG_LEVEL_KEY, call.peer.link.log_level());
        } else {
            meta.retain(|key| {
                ![VERSION_KEY, CAPABILITIES_KEY, INFO_KEY, LOG_LEVEL_KEY].contains(&key)
            });
            params.take("inputResponses");
        }
        params.take("_meta");
        if !meta.is_empty() {
            params.set("_meta", &meta);
        }
        params
    }

    async fn send(
        &self,
        owner: &str,
        call: &Call,
        params: Object,
        patience: Duration,
    ) -> Result<Raw, Fault> {
        let origin = Origin { owner: owner.to_owned(), client: call.client.clone() };
        let headers = match (self.era(), call.method.as_str()) {
            (Era::Modern, "tools/call") => self.mirrored_headers(&params),
            _ => Vec::new(),
        };
        let begun =
            timeout(patience, self.multiplexer.begin(&call.method, params, Some(origin), headers));
        self.follow(owner, call, begun.await.map_err(|_| Fault::TimedOut)??, patience).await
    }

    async fn follow(
        &self,
        owner: &str,
        call: &Call,
        mut exchange: Exchange,
        patience: Duration,
    ) -> Result<Raw, Fault> {
        let (mut asking, mut lacked) = (FuturesUnordered::new(), None);
        loop {
            let patience = if asking.is_empty() { patience } else { PATIENCE };
            let event = tokio::select! {
                biased;
                event = exchange.next() => event,
                Some(()) = asking.next() => continue,
                () = sleep(patience) => return Err(Fault::TimedOut),
            };
            let question = match event {
                Event::Done(outcome) => return blame(call, outcome, lacked),
                Event::Notification(method, params) => {
                    pass_on(call, &method, params).await;
                    continue;
                }
                Event::Question(question) => question,
            };
            if let Some(needed) = call.client.lacks(&question.method, &question.params) {
                let refusal = format!("the client does not take `{}`", question.method);
                question.answer(Err(RpcError::new(RpcError::NO_METHOD, refusal)));
                // Servers ask for roots unbidden, and do without them.
                lacked = Some(needed).filter(|needed| needed["roots"].is_null()).or(lacked);
            } else if call.client.era == Era::Legacy {
                asking.push(async move {
                    let answer = call.peer.ask(&question.method, &question.params).await;
                    question.answer(answer);
                });
            } else if CAN_ASK.contains(&call.method.as_str()) {
                let owner = owner.to_owned();
                return self.park(Parked { owner, exchange, question, since: Instant::now() });
            }
        }
    }

    fn park(&self, call: Parked) -> Result<Raw, Fault> {
        let state = uuid::Uuid::new_v4().simple().to_string();
        let (mut request, mut result) = (Object::default(), Object::default());
        request.set("method", &call.question.method);
        request.set("params", &call.question.params);
        result.set("resultType", "input_required");
        result.set("inputRequests", &BTreeMap::from([(QUESTION, request)]));
        result.set("requestState", &state);
        let mut parked = self.parked.lock();
        if parked.values().filter(|other| other.owner == call.owner).count() >= MOST_PARKED {
            return Err(Fault::Other(format!(
                "has {MOST_PARKED} questions that await your answer"
            )));
        }
        call.exchange.set_parked(true);
        parked.insert(state, call);
        Ok(raw(&result))
    }

    async fn resume(
        &self,
        owner: &str,
        call: &Call,
        state: &str,
        patience: Duration,
    ) -> Result<Raw, Fault> {
        let found = self.parked.lock().remove(state).filter(|parked| parked.owner == owner);
        let gone = "the call that this requestState belongs to has ended; call again without it";
        let parked = found.ok_or_else(|| Fault::Rpc(RpcError::invalid_params(gone)))?;
        let answers: Object = call.params.get("inputResponses").unwrap_or_default();
        let Some(answer) = answers.raw(QUESTION).filter(|answer| answer.get().starts_with('{'))
        else {
            return self.park(parked);
        };
        parked.exchange.set_parked(false);
        parked.question.answer(Ok(answer.to_owned()));
        self.follow(owner, call, parked.exchange, patience).await
    }
}

async fn pass_on(call: &Call, method: &str, mut params: Object) {
    let meta = call.params.meta();
    let is_wanted = match (method, call.client.era) {
        ("notifications/progress", _) => {
            meta.raw("progressToken").inspect(|token| params.set("progressToken", token)).is_some()
        }
        ("notifications/message", Era::Legacy) => call.peer.wants_log(&params),
        ("notifications/message", Era::Modern) => {
            meta.get::<String>(LOG_LEVEL_KEY).is_some_and(|least| era::is_severe(&params, &least))
        }
        _ => true,
    };
    if is_wanted {
        call.peer.notify(method, &params).await;
    }
}

/// Puts a modern server's questions to a legacy client.
async fn ask_each(call: &Call, result: &Object) -> Result<Object, Fault> {
    let requests: BTreeMap<String, Object> = result.get("inputRequests").unwrap_or_default();
    let mut answers = Object::default();
    for (key, request) in requests {
        let method: String = request.get("method").unwrap_or_default();
        let params: Object = request.get("params").unwrap_or_default();
        if let Some(needed) = call.client.lacks(&method, &params) {
            return Err(lacking(&needed));
        }
        let answer = timeout(PATIENCE, call.peer.ask(&method, &params)).await;
        answers.set(&key, &answer.map_err(|_| Fault::TimedOut)?.map_err(Fault::Rpc)?);
    }
    Ok(answers)
}

/// A modern client is told which capability a failed call wanted.
fn blame(call: &Call, outcome: Result<Raw, Fault>, lacked: Option<Value>) -> Result<Raw, Fault> {
    let Some(needed) = lacked.filter(|_| call.client.era == Era::Modern) else { return outcome };
    let is_error = |result: &Raw| Object::parse(result).and_then(|result| result.get("isError"));
    match outcome {
        Ok(result) if is_error(&result) != Some(true) => Ok(result),
        Ok(_) | Err(Fault::Rpc(_)) => Err(lacking(&needed)),
        other => other,
    }
}

fn lacking(needed: &Value) -> Fault {
    let message = format!("the server needs a client that declares {needed}");
    let error = RpcError::new(RpcError::MISSING_CAPABILITY, message);
    Fault::Rpc(error.with(&json!({ "requiredCapabilities": needed })))
}
