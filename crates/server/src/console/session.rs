//! Signing in with a token, signing out, and the checks on a request of the console.
//!
//! A browser sends the cookie to every port of the host, so it counts only with the sign-in's key.
//! The key is given once, and the page keeps it in its origin's storage.

use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::header::SET_COOKIE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};
use skillpen_policy::{Ability, Error, ErrorKind, Principal, SIGN_IN_SPAN, SignIn, Via};
use skillpen_runs::e2b::same_secret;
use skillpen_store::Purpose;

use super::downloads;
use crate::app::App;
use crate::cookies::Cookie;
use crate::extract::{Caller, small_json};
use crate::origin::text;
use crate::reply::Reply;

const ABILITIES: [(&str, Ability); 7] = [
    ("read", Ability::Read),
    ("run", Ability::Run),
    ("upload", Ability::Upload),
    ("install", Ability::Install),
    ("shell", Ability::Shell),
    ("chat", Ability::Chat),
    ("administer", Ability::Administer),
];

#[derive(Deserialize)]
struct Credentials {
    token: String,
}

pub(super) fn cookie(app: &App, headers: &HeaderMap) -> Cookie {
    Cookie::of_console(&app.names, headers, "console", "Strict")
}

/// The key that goes with a cookie's secret.
pub(super) async fn key_of(app: &App, secret: &str) -> Result<String, Error> {
    Ok(app.policy.keys().await?.sign(Purpose::Console, format!("key {secret}").as_bytes()))
}

/// Whose cookie it is, if the request has its key too.
pub(crate) async fn admit(app: &App, headers: &HeaderMap) -> Result<Option<SignIn>, Error> {
    match cookie(app, headers).value(headers) {
        Some(secret) if same_secret(text(headers, "skillpen-key"), &key_of(app, secret).await?) => {
            app.policy.signed_in(secret).await
        }
        _ => Ok(None),
    }
}

/// For a change that a token cannot make.
pub(super) async fn required(app: &App, headers: &HeaderMap) -> Result<SignIn, Error> {
    let missing = || {
        Error::new(ErrorKind::Unauthenticated, "you are not signed in", "Sign in to the console.")
    };
    admit(app, headers).await?.ok_or_else(missing)
}

pub(super) async fn show(Caller(app, anonymous): Caller, headers: HeaderMap) -> Reply<Json<Value>> {
    let sign_in = admit(&app, &headers).await?;
    let who = sign_in.as_ref().map_or(&anonymous, |sign_in| &sign_in.who);
    let abilities = ABILITIES.iter().filter(|(_, ability)| app.policy.may(who, *ability));
    let abilities = abilities
        .map(|(name, _)| *name)
        .chain(app.moderation.is_moderator(who).then_some("moderate"));
    let mut document = json!({
        "signed_in": sign_in.is_some(),
        "id": who.id,
        "role": who.role,
        "teams": who.teams,
        "abilities": abilities.collect::<Vec<_>>(),
        "oidc": app.oidc.as_ref().is_some_and(|oidc| oidc.settings.client_id.is_some()),
        "url": app.names.base_url(&headers),
        "failure": super::oidc::failure(&app, &headers),
    });
    if let Some(sign_in) = &sign_in {
        document["label"] = json!(sign_in.label);
        document["downloads"] = json!(downloads::prefix(&app, sign_in, "/").await?);
        document["sites"] = json!(app.sites.listed_for(&app.policy, who).unwrap_or_default());
        document["notices"] = json!(app.moderation.notices(who).await?);
    }
    Ok(Json(document))
}

pub(super) async fn begin(
    Caller(app, anonymous): Caller,
    headers: HeaderMap,
    request: Request,
) -> Reply<Response> {
    // The parser's own words could quote the token.
    let unread =
        |error: Error| Error::new(error.kind, "the body has no token", r#"Send {"token": "…"}."#);
    let Credentials { token } = small_json(&app, request).await.map_err(unread)?;
    let token = token.trim();
    let who = Principal {
        request_id: anonymous.request_id,
        ..app.policy.authenticate(token, Via::Console).await?
    };
    // A banned user signs in to appeal.
    app.policy
        .check_standing(&who, Ability::Read)
        .map_or(Ok(()), |()| app.policy.require(&who, Ability::Read))?;
    let secret = app.policy.sign_in(&who, who.id.trim_start_matches("token:"), Some(token)).await?;
    let cookie = cookie(&app, &headers).set(secret.expose_secret(), SIGN_IN_SPAN);
    let key = key_of(&app, secret.expose_secret()).await?;
    Ok(([(SET_COOKIE, cookie)], Json(json!({ "key": key }))).into_response())
}

pub(super) async fn end(State(app): State<App>, headers: HeaderMap) -> Reply<Response> {
    if let Some(sign_in) = admit(&app, &headers).await? {
        app.policy.sign_out(&sign_in).await?;
    }
    Ok((StatusCode::NO_CONTENT, [(SET_COOKIE, cookie(&app, &headers).set("", Duration::ZERO))])
        .into_response())
}
