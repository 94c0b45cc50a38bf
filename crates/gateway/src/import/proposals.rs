//! What an imported server will need, now that it no longer has the whole machine.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Map, Value};
use skillpen_policy::{Error, Variable};

use super::dialects::Found;
use super::entry::{Draft, texts};
use super::variables::expand;
use crate::ServerMount;
use crate::command_line::{CommandLine, file_name, script_place};
use crate::spec::{anchored, plain_name, value_start};

/// The reference servers that work on this machine alone, and those that exist to leave it.
const OFFLINE: &str = "server-filesystem server-memory server-sequential-thinking server-everything \
    mcp-server-time mcp-server-git mcp-server-sqlite";
const ONLINE: [&str; 6] = ["fetch", "search", "playwright", "puppeteer", "browser", "devtools"];

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NetworkNeed {
    Granted,
    Needed,
    Unknown,
    NotNeeded,
}

/// For a server that stays in its client's config, behind `mcp run`.
pub struct Proposal {
    pub mounts: Vec<ServerMount>,
    pub network: NetworkNeed,
    pub hosts: Vec<String>,
    /// Why it may not work so, or would lose data.
    pub obstacle: Option<String>,
}

impl Proposal {
    /// `own` are skillpen's own files.
    pub fn for_entry(
        name: &str,
        fields: Map<String, Value>,
        project: &Path,
        own: &[PathBuf],
    ) -> Result<Self, Error> {
        let found =
            Found { name: name.into(), fields, project: project.into(), sandbox: Value::Null };
        let mut draft = Draft::read(&plain_name(name), &found)?;
        // The client goes on applying the rest of the entry itself.
        draft.notes.clear();
        draft.propose_mounts(project, true, own);
        let ((network, hosts), obstacle) = (draft.network_need(), draft.obstacle());
        let script = script_place(&draft.spec).map(|place| Path::new(&draft.spec.args[place]));
        // A script imports the modules beside it.
        let beside = script.and_then(Path::parent).filter(|folder| {
            let is_mounted = draft.spec.mounts.iter().any(|mount| folder.starts_with(&mount.path));
            !is_mounted && std::env::home_dir().is_none_or(|home| !home.starts_with(folder))
        });
        let beside = beside.map(|folder| ServerMount { path: folder.into(), writable: false });
        let mounts = draft.spec.mounts.into_iter().chain(beside).collect();
        Ok(Self { mounts, network, hosts, obstacle })
    }
}

impl Draft {
    /// Of what its arguments and variables name, and of the project that its script is in.
    pub fn propose_mounts(&mut self, project: &Path, writable: bool, own: &[PathBuf]) {
        let Ok(line) = CommandLine::of(&self.spec) else { return };
        let (base, script) =
            (self.spec.cwd.clone().unwrap_or(project.to_owned()), script_place(&self.spec));
        let mut wanted: Vec<_> = self.spec.cwd.iter().map(|cwd| (cwd.clone(), writable)).collect();
        let script_path = script.map(|place| Path::new(&self.spec.args[place]));
        if let Some(script) = script_path.filter(|script| script.is_file()) {
            let has_manifest = |folder: &&Path| {
                ["package.json", "pyproject.toml"].iter().any(|name| folder.join(name).exists())
            };
            let top = script.ancestors().skip(1).take(3).find(has_manifest);
            wanted.extend(top.map(|top| (top.to_owned(), false)));
        }
        // The words before these are the runner's and the package's.
        let own_words =
            line.words.len() - 1 - usize::from(line.words[0] == crate::command_line::NPX);
        let first = script.map_or(self.spec.args.len() - own_words, |place| place + 1);
        let values = self.spec.env.values_mut().filter_map(|value| match value {
            Variable::Plain(text) if text.starts_with(['/', '~', '.']) => Some(text),
            _ => None,
        });
        for word in self.spec.args[first..].iter_mut().chain(values) {
            let start = value_start(word);
            let (written, path) = (&word[start..], anchored(word[start..].as_ref(), &base));
            let is_path =
                written.starts_with(['/', '~', '.']) || written.contains('/') && path.exists();
            if is_path && path.exists() {
                word.replace_range(start.., &path.to_string_lossy());
                wanted.push((path, writable));
            } else if let Some(folder) = path
                .parent()
                .filter(|folder| is_path && path.extension().is_some() && folder.is_dir())
            {
                // A file that the server is going to make.
                word.replace_range(start.., &path.to_string_lossy());
                wanted.push((folder.to_owned(), writable));
            } else if written.starts_with(['/', '~']) {
                self.notes
                    .push(format!("{} does not exist, so it is not mounted.", path.display()));
            }
        }
        for (path, writable) in wanted {
            let real = path.canonicalize().unwrap_or_default();
            let covers =
                |mount: &ServerMount| path.starts_with(&mount.path) && mount.writable >= writable;
            if std::env::home_dir().is_some_and(|home| home.starts_with(&real))
                || own.iter().any(|own| real.starts_with(own))
            {
                self.notes.push(format!("{} is not mounted: it is missing, or holds too much. Name the folders in it that the server needs.", path.display()));
            } else if !self.spec.mounts.iter().any(covers) {
                self.spec.mounts.push(ServerMount { path, writable });
            }
        }
        if line.packages.is_empty()
            && ["uv", "npm", "pnpm", "yarn", "poetry", "deno", "go"]
                .contains(&line.words[0].as_str())
        {
            self.notes.push(format!("`{}` may try to install at each start, which a sandbox refuses. Start the installed program itself.", line.words[0]));
        }
    }

    fn obstacle(&self) -> Option<String> {
        let line = CommandLine::of(&self.spec).ok()?;
        let is_one_of = |names: &[&str]| {
            line.packages.iter().any(|it| names.iter().any(|name| it.contains(name)))
        };
        let is_bare = self.spec.mounts.is_empty();
        Some(match self.spec.mounts.iter().find(|mount| mount.path.is_file()) {
            _ if !self.notes.is_empty() => self.notes[0].clone(),
            _ if ["sh", "bash", "zsh", "env"].contains(&file_name(&line.words[0])) => {
                "its command hides which files it needs".into()
            }
            Some(mount) => format!("it may need to write beside {}", mount.path.display()),
            _ if is_bare && is_one_of(&["server-memory"]) => {
                "its memory is inside its package".into()
            }
            _ if is_bare && is_one_of(&["server-filesystem", "mcp-server-git"]) => {
                "it works on whichever folder the agent is started in".into()
            }
            _ => return None,
        })
    }

    /// VS Code's `sandbox` table.
    pub fn adopt_policy(&mut self, policy: &Value, project: &Path) {
        for written in texts(&policy["filesystem"]["allowWrite"]) {
            let path = anchored(expand(&written, project).text.as_ref(), project);
            match path.exists() {
                true => self.spec.mounts.push(ServerMount { path, writable: true }),
                false => self
                    .notes
                    .push(format!("{written} of allowWrite does not exist, so it is not mounted.")),
            }
        }
        let allowed = texts(&policy["network"]["allowedDomains"]);
        let denied = texts(&policy["network"]["deniedDomains"]);
        // A grant has no exceptions, so a wildcard that has one is left out whole.
        let covers = |entry: &String, other: &String| {
            entry == other || entry.strip_prefix('*').is_some_and(|ending| other.ends_with(ending))
        };
        let (dropped, kept): (Vec<_>, Vec<_>) = allowed.into_iter().partition(|entry| {
            denied.iter().any(|other| covers(entry, other) || covers(other, entry))
        });
        for entry in dropped {
            self.notes.push(format!("{entry} is not granted, since deniedDomains overlaps it."));
        }
        match kept.join(",").parse() {
            _ if kept.is_empty() => {}
            Ok(network) => self.spec.network = Some(network),
            Err(error) => self.notes.push(format!("allowedDomains was not carried over: {error}.")),
        }
        let is_set = |key: &&str| !texts(&policy["filesystem"][key]).is_empty();
        for key in ["denyRead", "denyWrite"].into_iter().filter(is_set) {
            self.notes.push(format!(
                "{key} was not carried over: the server sees only its mounts, but all of each."
            ));
        }
    }

    pub fn note_network(&mut self, name: &str) -> NetworkNeed {
        let (need, hosts) = self.network_need();
        let verb = match need {
            NetworkNeed::Needed => "It will need a network",
            NetworkNeed::Unknown => "It has no network. If it needs one",
            NetworkNeed::Granted | NetworkNeed::NotNeeded => return need,
        };
        let hosts = if hosts.is_empty() { "HOST".to_owned() } else { hosts.join(",") };
        self.notes.push(format!("{verb}: skillpen mcp grant {name} --network {hosts}"));
        need
    }

    /// With the hosts that its entry names.
    fn network_need(&self) -> (NetworkNeed, Vec<String>) {
        if self.spec.url.is_some() || self.spec.network.is_some() {
            return (NetworkNeed::Granted, Vec::new());
        }
        let packages = CommandLine::of(&self.spec).map(|line| line.packages).unwrap_or_default();
        let package =
            packages.first().map_or("", |spec| spec.rsplit(['/', ':']).next().unwrap_or(spec));
        let package = package.split(['@', '=', '[', '<', '>']).next().unwrap_or_default();
        let plain = self.spec.env.values().filter_map(|value| match value {
            Variable::Plain(text) => Some(text.as_str()),
            Variable::Secret { .. } => None,
        });
        let moved = self.secrets.values().map(secrecy::ExposeSecret::expose_secret);
        let words = self.spec.args.iter().map(String::as_str).chain(plain).chain(moved);
        let mut hosts: Vec<_> = words.filter_map(host_in).collect();
        hosts.dedup();
        let is_online = !self.spec.secret_places().is_empty()
            || packages.iter().any(|spec| ONLINE.iter().any(|word| spec.contains(word)));
        let need = match () {
            () if OFFLINE.split_whitespace().any(|known| known == package) => {
                NetworkNeed::NotNeeded
            }
            () if is_online || !hosts.is_empty() => NetworkNeed::Needed,
            () => NetworkNeed::Unknown,
        };
        (need, hosts)
    }
}

/// The entry of a grant for the URL that an argument holds.
fn host_in(word: &str) -> Option<String> {
    let word = &word[value_start(word)..];
    let url = url::Url::parse(word).ok().filter(|url| !url.scheme().starts_with("git+"))?;
    let usual = match url.scheme() {
        "postgres" | "postgresql" => Some(5432),
        "mysql" => Some(3306),
        "redis" => Some(6379),
        "mongodb" => Some(27017),
        _ => url.port_or_known_default(),
    };
    Some(format!("{}:{}", url.host_str()?, url.port().or(usual)?))
}
