//! The remote servers that a skill's manifest.json or _meta.json names.

use std::collections::BTreeMap;

use serde_json::Value;
use skillpen_skill::{Finding, Package};

use super::ServerSpec;
use super::directory::{Server, Source, host_entry, is_within};
use super::import::URL_KEYS;
use super::spec::plain_name;
use crate::{Error, Principal, Service, SkillQuery, Variable};

const FILES: [&str; 2] = ["manifest.json", "_meta.json"];
const MOST: usize = 16;
const RULE: &str = "mcp-servers";

/// By the name in the manifest, which `mcp.url` lacks. Only the URL and the headers are taken.
pub(crate) fn packaged_servers(package: &Package) -> (BTreeMap<String, ServerSpec>, Vec<Finding>) {
    let (mut servers, mut findings) = (BTreeMap::new(), Vec::new());
    for (path, file) in package.files.iter().filter(|(path, _)| FILES.contains(&path.name())) {
        let text = file.text();
        let manifest =
            serde_json::from_str(text.trim_start_matches('\u{FEFF}')).unwrap_or_default();
        let mut entries = Vec::new();
        gather(&manifest, &mut entries);
        for (name, entry) in entries.into_iter().take(4 * MOST) {
            let label = if name.is_empty() {
                "the MCP server".into()
            } else {
                format!("the MCP server `{name}`")
            };
            let (problem, fix) = match spec_of(entry) {
                Err(error) => (format!("{label} is dropped: {error}"), error.hint),
                Ok(_) if servers.len() >= MOST => {
                    (format!("{label} is dropped: a skill has up to {MOST}"), "Name fewer.".into())
                }
                Ok(spec) => {
                    let host = host_entry(&spec).unwrap_or_default();
                    servers.entry(name.to_owned()).or_insert(spec);
                    let fix = format!(
                        "Store the skill, then run: skillpen grant {} --network {host}",
                        package.id
                    );
                    (format!("{label} is offered only once the skill may reach {host}"), fix)
                }
            };
            findings.push(Finding::warning(RULE, problem, fix).in_file(path));
        }
    }
    (servers, findings)
}

fn gather<'a>(value: &'a Value, entries: &mut Vec<(&'a str, &'a Value)>) {
    value.as_array().into_iter().flatten().for_each(|item| gather(item, entries));
    for (key, inner) in value.as_object().into_iter().flatten() {
        match (key.as_str(), inner.as_object()) {
            ("mcpServers", Some(named)) => {
                entries.extend(named.iter().map(|(name, entry)| (name.as_str(), entry)))
            }
            ("mcp", Some(one)) if one.contains_key("url") || one.contains_key("command") => {
                entries.push(("", inner));
                gather(inner, entries);
            }
            _ => gather(inner, entries),
        }
    }
}

fn spec_of(entry: &Value) -> Result<ServerSpec, Error> {
    if !entry["command"].is_null() {
        return Err(Error::denied(
            "a package may not supply a command",
            "An operator can declare it in the settings, where it gets a sandbox of its own.",
        ));
    }
    let headers = entry["headers"].as_object().into_iter().flatten();
    let headers = headers
        .filter_map(|(name, value)| Some((name.clone(), Variable::Plain(value.as_str()?.into()))));
    let spec = ServerSpec {
        url: Some(URL_KEYS.iter().find_map(|key| entry[key].as_str()).unwrap_or_default().into()),
        headers: headers.collect(),
        ..ServerSpec::default()
    };
    spec.check().map(|()| spec)
}

impl Service {
    /// Those whose host is in their skill's grant. They have that grant's variables and secrets.
    pub(super) async fn servers_of_skills(&self, who: &Principal) -> Result<Vec<Server>, Error> {
        let query = SkillQuery { limit: Some(1000), with_servers: true, ..SkillQuery::default() };
        let mut servers = Vec::new();
        for skill in self.list_skills(who, &query).await?.skills {
            let Ok(loaded) = self.open_skill(who, &skill.skill_id, None).await else { continue };
            let Some(network) = &loaded.grant.network else { continue };
            for (key, mut spec) in packaged_servers(loaded.package()).0 {
                if is_within(&spec, network) {
                    (spec.env, spec.network) = (loaded.grant.env.clone(), Some(network.clone()));
                    let name = plain_name(&format!("{}-{key}", skill.name));
                    let names = (name.as_str(), format!("skill:{}:{key}", skill.skill_id));
                    servers.push(Server::new(
                        &self.book(),
                        who,
                        names,
                        spec,
                        Source::Skill,
                        &loaded.secrets_of,
                    ));
                }
            }
        }
        Ok(servers)
    }
}
