//! The E2B API, on the sandboxes' listener. One address serves the control plane, every
//! sandbox's envd, and every sandbox's ports. No cookie counts for anything here.

mod control;
mod describe;
mod error;
mod files;
mod filesystem;
mod ports;
mod process;
mod rpc;

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::HOST;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use skillpen_policy::{Error, ErrorKind, Principal, Via};
use skillpen_runs::e2b::{
    E2bInstance, E2bSandbox, HOME, INTERPRETER_PORT, not_found, same_secret, unsupported,
};
use skillpen_service::Subject;

use self::error::{Answer, E2bError};
use crate::app::App;
use crate::origin::text;

const ENVD_PORT: u16 = 49983;
const SANDBOX_ID: &str = "e2b-sandbox-id";
const SANDBOX_PORT: &str = "e2b-sandbox-port";
const ACCESS_TOKEN: &str = "x-access-token";
const TRAFFIC_TOKEN: &str = "e2b-traffic-access-token";

pub(crate) fn router(app: &App) -> Router {
    Router::new().fallback(route).with_state(app.clone())
}

async fn route(State(app): State<App>, mut request: Request) -> Response {
    // The SDKs add their paths to a URL as it is, even if it ends in a slash.
    let target = request.uri().path_and_query().map(|target| target.as_str());
    if let Some(Ok(plain)) =
        target.filter(|target| target.starts_with("//")).map(|target| target[1..].parse())
    {
        *request.uri_mut() = plain;
    }
    let (began, method, path) =
        (Instant::now(), request.method().clone(), request.uri().path().to_owned());
    let (id, port) = address(request.headers()).unzip();
    let is_rpc = port == Some(ENVD_PORT) && rpc::is_call(&path);
    let (plane, answer) = match (id.as_deref(), port) {
        (Some(id), Some(port)) if port != ENVD_PORT => {
            ("e2b/port", port_of(&app, id, port, request).await)
        }
        (None, _) if path != "/files" => ("e2b/control", control::serve(&app, request).await),
        (id, _) => ("e2b/envd", envd(&app, id, request).await),
    };
    let mut response = answer.unwrap_or_else(|error| error.reply(is_rpc));
    if plane != "e2b/port" {
        let headers = response.headers_mut();
        headers.insert("x-content-type-options", HeaderValue::from_static("nosniff"));
        headers.insert("cache-control", HeaderValue::from_static("no-store"));
    }
    let status = response.status().as_u16();
    app.metrics.count(&method, plane, status, began.elapsed());
    tracing::info!(%method, path, status, sandbox = id, port, ms = began.elapsed().as_millis() as u64, "request");
    response
}

/// For finding its replica. Only a request that would take a lease is authenticated here.
pub(crate) async fn subject_of(
    app: &App,
    parts: &Parts,
    who: &mut Principal,
) -> Result<Option<Subject>, Error> {
    if let Some((id, _)) = address(&parts.headers) {
        return Ok(Some(Subject::Sandbox(id)));
    }
    let (key, path) = (text(&parts.headers, "idempotency-key"), parts.uri.path());
    let segments: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | "v2")).collect();
    Ok(match segments[..] {
        ["sandboxes", id, ..] => Some(Subject::Sandbox(id.to_owned())),
        ["sandboxes"] if parts.method == Method::POST && !key.is_empty() => {
            let is_admitted = control::admit(app, &parts.headers, who).await.is_ok();
            is_admitted.then(|| Subject::Creation(key.to_owned()))
        }
        ["files"] => {
            let Ok(query) = files::FileQuery::of(&parts.method, &parts.uri) else {
                return Ok(None);
            };
            let token = text(&parts.headers, ACCESS_TOKEN);
            let is_its = |own: &str| same_secret(token, own) || query.is_signed_for(own);
            app.runs.e2b.sandbox_by_token(is_its).await?.map(Subject::Sandbox)
        }
        _ => None,
    })
}

pub(crate) fn refusal(error: Error) -> Response {
    E2bError::from(error).reply(false)
}

/// The sandbox and the port, from the SDKs' headers or else from `<port>-<id>.<domain>`.
fn address(headers: &HeaderMap) -> Option<(String, u16)> {
    if headers.contains_key(SANDBOX_ID) {
        let port = text(headers, SANDBOX_PORT).parse().unwrap_or(ENVD_PORT);
        return Some((text(headers, SANDBOX_ID).to_owned(), port));
    }
    let (port, id) = text(headers, HOST.as_str()).split_once('.')?.0.split_once('-')?;
    let is_id = id.len() >= 20 && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
    Some((id.to_ascii_lowercase(), port.parse().ok()?)).filter(|_| is_id)
}

async fn envd(app: &App, id: Option<&str>, request: Request) -> Answer {
    let path = request.uri().path().to_owned();
    let token = text(request.headers(), ACCESS_TOKEN).to_owned();
    let query = (path == "/files")
        .then(|| files::FileQuery::of(request.method(), request.uri()))
        .transpose()?;
    let admits = |sandbox: &E2bSandbox| {
        same_secret(&token, &sandbox.access_token)
            || query.as_ref().is_some_and(|it| it.is_signed_for(&sandbox.access_token))
    };
    let instance = enter(app, id, admits).await?;
    let serving = async {
        match (request.method(), query) {
            (_, Some(query)) => files::serve(&instance, query, request).await,
            (&Method::GET, _) if path == "/health" => match instance.inside().status("/").await {
                Ok(_) => Ok(StatusCode::NO_CONTENT.into_response()),
                Err(_) => Err(gone(not_found(&instance.id))),
            },
            (&Method::POST, _) if rpc::is_call(&path) => rpc::serve(app, &instance, request).await,
            _ => Err(unsupported(&format!("{path} in a sandbox")).into()),
        }
    };
    instance.closed.run_until_cancelled(serving).await.unwrap_or_else(|| Err(E2bError::ended()))
}

async fn port_of(app: &App, id: &str, port: u16, request: Request) -> Answer {
    let [access, traffic] =
        [ACCESS_TOKEN, TRAFFIC_TOKEN].map(|name| text(request.headers(), name).to_owned());
    let admits = |sandbox: &E2bSandbox| {
        same_secret(&traffic, &sandbox.traffic_token)
            || same_secret(&access, &sandbox.access_token)
            || port != INTERPRETER_PORT && sandbox.record().is_public
    };
    let instance = enter(app, Some(id), admits).await?;
    let serving = ports::serve(&instance, port, request);
    instance.closed.run_until_cancelled(serving).await.unwrap_or_else(|| Err(E2bError::ended()))
}

async fn enter(
    app: &App,
    id: Option<&str>,
    admits: impl Fn(&E2bSandbox) -> bool,
) -> Result<Arc<E2bInstance>, E2bError> {
    app.runs.e2b.enter_sandbox(id, admits).await.map_err(|error| match error.kind {
        ErrorKind::NotFound => gone(error),
        _ => {
            let who = Principal::anonymous(Via::E2b);
            let id = id.unwrap_or_default();
            app.policy.refused(&who, "sandbox.enter", id, json!({}), error).into()
        }
    })
}

fn gone(error: Error) -> E2bError {
    E2bError::new(StatusCode::BAD_GATEWAY, E2bError::from(error).message)
}

fn check_user(user: &str) -> Result<(), Error> {
    match user {
        "" | "user" => Ok(()),
        _ => Err(unsupported(&format!("the user `{user}`; a sandbox's only user is `user`"))),
    }
}

/// From the home folder, and without `.` and `..`, as envd resolves a path.
fn absolute(path: &str) -> String {
    let path = path.strip_prefix("~/").unwrap_or(if path == "~" { "" } else { path });
    let start = if path.starts_with('/') { "" } else { HOME };
    let mut parts = Vec::new();
    for part in start.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    format!("/{}", parts.join("/"))
}
