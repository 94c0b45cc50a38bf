//! Adds, lists, shows, grants and prepares skills.

use axum::Json;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use skillpen_catalogue::{
    AddOptions, AddReport, GrantReport, InstallJob, PrepareReport, PrepareRequest, RefusedSkill,
    RemoteSource, ScanReport, SentFiles, SkillDetails, SkillInfo, SkillPage, SkillQuery, Upload,
};
use skillpen_policy::{Ability, Error, Grant, Principal};
use skillpen_runner::{Consent, Unattended};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::revisions::Pinned;
use crate::app::App;
use crate::extract::{Caller, Path, Query, Received, encoded, receive, small_json};
use crate::origin::text;
use crate::reply::Reply;

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_skills, add_skills))
        .routes(routes!(scan_skills))
        .routes(routes!(show_skill, remove_skill))
        .routes(routes!(update_skill))
        .routes(routes!(show_grant, set_grant))
        .routes(routes!(prepare_skill, show_install, cancel_install))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Placement {
    /// `personal`, `team:NAME` or `global`. A user's default is personal. An admin's is global, unless only their personal scope has the name.
    scope: Option<String>,
    /// `true` by default.
    publish: Option<bool>,
    /// With a SKILL.md: the stored skill whose other files it keeps.
    base: Option<String>,
}

/// Either `files` or `git`, which takes any source that has a URL.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SkillSource {
    files: Option<SentFiles>,
    git: Option<RemoteSource>,
    /// The `revision_id`s of a scan. If the source has another by now, nothing is stored.
    scanned: Option<Vec<String>>,
}

#[derive(ToSchema)]
struct GrantChange {
    #[serde(flatten)]
    grant: Grant,
    /// The version that was read. Without it, the grant is replaced whatever has changed since.
    version: Option<u64>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Removal {
    /// Deletes it for good, where the default archives it.
    purge: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Preparation {
    /// Approves the plan, guessed names included. Without it, the answer shows the plan.
    #[serde(default)]
    yes: bool,
    /// In place of `yes`: approves the plan that a script was shown with, unless it has changed.
    plan_id: Option<String>,
    /// All but tests by default.
    #[serde(default)]
    scripts: Vec<String>,
    /// With `false`, the answer is 202 at once, and the install outlasts the connection.
    wait: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct LatestInstall {
    /// Null if you have started none in the last day, or since the server started.
    install: Option<InstallJob>,
}

/// List or search the skills that you may use
#[utoipa::path(get, path = "/api/v1/skills", params(SkillQuery), responses((status = 200, body = SkillPage)))]
async fn list_skills(
    Caller(app, who): Caller,
    Query(query): Query<SkillQuery>,
) -> Reply<Json<SkillPage>> {
    Ok(Json(app.catalogue.list_skills(&who, &query).await?))
}

/// Store the skills of a zip, a SKILL.md, a list of files or a URL
#[utoipa::path(post, path = "/api/v1/skills", params(Placement),
    request_body(content((SkillSource = "application/json"), (String = "text/markdown"), ("application/zip"))),
    responses((status = 200, body = AddReport), (status = "default", body = Rejected<AddReport>)))]
async fn add_skills(
    Caller(app, who): Caller,
    Query(placement): Query<Placement>,
    request: Request,
) -> Reply<Response> {
    let (upload, scanned, _received) = upload(&app, &who, request).await?;
    let upload = match (upload, &placement.base) {
        (Upload::Markdown(text), Some(base)) => {
            app.catalogue.with_instructions(&who, base, text).await?
        }
        (_, Some(_)) => {
            return Err(Error::invalid("`base` goes only with a SKILL.md", "Leave it out.").into());
        }
        (upload, None) => upload,
    };
    let unpublished = placement.publish == Some(false);
    let options = AddOptions { scope: placement.scope, unpublished, scanned };
    let report = app.catalogue.add(&who, upload, options, &Unattended).await?;
    Ok(report_or_refusal(&report, report.skills.is_empty(), &report.refused))
}

/// Check a package without storing it, and get an attestation to run it with
#[utoipa::path(post, path = "/api/v1/skills/scan",
    request_body(content((SkillSource = "application/json"), (String = "text/markdown"), ("application/zip"))),
    responses((status = 200, body = ScanReport), (status = "default", body = Rejected<ScanReport>)))]
async fn scan_skills(Caller(app, who): Caller, request: Request) -> Reply<Response> {
    let (upload, _, _received) = upload(&app, &who, request).await?;
    let report = app.catalogue.scan(&who, upload).await?;
    Ok(report_or_refusal(&report, report.skills.is_empty(), &report.refused))
}

/// One skill, with its files, findings, scripts and revisions
#[utoipa::path(get, path = "/api/v1/skills/{skill}", params(("skill" = String, Path), Pinned), responses((status = 200, body = SkillDetails)))]
async fn show_skill(
    Caller(app, who): Caller,
    Path(skill): Path<String>,
    Query(pinned): Query<Pinned>,
) -> Reply<Json<SkillDetails>> {
    Ok(Json(app.catalogue.show(&who, &skill, pinned.revision.as_deref()).await?))
}

/// Archive a skill, or delete it
#[utoipa::path(delete, path = "/api/v1/skills/{skill}", params(("skill" = String, Path), Removal), responses((status = 200, body = SkillInfo)))]
async fn remove_skill(
    Caller(app, who): Caller,
    Path(skill): Path<String>,
    Query(removal): Query<Removal>,
) -> Reply<Json<SkillInfo>> {
    Ok(Json(if removal.purge == Some(true) {
        app.catalogue.purge(&who, &skill).await?
    } else {
        app.catalogue.archive(&who, &skill).await?
    }))
}

/// Read a skill again from its source
#[utoipa::path(post, path = "/api/v1/skills/{skill}/update", params(("skill" = String, Path), ("publish" = Option<bool>, Query)), responses((status = 200, body = AddReport), (status = "default", body = Rejected<AddReport>)))]
async fn update_skill(
    Caller(app, who): Caller,
    Path(skill): Path<String>,
    Query(placement): Query<Placement>,
) -> Reply<Response> {
    let report =
        app.catalogue.update(&who, &skill, placement.publish != Some(false), &Unattended).await?;
    Ok(report_or_refusal(&report, report.skills.is_empty(), &report.refused))
}

/// A skill's network, variables and limits
#[utoipa::path(get, path = "/api/v1/skills/{skill}/grant", params(("skill" = String, Path)), responses((status = 200, body = GrantReport)))]
async fn show_grant(
    Caller(app, who): Caller,
    Path(skill): Path<String>,
) -> Reply<Json<GrantReport>> {
    Ok(Json(app.catalogue.grant_of(&who, &skill).await?))
}

/// Replace a skill's grant. With the `version` that was read, a change made meanwhile gives 409
#[utoipa::path(put, path = "/api/v1/skills/{skill}/grant", params(("skill" = String, Path)), request_body = GrantChange, responses((status = 200, body = GrantReport)))]
async fn set_grant(
    Caller(app, who): Caller,
    Path(skill): Path<String>,
    request: Request,
) -> Reply<Json<GrantReport>> {
    // What was read may be sent back as it is.
    let mut fields: serde_json::Map<_, _> = small_json(&app, request).await?;
    fields.retain(|key, _| !["in_force", "missing_secrets"].contains(&&**key));
    let version = serde_json::from_value(fields.remove("version").unwrap_or_default());
    let change = version.and_then(|version| {
        Ok(GrantChange { version, grant: serde_json::from_value(fields.into())? })
    });
    let GrantChange { version, grant } = change.map_err(|error| {
        Error::invalid(
            format!("the grant is not valid: {error}"),
            "Correct that value, and save the grant again.",
        )
    })?;
    Ok(Json(app.catalogue.set_grant(&who, &skill, version, |_| grant).await?))
}

/// Install what a skill's scripts need
#[utoipa::path(post, path = "/api/v1/skills/{skill}/prepare", params(("skill" = String, Path)), request_body = Preparation, responses((status = 200, body = PrepareReport), (status = 202, body = InstallJob), (status = "default", body = Rejected<PrepareReport>)))]
async fn prepare_skill(
    Caller(app, who): Caller,
    Path(skill): Path<String>,
    request: Request,
) -> Reply<Response> {
    let Preparation { yes, plan_id, scripts, wait } = small_json(&app, request).await?;
    let consent = if yes { Consent::Given } else { plan_id.map_or(Consent::Ask, Consent::To) };
    let request = PrepareRequest {
        skill: skill.into(),
        scripts,
        grant: Grant::default(),
        consent,
        driver: None,
    };
    if wait == Some(false) {
        let job = app.catalogue.start_install(&who, request).await?;
        return Ok((StatusCode::ACCEPTED, Json(job)).into_response());
    }
    let report = app.catalogue.prepare(&who, request, &Unattended).await?;
    Ok(with_error(&report, report.error()))
}

/// Your latest install for a skill that you did not wait for, with its log
#[utoipa::path(get, path = "/api/v1/skills/{skill}/prepare", params(("skill" = String, Path)), responses((status = 200, body = LatestInstall)))]
async fn show_install(
    Caller(app, who): Caller,
    Path(skill): Path<String>,
) -> Reply<Json<LatestInstall>> {
    Ok(Json(LatestInstall { install: app.catalogue.install_job(&who, &skill).await? }))
}

/// Cancel that install
#[utoipa::path(delete, path = "/api/v1/skills/{skill}/prepare", params(("skill" = String, Path)), responses((status = 204)))]
async fn cancel_install(Caller(app, who): Caller, Path(skill): Path<String>) -> Reply<StatusCode> {
    app.catalogue.cancel_install(&who, &skill).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn upload(
    app: &App,
    who: &Principal,
    request: Request,
) -> Result<(Upload, Option<Vec<String>>, Received), Error> {
    app.policy.require(who, Ability::Upload)?;
    let content_type = text(request.headers(), "content-type");
    let media_type = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    let most = encoded(app.policy.limits().package.total_bytes);
    let mut received = receive(app, request, most, "skill_size").await?;
    let mut scanned = None;
    let upload = match media_type.as_str() {
        "application/zip" | "application/x-zip-compressed" | "application/octet-stream" => {
            Upload::Zip(received.bytes.clone())
        }
        "text/markdown" | "text/x-markdown" | "text/plain" => {
            Upload::Markdown(received.bytes.clone())
        }
        "application/json" => {
            let source: SkillSource = received.take_json(app, who).await?;
            scanned = source.scanned;
            match (source.files, source.git) {
                (Some(files), None) => Upload::Files(files.into_list()),
                (None, Some(git)) => Upload::Remote(git),
                _ => {
                    return Err(Error::invalid(
                        "the body must have `files` or `git`",
                        "Send one of the two.",
                    ));
                }
            }
        }
        _ => {
            return Err(Error::invalid(
                format!("a skill cannot be sent as `{media_type}`"),
                "Set Content-Type to application/zip, text/markdown or application/json.",
            ));
        }
    };
    Ok((upload, scanned, received))
}

/// A source of which nothing could be taken is a refusal, with the report beside it.
fn report_or_refusal(
    report: &impl Serialize,
    is_empty: bool,
    refused: &[RefusedSkill],
) -> Response {
    with_error(report, refused.first().filter(|_| is_empty).map(RefusedSkill::error))
}

/// A refusal that comes with the report.
#[derive(Serialize, ToSchema)]
struct Rejected<T> {
    #[serde(flatten)]
    report: T,
    error: Error,
}

fn with_error(report: &impl Serialize, error: Option<Error>) -> Response {
    match error {
        Some(error) => {
            (crate::reply::status_of(error.kind), Json(Rejected { report, error })).into_response()
        }
        None => Json(report).into_response(),
    }
}
