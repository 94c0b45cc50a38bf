//! Whether sandboxes hold, and how runs have gone.

use axum::Json;
use serde::Deserialize;
use skillpen_policy::Activity;
use skillpen_runner::SelfTest;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::App;
use crate::extract::{Caller, Query};
use crate::reply::Reply;

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(show_self_test, repeat_self_test))
        .routes(routes!(show_activity))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Span {
    /// 1 by default, and at most 30.
    days: Option<u32>,
}

/// What held when the driver in force was last tested, as `doctor` reports it
#[utoipa::path(get, path = "/api/v1/self-test", responses((status = 200, body = SelfTest)))]
async fn show_self_test(Caller(app, who): Caller) -> Reply<Json<SelfTest>> {
    Ok(Json(app.runner.self_test(&who, false).await?))
}

/// Test the driver again
#[utoipa::path(post, path = "/api/v1/self-test", responses((status = 200, body = SelfTest)))]
async fn repeat_self_test(Caller(app, who): Caller) -> Reply<Json<SelfTest>> {
    Ok(Json(app.runner.self_test(&who, true).await?))
}

/// Runs, failures and latency over time
#[utoipa::path(get, path = "/api/v1/activity", params(Span), responses((status = 200, body = Activity)))]
async fn show_activity(
    Caller(app, who): Caller,
    Query(span): Query<Span>,
) -> Reply<Json<Activity>> {
    Ok(Json(app.policy.activity(&who, span.days.unwrap_or(1)).await?))
}
