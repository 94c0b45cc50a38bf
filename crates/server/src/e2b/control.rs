//! The control plane, in both generations of its routes.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Query, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use skillpen_policy::{Ability, Error, ErrorKind, Principal, Via};
use skillpen_runs::e2b::{NetworkRules, NewSandbox, Record, unsupported};

use super::describe;
use super::error::{Answer, E2bError};
use crate::app::App;
use crate::origin::text;

const MOST_BYTES: usize = 256 << 10;
const PAGE: usize = 100;

/// A body, from which each field is taken as it is understood.
struct Fields(Map<String, Value>);

pub(super) async fn serve(app: &App, request: Request) -> Answer {
    let (app, (parts, body)) = (app.clone(), request.into_parts());
    // In a task, so that a caller who leaves breaks off no install and no pause.
    let serving = tokio::spawn(async move {
        let request_id = Some(crate::guard::request_id(&parts.headers));
        let mut who = Principal { request_id, ..Principal::anonymous(Via::E2b) };
        let answer = async {
            admit(&app, &parts.headers, &mut who).await?;
            let body = axum::body::to_bytes(body, MOST_BYTES).await.map_err(|error| {
                Error::invalid(format!("the body cannot be read: {error}"), "Send at most 256 KiB.")
            })?;
            dispatch(&app, &who, &parts, Fields::parse(&body)?).await
        };
        let (answer, target) = (answer.await, format!("{} {}", parts.method, parts.uri.path()));
        answer.map_err(|error| app.policy.refused(&who, "request", &target, json!({}), error))
    });
    serving.await.map_err(Error::internal)?.map_err(E2bError::from)
}

pub(super) async fn admit(
    app: &App,
    headers: &HeaderMap,
    who: &mut Principal,
) -> Result<(), Error> {
    let mut headers = headers.clone();
    if let Ok(bearer) = format!("Bearer {}", text(&headers, "x-api-key")).parse()
        && headers.contains_key("x-api-key")
    {
        headers.insert("authorization", bearer);
    }
    // Some wrappers of the SDKs insist on E2B's own prefix.
    if let Ok(bare) = text(&headers, "authorization").replacen("Bearer e2b_", "Bearer ", 1).parse()
        && headers.contains_key("authorization")
    {
        headers.insert("authorization", bare);
    }
    crate::guard::admit(app, &headers, who).await?;
    app.policy.require(who, Ability::E2b)
}

async fn dispatch(
    app: &App,
    who: &Principal,
    parts: &Parts,
    mut body: Fields,
) -> Result<Response, Error> {
    let (e2b, path) = (&app.runs.e2b, parts.uri.path());
    let (is_second, route) = path.strip_prefix("/v2").map_or((false, path), |route| (true, route));
    let segments: Vec<_> = route.split('/').skip(1).collect();
    match (parts.method.as_str(), &segments[..]) {
        ("POST", ["sandboxes"]) => {
            let created = e2b.create_sandbox(who, new_sandbox(body, &parts.headers)?).await?;
            return Ok((StatusCode::CREATED, Json(describe::handle(&created))).into_response());
        }
        ("GET", ["sandboxes"]) => return list(app, who, parts, is_second).await,
        ("GET", ["sandboxes", id]) if *id != "metrics" => {
            return Ok(Json(describe::detail(app, &*e2b.sandbox(who, id)?)).into_response());
        }
        ("POST", ["sandboxes", id, verb @ ("connect" | "resume")]) => {
            let (timeout, memory) = (body.take("timeout")?, body.take("memory")?);
            body.finish()?;
            let resumed = e2b.connect_sandbox(who, id, timeout, memory != Some(false)).await?;
            let status =
                if resumed || *verb == "resume" { StatusCode::CREATED } else { StatusCode::OK };
            return Ok((status, Json(describe::handle(&*e2b.sandbox(who, id)?))).into_response());
        }
        ("DELETE", ["sandboxes", id]) => e2b.kill_sandbox(who, id).await?,
        ("POST", ["sandboxes", id, "timeout"]) => {
            let seconds = body.require("timeout")?;
            body.finish()?;
            e2b.set_sandbox_timeout(who, id, seconds).await?;
        }
        ("POST", ["sandboxes", id, "pause"]) => {
            // A sandbox that does not answer is never paused, so this always holds.
            body.take::<bool>("requireHealthyGuest")?;
            let memory = body.take("memory")?;
            body.finish()?;
            e2b.pause_sandbox(who, id, memory != Some(false)).await?;
        }
        ("PUT", ["sandboxes", id, "network"]) => {
            let allow_internet = body.take("allow_internet_access")?;
            e2b.set_sandbox_network(who, id, rules(body, allow_internet)?).await?;
        }
        ("PUT", ["sandboxes", id, "paused-retention"]) => {
            let seconds = body.take("pausedRetentionSeconds")?;
            body.finish()?;
            e2b.set_sandbox_retention(who, id, seconds).await?;
        }
        (method, _) => return Err(unsupported(&format!("{method} {path}"))),
    }
    Ok(StatusCode::NO_CONTENT.into_response())
}

fn new_sandbox(mut body: Fields, headers: &HeaderMap) -> Result<NewSandbox, Error> {
    // Every sandbox is secure, and its ports are reached on loopback.
    if body.take("secure")? == Some(false) {
        return Err(unsupported("`secure: false`"));
    }
    let mut network = Fields(body.take("network")?.unwrap_or_default());
    if network.take("exposeLocalhostPorts")? == Some(false) {
        return Err(unsupported("`exposeLocalhostPorts: false`"));
    }
    if body.0.get("mcp").is_some_and(|mcp| !mcp.is_null()) {
        return Err(unsupported("`mcp`"));
    }
    let mut auto_resume = Fields(body.take("autoResume")?.unwrap_or_default());
    let asked = NewSandbox {
        template: body.require("templateID")?,
        timeout_seconds: body.take("timeout")?,
        metadata: body.take("metadata")?.unwrap_or_default(),
        env: body.take("envVars")?.unwrap_or_default(),
        is_public: network.take("allowPublicTraffic")? == Some(true),
        network: rules(network, body.take("allow_internet_access")?)?,
        cpus: body.take("cpuCount")?,
        memory_bytes: body.take::<u32>("memoryMB")?.map(|megabytes| u64::from(megabytes) << 20),
        auto_pause: body.take("autoPause")? == Some(true),
        auto_pause_keeps_processes: body.take("autoPauseMemory")? != Some(false),
        auto_resume: auto_resume.take("enabled")? == Some(true),
        retention_seconds: body.take("pausedRetentionSeconds")?,
        idempotency_key: Some(text(headers, "idempotency-key").to_owned())
            .filter(|key| !key.is_empty()),
    };
    auto_resume.finish().and(body.finish()).map(|()| asked)
}

fn rules(mut fields: Fields, allow_internet: Option<bool>) -> Result<NetworkRules, Error> {
    let allow = fields.take("allowOut")?.unwrap_or_default();
    let deny = fields.take("denyOut")?.unwrap_or_default();
    fields.finish().map(|()| NetworkRules { allow_internet, allow, deny })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Filter {
    metadata: Option<String>,
    state: Option<String>,
    template: Option<String>,
    started_after: Option<Timestamp>,
    order: Option<SortOrder>,
    limit: Option<std::num::NonZeroUsize>,
    next_token: Option<String>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum SortOrder {
    Asc,
    Desc,
}

/// The first generation gives all that are running, in one page.
async fn list(
    app: &App,
    who: &Principal,
    parts: &Parts,
    is_paged: bool,
) -> Result<Response, Error> {
    let Query::<Filter>(filter) =
        Query::try_from_uri(&parts.uri).map_err(|error| unreadable("the query", error))?;
    let decode =
        |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let metadata = decode(filter.metadata.as_deref().unwrap_or_default());
    let metadata: BTreeMap<_, _> =
        url::form_urlencoded::parse(metadata.as_bytes()).into_owned().collect();
    let states =
        filter.state.as_deref().unwrap_or(if is_paged { "running,paused" } else { "running" });
    let place = |record: &Record| format!("{:020}{}", record.started_at.as_nanosecond(), record.id);
    let is_ascending = filter.order == Some(SortOrder::Asc);

    let elsewhere = app.other_inventories(who).await?;
    let elsewhere = elsewhere.into_iter().flat_map(|it| it.sandboxes).collect();
    let mut records = app.runs.e2b.list(who, elsewhere).await?;
    records.retain(|record| {
        states.split(',').any(|state| state == describe::state(record))
            && metadata.iter().all(|(key, value)| record.metadata.get(key) == Some(value))
            && filter.template.as_ref().is_none_or(|template| *template == record.template)
            && filter.started_after.is_none_or(|time| record.started_at >= time)
            && filter.next_token.as_ref().is_none_or(|last| {
                if is_ascending { place(record) > *last } else { place(record) < *last }
            })
    });
    if !is_ascending {
        records.reverse();
    }
    let most = if is_paged {
        filter.limit.map_or(PAGE, |limit| limit.get().min(PAGE))
    } else {
        usize::MAX
    };
    let next = (records.len() > most).then(|| [("x-next-token", place(&records[most - 1]))]);
    let page: Vec<_> =
        records.iter().take(most).map(|record| describe::listed(app, record)).collect();
    Ok((next, Json(page)).into_response())
}

impl Fields {
    fn parse(body: &[u8]) -> Result<Self, Error> {
        let body = if body.is_empty() { b"{}" } else { body };
        serde_json::from_slice(body).map(Self).map_err(|error| unreadable("the body", error))
    }

    fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, Error> {
        serde_json::from_value(self.0.remove(name).unwrap_or_default())
            .map_err(|error| unreadable(name, error))
    }

    fn require<T: DeserializeOwned>(&mut self, name: &str) -> Result<T, Error> {
        self.take(name)?.ok_or_else(|| unreadable(name, "it is missing"))
    }

    /// Refuses whatever is left, unless it asks for nothing.
    fn finish(self) -> Result<(), Error> {
        let nothing = [Value::Null, json!([]), json!({}), json!("")];
        let asked = self.0.iter().find(|(_, value)| !nothing.contains(value));
        asked.map_or(Ok(()), |(name, _)| Err(unsupported(&format!("`{name}`"))))
    }
}

fn unreadable(what: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::InvalidRequest,
        format!("{what} cannot be read: {cause}"),
        "Use an E2B SDK.",
    )
}
