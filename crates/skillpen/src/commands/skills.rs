use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use serde_json::json;
use skillpen_catalogue::{FileDifference, SkillDetails, SkillInfo, SkillQuery};
use skillpen_policy::{Error, Principal, quoted};
use skillpen_service::Service;
use skillpen_skill::format_size;

use super::{check, grant};
use crate::context::Context;
use crate::output;

#[derive(Args)]
pub struct List {
    /// Words to search for
    query: Vec<String>,
    /// Also list archived and blocked skills, your hidden ones, and users' personal ones
    #[arg(long)]
    all: bool,
}

#[derive(Args)]
pub struct Show {
    /// NAME[@REVISION]
    skill: String,
    /// Show what changed up to the latest or the given revision, since the published one or FROM
    #[arg(long, value_name = "FROM", num_args = 0..=1, require_equals = true)]
    diff: Option<Option<String>>,
}

#[derive(Args)]
pub struct Export {
    /// NAME[@REVISION]
    skill: String,
    /// The file to write, or - for stdout [default: NAME.zip]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn list(context: &Context, arguments: &List) -> Result<ExitCode, Error> {
    const MATCHES: usize = 20;
    let words = Some(arguments.query.join(" ")).filter(|words| !words.is_empty());
    let limit = Some(if words.is_some() { MATCHES } else { 1000 });
    let query = SkillQuery { limit, query: words, all: arguments.all, ..SkillQuery::default() };
    let skills = context.as_operator(async |service, who| match query.query {
        Some(_) => Ok(service.catalogue.list_skills(who, &query).await?.skills),
        None => all_pages(service, who, query).await,
    })?;
    let table = output::table(["NAME", "SCOPE", "REVISION", "DESCRIPTION"], skills.iter().map(row));
    Ok(context.show(&json!({ "skills": skills }), table))
}

pub fn show(context: &Context, arguments: &Show) -> Result<ExitCode, Error> {
    context.as_operator(async |service, who| {
        let Some(from) = &arguments.diff else {
            let details = service.catalogue.show(who, &arguments.skill, None).await?;
            return Ok(context.show(&details, describe(&details)));
        };
        let changes = service.catalogue.diff(who, &arguments.skill, from.as_deref(), None).await?;
        let lines = |FileDifference { path, change, diff }: &FileDifference| {
            let text = diff.clone().unwrap_or_else(|| format!("{change} {path}"));
            text.lines().map(|line| line.replace('\t', "    ")).collect::<Vec<_>>()
        };
        Ok(context.show(&json!({ "changes": changes }), changes.iter().flat_map(lines)))
    })
}

pub fn export(context: &Context, arguments: &Export) -> Result<ExitCode, Error> {
    let (name, zip) = context.as_operator(async |service, who| {
        service.catalogue.export(who, &arguments.skill, None).await
    })?;
    let path = match &arguments.output {
        Some(folder) if folder.is_dir() => folder.join(&name),
        given => given.clone().unwrap_or(name.into()),
    };
    let unwritten = |error: io::Error| {
        let shown = path.display();
        match error.kind() {
            io::ErrorKind::AlreadyExists => Error::invalid(
                format!("{shown} already exists"),
                format!(
                    "Name another file with --output, or replace this one with: --output {}",
                    quoted(&path.to_string_lossy())
                ),
            ),
            _ => Error::invalid(
                format!("{shown} cannot be written: {error}"),
                "Name another file with --output.",
            ),
        }
    };
    if path.as_os_str() == "-" {
        if context.json || io::stdout().is_terminal() {
            return Err(Error::invalid(
                "a zip cannot go to a terminal or into JSON",
                "Name a file with --output.",
            ));
        }
        return io::stdout().write_all(&zip).map(|()| ExitCode::SUCCESS).map_err(unwritten);
    }
    // Only a file that the user named is replaced.
    let file = if arguments.output.as_ref() == Some(&path) {
        std::fs::File::create(&path)
    } else {
        std::fs::File::create_new(&path)
    };
    file.and_then(|mut file| file.write_all(&zip)).map_err(unwritten)?;
    let document = json!({ "path": path.to_string_lossy(), "size": zip.len() });
    let line = format!("Wrote {} ({}).", path.display(), format_size(zip.len() as u64));
    Ok(context.show(&document, [line]))
}

pub(super) async fn all_pages(
    service: &Service,
    who: &Principal,
    mut query: SkillQuery,
) -> Result<Vec<SkillInfo>, Error> {
    let mut skills = Vec::new();
    loop {
        let page = service.catalogue.list_skills(who, &query).await?;
        skills.extend(page.skills);
        query.cursor = page.next_cursor;
        if query.cursor.is_none() {
            return Ok(skills);
        }
    }
}

pub(super) fn short(digest: &str) -> &str {
    digest.trim_start_matches("sha256:").get(..12).unwrap_or(digest)
}

fn row(skill: &SkillInfo) -> [String; 4] {
    let mut description: String =
        skill.description.split_whitespace().collect::<Vec<_>>().join(" ");
    if let Some((cut, _)) = description.char_indices().nth(70) {
        description.replace_range(cut.., "…");
    }
    let revision = format!("{}{}", short(&skill.revision_id), marks(skill));
    [skill.name.clone(), scope(skill), revision, description]
}

fn scope(skill: &SkillInfo) -> String {
    let owner = skill.owner.as_ref().map(|owner| format!(" ({owner})"));
    format!("{}{}", skill.scope, owner.unwrap_or_default())
}

fn marks(skill: &SkillInfo) -> String {
    let marks = [
        (!skill.published, " unpublished"),
        (skill.archived, " archived"),
        (skill.blocked, " blocked"),
        (skill.hidden, " hidden"),
    ];
    marks.into_iter().filter_map(|(applies, mark)| applies.then_some(mark)).collect()
}

fn describe(details: &SkillDetails) -> Vec<String> {
    let info = &details.info;
    let mut lines = vec![format!("{}  {}{}", info.name, scope(info), marks(info))];
    lines.extend(info.description.lines().map(str::to_owned));
    let mut section = |title: &str, body: Vec<String>| {
        if !body.is_empty() {
            lines.extend([String::new(), title.to_owned()]);
            let indent =
                |line: String| if line.starts_with("  ") { line } else { format!("  {line}") };
            lines.extend(body.into_iter().map(indent));
        }
    };
    let source = details.source.iter().map(|source| {
        let text = |value: &serde_json::Value| value.as_str().unwrap_or_default().to_owned();
        let place = match (source["git"]["url"].as_str(), source["commit"].as_str()) {
            (Some(url), Some(commit)) => format!("{url} at {}", short(commit)),
            _ if source["download"].is_object() => text(&source["download"]["url"]),
            _ => text(&source["path"]),
        };
        match source["entry"]["name"].as_str() {
            Some(entry) => format!("the entry {entry} of the list in {place}"),
            None => place,
        }
    });
    section("Source", source.collect());
    let files = details
        .files
        .iter()
        .map(|file| format!("{:<12} {} ({})", file.kind, file.path, format_size(file.size as u64)));
    section("Files", files.collect());
    section("Findings", details.findings.iter().flat_map(check::finding).collect());
    section("Scripts", details.scripts.iter().flat_map(check::script).collect());
    section("Grant", details.grant.iter().flat_map(grant::describe).collect());
    let revisions = details.revisions.iter().map(|revision| {
        let published = if revision.published { "  published" } else { "" };
        let blocked = revision.blocked.as_ref().map(|reason| format!("  blocked: {reason}"));
        let blocked = blocked.unwrap_or_default();
        format!(
            "{}  {}  {:.0}  {}{published}{blocked}",
            revision.number,
            short(&revision.revision_id),
            revision.created_at,
            revision.created_by
        )
    });
    section("Revisions", revisions.collect());
    lines
}
