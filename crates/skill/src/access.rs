//! The access that a skill asks for in its header, and the hosts that its code names. Only a person
//! grants any of it.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::Package;

const MOST_HOSTS: usize = 50;
/// Their addresses are the names of formats, or samples, and are not fetched.
const NOT_FETCHED: [&str; 11] = [
    "w3.org",
    "openxmlformats.org",
    "schemas.microsoft.com",
    "purl.org",
    "json-schema.org",
    "schema.org",
    "ns.adobe.com",
    "example.com",
    "example.org",
    "example",
    "invalid",
];

#[derive(Debug, Clone, Default, PartialEq, Serialize, ToSchema)]
pub struct Asks {
    /// As `--network` takes them.
    pub network: Vec<String>,
    /// The names of variables.
    pub env: Vec<String>,
    /// Whether it wants to see the project although it has a network.
    pub workspace: bool,
}

impl Package {
    pub fn asks(&self) -> Asks {
        let field = |key| self.header.fields.get("metadata").map_or(&Value::Null, |it| &it[key]);
        // The spec allows only text there, and people write lists all the same.
        let list = |key| {
            let items =
                field(key).as_array().map_or(std::slice::from_ref(field(key)), Vec::as_slice);
            let words =
                items.iter().filter_map(Value::as_str).flat_map(|it| it.split([',', ' ', '\n']));
            words.filter(|word| !word.is_empty()).map(str::to_owned).collect()
        };
        let workspace = field("skillpen-workspace");
        let is_yes = |text: &str| ["true", "yes"].contains(&text.trim().to_lowercase().as_str());
        Asks {
            network: list("skillpen-network"),
            env: list("skillpen-env"),
            workspace: *workspace == true || workspace.as_str().is_some_and(is_yes),
        }
    }

    /// Those of the addresses in its scripts, outside comments.
    pub fn named_hosts(&self) -> Vec<String> {
        let mut hosts = BTreeSet::new();
        for script in self.scripts() {
            let text = script.file.text();
            let is_comment =
                |line: &str| ["#", "//", "*", "/*"].iter().any(|it| line.starts_with(it));
            let lines = text
                .lines()
                .map(str::trim_start)
                .filter(|line| line.contains("://") && !is_comment(line));
            hosts.extend(lines.flat_map(hosts_in));
        }
        hosts.into_iter().take(MOST_HOSTS).collect()
    }
}

fn hosts_in(line: &str) -> impl Iterator<Item = String> {
    line.match_indices("://").filter_map(move |(at, _)| {
        ["http", "https", "ws", "wss"].iter().find(|scheme| line[..at].ends_with(*scheme))?;
        let mut pieces =
            line[at + 3..].split(|c: char| !c.is_ascii_alphanumeric() && !"-.:@".contains(c));
        let address =
            pieces.next()?.rsplit('@').next()?.trim_end_matches(['.', ':']).to_lowercase();
        let host = address.split(':').next()?;
        let is_name = |own: &&str| host == *own || host.ends_with(&format!(".{own}"));
        let is_whole =
            host.trim_start_matches('.') == host && (host.contains('.') || host == "localhost");
        (is_whole && !NOT_FETCHED.iter().any(is_name)).then_some(address)
    })
}
