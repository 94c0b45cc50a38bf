//! The routes, and the OpenAPI document that is made from them.

mod admin;
mod conversations;
mod executions;
mod moderation;
mod overview;
mod revisions;
mod servers;
mod sessions;
mod skills;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{any, get};
use axum::{Router, middleware};
use serde_json::{Value, json};
use skillpen_policy::Error;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::App;
use crate::operations::{self, RESOURCE_METADATA};
use crate::reply::Refusal;
use crate::{commit, console, federation, guard, mcp, routing, sites};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "skillpen",
        description = "Stores Agent Skills, and runs their scripts in sandboxes."
    ),
    components(schemas(Refusal))
)]
struct Api;

fn open() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(operations::health)).routes(routes!(operations::readiness))
}

fn guarded() -> OpenApiRouter<App> {
    OpenApiRouter::with_openapi(Api::openapi())
        .routes(routes!(operations::metrics))
        .merge(skills::routes())
        .merge(revisions::routes())
        .merge(executions::routes())
        .merge(sessions::routes())
        .merge(servers::routes())
        .merge(conversations::routes())
        .merge(admin::routes())
        .merge(overview::routes())
        .merge(moderation::routes())
        .routes(routes!(sites::list_sites))
}

pub(crate) fn router(app: &App) -> Router {
    let routes = Router::from(guarded())
        .route(
            "/api/v1/openapi.json",
            get(async || ([(CONTENT_TYPE, "application/json")], openapi_document())),
        )
        .route(RESOURCE_METADATA, get(operations::resource_metadata))
        .route(&format!("{RESOURCE_METADATA}/{{*resource}}"), get(operations::resource_metadata))
        .route("/mcp", any(mcp::endpoint))
        .route("/mcp/", any(mcp::endpoint))
        .route("/mcp/{server}", any(mcp::server_endpoint))
        .route("/mcp/{server}/", any(mcp::server_endpoint))
        .merge(console::routes())
        .merge(federation::routes())
        .fallback(async |request: Request| no_route(&request))
        .method_not_allowed_fallback(async |request: Request| {
            (StatusCode::METHOD_NOT_ALLOWED, no_route(&request))
        });
    let guard = middleware::from_fn_with_state(app.clone(), guard::guard);
    let routes = match app.replicas {
        Some(_) => routes.layer(middleware::from_fn_with_state(app.clone(), routing::route_main)),
        None => routes,
    };
    let guarded = routes
        .layer(guard)
        .layer(middleware::from_fn_with_state(app.policy.clone(), commit::commit_audit));
    let routes: Router = guarded.merge(open()).with_state(app.clone());
    // A router's own layers run after it has chosen the route.
    Router::new()
        .fallback_service(routes)
        .layer(middleware::map_request(console::downloads::move_ticket_to_header))
}

fn no_route(request: &Request) -> Refusal {
    let message = format!("there is no route {} {}", request.method(), request.uri().path());
    Error::not_found(message, "/api/v1/openapi.json lists the routes, and MCP is at /mcp.").into()
}

pub fn openapi_document() -> String {
    let mut document = json!(guarded().merge(open()).into_openapi());
    document["components"]["securitySchemes"] =
        json!({ "token": { "type": "http", "scheme": "bearer" } });
    document["security"] = json!([{ "token": [] }]);
    let refusal = json!({ "$ref": "#/components/schemas/Refusal" });
    let mut paths = serde_json::Map::new();
    for (path, mut item) in document["paths"].as_object().cloned().unwrap_or_default() {
        for operation in item.as_object_mut().into_iter().flat_map(|item| item.values_mut()) {
            let default = &mut operation["responses"]["default"];
            let schema = &mut default["content"]["application/json"]["schema"];
            *schema = if schema.is_null() {
                refusal.clone()
            } else {
                json!({ "oneOf": [schema, refusal] })
            };
            default["description"] = "A refusal".into();
        }
        // The router's mark for a parameter that may hold slashes.
        paths.insert(path.replace("{*", "{"), item);
    }
    document["paths"] = paths.into();
    open_flattened_schemas(&mut document);
    document.to_string()
}

/// A part of an `allOf` that allows no other fields would refuse those of the other parts.
fn open_flattened_schemas(document: &mut Value) {
    let schemas = document["components"]["schemas"].as_object().cloned().unwrap_or_default();
    let parts = schemas.values().filter_map(|schema| schema["allOf"].as_array()).flatten();
    for pointer in parts.filter_map(|part| part["$ref"].as_str()?.strip_prefix('#')) {
        if let Some(Value::Object(part)) = document.pointer_mut(pointer) {
            part.retain(|key, value| key != "additionalProperties" || *value != false);
        }
    }
}
