//! Signing in at the OIDC issuer, by the authorization code flow with PKCE.

use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::header::{CONTENT_TYPE, SET_COOKIE};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use skillpen_policy::{Ability, Error, ErrorKind, Principal, SIGN_IN_SPAN, Via};
use url::{Url, form_urlencoded};

use super::session;
use crate::app::App;
use crate::cookies::Cookie;
use crate::extract::{Caller, Query};
use crate::oidc::{Oidc, endpoint_in};

pub(super) const CALLBACK: &str = "/console/oidc/callback";
const TIME_TO_SIGN_IN: Duration = Duration::from_secs(900);
const FAILURE_SHOWN_FOR: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
pub(super) struct CallbackQuery {
    code: Option<String>,
    state: Option<String>,
    error: Option<String>,
    error_description: Option<String>,
}

/// One browser's attempt. Its cookie holds the seed, from which the rest follows.
struct Attempt<'a> {
    oidc: &'a Oidc,
    client_id: &'a str,
    redirect_uri: String,
    seed: &'a str,
}

pub(super) async fn redirect_to_issuer(Caller(app, who): Caller, headers: HeaderMap) -> Response {
    let seed = uuid::Uuid::new_v4().simple().to_string();
    match async { Attempt::new(&app, &headers, &seed)?.authorization_url().await }.await {
        Ok(url) => {
            let cookie = attempt_cookie(&app, &headers).set(&seed, TIME_TO_SIGN_IN);
            ([(SET_COOKIE, cookie)], Redirect::to(url.as_str())).into_response()
        }
        Err(error) => fail(&app, &headers, &who, error),
    }
}

pub(super) async fn callback(
    Caller(app, anonymous): Caller,
    headers: HeaderMap,
    Query(outcome): Query<CallbackQuery>,
) -> Response {
    let cookie = attempt_cookie(&app, &headers);
    let signing_in = async {
        let attempt = Attempt::new(&app, &headers, cookie.value(&headers).unwrap_or_default())?;
        let claims = attempt.claims(outcome).await?;
        let who = Principal {
            request_id: anonymous.request_id.clone(),
            ..attempt.oidc.principal_of_id_token(&claims, Via::Console)?
        };
        app.policy.require(&who, Ability::Read)?;
        let label = ["email", "preferred_username", "name", "sub"]
            .into_iter()
            .find_map(|claim| claims[claim].as_str());
        let secret = app.policy.sign_in(&who, label.unwrap_or_default(), None).await?;
        session::key_of(&app, secret.expose_secret()).await.map(|key| (secret, key))
    };
    match signing_in.await {
        Ok((secret, key)) => {
            let signed_in =
                session::cookie(&app, &headers).set(secret.expose_secret(), SIGN_IN_SPAN);
            let cookies = [(SET_COOKIE, signed_in), (SET_COOKIE, cookie.set("", Duration::ZERO))];
            // A browser sends a fragment to no server.
            (AppendHeaders(cookies), Redirect::to(&format!("/#key={key}"))).into_response()
        }
        Err(error) => fail(&app, &headers, &anonymous, error),
    }
}

/// Why this browser's last attempt failed. In a link, anyone could choose the words.
pub(super) fn failure(app: &App, headers: &HeaderMap) -> Option<Value> {
    let encoded = failure_cookie(app, headers).value(headers)?;
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()
}

fn fail(app: &App, headers: &HeaderMap, who: &Principal, error: Error) -> Response {
    let error = app.policy.refused(who, "console.sign-in", "", json!({}), error);
    let shown = json!({ "message": error.message.chars().take(400).collect::<String>(), "hint": error.hint });
    let cookie = failure_cookie(app, headers)
        .set(&BASE64_URL_SAFE_NO_PAD.encode(shown.to_string()), FAILURE_SHOWN_FOR);
    ([(SET_COOKIE, cookie)], Redirect::to("/console/welcome")).into_response()
}

/// Lax, since the browser comes back from the issuer's site.
fn attempt_cookie(app: &App, headers: &HeaderMap) -> Cookie {
    Cookie::of_console(&app.names, headers, "attempt", "Lax")
}

fn failure_cookie(app: &App, headers: &HeaderMap) -> Cookie {
    Cookie::of_console(&app.names, headers, "failure", "Strict")
}

impl<'a> Attempt<'a> {
    fn new(app: &'a App, headers: &HeaderMap, seed: &'a str) -> Result<Self, Error> {
        let client =
            app.oidc.as_ref().and_then(|oidc| Some((oidc, oidc.settings.client_id.as_deref()?)));
        let (oidc, client_id) = client.ok_or_else(|| {
            Error::invalid(
                "this server has no OIDC sign-in",
                "The operator can set oidc.client_id.",
            )
        })?;
        Ok(Self { oidc, client_id, redirect_uri: app.names.base_url(headers) + CALLBACK, seed })
    }

    fn secret(&self, purpose: &str) -> String {
        digest(&format!("{purpose} {}", self.seed))
    }

    async fn authorization_url(&self) -> Result<Url, Error> {
        let metadata = self.oidc.metadata().await.map_err(refused)?;
        let parameters = [
            ("response_type", "code"),
            ("client_id", self.client_id),
            ("redirect_uri", &self.redirect_uri),
            ("scope", &self.oidc.settings.scopes.join(" ")),
            ("state", &self.secret("state")),
            ("nonce", &self.secret("nonce")),
            ("code_challenge", &digest(&self.secret("verifier"))),
            ("code_challenge_method", "S256"),
        ];
        let endpoint = endpoint_in(&metadata, "authorization_endpoint").map_err(refused)?;
        Url::parse_with_params(endpoint, parameters).map_err(refused)
    }

    async fn claims(&self, outcome: CallbackQuery) -> Result<Value, Error> {
        if self.seed.is_empty() || outcome.state != Some(self.secret("state")) {
            return Err(refused("it did not begin in this browser, or took too long"));
        }
        let code = outcome.code.ok_or_else(|| {
            refused(outcome.error_description.or(outcome.error).unwrap_or_default())
        })?;
        let metadata = self.oidc.metadata().await.map_err(refused)?;
        let tokens = self.exchange(&metadata, &code).await.map_err(refused)?;
        let id_token = tokens["id_token"].as_str().ok_or_else(|| {
            refused(format!(
                "the issuer answered {} {}",
                tokens["error"], tokens["error_description"]
            ))
        })?;
        let mut claims = self.oidc.verify(id_token, self.client_id).await?;
        if claims["nonce"] != self.secret("nonce") {
            return Err(refused("the ID token is for another attempt"));
        }
        // Some issuers keep groups and names out of the ID token.
        if let (None, Ok(url), Some(token)) = (
            self.oidc.teams_in(&claims),
            endpoint_in(&metadata, "userinfo_endpoint"),
            tokens["access_token"].as_str(),
        ) && let Ok(Value::Object(more)) =
            crate::oidc::json_of(self.oidc.client.get(url).bearer_auth(token)).await
            && more.get("sub") == Some(&claims["sub"])
        {
            more.into_iter().for_each(|(name, value)| claims[name] = value);
        }
        Ok(claims)
    }

    async fn exchange(&self, metadata: &Value, code: &str) -> Result<Value, axum::BoxError> {
        let mut request = self.oidc.client.post(endpoint_in(metadata, "token_endpoint")?);
        let verifier = self.secret("verifier");
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &self.redirect_uri),
            ("code_verifier", &verifier),
        ];
        let methods = metadata["token_endpoint_auth_methods_supported"].as_array();
        let takes_basic = methods.is_none_or(|all| all.contains(&json!("client_secret_basic")));
        let encode =
            |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
        match self.oidc.client_secret.as_ref().map(ExposeSecret::expose_secret) {
            Some(secret) if takes_basic => {
                request = request.basic_auth(encode(self.client_id), Some(encode(secret)))
            }
            Some(secret) => form.extend([("client_id", self.client_id), ("client_secret", secret)]),
            None => form.push(("client_id", self.client_id)),
        }
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let answer = request.body(body).send().await?;
        Ok(serde_json::from_slice(&answer.bytes().await?)?)
    }
}

fn digest(text: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(text))
}

fn refused(why: impl ToString) -> Error {
    Error::new(
        ErrorKind::Unauthenticated,
        format!("the sign-in failed: {}", why.to_string()),
        "Try again, or ask the operator to check the [oidc] settings.",
    )
}
