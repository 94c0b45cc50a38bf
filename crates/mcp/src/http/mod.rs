//! Streamable HTTP. A request is answered with plain JSON, unless something comes before its result.

pub(crate) mod headers;
mod sessions;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::mpsc;

use self::headers::{SESSION, VERSION, text};
use self::sessions::Sessions;
use crate::link::Link;
use crate::{Client, Handler, Message, Peer, RpcError, era};

/// Proxies drop a connection that stays silent for much longer.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct HttpEndpoint {
    sessions: Sessions,
}

/// All that goes to the client for one request. Dropping it cancels the work.
struct Replies {
    work: Option<BoxFuture<'static, Option<Message>>>,
    outgoing: mpsc::Receiver<Message>,
    last: Option<Message>,
}

impl HttpEndpoint {
    /// A session is of use only under the `owner` that opened it.
    pub async fn respond(
        &self,
        owner: &str,
        handler: Arc<dyn Handler>,
        method: &Method,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Response {
        if method == Method::POST {
            return match Message::parse(body) {
                Ok(message) => self.post(owner, handler, headers, message).await,
                Err(answer) => json(StatusCode::BAD_REQUEST, &answer),
            };
        }
        let Some(id) =
            text(headers, SESSION).filter(|_| [Method::GET, Method::DELETE].contains(method))
        else {
            return (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "POST")]).into_response();
        };
        let Some(link) = self.sessions.find(owner, id) else { return no_session() };
        if method == Method::DELETE {
            self.sessions.close(id);
            return StatusCode::NO_CONTENT.into_response();
        }
        let (outbox, outgoing) = mpsc::channel(64);
        let work = async move {
            link.closed
                .clone()
                .run_until_cancelled(handler.watch(Peer { outbox, link }))
                .await
                .and(None)
        };
        Replies { work: Some(work.boxed()), outgoing, last: None }.stream(None)
    }

    async fn post(
        &self,
        owner: &str,
        handler: Arc<dyn Handler>,
        headers: &HeaderMap,
        message: Message,
    ) -> Response {
        let version = text(headers, VERSION);
        let has_modern_header = version.is_some_and(|version| !era::LEGACY.contains(&version));
        let session = text(headers, SESSION).map(|id| self.sessions.find(owner, id));
        let Message::Request { id, method, params } = message else {
            match session {
                Some(Some(link)) => link.hear(&*handler, message),
                Some(None) if !has_modern_header => return no_session(),
                _ => {}
            }
            return StatusCode::ACCEPTED.into_response();
        };
        let is_modern = era::is_modern(&method, &params)
            || has_modern_header
                && (method != "initialize" || params.meta().raw(era::VERSION_KEY).is_some());
        let link = match session {
            _ if is_modern => {
                let checked = match version {
                    Some(version)
                        if version != era::MODERN && !era::is_modern(&method, &params) =>
                    {
                        Err(era::unsupported(version))
                    }
                    _ => headers::check_modern(&*handler, headers, &method, &params),
                };
                match checked.and_then(|()| Client::of_modern(&params)) {
                    Ok(client) => Link::with_client(client),
                    Err(error) => {
                        return json(StatusCode::BAD_REQUEST, &Message::failure(Some(id), error));
                    }
                }
            }
            _ if method == "initialize" => Arc::default(),
            Some(Some(link)) => link,
            Some(None) => return no_session(),
            None => Link::with_client(Client::unknown(version)),
        };
        let opened =
            (method == "initialize" && !is_modern).then(|| self.sessions.open(owner, link.clone()));
        let (outbox, outgoing) = mpsc::channel(64);
        let replies = Replies {
            work: Some(link.answer(handler, id, method, params, outbox).boxed()),
            outgoing,
            last: None,
        };
        let takes_streams = text(headers, "accept")
            .is_none_or(|types| types.contains("text/event-stream") || types.contains("*/*"));
        let mut response = replies.respond(is_modern, takes_streams).await;
        if let Some(id) = opened.and_then(|id| HeaderValue::try_from(id).ok()) {
            response.headers_mut().insert(SESSION, id);
        }
        response
    }
}

impl Replies {
    async fn next(&mut self) -> Option<Message> {
        if let Some(work) = &mut self.work {
            tokio::select! {
                biased;
                Some(message) = self.outgoing.recv() => return Some(message),
                last = work => (self.work, self.last) = (None, last),
            }
        }
        self.outgoing.try_recv().ok().or_else(|| self.last.take())
    }

    async fn respond(mut self, is_modern: bool, takes_streams: bool) -> Response {
        loop {
            match tokio::time::timeout(KEEP_ALIVE, self.next()).await {
                Ok(Some(response @ Message::Response { .. })) => {
                    return json(
                        if is_modern { status_of(&response) } else { StatusCode::OK },
                        &response,
                    );
                }
                Ok(None) => return self.stream(None),
                first if takes_streams => return self.stream(first.ok().flatten()),
                Ok(Some(Message::Request { .. })) => {
                    return error_response(
                        StatusCode::NOT_ACCEPTABLE,
                        RpcError::new(
                            RpcError::INVALID_REQUEST,
                            "this call needs Accept: text/event-stream",
                        ),
                    );
                }
                _ => {}
            }
        }
    }

    fn stream(self, first: Option<Message>) -> Response {
        let event = |message: Option<Message>| {
            message.map_or(":\n\n".to_owned(), |message| {
                format!("event: message\ndata: {}\n\n", message.to_line())
            })
        };
        let rest = stream::unfold(self, async |mut replies| {
            let next = tokio::time::timeout(KEEP_ALIVE, replies.next()).await;
            Some((next.map_or(Some(None), |message| message.map(Some))?, replies))
        });
        let events = stream::iter([first])
            .chain(rest)
            .map(move |message| Ok::<_, Infallible>(event(message)));
        (
            [(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-cache")],
            [("x-accel-buffering", "no")],
            Body::from_stream(events),
        )
            .into_response()
    }
}

fn status_of(response: &Message) -> StatusCode {
    match response {
        Message::Response { outcome: Err(RpcError { code: RpcError::NO_METHOD, .. }), .. } => {
            StatusCode::NOT_FOUND
        }
        Message::Response {
            outcome:
                Err(RpcError {
                    code: RpcError::UNSUPPORTED_VERSION..=RpcError::HEADER_MISMATCH, ..
                }),
            ..
        } => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}

fn json(status: StatusCode, message: &Message) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], message.to_string()).into_response()
}

/// For a request whose id is not known.
pub fn error_response(status: StatusCode, error: RpcError) -> Response {
    json(status, &Message::failure(None, error))
}

fn no_session() -> Response {
    error_response(
        StatusCode::NOT_FOUND,
        RpcError::new(RpcError::INVALID_REQUEST, "the session has ended; send `initialize` again"),
    )
}
