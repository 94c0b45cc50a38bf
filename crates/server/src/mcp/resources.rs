//! Skills' files as `skill://` resources, with the skills extension, and the files that runs wrote.

use std::collections::BTreeMap;
use std::io::Read;

use percent_encoding::{percent_decode_str, utf8_percent_encode};
use serde_json::{Value, json};
use skillpen_catalogue::{FileInfo, SkillInfo, SkillPage, SkillQuery};
use skillpen_chat::tools::{EXECUTION_FILES, Tools, media_type, resource_contents};
use skillpen_policy::Error;

use crate::reply::IN_SEGMENT;

pub(super) const SCHEME: &str = "skill://";
const SKILL_FILE: &str = "SKILL.md";

pub(super) async fn skill_page(
    tools: &Tools,
    cursor: Option<String>,
    limit: usize,
) -> Result<SkillPage, Error> {
    let query = SkillQuery { cursor, limit: Some(limit), ..SkillQuery::default() };
    tools.catalogue.list_skills(&tools.who, &query).await
}

pub(super) fn paged(key: &str, items: Vec<Value>, cursor: Option<String>) -> Value {
    let next = cursor.map(|cursor| ("nextCursor", Value::from(cursor)));
    [(key, items.into())].into_iter().chain(next).collect()
}

pub(super) async fn list(tools: &Tools, cursor: Option<String>) -> Result<Value, Error> {
    let page = skill_page(tools, cursor, 200).await?;
    let resources = page.skills.iter().map(|skill| json!({ "uri": uri(skill, SKILL_FILE), "name": skill.declared_name, "description": skill.description, "mimeType": "text/markdown" }));
    Ok(paged("resources", resources.collect(), page.next_cursor))
}

pub(super) fn templates() -> Value {
    json!({ "resourceTemplates": [{ "uriTemplate": format!("{EXECUTION_FILES}{{id}}/files/{{+path}}"), "name": "A file that a run wrote" }] })
}

pub(super) async fn list_skills(tools: &Tools, cursor: Option<String>) -> Result<Value, Error> {
    let page = skill_page(tools, cursor, 50).await?;
    let mut entries = Vec::new();
    for skill in &page.skills {
        // One damaged skill must not hide the others.
        match entry(tools, skill).await {
            Ok(entry) => entries.push(entry),
            Err(error) => {
                tracing::error!(skill = skill.name, %error, "a skill was left out of skills/list")
            }
        }
    }
    Ok(paged("skills", entries, page.next_cursor))
}

pub(super) async fn get_skill(tools: &Tools, uri: &str) -> Result<Value, Error> {
    match locate(tools, uri).await? {
        (skill, path) if path == SKILL_FILE => Ok(json!({ "skill": entry(tools, &skill).await? })),
        _ => Err(unknown(uri)),
    }
}

pub(super) async fn read(tools: &Tools, uri: &str) -> Result<Value, Error> {
    let who = &tools.who;
    let fitting = |size: u64| {
        // Base64 makes it larger by a third.
        let is_small = size / 3 * 4 + 4096 < tools.policy.limits().mcp_message_bytes as u64;
        is_small.then_some(()).ok_or_else(|| {
            Error::too_much(
                "the file is too large for an MCP message",
                "Fetch it over REST, or raise limits.mcp_message.",
            )
        })
    };
    let of_run = uri.strip_prefix(EXECUTION_FILES).and_then(|rest| rest.split_once("/files/"));
    let contents = if let Some((id, path)) = of_run {
        let (path, mut content) = (percent_decode_str(path).decode_utf8_lossy(), Vec::new());
        let (mut file, size) = tools.runs.executions.execution_file(who, id, &path).await?;
        fitting(size)?;
        file.read_to_end(&mut content).map_err(Error::internal)?;
        resource_contents(uri, &path, &content)
    } else {
        let (skill, path) = locate(tools, uri).await?;
        let content = tools.catalogue.usable_file(who, &skill.skill_id, &path).await?;
        fitting(content.len() as u64)?;
        resource_contents(uri, &path, &content)
    };
    Ok(json!({ "contents": [contents] }))
}

pub(super) async fn read_folder(tools: &Tools, folder_uri: &str) -> Result<Value, Error> {
    let (skill, folder) = locate(tools, folder_uri).await?;
    let prefix = if folder.is_empty() { folder } else { folder + "/" };
    let (_, files) = tools.catalogue.outline(&tools.who, &skill.skill_id).await?;
    let children = files.iter().filter_map(|file| {
        let rest = served_path(file).strip_prefix(&prefix)?;
        let (name, media_type) = rest.split_once('/').map_or((rest, media_type(rest)), |(name, _)| (name, "inode/directory"));
        Some((name, json!({ "uri": uri(&skill, &format!("{prefix}{name}")), "name": name, "mimeType": media_type })))
    });
    let children: Vec<_> = children.collect::<BTreeMap<_, _>>().into_values().collect();
    if children.is_empty() {
        Err(unknown(folder_uri))
    } else {
        Ok(json!({ "resources": children }))
    }
}

async fn entry(tools: &Tools, skill: &SkillInfo) -> Result<Value, Error> {
    let (frontmatter, files) = tools.catalogue.outline(&tools.who, &skill.skill_id).await?;
    let resources = files.iter().map(|file| json!({ "uri": uri(skill, served_path(file)), "digest": format!("sha256:{}", file.sha256), "size": file.size }));
    Ok(
        json!({ "uri": uri(skill, SKILL_FILE), "frontmatter": frontmatter, "resources": resources.collect::<Value>() }),
    )
}

/// The extension knows one spelling of the skill's file.
fn served_path(file: &FileInfo) -> &str {
    if file.kind == "instructions" { SKILL_FILE } else { &file.path }
}

/// The last folder must be the declared name. Where the caller's name differs, it goes in front.
fn uri(skill: &SkillInfo, path: &str) -> String {
    let declared = (skill.name != skill.declared_name).then_some(skill.declared_name.as_str());
    let parts = [skill.name.as_str()].into_iter().chain(declared).chain(path.split('/'));
    let parts: Vec<_> = parts.map(|it| utf8_percent_encode(it, IN_SEGMENT).to_string()).collect();
    format!("{SCHEME}{}", parts.join("/"))
}

async fn locate(tools: &Tools, uri: &str) -> Result<(SkillInfo, String), Error> {
    let path = uri.strip_prefix(SCHEME).ok_or_else(|| unknown(uri))?;
    let mut parts = path.split('/').map(|part| percent_decode_str(part).decode_utf8_lossy());
    let name = parts.next().unwrap_or_default();
    let skill = tools.catalogue.skill_info(&tools.who, &name).await?;
    if name != skill.declared_name
        && parts.next().is_none_or(|declared| declared != skill.declared_name)
    {
        return Err(unknown(uri));
    }
    Ok((skill, parts.collect::<Vec<_>>().join("/")))
}

fn unknown(uri: &str) -> Error {
    Error::not_found(
        format!("there is no resource `{uri}`"),
        "skills/list gives every skill's files.",
    )
}
