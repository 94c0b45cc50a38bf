//! Links, images and frames can send no header, so their address has a ticket in place of the key:
//! `/ticket/TICKET/api/v1/…`. It is in the path so that a framed page's relative addresses keep it.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method};
use serde::Deserialize;
use serde_json::{Value, json};
use skillpen_policy::{Error, SignIn};
use skillpen_store::Purpose;

use super::session;
use crate::app::App;
use crate::extract::small_json;
use crate::origin::text;
use crate::reply::Reply;

const PREFIX: &str = "/ticket/";
const TICKET: &str = "skillpen-ticket";
/// The longest folder that a ticket names is that of a turn's files.
const MOST_SLASHES: usize = 8;

#[derive(Deserialize)]
struct FolderRequest {
    folder: String,
}

/// What to put before the address of any download below `folder`.
pub(super) async fn prefix(app: &App, sign_in: &SignIn, folder: &str) -> Result<String, Error> {
    let signed = signed_text(sign_in, folder);
    Ok(format!("{PREFIX}{}", app.policy.keys().await?.sign(Purpose::Console, signed.as_bytes())))
}

/// A framed page can give its address away as a referrer, so its ticket opens only the files beside it.
pub(super) async fn folder_ticket(
    State(app): State<App>,
    headers: HeaderMap,
    request: Request,
) -> Reply<Json<Value>> {
    let sign_in = session::required(&app, &headers).await?;
    let FolderRequest { folder } = small_json(&app, request).await?;
    Ok(Json(json!({ "prefix": prefix(&app, &sign_in, &folder).await? })))
}

/// It comes before routing, so no route or log has the ticket in its path.
pub(crate) async fn move_ticket_to_header(mut request: Request) -> Request {
    let parts = request.uri().path_and_query().and_then(|address| {
        let rest = address.as_str().strip_prefix(PREFIX)?;
        let (ticket, address) = rest.split_at(rest.find("/api/")?);
        Some((HeaderValue::from_str(ticket).ok()?, address.parse().ok()?))
    });
    if let Some((ticket, address)) = parts {
        request.headers_mut().insert(TICKET, ticket);
        *request.uri_mut() = address;
    }
    request
}

/// Whose cookie it is, if the request is for a download and has a ticket of that sign-in.
pub(crate) async fn admit(
    app: &App,
    method: &Method,
    (route, path): (&str, &str),
    headers: &HeaderMap,
) -> Result<Option<SignIn>, Error> {
    let is_download = method.is_safe()
        && (route.contains("/files/") || route.ends_with("/export") || route == "/api/v1/audit");
    let Some(secret) = session::cookie(app, headers).value(headers).filter(|_| is_download) else {
        return Ok(None);
    };
    let (keys, ticket) = (app.policy.keys().await?, text(headers, TICKET));
    Ok(app.policy.signed_in(secret).await?.filter(|sign_in| {
        path.match_indices('/').take(MOST_SLASHES).any(|(end, _)| {
            keys.verify(Purpose::Console, signed_text(sign_in, &path[..=end]).as_bytes(), ticket)
        })
    }))
}

fn signed_text(sign_in: &SignIn, folder: &str) -> String {
    format!("downloads {} {folder}", sign_in.id)
}
