//! Reads the parts of a request, and refuses in our own shape.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Request};
use axum::http::request::Parts;
use bytes::Bytes;
use futures_util::StreamExt;
use hyper::body::Body as _;
use serde::de::DeserializeOwned;
use skillpen_policy::{Error, Principal};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use crate::app::App;
use crate::replicas::Hops;
use crate::reply::{Refusal, Reply};

pub(crate) const SMALL_BODY: u64 = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(600);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);

/// The shared state, and the principal that the guard admitted.
pub(crate) struct Caller(pub App, pub Principal);
pub(crate) struct Path<T>(pub T);
pub(crate) struct Query<T>(pub T);

#[derive(Clone)]
pub(crate) struct Received {
    pub bytes: Bytes,
    /// Its share of the memory for large bodies.
    _permit: Option<Arc<OwnedSemaphorePermit>>,
}

impl FromRequestParts<App> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Reply<Self> {
        let missing = || Error::internal("the request has no principal");
        Ok(Self(app.clone(), parts.extensions.remove().ok_or_else(missing)?))
    }
}

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        let hint = "Percent-encode the path as UTF-8.";
        Ok(Self(path.map_err(|error| Error::invalid(error.body_text(), hint))?.0))
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        let hint = "/api/v1/openapi.json lists the parameters.";
        Ok(Self(query.map_err(|error| Error::invalid(error.body_text(), hint))?.0))
    }
}

/// `setting` is the limit that `most` comes from.
pub(crate) async fn receive(
    app: &App,
    mut request: Request,
    most: u64,
    setting: &str,
) -> Result<Received, Error> {
    if let Some(peeked) = request.extensions_mut().remove() {
        return peeked;
    }
    let permits = &app.large_bodies[request.extensions().get().map_or(0, |Hops(hops)| *hops)];
    let too_large = || {
        Error::past_limit(format!("the request's body is past the limit of {most} bytes"), setting)
    };
    if request.body().size_hint().lower() > most {
        return Err(too_large());
    }
    let broken = |why: &dyn ToString| {
        Error::invalid(
            format!("the request's body did not arrive: {}", why.to_string()),
            "Send it again.",
        )
    };
    let (mut chunks, mut bytes, mut permit) =
        (request.into_body().into_data_stream(), Vec::new(), None);
    let receiving = async {
        while let Some(chunk) =
            timeout(SILENCE_TIMEOUT, chunks.next()).await.map_err(|error| broken(&error))?
        {
            bytes.extend_from_slice(&chunk.map_err(|error| broken(&error))?);
            if bytes.len() as u64 > most {
                return Err(too_large());
            }
            if bytes.len() as u64 > SMALL_BODY && permit.is_none() {
                permit = permits.clone().acquire_owned().await.ok().map(Arc::new);
            }
        }
        Ok(())
    };
    timeout(BODY_TIMEOUT, receiving).await.map_err(|error| broken(&error))??;
    Ok(Received { bytes: bytes.into(), _permit: permit })
}

/// Leaves the body, or why it was refused, for [`receive`].
pub(crate) async fn peek<T: DeserializeOwned>(
    app: &App,
    request: &mut Request,
    most: u64,
    setting: &str,
) -> Option<T> {
    let mut taken = Request::new(std::mem::take(request.body_mut()));
    *taken.extensions_mut() = request.extensions().clone();
    let outcome = receive(app, taken, most, setting).await;
    request.extensions_mut().insert(outcome.clone());
    let received = outcome.ok()?;
    *request.body_mut() = received.bytes.clone().into();
    received.json().ok()
}

pub(crate) async fn small_json<T: DeserializeOwned>(
    app: &App,
    request: Request,
) -> Result<T, Error> {
    let received = receive(app, request, SMALL_BODY, "").await;
    received
        .map_err(|error| Error::new(error.kind, error.message, "Send a small JSON object."))?
        .json()
}

/// `Skillpen-Session`, which outranks a session that the body names.
pub(crate) fn fixed_session(headers: &axum::http::HeaderMap) -> Option<String> {
    const NAME: &str = "skillpen-session";
    headers.contains_key(NAME).then(|| crate::origin::text(headers, NAME).to_owned())
}

/// The most that so many bytes take as base64 in JSON, with the rest of a request around them.
pub(crate) fn encoded(bytes: u64) -> u64 {
    bytes + bytes * 2 / 5 + 4 * SMALL_BODY
}

impl Received {
    /// No body counts as an empty object.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let bytes = self.bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&self.bytes);
        let bytes = if bytes.trim_ascii().is_empty() { b"{}" } else { bytes };
        serde_json::from_slice(bytes).map_err(|error| {
            let message = format!("the body is not the JSON that this route takes: {error}");
            Error::invalid(message, "/api/v1/openapi.json describes it.")
        })
    }
}
