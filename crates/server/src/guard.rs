//! What every request passes through: an id, the checks of names, authentication, and the logs.

use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::header::{self, AUTHORIZATION, ORIGIN};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use skillpen_moderation::unnamed_reporter;
use skillpen_policy::{Ability, Error, ErrorKind, Principal, Via};
use skillpen_store::{Role, Token};
use tracing::Instrument;

use crate::app::App;
use crate::operations::RESOURCE_METADATA;
use crate::origin::text;
use crate::replicas::Hops;
use crate::reply::Refusal;
use crate::{answers, console, federation};

pub(crate) const REQUEST_ID: &str = "x-request-id";
const USER: &str = "skillpen-user";
const REPORTS: &str = "/api/v1/reports";
const NOTICES: &str = "/api/v1/notices";

pub(crate) async fn guard(State(app): State<App>, mut request: Request, next: Next) -> Response {
    let (began, id) = (Instant::now(), request_id(request.headers()));
    let route =
        request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str).to_owned();
    let (method, path, headers) =
        (request.method().clone(), request.uri().path().to_owned(), request.headers().clone());
    let via = if route.starts_with("/mcp") { Via::Mcp } else { Via::Rest };
    let mut who = Principal { request_id: Some(id.clone()), ..Principal::anonymous(via) };

    let is_framed =
        request.uri().query().is_some_and(|query| query.split('&').any(|it| it == "view=true"));
    let has_only_cookies =
        headers.contains_key(header::COOKIE) && !headers.contains_key(AUTHORIZATION);
    // The replica that took it first has checked the host and origin, and may answer to other names.
    let is_passed_on = request.extensions().get::<Hops>().is_some();
    let admitted = match if is_passed_on { Ok(()) } else { app.names.check(&headers) } {
        Ok(()) if method == Method::OPTIONS || route.starts_with(RESOURCE_METADATA) => Ok(()),
        Ok(()) if console::is_open(&route) || federation::is_open(&route) => Ok(()),
        Ok(()) if via == Via::Rest && has_only_cookies => {
            Box::pin(admit_browser(&app, &method, (&route, &path), &headers, &mut who)).await
        }
        Ok(()) => admit(&app, &headers, &mut who).await,
        refused => refused,
    };
    // A banned caller can still read why, and appeal.
    let admitted = admitted.and_then(|()| match route.starts_with(NOTICES) {
        true => Ok(()),
        false => app.policy.check_standing(&who, Ability::Read),
    });
    let mut response = match admitted {
        Err(error) => Refusal::from(error).into_response(),
        Ok(()) if method == Method::OPTIONS => StatusCode::NO_CONTENT.into_response(),
        Ok(()) => {
            request.extensions_mut().insert(who.clone());
            let handling = async {
                if !method.is_safe() && method != Method::DELETE && !console::is_open(&route) {
                    app.policy.check_audit_share(&who)?;
                }
                let permit = app.policy.quotas.requests.try_take(&who.id, 1).ok_or_else(|| {
                    Error::busy(
                        "you have too many requests under way",
                        "Try again when some have ended.",
                    )
                })?;
                let response =
                    next.run(request).instrument(tracing::info_span!("request", id)).await;
                if method == Method::DELETE && response.status().is_success() {
                    app.policy.note_deletion(&who.id);
                }
                answers::account_for(&app, (&who.id, permit), &method, response).await
            };
            handling.await.unwrap_or_else(|error| Refusal::from(error).into_response())
        }
    };

    let mut refusal = response.extensions_mut().remove::<Refusal>();
    if path.starts_with(REPORTS) && who.role != Role::Anonymous {
        // A refusal's message may name the skill, or quote the report.
        refusal
            .iter_mut()
            .filter(|it| it.error.kind != ErrorKind::Internal)
            .for_each(|it| it.error.message.clear());
        who = unnamed_reporter(via);
    }
    if let Some(Refusal { error }) = refusal {
        if error.kind == ErrorKind::Internal {
            tracing::error!(request_id = id, %error, "a request failed");
        }
        app.policy.refused(&who, "request", &format!("{method} {path}"), json!({}), error);
    }
    if is_framed {
        crate::reply::show_in_frame(response.headers_mut());
    }
    finish(&app, &headers, &id, &mut response);
    // A client chooses its request's id, and may put its user's name in it.
    let (status, id) = (response.status().as_u16(), who.request_id.unwrap_or_default());
    app.metrics.count(&method, &route, status, began.elapsed());
    tracing::info!(request_id = id, %method, path, status, principal = who.id, ms = began.elapsed().as_millis() as u64, "request");
    response
}

async fn admit_browser(
    app: &App,
    method: &Method,
    route_and_path: (&str, &str),
    headers: &HeaderMap,
    who: &mut Principal,
) -> Result<(), Error> {
    let sign_in = match console::session::admit(app, headers).await? {
        None => console::downloads::admit(app, method, route_and_path, headers).await?,
        found => found,
    };
    let Some(sign_in) = sign_in else {
        return admit(app, headers, who).await;
    };
    *who = Principal { request_id: who.request_id.take(), ..sign_in.who };
    Ok(())
}

/// Leaves in `who` as much as is known, for the record of a refusal.
pub(crate) async fn admit(
    app: &App,
    headers: &HeaderMap,
    who: &mut Principal,
) -> Result<(), Error> {
    if headers.contains_key(AUTHORIZATION) {
        let bearer = text(headers, AUTHORIZATION.as_str())
            .trim()
            .split_once(' ')
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let (_, token) = bearer.ok_or_else(|| {
            Error::new(
                ErrorKind::Unauthenticated,
                "the Authorization header holds no bearer token",
                "Send `Authorization: Bearer TOKEN`.",
            )
        })?;
        let found = match (&app.oidc, token.trim()) {
            (Some(oidc), token) if !token.starts_with(Token::PREFIX) => {
                Box::pin(oidc.authenticate(token, who.via)).await?
            }
            (_, token) => app.policy.authenticate(token, who.via).await?,
        };
        app.policy.refresh_standings().await?;
        *who = Principal { request_id: who.request_id.take(), ..found };
    } else {
        app.policy.require(who, Ability::Read)?;
    }
    match headers.get_all(USER).iter().count() {
        0 => {}
        1 => *who = who.clone().on_behalf_of(text(headers, USER))?,
        _ => return Err(Error::invalid("Skillpen-User is given twice", "Send it once.")),
    }
    Ok(())
}

pub(crate) fn request_id(headers: &HeaderMap) -> String {
    let given = text(headers, REQUEST_ID);
    let is_plain = (1..=64).contains(&given.len())
        && given.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    if is_plain { given.to_owned() } else { uuid::Uuid::now_v7().to_string() }
}

fn finish(app: &App, headers: &HeaderMap, id: &str, response: &mut Response) {
    let is_unauthorized = response.status() == StatusCode::UNAUTHORIZED;
    let mut set = |name: &'static str, value: &str| {
        if let Ok(value) = HeaderValue::from_str(value) {
            response.headers_mut().entry(name).or_insert(value);
        }
    };
    set(REQUEST_ID, id);
    set("x-content-type-options", "nosniff");
    set("cache-control", "no-store");
    if is_unauthorized {
        let metadata = app.oidc.as_ref().map(|_| {
            format!(", resource_metadata=\"{}{RESOURCE_METADATA}\"", app.names.base_url(headers))
        });
        let metadata = metadata.unwrap_or_default();
        set("www-authenticate", &format!("Bearer realm=\"skillpen\"{metadata}"));
    }
    let origin = text(headers, ORIGIN.as_str());
    if app.names.is_listed(origin) {
        set("access-control-allow-origin", origin);
        set("access-control-allow-methods", "GET, POST, PUT, PATCH, DELETE");
        set("access-control-allow-headers", text(headers, "access-control-request-headers"));
        set(
            "access-control-expose-headers",
            "mcp-session-id, www-authenticate, retry-after, x-request-id",
        );
        set("vary", "origin");
    }
}
