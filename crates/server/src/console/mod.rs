//! The console's routes: its page and files, signing in, and the little that REST does not give.

pub(crate) mod downloads;
mod oidc;
pub(crate) mod session;

use axum::extract::{Request, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use skillpen_catalogue::SkillText;
use skillpen_chat::tools::media_type;
use skillpen_console::Piece;
use skillpen_policy::Error;

use crate::app::App;
use crate::extract::{Caller, Path, Query, small_json};
use crate::reply::Reply;

pub(crate) fn routes() -> Router<App> {
    Router::new()
        .route("/", get(page))
        .route("/console", get(page))
        .route("/console/", get(page))
        .route("/console/{*page}", get(page))
        .route("/console/assets/{version}/{*path}", get(asset))
        .route("/console/sign-in", get(session::show).post(session::begin).delete(session::end))
        .route("/console/oidc", get(oidc::redirect_to_issuer))
        .route(oidc::CALLBACK, get(oidc::callback))
        .route("/console/api/markdown", post(markdown))
        .route("/console/api/skills/{skill}/text", get(skill_text))
        .route("/console/api/sessions/{session}/previews", get(previews))
        .route("/console/api/folder-tickets", post(downloads::folder_ticket))
        .route("/console/api/tickets", post(ticket))
        .route("/console/api/sites/{site}/tickets", post(site_ticket))
}

/// Whether a route is for callers who have not signed in too.
pub(crate) fn is_open(route: &str) -> bool {
    route == "/" || route.starts_with("/console") && !route.starts_with("/console/api/")
}

#[derive(Deserialize)]
struct SkillFile {
    path: String,
    revision: Option<String>,
}

#[derive(Deserialize)]
struct TicketRequest {
    sandbox: String,
    port: u16,
}

#[derive(Deserialize)]
struct SiteTicketRequest {
    /// Where the frame was, if it is being loaded again.
    path: Option<String>,
}

async fn page(State(app): State<App>) -> Response {
    // With 'self', a skill's file could be loaded as a script from the route that downloads it.
    let nonce = uuid::Uuid::new_v4().simple().to_string();
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src 'self'; \
         connect-src 'self'; frame-src 'self' {}; form-action 'none'; base-uri 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
        app.previews.origin_of("*")
    );
    let headers = [
        (CONTENT_TYPE, "text/html; charset=utf-8"),
        (CONTENT_SECURITY_POLICY, &policy),
        (REFERRER_POLICY, "same-origin"),
    ];
    (headers, [("cross-origin-opener-policy", "same-origin")], skillpen_console::shell(&nonce))
        .into_response()
}

async fn asset(Path((version, path)): Path<(String, String)>) -> Response {
    let headers =
        [(CONTENT_TYPE, media_type(&path)), (CACHE_CONTROL, "max-age=31536000, immutable")];
    skillpen_console::asset(&version, &path)
        .map(|content| (headers, content))
        .ok_or(StatusCode::NOT_FOUND)
        .into_response()
}

async fn markdown(State(app): State<App>, request: Request) -> Reply<Json<Vec<Vec<Piece>>>> {
    let texts: Vec<String> = small_json(&app, request).await?;
    let parsing = tokio::task::spawn_blocking(move || {
        texts.iter().map(|text| skillpen_console::markdown(text)).collect()
    });
    Ok(Json(parsing.await.map_err(Error::internal)?))
}

async fn skill_text(
    Caller(app, who): Caller,
    Path(skill): Path<String>,
    Query(file): Query<SkillFile>,
) -> Reply<Json<SkillText>> {
    Ok(Json(app.catalogue.skill_text(&who, &skill, file.revision.as_deref(), &file.path).await?))
}

async fn previews(Caller(app, who): Caller, Path(session): Path<String>) -> Reply<Json<Value>> {
    Ok(Json(json!({ "previews": app.runs.sessions.previews(&who, &session).await? })))
}

async fn ticket(
    State(app): State<App>,
    headers: HeaderMap,
    request: Request,
) -> Reply<Json<Value>> {
    let sign_in = session::required(&app, &headers).await?;
    let TicketRequest { sandbox, port } = small_json(&app, request).await?;
    app.runs.sessions.open_preview(&sign_in.who, &sandbox, port).await?;
    let (label, console) = (format!("{port}-{sandbox}"), app.names.base_url(&headers));
    let url = app.previews.ticket_url(&app.policy, &label, sign_in.id, &console, "/").await?;
    Ok(Json(json!({ "url": url })))
}

async fn site_ticket(
    State(app): State<App>,
    Path(site): Path<String>,
    headers: HeaderMap,
    request: Request,
) -> Reply<Json<Value>> {
    let sign_in = session::required(&app, &headers).await?;
    let SiteTicketRequest { path } = small_json(&app, request).await?;
    let (label, start) = app.sites.open(&app.policy, &sign_in.who, &site).await?;
    let (console, path) = (app.names.base_url(&headers), path.unwrap_or(start));
    Ok(Json(
        json!({ "url": app.previews.ticket_url(&app.policy, &label, sign_in.id, &console, &path).await? }),
    ))
}
