//! Health, metrics, and the metadata by which MCP clients find the issuer.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::IntoResponse;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use serde::Serialize;
use serde_json::{Value, json};
use skillpen_policy::{Ability, Error};
use skillpen_service::Service;
use utoipa::ToSchema;

use crate::App;
use crate::extract::Who;
use crate::reply::Reply;

pub(crate) const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";

pub(crate) struct Operations {
    registry: Registry,
    requests: Family<[(&'static str, String); 3], Counter>,
    seconds: Histogram,
}

impl Operations {
    pub fn new(service: &Service) -> Self {
        let (requests, seconds) =
            (Family::default(), Histogram::new(exponential_buckets(0.001, 2.0, 18)));
        let mut registry = Registry::with_prefix("skillpen");
        registry.register("http_requests", "Requests that were answered", requests.clone());
        registry.register("http_request_seconds", "Time until the answer began", seconds.clone());
        service.register_metrics(&mut registry);
        Self { registry, requests, seconds }
    }

    pub fn count(&self, method: &Method, route: &str, status: u16, duration: Duration) {
        // A caller can make methods up, and each label value costs memory.
        let method = ["GET", "POST", "PUT", "DELETE"]
            .into_iter()
            .find(|known| method == known)
            .unwrap_or("other");
        self.requests
            .get_or_create(&[
                ("method", method.into()),
                ("route", route.into()),
                ("status", status.to_string()),
            ])
            .inc();
        self.seconds.observe(duration.as_secs_f64());
    }
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Health {
    /// `ok`, or else what is wrong.
    status: &'static str,
}

/// Whether the process answers
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, body = Health)))]
pub(crate) async fn health() -> Json<Health> {
    Json(Health { status: "ok" })
}

/// Whether the server should be sent work
#[utoipa::path(get, path = "/readyz", security(()), responses((status = 200, body = Health), (status = 503, body = Health)))]
pub(crate) async fn readiness(State(app): State<App>) -> impl IntoResponse {
    let (code, status) = match app.policy.ping().await {
        _ if app.service.is_draining() => (StatusCode::SERVICE_UNAVAILABLE, "draining"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "the store does not answer"),
        Ok(()) if !app.servers.unready_servers().is_empty() => {
            (StatusCode::SERVICE_UNAVAILABLE, "a required MCP server has not started")
        }
        Ok(()) => (StatusCode::OK, "ok"),
    };
    (code, Json(Health { status }))
}

/// Metrics for Prometheus. They take an admin's token, which may have the read scope
#[utoipa::path(get, path = "/metrics", responses((status = 200, body = String, content_type = "application/openmetrics-text")))]
pub(crate) async fn metrics(State(app): State<App>, Who(mut who): Who) -> Reply<impl IntoResponse> {
    who.scopes.clear();
    app.policy.require(&who, Ability::Administer)?;
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &app.operations.registry)
        .map_err(Error::internal)?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

/// RFC 9728. The resource's own path follows the well-known one.
pub(crate) async fn resource_metadata(
    State(app): State<App>,
    uri: Uri,
    headers: HeaderMap,
) -> Reply<Json<Value>> {
    let oidc = app.oidc.as_ref().ok_or_else(|| {
        Error::not_found(
            "this server has no OIDC issuer",
            "Send a token that `skillpen token create` made.",
        )
    })?;
    let resource = format!(
        "{}{}",
        app.names.base_url(&headers),
        uri.path().trim_start_matches(RESOURCE_METADATA)
    );
    Ok(Json(
        json!({ "resource": resource, "resource_name": "skillpen", "authorization_servers": [oidc.settings.issuer], "bearer_methods_supported": ["header"] }),
    ))
}
