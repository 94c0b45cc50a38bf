//! An agent's own MCP servers, which are confined where they are by putting `skillpen mcp run` in
//! front of their commands.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Value, json};
use skillpen_gateway::{NetworkNeed, Proposal, ServerMount, Servers};
use skillpen_policy::listed;

use super::edit::Edit;
use super::entries::Entry;
use crate::hook::read_json;
use crate::{Agent, Host, Launcher};

#[derive(Debug, Serialize)]
pub struct ServerReport {
    pub name: String,
    pub file: PathBuf,
    /// `confined`, `unconfined` or `remote`.
    pub state: &'static str,
    /// Why `protect` cannot confine it.
    pub obstacle: Option<String>,
}

pub(super) struct Server {
    pub report: ServerReport,
    /// What confines it, or has confined it.
    pub entry: Option<Entry>,
}

pub(super) fn servers(
    agent: Agent,
    host: &Host,
    launcher: &Path,
    gateway: &Servers,
) -> Vec<Server> {
    let (file, key) = agent.servers_file(host);
    let config = read_json(&file);
    let fields = |value: &Value| value.as_object().cloned().unwrap_or_default();
    // Claude Code keeps the servers of single projects there too.
    let of_projects = fields(&config["projects"]).into_iter().map(|(project, part)| {
        (
            vec!["projects".to_owned(), project.clone(), key.to_owned()],
            Some(project),
            fields(&part[key]),
        )
    });
    let lists = [(vec![key.to_owned()], None, fields(&config[key]))].into_iter().chain(of_projects);
    let mut found = Vec::new();
    for (path, project, list) in lists {
        for (name, server) in list.into_iter().filter(|(_, server)| server.is_object()) {
            let (words, path) =
                (words_of(&server), [&path[..], std::slice::from_ref(&name)].concat());
            let state = state_of(&words);
            let prefix = match words.first().map(Path::new) {
                _ if state == "unconfined" => {
                    Some(prefix(&name, &server, project.as_deref(), launcher, gateway))
                }
                // One that the user has confined by hand is not ours to take out.
                Some(program) if program == launcher || Launcher::is_at(program) => {
                    Some(Ok(Default::default()))
                }
                _ => None,
            };
            let obstacle = prefix.clone().and_then(Result::err);
            let entry = prefix.and_then(Result::ok).map(|(words, terms): (Vec<_>, String)| Entry {
                file: file.clone(),
                edit: Edit::Prefix { path, words },
                about: format!("a sandbox around the MCP server {name}{terms}"),
            });
            found.push(Server {
                report: ServerReport { name, file: file.clone(), state, obstacle },
                entry,
            });
        }
    }
    found
}

/// Those of a project's own config, which others may share and `protect` leaves alone.
pub(crate) fn servers_of_project(agent: Agent, host: &Host, project: &Path) -> Vec<ServerReport> {
    let file = project.join(match agent {
        Agent::Claude | Agent::Copilot => ".mcp.json",
        Agent::Codex => ".codex/config.toml",
        Agent::Gemini => ".gemini/settings.json",
        Agent::OpenCode => "opencode.json",
        Agent::Pi => ".pi/mcp.json",
        Agent::Cursor => ".cursor/mcp.json",
    });
    let (own_file, key) = agent.servers_file(host);
    let config = if file == own_file { Value::Null } else { read_json(&file) };
    let servers = config[key].as_object().into_iter().flatten().map(|(name, server)| {
        let state = state_of(&words_of(server));
        let obstacle = (state == "unconfined").then(|| "it is in the project's own config".into());
        ServerReport { name: name.clone(), file: file.clone(), state, obstacle }
    });
    servers.collect()
}

fn state_of(words: &[String]) -> &'static str {
    match words.first() {
        None => "remote",
        Some(program) if Path::new(program).ends_with("skillpen") => "confined",
        Some(_) => "unconfined",
    }
}

/// The words, and what they give the server.
fn prefix(
    name: &str,
    server: &Value,
    project: Option<&str>,
    launcher: &Path,
    gateway: &Servers,
) -> Result<(Vec<String>, String), String> {
    let fields = server.as_object().cloned().unwrap_or_default();
    let Proposal { mounts, needs_project, network, hosts, obstacle } =
        gateway.propose(name, fields, project.map(Path::new)).map_err(|it| it.message)?;
    obstacle.map_or(Ok(()), Err)?;
    let network = match network {
        NetworkNeed::Needed if hosts.is_empty() => Some("public".to_owned()),
        NetworkNeed::Needed => Some(hosts.join(",")),
        _ => None,
    };
    let set = ["env", "environment"]
        .iter()
        .filter_map(|key| server[key].as_object())
        .flat_map(|it| it.keys().map(String::as_str));
    let inherited = server["env_vars"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let mut words = vec![launcher.to_string_lossy().into_owned(), "mcp".into(), "run".into()];
    for mount in &mounts {
        let mode = if mount.writable { ":rw" } else { "" };
        words.extend(["--mount".into(), format!("{}{mode}", mount.path.display())]);
    }
    words.extend(["--project", "rw"].into_iter().filter(|_| needs_project).map(str::to_owned));
    words.extend(network.iter().flat_map(|hosts| ["--network".into(), hosts.clone()]));
    words.extend(
        set.chain(inherited)
            .filter(|it| *it != "PATH")
            .flat_map(|it| ["--pass-env".into(), it.into()]),
    );
    words.push("--".into());
    let project = needs_project.then(|| "the agent's project".to_owned());
    let files: Vec<_> =
        project.into_iter().chain(mounts.iter().map(ServerMount::in_words)).collect();
    let files = if files.is_empty() { "none of your files".to_owned() } else { listed(files) };
    let network = match network.as_deref() {
        None => {
            "no network, until you put --network HOST before the -- in its arguments".to_owned()
        }
        Some("public") => "the public internet".to_owned(),
        Some(hosts) => format!("a connection to {hosts}"),
    };
    Ok((words, format!(", with {files} and {network}. It keeps a home folder of its own")))
}

/// OpenCode has them in one list, and the others have a command and its arguments.
pub(super) fn words_of(server: &Value) -> Vec<String> {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_else(|| vec![value.clone()]);
    let words = [list(&server["command"]), list(&server["args"])].concat();
    let words = words.into_iter().filter(|word| !word.is_null());
    words.map(|word| word.as_str().map_or_else(|| word.to_string(), str::to_owned)).collect()
}

fn set_words(server: &mut Value, words: &[String]) {
    match server["command"].is_array() {
        true => server["command"] = json!(words),
        false => (server["command"], server["args"]) = (json!(words[0]), json!(words[1..])),
    }
}

pub(super) fn add_prefix(server: &mut Value, prefix: &[String]) {
    if !prefix.is_empty() {
        set_words(server, &[prefix, &words_of(server)].concat());
    }
}

pub(super) fn remove_prefix(server: &mut Value) {
    let words = words_of(server);
    let end = words.iter().position(|word| word == "--").filter(|end| end + 1 < words.len());
    if let Some(end) = end.filter(|_| {
        words[0].ends_with("/skillpen") && words[1..].starts_with(&["mcp".into(), "run".into()])
    }) {
        set_words(server, &words[end + 1..]);
    }
}

/// The entry that gives a client skillpen's own server, in that client's form.
pub(super) fn own_entry(agent: Option<Agent>, launcher: &Path) -> String {
    let (command, args) = (launcher.to_string_lossy(), ["mcp", "serve"]);
    let entry = match agent {
        Some(Agent::Codex) => {
            return format!(
                "[mcp_servers.skillpen]\ncommand = {}\nargs = {}",
                json!(command),
                json!(args)
            );
        }
        Some(Agent::OpenCode) => {
            json!({ "mcp": { "skillpen": { "type": "local", "command": [command, "mcp", "serve"] } } })
        }
        // It would otherwise show the model no tool until the model searches for one.
        Some(Agent::Pi) => {
            json!({ "mcpServers": { "skillpen": { "command": command, "args": args, "exposure": "direct" } } })
        }
        _ => json!({ "mcpServers": { "skillpen": { "command": command, "args": args } } }),
    };
    entry.to_string()
}
