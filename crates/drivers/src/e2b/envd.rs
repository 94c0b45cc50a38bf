//! The provider's agent in one sandbox. The API key is never sent to it.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, HOST};
use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};

use super::control::{NOT_YET, Provider, Refusal, SandboxAccess, persist};

const PORT: &str = "49983";
const LONGEST_EVENT: usize = 16 << 20;
const LONGEST_OUTPUT: usize = 4096;

pub(super) struct Envd {
    pub provider: Arc<Provider>,
    pub id: String,
    /// A resume may bring new tokens.
    pub access: Mutex<SandboxAccess>,
}

/// A process's stream of events.
pub(super) struct Events {
    response: Response,
    buffer: BytesMut,
}

pub(super) enum Event {
    Started(u64),
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
}

impl Envd {
    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let (Provider { client, address, .. }, access) = (&*self.provider, self.access.lock());
        let domain =
            access.domain.as_ref().filter(|domain| !domain.is_empty()).unwrap_or(&address.domain);
        let host = format!("{PORT}-{}.{domain}", self.id);
        let request = match &address.proxy {
            Some(proxy) => client.request(method, format!("{proxy}{path}")).header(HOST, host),
            None => client.request(method, format!("https://{host}{path}")),
        };
        let tokens = [
            ("X-Access-Token", &access.envd_access_token),
            ("E2B-Traffic-Access-Token", &access.traffic_access_token),
        ];
        let request = request.header("E2b-Sandbox-Id", &self.id).header("E2b-Sandbox-Port", PORT);
        tokens
            .into_iter()
            .filter_map(|(name, token)| Some((name, token.as_ref()?)))
            .fold(request, |request, (name, token)| request.header(name, token))
    }

    pub async fn await_boot(&self) -> Result<(), Refusal> {
        let patience = self.provider.patience;
        persist(patience, &NOT_YET, || self.request(Method::GET, "/health").timeout(patience))
            .await
            .map(drop)
    }

    /// As a form, which every version takes.
    pub async fn upload(&self, user: &str, path: &str, content: &[u8]) -> Result<(), Refusal> {
        let boundary = uuid::Uuid::new_v4().simple();
        let head = format!(
            "--{boundary}\r\nContent-Disposition: form-data; name=\"file\"; filename=\"{path}\"\r\n\r\n"
        );
        let form = bytes::Bytes::from(
            [head.as_bytes(), content, format!("\r\n--{boundary}--\r\n").as_bytes()].concat(),
        );
        let sending = || {
            let request =
                self.request(Method::POST, "/files").query(&[("path", path), ("username", user)]);
            request
                .header(CONTENT_TYPE, format!("multipart/form-data; boundary={boundary}"))
                .body(form.clone())
                .timeout(self.provider.patience)
        };
        persist(self.provider.patience, &NOT_YET, sending).await.map(drop)
    }

    /// `words` are a shell's script and its arguments. Returns the process's id.
    pub async fn start(&self, user: &str, words: &[&str]) -> Result<(u64, Events), Refusal> {
        let args = [&["-c"], words].concat();
        let process = json!({ "cmd": "/bin/sh", "args": args, "cwd": "/" });
        self.events("Start", user, json!({ "process": process, "stdin": true })).await
    }

    pub async fn reconnect(&self, user: &str, pid: u64) -> Result<Events, Refusal> {
        Ok(self.events("Connect", user, json!({ "process": { "pid": pid } })).await?.1)
    }

    pub async fn output(&self, user: &str, script: &str) -> Result<String, Refusal> {
        let ((_, mut events), mut output) = (self.start(user, &[script]).await?, Vec::new());
        let reading = async {
            while output.len() < LONGEST_OUTPUT
                && let Some(event) = events.next().await?
            {
                if let Event::Stdout(bytes) = event {
                    output.extend(bytes);
                }
            }
            Ok(())
        };
        self.in_time(reading).await?;
        Ok(String::from_utf8_lossy(&output).into_owned())
    }

    /// It is never repeated, since it may have arrived.
    pub async fn send_input(&self, user: &str, pid: u64, bytes: &[u8]) -> Result<(), Refusal> {
        let input = json!({ "process": { "pid": pid }, "input": { "stdin": BASE64_STANDARD.encode(bytes) } });
        let sending = || self.call("SendInput", user).json(&input).timeout(self.provider.patience);
        // Read to its end, so that the connection serves the next call.
        Ok(persist(self.provider.patience, &[429], sending).await?.chunk().await.map(drop)?)
    }

    fn call(&self, method: &str, user: &str) -> RequestBuilder {
        let request = self.request(Method::POST, &format!("/process.Process/{method}"));
        request.basic_auth(user, Some("")).header("Connect-Protocol-Version", "1")
    }

    /// The stream has no deadline, since that would be the process's too.
    async fn events(
        &self,
        method: &str,
        user: &str,
        message: Value,
    ) -> Result<(u64, Events), Refusal> {
        let message = message.to_string();
        let frame = [&[0], &(message.len() as u32).to_be_bytes()[..], message.as_bytes()].concat();
        let asking = || {
            let request = self.call(method, user).header(CONTENT_TYPE, "application/connect+json");
            request.header("Keepalive-Ping-Interval", "20").body(frame.clone())
        };
        let opening = async {
            let mut events = Events {
                response: persist(self.provider.patience, &NOT_YET, asking).await?,
                buffer: BytesMut::new(),
            };
            match events.next().await? {
                Some(Event::Started(pid)) => Ok((pid, events)),
                _ => Err(malformed("it did not start")),
            }
        };
        self.in_time(opening).await
    }

    async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        tokio::time::timeout(self.provider.patience, work)
            .await
            .map_err(|_| malformed("it did not answer in time"))?
    }
}

impl Events {
    /// `None` once the process has ended.
    pub async fn next(&mut self) -> Result<Option<Event>, Refusal> {
        loop {
            let message = self.message().await?;
            let event = &message["event"];
            let bytes = |name: &str| BASE64_STANDARD.decode(event["data"][name].as_str()?).ok();
            let started = event["start"]["pid"].as_u64().map(Event::Started);
            if let Some(event) = started
                .or_else(|| bytes("stdout").map(Event::Stdout))
                .or_else(|| bytes("stderr").map(Event::Stderr))
            {
                return Ok(Some(event));
            }
            if let Some(reason) = message["error"]["message"].as_str() {
                return Err(malformed(reason));
            }
            if event.is_null() || !event["end"].is_null() {
                return Ok(None);
            }
        }
    }

    async fn message(&mut self) -> Result<Value, Refusal> {
        loop {
            if let Some((&[_flags, length @ ..], rest)) = self.buffer.split_first_chunk::<5>() {
                let length = u32::from_be_bytes(length) as usize;
                if length > LONGEST_EVENT {
                    return Err(malformed("an event is too long"));
                }
                if let Some(text) = rest.get(..length) {
                    let message = serde_json::from_slice(text)
                        .map_err(|_| malformed("an event is malformed"));
                    self.buffer.advance(5 + length);
                    return message;
                }
            }
            let piece =
                self.response.chunk().await?.ok_or_else(|| malformed("its stream broke off"))?;
            self.buffer.extend_from_slice(&piece);
        }
    }
}

fn malformed(message: &str) -> Refusal {
    Refusal { status: None, message: message.chars().take(300).collect() }
}
