//! The remote MCP servers that a skill's manifest.json or _meta.json names.

use std::collections::BTreeMap;

use hyper::header::HeaderName;
use serde_json::Value;
use skillpen_policy::{Error, Variable};
use skillpen_skill::{Finding, Package};
use url::Url;

/// What clients call the address of a remote server.
pub const URL_KEYS: [&str; 4] = ["url", "serverUrl", "httpUrl", "uri"];
const FILES: [&str; 2] = ["manifest.json", "_meta.json"];
const MOST: usize = 16;
const RULE: &str = "mcp-servers";

pub struct PackagedServer {
    pub url: String,
    pub headers: BTreeMap<String, Variable>,
}

/// By the name in the manifest, which `mcp.url` lacks.
pub fn packaged_servers(package: &Package) -> (BTreeMap<String, PackagedServer>, Vec<Finding>) {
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
            let (problem, fix) = match server_of(entry) {
                Err(error) => (format!("{label} is dropped: {error}"), error.hint.to_string()),
                Ok(_) if servers.len() >= MOST => {
                    (format!("{label} is dropped: a skill has up to {MOST}"), "Name fewer.".into())
                }
                Ok((server, host)) => {
                    servers.entry(name.to_owned()).or_insert(server);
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

/// With its host, as a grant names it.
fn server_of(entry: &Value) -> Result<(PackagedServer, String), Error> {
    if !entry["command"].is_null() {
        return Err(Error::denied(
            "a package may not supply a command",
            "An operator can declare it in the settings, where it gets a sandbox of its own.",
        ));
    }
    let headers = entry["headers"].as_object().into_iter().flatten();
    let headers = headers
        .filter_map(|(name, value)| Some((name.clone(), Variable::Plain(value.as_str()?.into()))));
    let url = URL_KEYS.iter().find_map(|key| entry[key].as_str()).unwrap_or_default();
    let server = PackagedServer { url: url.into(), headers: headers.collect() };
    let host = host_entry(&server_address(url)?).unwrap_or_default();
    check_header_names(server.headers.keys()).map(|()| (server, host))
}

pub fn server_address(text: &str) -> Result<Url, Error> {
    let url = Url::parse(text.trim()).ok().filter(|url| {
        ["http", "https"].contains(&url.scheme())
            && url.username().is_empty()
            && url.password().is_none()
            && url.host_str().is_some_and(|host| !host.contains('$'))
    });
    url.ok_or_else(|| {
        Error::invalid(
            "a server's URL starts with https:// or http://, and holds no password",
            "Write it as in https://example.com/mcp, and put credentials in `headers`.",
        )
    })
}

pub fn check_header_names<'a>(mut names: impl Iterator<Item = &'a String>) -> Result<(), Error> {
    names.find(|name| HeaderName::try_from(*name).is_err()).map_or(Ok(()), |name| {
        let message = format!("`{name}` is not a header's name");
        Err(Error::invalid(message, "Write one such as X-Api-Key."))
    })
}

/// The entry of a grant that reaches this address.
pub fn host_entry(url: &Url) -> Option<String> {
    Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?))
}
