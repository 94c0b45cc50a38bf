//! The Connect protocol with its JSON codec, which is how the SDKs call envd.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, BodyDataStream};
use axum::extract::Request;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::{Buf, BytesMut};
use futures_util::stream::{self, BoxStream, StreamExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use skillpen_runs::e2b::{E2bInstance, unsupported};

use super::error::{Answer, E2bError};
use super::{check_user, filesystem, process};
use crate::app::App;
use crate::origin::text;

const STREAM: &str = "application/connect+json";
const MOST_BYTES: usize = 16 << 20;
const HEADER: usize = 5;
const LAST_FRAME: u8 = 2;

pub(super) enum Outcome {
    One(Value),
    /// With the message that says, in a quiet spell, that the stream is alive.
    Many(BoxStream<'static, Result<Value, E2bError>>, Value),
}

pub(super) struct Call {
    pub timeout: Option<Duration>,
    is_framed: bool,
    body: BodyDataStream,
    unread: BytesMut,
}

pub(super) fn is_call(path: &str) -> bool {
    path.starts_with("/process.Process/") || path.starts_with("/filesystem.Filesystem/")
}

pub(super) async fn serve(app: &App, instance: &Arc<E2bInstance>, request: Request) -> Answer {
    let (parts, body) = request.into_parts();
    let number = |name| text(&parts.headers, name).parse::<u32>().ok().filter(|number| *number > 0);
    let quiet = Duration::from_secs(number("keepalive-ping-interval").unwrap_or(50).into());
    let codec = text(&parts.headers, "content-type");
    let is_framed = codec.starts_with(STREAM);
    if !is_framed && !codec.starts_with("application/json") {
        return Err(unsupported(&format!("the codec `{codec}`; use Connect with JSON")).into());
    }
    let timeout = number("connect-timeout-ms").map(|millis| Duration::from_millis(millis.into()));
    let mut call =
        Call { timeout, is_framed, body: body.into_data_stream(), unread: BytesMut::new() };
    let outcome = async {
        check_user(&user(&parts.headers))?;
        match parts.uri.path().rsplit_once('/').unwrap_or_default() {
            ("/process.Process", method) => process::serve(app, instance, method, &mut call).await,
            (_, method) => filesystem::serve(instance, method, &mut call).await,
        }
    };
    Ok(match outcome.await {
        Ok(Outcome::Many(messages, keepalive)) => framed(messages, keepalive, quiet),
        Ok(Outcome::One(message)) if is_framed => {
            framed(stream::iter([Ok(message)]).boxed(), Value::Null, quiet)
        }
        Ok(Outcome::One(message)) => Json(message).into_response(),
        Err(error) if is_framed => framed(stream::iter([Err(error)]).boxed(), Value::Null, quiet),
        Err(error) => return Err(error),
    })
}

impl Call {
    /// Reads the body to its end, which lets the connection serve another call.
    pub async fn only<T: DeserializeOwned>(&mut self) -> Result<T, E2bError> {
        while self.fill().await? {}
        if self.is_framed {
            let message = self.next().await?;
            return message.ok_or_else(|| E2bError::invalid("the request has no message"));
        }
        serde_json::from_slice(&self.unread).map_err(E2bError::invalid)
    }

    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>, E2bError> {
        loop {
            if let [flags, a, b, c, d, rest @ ..] = &self.unread[..]
                && let Some(message) = rest.get(..u32::from_be_bytes([*a, *b, *c, *d]) as usize)
            {
                if *flags != 0 {
                    return Err(unsupported("compressed messages").into());
                }
                let (parsed, length) = (serde_json::from_slice(message), message.len());
                self.unread.advance(HEADER + length);
                return parsed.map(Some).map_err(E2bError::invalid);
            }
            match self.fill().await? {
                true => {}
                false if self.unread.is_empty() => return Ok(None),
                false => return Err(E2bError::invalid("the request ends inside a message")),
            }
        }
    }

    async fn fill(&mut self) -> Result<bool, E2bError> {
        let Some(chunk) = self.body.next().await else { return Ok(false) };
        self.unread.extend_from_slice(&chunk.map_err(E2bError::invalid)?);
        if self.unread.len() > MOST_BYTES {
            return Err(E2bError::invalid(
                "a message is past the limit of 16 MiB. Send it in parts.",
            ));
        }
        Ok(true)
    }
}

fn framed(
    messages: BoxStream<'static, Result<Value, E2bError>>,
    keepalive: Value,
    quiet: Duration,
) -> Response {
    let frames = stream::unfold(Some((messages, keepalive)), move |state| async move {
        let (mut messages, keepalive) = state?;
        let (flags, message) = match tokio::time::timeout(quiet, messages.next()).await {
            Err(_) => (0, keepalive.clone()),
            Ok(Some(Ok(message))) => (0, message),
            Ok(Some(Err(error))) => (LAST_FRAME, json!({ "error": error.for_rpc() })),
            Ok(None) => (LAST_FRAME, json!({})),
        };
        let text = message.to_string();
        let frame = [&[flags][..], &(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
        Some((Ok::<_, Infallible>(frame), (flags == 0).then_some((messages, keepalive))))
    });
    ([(CONTENT_TYPE, STREAM)], Body::from_stream(frames)).into_response()
}

/// It comes as HTTP Basic, with no password.
fn user(headers: &HeaderMap) -> String {
    let encoded = text(headers, "authorization").strip_prefix("Basic ").unwrap_or_default();
    let pair = BASE64_STANDARD.decode(encoded).unwrap_or_else(|_| encoded.into());
    String::from_utf8_lossy(&pair).split(':').next().unwrap_or_default().to_owned()
}
