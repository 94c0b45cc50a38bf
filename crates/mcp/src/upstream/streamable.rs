//! Streamable HTTP, in either era.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::http::request::Builder;
use axum::http::{Method, Request, Response};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use url::Url;

use super::events::{Events, Sent};
use super::multiplexer::{Multiplexer, Outgoing, number};
use super::sender::{build, read_body, status_fault};
use super::{Fault, HttpBody, HttpSender};
use crate::http::headers::{SESSION, VERSION, name_in, text, wrapped};
use crate::{Message, era};

/// For a message that has no answer.
const PATIENCE: Duration = Duration::from_secs(10);

struct Streamable {
    multiplexer: Arc<Multiplexer>,
    http: Arc<dyn HttpSender>,
    url: Url,
    session: OnceLock<String>,
}

pub(super) fn attach(
    multiplexer: Arc<Multiplexer>,
    outgoing: mpsc::Receiver<Outgoing>,
    http: Arc<dyn HttpSender>,
    url: Url,
) {
    let server = Arc::new(Streamable { multiplexer, http, url, session: OnceLock::new() });
    tokio::spawn(async move {
        server.multiplexer.closed.run_until_cancelled(server.post_each(outgoing)).await;
        if server.session.get().is_some() {
            let _ =
                timeout(PATIENCE, server.send(server.request(Method::DELETE), String::new())).await;
        }
    });
}

impl Streamable {
    async fn post_each(self: &Arc<Self>, mut outgoing: mpsc::Receiver<Outgoing>) {
        while let Some(next) = outgoing.recv().await {
            let (server, closed) = (self.clone(), self.multiplexer.closed.clone());
            match &next.message {
                Message::Request { id, .. } => {
                    let id = number(id).unwrap_or_default();
                    tokio::spawn(closed.run_until_cancelled_owned(async move {
                        let ending =
                            next.abandoned.run_until_cancelled(server.call(id, &next)).await;
                        let fault = ending.and_then(Result::err).unwrap_or(Fault::Closed);
                        server.multiplexer.finish(id, Err(fault));
                    }));
                }
                // A modern request is cancelled by closing its stream.
                _ if self.multiplexer.legacy_version.get().is_none() => {}
                message => {
                    // In turn, since a server may refuse what overtakes `initialized`.
                    let _ = timeout(PATIENCE, self.post(&next)).await;
                    if matches!(message, Message::Notification { method, .. } if method == "notifications/initialized")
                    {
                        tokio::spawn(closed.run_until_cancelled_owned(server.listen()));
                    }
                }
            }
        }
    }

    async fn call(&self, id: u64, outgoing: &Outgoing) -> Result<(), Fault> {
        let (response, most) = (self.post(outgoing).await?, self.multiplexer.message_bytes);
        let status = response.status().as_u16();
        if let (Some(session), 200) = (text(response.headers(), SESSION), status) {
            self.session.get_or_init(|| session.to_owned());
        }
        if !is_stream(&response) {
            let body = read_body(response.into_body(), most).await?;
            // The protocol says 404, and servers that follow the SDK's example say 400.
            let names_session =
                || String::from_utf8_lossy(&body).to_lowercase().contains("session");
            if self.session.get().is_some() && (status == 404 || status == 400 && names_session()) {
                return Err(Fault::Expired);
            }
            return match Message::parse(&body) {
                Ok(Message::Response { id: named, .. })
                    if status == 200 || number(&named) == Some(id) =>
                {
                    self.multiplexer.receive(body, Some(id));
                    Ok(())
                }
                _ => Err(status_fault(status, &self.multiplexer.text(body))),
            };
        }
        let mut events = Events::new(response.into_body(), most);
        loop {
            while self.multiplexer.is_pending(id)
                && let Some(sent) = events.next().await
            {
                match sent {
                    Sent::Event { data, .. } => self.multiplexer.receive(data, Some(id)),
                    Sent::TooLarge(_) => return Err(Fault::TooLarge(most)),
                }
            }
            if !self.multiplexer.is_pending(id) || events.last_id.is_none() {
                // Reading to the end lets the connection be used again.
                let _ = timeout(Duration::from_secs(1), events.next()).await;
                return Ok(());
            }
            sleep(events.retry).await;
            events = self.stream(events.last_id).await?;
        }
    }

    /// A legacy server's stream for what belongs to no call.
    async fn listen(self: Arc<Self>) {
        let mut last_id = None;
        while let Ok(mut events) = self.stream(last_id).await {
            while let Some(sent) = events.next().await {
                match sent {
                    // No request has the id 0.
                    Sent::Event { data, .. } => self.multiplexer.receive(data, Some(0)),
                    Sent::TooLarge(skipped) => self.multiplexer.skipped(skipped),
                }
            }
            sleep(events.retry).await;
            last_id = events.last_id;
        }
    }

    async fn stream(&self, last_id: Option<String>) -> Result<Events, Fault> {
        let mut request = self.request(Method::GET).header(ACCEPT, "text/event-stream");
        if let Some(id) = &last_id {
            request = request.header("last-event-id", id);
        }
        let response = Some(self.send(request, String::new()).await?).filter(is_stream);
        let mut events =
            Events::new(response.ok_or(Fault::Closed)?.into_body(), self.multiplexer.message_bytes);
        events.last_id = last_id;
        Ok(events)
    }

    async fn post(&self, outgoing: &Outgoing) -> Result<Response<HttpBody>, Fault> {
        let mut request = self
            .request(Method::POST)
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "application/json, text/event-stream");
        if let Message::Request { method, params, .. } = &outgoing.message
            && era::is_modern(method, params)
        {
            request = request.header(VERSION, era::MODERN).header("mcp-method", wrapped(method));
            if let Some(name) = name_in(method, params) {
                request = request.header("mcp-name", wrapped(&name));
            }
        }
        for (name, value) in &outgoing.headers {
            request = request.header(name, value);
        }
        self.send(request, outgoing.message.to_string()).await
    }

    fn request(&self, method: Method) -> Builder {
        let standing = [
            (SESSION, self.session.get().map(String::as_str)),
            (VERSION, self.multiplexer.legacy_version.get().copied()),
        ];
        let known = standing.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let request = Request::builder().method(method).uri(self.url.as_str());
        known.fold(request, |request, (name, value)| request.header(name, value))
    }

    async fn send(&self, request: Builder, body: String) -> Result<Response<HttpBody>, Fault> {
        self.http.send(build(request, body)?).await
    }
}

fn is_stream(response: &Response<HttpBody>) -> bool {
    let media_type = text(response.headers(), CONTENT_TYPE.as_str()).unwrap_or_default();
    response.status().is_success() && media_type.starts_with("text/event-stream")
}
