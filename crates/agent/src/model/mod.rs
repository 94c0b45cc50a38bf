//! Asks a model, in its protocol, and reads its streamed reply.

mod anthropic;
mod error;
mod fields;
mod ollama;
mod openai;
mod probe;
mod responses;
mod rounds;
mod schema;
mod spec;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::TryStreamExt;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, RequestBuilder};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio::sync::OnceCell;
use tokio_util::io::StreamReader;
use url::Url;

pub use self::error::ModelError;
use self::spec::Api;
pub use self::spec::ModelSpec;
use crate::size::context_tokens;
use crate::{
    AssistantMessage, Budget, Event, Message, ToolCall, ToolSpec, Usage, digest, tokens_in,
};

/// With its framing, which can be a hundred times the text.
const LARGEST_STREAM: u64 = 128 << 20;
const LARGEST_ERROR: u64 = 64 << 10;

pub struct Model {
    spec: ModelSpec,
    endpoint: Url,
    key: Option<SecretString>,
    client: reqwest::Client,
    window: AtomicU64,
    is_ollama: OnceCell<bool>,
    /// In tokens. The server would cut a longer request, and not refuse it.
    silent_limit: AtomicU64,
}

#[derive(Default)]
pub struct Request<'a> {
    pub system: &'a str,
    pub tools: &'a [ToolSpec],
    pub messages: &'a [Message],
    pub reasoning_effort: Option<&'a str>,
    pub forced_tool: Option<&'a str>,
    /// It can only lower the model's own.
    pub max_output_tokens: Option<u64>,
}

pub struct Reply {
    pub said: AssistantMessage,
    pub stop: Stop,
    pub usage: Usage,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stop {
    Whole,
    Length,
    Refusal,
}

type Listener<'a> = &'a (dyn Fn(Event) + Sync);

/// Puts a reply together from the events of its stream.
trait ReplyBuilder: Send {
    fn take(&mut self, data: &Value, listener: Listener<'_>);

    /// `None` if the stream ended too soon. `is_done` is whether it said `[DONE]`.
    fn finish(self: Box<Self>, is_done: bool) -> Option<Reply>;
}

impl Model {
    /// Reads its key from the environment.
    pub fn new(spec: ModelSpec) -> Result<Self, ModelError> {
        let endpoint = spec.endpoint().map_err(ModelError::Setup)?;
        let mut client = reqwest::Client::builder()
            .user_agent(concat!("skillpen/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(15))
            .read_timeout(Duration::from_secs(spec.timeout_seconds.unwrap_or(600).into()))
            // One would carry the conversation to a place that nobody chose.
            .redirect(reqwest::redirect::Policy::none());
        if spec::is_local(&endpoint) {
            client = client.no_proxy();
        }
        if spec::is_local(&endpoint) && endpoint.scheme() == "http" {
            // Reading the host's certificates takes milliseconds, and fails where it has none.
            client = client.tls_certs_only([]);
        }
        let client =
            client.build().map_err(|error| ModelError::Setup(error::root_cause(&error)))?;
        let (key, window) = (spec.key(&endpoint)?, spec.window().into());
        let (is_ollama, silent_limit) = (OnceCell::new(), u64::MAX.into());
        Ok(Self { spec, endpoint, key, client, window, is_ollama, silent_limit })
    }

    pub fn name(&self) -> &str {
        &self.spec.name
    }

    pub fn reasoning_effort(&self) -> Option<&str> {
        self.spec.reasoning_effort.as_deref()
    }

    /// Differs for each model at each provider.
    pub fn identity(&self) -> String {
        digest(&(self.endpoint.as_str(), &self.spec.name))
    }

    /// In tokens.
    pub fn window(&self) -> u64 {
        self.window.load(Relaxed)
    }

    /// How many tools one request may offer.
    pub fn most_tools(&self) -> usize {
        if self.spec.api == Api::Anthropic { usize::MAX } else { 128 }
    }

    /// So that later turns compact before they are refused. A window in the settings is believed.
    pub(crate) fn note_overflow(&self, tokens: u64) {
        const LEAST: u64 = 8192;
        if self.spec.context_tokens.is_none() {
            self.window.fetch_min(tokens.max(LEAST), Relaxed);
        }
    }

    /// Tries again for as long as the provider advises, within the model's `retries`.
    pub async fn ask(
        &self,
        request: &Request<'_>,
        budget: &Budget,
        listener: Listener<'_>,
    ) -> Result<Reply, ModelError> {
        let mut retries = 0;
        loop {
            let error = match self.ask_once(request, budget, listener).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            let wait = error.wait(retries).filter(|_| retries < self.spec.retries.unwrap_or(5));
            let Some(wait) = wait else { return Err(error) };
            listener(Event::Retry { seconds: wait.as_secs_f64(), reason: error.to_string() });
            tokio::time::sleep(wait).await;
            retries += 1;
        }
    }

    async fn ask_once(
        &self,
        request: &Request<'_>,
        budget: &Budget,
        listener: Listener<'_>,
    ) -> Result<Reply, ModelError> {
        let (tokens, limit) = (request.tokens(), self.silent_limit.load(Relaxed));
        if tokens > limit {
            return Err(ModelError::Overflow(format!(
                "the request has about {tokens} tokens, and Ollama's window has {limit}"
            )));
        }
        let has_streamed = AtomicBool::new(false);
        budget.charge(tokens, &has_streamed, self.exchange(request, &has_streamed, listener)).await
    }

    /// A stream that opens with an error is a refusal, and does not set `has_streamed`.
    async fn exchange(
        &self,
        request: &Request<'_>,
        has_streamed: &AtomicBool,
        listener: Listener<'_>,
    ) -> Result<Reply, ModelError> {
        let mut sending = self.request(Method::POST, self.endpoint.clone());
        let (mut body, mut builder) = match self.spec.api {
            Api::Anthropic => {
                sending = sending.header("anthropic-version", anthropic::VERSION);
                anthropic::begin(self, request)
            }
            Api::OpenAi => openai::begin(self, request),
            Api::Responses => responses::begin(self, request),
        };
        self.spec.body.iter().for_each(|(key, value)| body.set(key, value));
        let response =
            sending.body(body.into_text()).send().await.map_err(|error| self.unreachable(error))?;

        let (status, headers) = (response.status(), response.headers().clone());
        let stream = StreamReader::new(response.bytes_stream().map_err(std::io::Error::other));
        let is_stream = headers
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        if !status.is_success() || !is_stream {
            let mut text = Vec::new();
            let _ = stream.take(LARGEST_ERROR).read_to_end(&mut text).await;
            return Err(self.refusal(status.as_u16(), &headers, &String::from_utf8_lossy(&text)));
        }
        let (mut stream, mut is_done) = (stream.take(LARGEST_STREAM), false);
        while let Some(data) = next_data(&mut stream).await.map_err(|error| self.broken(&error))? {
            is_done |= data.trim() == "[DONE]";
            match data.parse::<Value>() {
                Ok(event) => match error::in_event(&event) {
                    Some(error) => return Err(self.refusal_in_stream(error)),
                    None => builder.take(&event, listener),
                },
                Err(_) if is_done => {}
                Err(error) => return Err(self.broken(&error)),
            }
            has_streamed.store(true, Relaxed);
        }
        let reply = builder.finish(is_done).ok_or_else(|| match stream.limit() {
            0 => ModelError::Rejected {
                status: 200,
                message: "its reply is past the limit of 128 MiB".into(),
            },
            _ => ModelError::Passing { message: "its reply broke off".into(), advice: None },
        })?;
        Ok(counted(reply, request))
    }

    fn request(&self, method: Method, url: Url) -> RequestBuilder {
        let request = self.client.request(method, url).header(CONTENT_TYPE, "application/json");
        self.key.iter().fold(request, |request, key| request.bearer_auth(key.expose_secret()))
    }

    fn max_output_tokens(&self, request: &Request<'_>) -> Option<u64> {
        [self.spec.max_output_tokens, request.max_output_tokens].into_iter().flatten().min()
    }
}

impl Request<'_> {
    fn tokens(&self) -> u64 {
        let tools = self.tools.iter().map(ToolSpec::tokens);
        context_tokens(self.messages, || tokens_in(self.system) + tools.sum::<u64>())
    }
}

/// The `data` of the next server-sent event. Every protocol repeats an event's name in there.
async fn next_data(stream: &mut (impl AsyncBufRead + Unpin)) -> std::io::Result<Option<String>> {
    let (mut data, mut line) = (String::new(), String::new());
    loop {
        line.clear();
        let is_end = stream.read_line(&mut line).await? == 0;
        match line.strip_prefix("data:") {
            Some(more) => data += more,
            None if line.trim().is_empty() && !data.trim().is_empty() => return Ok(Some(data)),
            None if is_end => return Ok(None),
            None => {}
        }
    }
}

/// Some servers report no usage, and the bounds must hold there too.
fn counted(mut reply: Reply, request: &Request<'_>) -> Reply {
    if reply.usage.input_tokens == 0 {
        reply.usage.input_tokens = request.tokens();
    }
    if reply.usage.output_tokens == 0 {
        reply.usage.output_tokens = Message::Assistant(reply.said.clone()).tokens();
    }
    reply.said.tokens = Some(reply.usage.total());
    reply
}

/// Fills in what servers leave out: an id of its own for each call, and `{}` for no arguments.
fn complete_calls(calls: &mut [ToolCall], stop: Stop) {
    let mut ids = std::collections::HashSet::new();
    let last = calls.len().saturating_sub(1);
    for (place, call) in calls.iter_mut().enumerate() {
        if call.id.is_empty() || !ids.insert(call.id.clone()) {
            call.id = format!("call_{}", uuid::Uuid::new_v4().simple());
        }
        if call.arguments.trim().is_empty() && (stop != Stop::Length || place < last) {
            call.arguments = "{}".into();
        }
    }
}
