//! Tokens, secrets and the audit log.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};
use skillpen_service::{Ability, AuditFilter, Error, SecretTerms, TokenRequest, audit_csv};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::App;
use crate::extract::{Path, Query, Who, small_json};
use crate::reply::{Reply, download};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(show_caller))
        .routes(routes!(list_tokens, create_token))
        .routes(routes!(revoke_token))
        .routes(routes!(list_secrets))
        .routes(routes!(set_secret, remove_secret))
        .routes(routes!(read_audit))
        .routes(routes!(verify_audit))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewSecret {
    value: String,
    /// Without any, a script that is granted the secret can read it.
    #[serde(default)]
    hosts: Vec<String>,
    header: Option<String>,
    query: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct AuditPage {
    /// 100 by default, and at most 10000.
    limit: Option<usize>,
    /// `json`, the default, or `csv`.
    format: Option<String>,
}

/// Who the server takes you for
#[utoipa::path(get, path = "/api/v1/me", responses((status = 200, body = Object)))]
async fn show_caller(Who(who): Who) -> Json<Value> {
    Json(
        json!({ "id": who.id, "role": who.role, "teams": who.teams, "scopes": who.scopes, "delegate": who.may_delegate }),
    )
}

/// All tokens, without their values
#[utoipa::path(get, path = "/api/v1/tokens", responses((status = 200, body = Object)))]
async fn list_tokens(State(app): State<App>, Who(who): Who) -> Reply<Json<Value>> {
    Ok(Json(json!({ "tokens": app.service.tokens(&who).await? })))
}

/// Make a token. Its value is in this answer only
#[utoipa::path(post, path = "/api/v1/tokens", request_body = TokenRequest, responses((status = 200, body = Object)))]
async fn create_token(
    State(app): State<App>,
    Who(who): Who,
    request: Request,
) -> Reply<Json<Value>> {
    app.service.require(&who, Ability::Administer)?;
    let (token, text) = app.service.create_token(&who, small_json(&app, request).await?).await?;
    let mut document = json!(token);
    document["token"] = text.expose_secret().into();
    Ok(Json(document))
}

/// Revoke a token
#[utoipa::path(delete, path = "/api/v1/tokens/{name}", params(("name" = String, Path)), responses((status = 204)))]
async fn revoke_token(
    State(app): State<App>,
    Who(who): Who,
    Path(name): Path<String>,
) -> Reply<StatusCode> {
    app.service.revoke_token(&who, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Your secrets, without their values. Admins share the operator's
#[utoipa::path(get, path = "/api/v1/secrets", responses((status = 200, body = Object)))]
async fn list_secrets(State(app): State<App>, Who(who): Who) -> Reply<Json<Value>> {
    Ok(Json(json!({ "secrets": app.service.secrets(&who).await? })))
}

/// Store a secret of yours
#[utoipa::path(put, path = "/api/v1/secrets/{name}", params(("name" = String, Path)), request_body = NewSecret, responses((status = 200, body = Object)))]
async fn set_secret(
    State(app): State<App>,
    Who(who): Who,
    Path(name): Path<String>,
    request: Request,
) -> Reply<Json<Value>> {
    // The parser's own words could quote the value.
    let unread = |error: Error| {
        Error::new(
            error.kind,
            "the body is not a secret",
            r#"Send {"value": "…", "hosts": ["api.example.com"]}."#,
        )
    };
    let NewSecret { value, hosts, header, query } =
        small_json(&app, request).await.map_err(unread)?;
    Ok(Json(json!(
        app.service
            .set_secret(&who, &name, SecretTerms { hosts, header, query }, value.into())
            .await?
    )))
}

/// Delete a secret of yours
#[utoipa::path(delete, path = "/api/v1/secrets/{name}", params(("name" = String, Path)), responses((status = 204)))]
async fn remove_secret(
    State(app): State<App>,
    Who(who): Who,
    Path(name): Path<String>,
) -> Reply<StatusCode> {
    app.service.remove_secret(&who, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Audit records, newest first, or oldest first from `after`
#[utoipa::path(get, path = "/api/v1/audit", responses((status = 200, body = Object)), params(
    AuditPage, ("actor" = Option<String>, Query), ("action" = Option<String>, Query), ("target" = Option<String>, Query), ("outcome" = Option<String>, Query),
    ("since" = Option<String>, Query, format = DateTime), ("until" = Option<String>, Query, format = DateTime), ("after" = Option<i64>, Query), ("before" = Option<i64>, Query)))]
async fn read_audit(
    State(app): State<App>,
    Who(who): Who,
    Query(filter): Query<AuditFilter>,
    Query(page): Query<AuditPage>,
) -> Reply<Response> {
    let records = app.service.audit(&who, &filter, page.limit.unwrap_or(100).min(10_000)).await?;
    match page.format.as_deref() {
        None | Some("json") => Ok(Json(json!({ "records": records })).into_response()),
        Some("csv") => {
            let csv = audit_csv(&records, true);
            Ok(download("audit.csv", csv.len() as u64, csv))
        }
        Some(other) => {
            Err(Error::invalid(format!("`{other}` is not a format"), "Write json or csv.").into())
        }
    }
}

/// Check the audit log's hash chain
#[utoipa::path(get, path = "/api/v1/audit/verify", responses((status = 200, body = Object)))]
async fn verify_audit(State(app): State<App>, Who(who): Who) -> Reply<Json<Value>> {
    Ok(Json(json!(app.service.verify_audit(&who).await?)))
}
