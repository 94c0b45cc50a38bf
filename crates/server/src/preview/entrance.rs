//! The way into a preview: a ticket that works once, exchanged for a cookie.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::http::HeaderMap;
use axum::http::header::{CACHE_CONTROL, REFERRER_POLICY, SET_COOKIE};
use axum::response::{IntoResponse, Redirect, Response};
use skillpen_policy::{Error, ErrorKind, SIGN_IN_SPAN};
use skillpen_store::Purpose;
use url::Url;

use crate::cookies::Cookie;
use crate::listen::Listener;
use crate::{App, Settings};

pub(super) const ENTRANCE: &str = "/.skillpen/enter";
const TICKET_SPAN: Duration = Duration::from_secs(60);

pub(crate) struct Previews {
    scheme: String,
    /// With its port.
    domain: String,
    /// By the label and the ticket.
    tickets: Mutex<HashMap<(String, String), (Instant, Pass)>>,
}

/// What the cookie says, under our signature.
pub(super) struct Pass {
    pub sign_in: String,
    /// The origin that may frame the preview.
    pub console: String,
}

impl Previews {
    pub fn new(settings: &Settings, listener: &Listener) -> Result<Self, Error> {
        let (own_scheme, own_port) = (listener.scheme(), listener.address().port());
        let url =
            match settings.preview_domain.as_deref().map(|domain| domain.replacen("*.", "", 1)) {
                None => format!("{own_scheme}://localhost:{own_port}"),
                Some(url) if url.contains("://") => url,
                Some(domain) => {
                    match settings.public_url.as_deref().and_then(|url| url.split_once("://")) {
                        Some((scheme, _)) => format!("{scheme}://{domain}"),
                        None if domain.contains(':') => format!("{own_scheme}://{domain}"),
                        None => format!("{own_scheme}://{domain}:{own_port}"),
                    }
                }
            };
        // Browsers keep a frame's cookie only from a secure origin, which any name under localhost is.
        let is_usable = |url: &Url| {
            url.domain().is_some_and(|name| {
                url.scheme() == "https"
                    || url.scheme() == "http" && name.rsplit('.').next() == Some("localhost")
            })
        };
        let url = Url::parse(&url).ok().filter(is_usable).ok_or_else(|| {
            Error::invalid(
                format!("server.preview_domain: previews cannot be served under {url}"),
                "Give a domain that is reached by https, as in previews.example.com.",
            )
        })?;
        Ok(Self {
            scheme: url.scheme().to_owned(),
            domain: url[url::Position::BeforeHost..url::Position::AfterPort].to_owned(),
            tickets: Mutex::default(),
        })
    }

    pub fn origin_of(&self, label: &str) -> String {
        format!("{}://{label}.{}", self.scheme, self.domain)
    }

    /// A URL that lets one browser in, once.
    pub fn entrance(&self, label: &str, sign_in: String, console_url: &str) -> String {
        let console = Url::parse(console_url)
            .map(|url| url.origin().ascii_serialization())
            .unwrap_or_default();
        let (ticket, mut tickets) = (uuid::Uuid::new_v4().simple().to_string(), self.tickets());
        tickets.retain(|_, (made, _)| made.elapsed() < TICKET_SPAN);
        tickets.insert(
            (label.to_owned(), ticket.clone()),
            (Instant::now(), Pass { sign_in, console }),
        );
        format!("{}{ENTRANCE}?{ticket}", self.origin_of(label))
    }

    fn tickets(&self) -> MutexGuard<'_, HashMap<(String, String), (Instant, Pass)>> {
        self.tickets.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) async fn enter(app: &App, label: &str, ticket: &str) -> Result<Response, Error> {
    let ticket = app.previews.tickets().remove(&(label.to_owned(), ticket.to_owned()));
    let (_, pass) = ticket.filter(|(made, _)| made.elapsed() < TICKET_SPAN).ok_or_else(shut)?;
    let signature = app.policy.keys().await?.sign(Purpose::Console, pass.claim(label).as_bytes());
    let cookie = Cookie::of_preview()
        .set(&format!("{signature}|{}|{}", pass.sign_in, pass.console), SIGN_IN_SPAN);
    Ok((
        [
            (SET_COOKIE, cookie.as_str()),
            (CACHE_CONTROL, "no-store"),
            (REFERRER_POLICY, "no-referrer"),
        ],
        Redirect::to("/"),
    )
        .into_response())
}

impl Pass {
    pub async fn shown(app: &App, label: &str, asked: &HeaderMap) -> Result<Self, Error> {
        let parts = Cookie::of_preview().value(asked).unwrap_or_default().split('|');
        let [signature, sign_in, console] = parts.collect::<Vec<_>>()[..] else {
            return Err(shut());
        };
        let pass = Self { sign_in: sign_in.to_owned(), console: console.to_owned() };
        let is_signed = app.policy.keys().await?.verify(
            Purpose::Console,
            pass.claim(label).as_bytes(),
            signature,
        );
        is_signed.then_some(pass).ok_or_else(shut)
    }

    fn claim(&self, label: &str) -> String {
        format!("preview {label} {} {}", self.sign_in, self.console)
    }
}

pub(super) fn shut() -> Error {
    Error::new(
        ErrorKind::Unauthenticated,
        "a preview is shown only to its owner",
        "Open it from the console, in a browser that keeps partitioned cookies.",
    )
}
