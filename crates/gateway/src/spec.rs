//! A server's entry: all that it is given.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skillpen_catalogue::{check_header_names, host_entry, server_address};
use skillpen_egress::NetworkPolicy;
use skillpen_policy::{Error, Grant, Variable};
use skillpen_sandbox::Level;
use skillpen_store::Role;
use url::Url;
use utoipa::ToSchema;

use crate::command_line::CommandLine;

const LONGEST_NAME: usize = 32;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSpec {
    /// This program starts a local server. Every server needs either `command` or `url`.
    pub command: Option<String>,
    /// The program gets these arguments, of which there are none by default. `${NAME}` stands for a
    /// variable of `env`, here and in `url` and `headers`.
    pub args: Vec<String>,
    /// The server starts in this folder. By default it starts in the client's folder if it sees
    /// that, and otherwise in its home folder.
    #[schema(value_type = Option<String>)]
    pub cwd: Option<PathBuf>,
    /// The server gets these variables, each of which is a string or `{ secret = "NAME" }`. There
    /// are none by default.
    pub env: BTreeMap<String, Variable>,
    /// The server sees these files and folders, at the same paths as on the host. There are none by
    /// default.
    pub mounts: Vec<ServerMount>,
    /// `"ro"` or `"rw"` shows the server the project that its client was started in, without the
    /// secret files. By default it sees no project.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<ProjectAccess>,
    /// If this is true, the server's home folder belongs to its name, so it shares the folder with
    /// no other entry and keeps it when its code moves. The default is `false`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub named_home: bool,
    /// A local server may reach this network, by default `"none"`. For a remote server it limits
    /// where the sign-in may lead, and the default is `"public"`.
    #[schema(value_type = Option<String>)]
    pub network: Option<NetworkPolicy>,
    /// skillpen also installs these packages for the server. There are none by default.
    pub packages: Vec<String>,
    /// skillpen also provides these programs to the server. There are none by default.
    pub programs: Vec<String>,
    /// The server may use this many bytes of memory, by default `limits.memory`. In the settings
    /// file you can write `memory` with a unit instead.
    pub memory_bytes: Option<u64>,
    /// The server may keep this many bytes in its home folder and in temporary files, by default
    /// `limits.scratch`. In the settings file you can write `scratch` with a unit instead.
    pub scratch_bytes: Option<u64>,
    /// The server may have this many processes and threads. The default is `limits.processes`.
    pub processes: Option<u32>,
    /// The server may use this many cores. The default is `limits.cpus`.
    pub cpus: Option<f64>,
    /// `"none"` runs the server unconfined on the host. The default is `"sandbox"`.
    pub isolation: Isolation,
    /// The server needs at least this level of isolation. The default is `sandbox.min_level`, which
    /// this key cannot lower.
    pub min_level: Option<Level>,

    /// This is the address of a remote server that speaks Streamable HTTP or the older SSE
    /// transport. Every server needs either `command` or `url`.
    pub url: Option<String>,
    /// skillpen sends these headers to a remote server, and puts `Bearer` before a bare token in
    /// `Authorization`. There are none by default.
    pub headers: BTreeMap<String, Variable>,
    /// This table names the OAuth client for a remote server's sign-in. By default skillpen
    /// registers itself as a client.
    pub oauth: OAuthClient,

    /// Only these tools are offered, and a name that the server lacks is an error. By default all
    /// tools are offered.
    pub tools: Option<Vec<String>>,
    /// These tools are never offered. There are none by default.
    pub hidden_tools: Vec<String>,
    /// If this is true, new and changed tools are not held for review, which suits a server whose
    /// tools change by design. The default is `false`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub changing_tools: bool,
    /// A caller needs at least this role to see or call the server. The default is `access.run`.
    pub min_role: Option<Role>,
    /// If this is true, each user has to enable the server before using it. The default is `false`.
    pub opt_in: bool,
    /// If this is true, one process serves all callers. By default each caller gets a process of
    /// its own.
    pub shared: bool,
    /// If this is true, `/readyz` fails until the server has started, and a conversation that uses
    /// it is refused while it is down. The default is `false`.
    pub required: bool,
    /// If this is true, the server may send requests to a conversation's model, which a user's own
    /// server never may. The default is `false`.
    pub sampling: bool,
    /// The server is stopped after this many seconds without a call. The default is 900.
    pub idle_seconds: Option<f64>,
    /// The server's handshake may take this many seconds. The default is 60.
    pub startup_seconds: Option<f64>,
    /// The server may stay silent for this many seconds during a call. The default is
    /// `limits.timeout_seconds`.
    pub timeout_seconds: Option<f64>,
}

/// Seen inside at the same path.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ServerMount {
    /// The server sees this file or folder. The key is required.
    #[schema(value_type = String)]
    pub path: PathBuf,
    /// If this is true, the server may write there. The default is `false`.
    #[serde(default)]
    pub writable: bool,
    /// If this is true, the folder's secret files are hidden from the server, as they are from
    /// scripts. By default they are, unless the folder is secret itself, is in a dot folder of your
    /// home, or is the server's own code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withhold_secrets: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub enum ProjectAccess {
    #[serde(rename = "ro")]
    Read,
    #[serde(rename = "rw")]
    Write,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Isolation {
    #[default]
    Sandbox,
    None,
}

/// Without a client id, skillpen registers itself.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OAuthClient {
    /// This is the id of a client that you have registered. By default skillpen registers itself.
    pub client_id: Option<String>,
    /// This is the name of the stored secret that holds the client's secret. There is none by
    /// default.
    pub client_secret: Option<String>,
    /// The sign-in asks for these scopes. By default it asks for those that the server names.
    pub scopes: Vec<String>,
    /// Set this port if the client is registered with `http://localhost:PORT/callback`. By default
    /// skillpen takes a free port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub callback_port: Option<u16>,
}

/// Two underscores part a server's name from its tool's.
pub fn check_name(name: &str) -> Result<(), Error> {
    if plain_name(name) == name && !name.is_empty() {
        return Ok(());
    }
    Err(Error::invalid(
        format!("`{name}` cannot be a server's name"),
        format!(
            "Use up to {LONGEST_NAME} letters and digits, with single `-` or `_` between them."
        ),
    ))
}

/// The nearest name that a server may have.
pub(crate) fn plain_name(text: &str) -> String {
    let mut name = String::new();
    for character in text.chars() {
        match character {
            _ if character.is_ascii_alphanumeric() => name.push(character),
            _ if name.is_empty() || name.ends_with(['-', '_']) => {}
            '_' => name.push('_'),
            _ => name.push('-'),
        }
    }
    name[..name.len().min(LONGEST_NAME)].trim_end_matches(['-', '_']).to_owned()
}

impl ServerMount {
    pub fn new(path: impl Into<PathBuf>, writable: bool) -> Self {
        Self { path: path.into(), writable, withhold_secrets: None }
    }

    /// Its path for a report, with what becomes of its secret files.
    pub fn in_words(&self) -> String {
        let secrets = match self.withhold_secrets {
            Some(true) => ", less its secret files",
            Some(false) => ", including its secret files",
            None => "",
        };
        format!("{}{secrets}", self.path.display())
    }

    pub(crate) fn withholds(&self) -> bool {
        self.withhold_secrets == Some(true)
    }

    /// Under root, a sandbox's user is `nobody`.
    pub(crate) fn warning_for_root(&self) -> Option<String> {
        const NOBODY: u32 = 65534;
        let (found, needed) = (self.path.metadata().ok()?, if self.writable { 0o2 } else { 0o4 });
        (rustix::process::geteuid().is_root() && found.uid() != NOBODY && found.mode() & needed == 0).then(|| {
            let (verb, path) = (if self.writable { "write to" } else { "read" }, self.path.display());
            format!("skillpen runs as root, so outside a container the server runs as `nobody`, who may not {verb} {path}. Run skillpen as an ordinary user, or give that user the path.")
        })
    }
}

impl ServerSpec {
    pub fn check(&self) -> Result<(), Error> {
        let refuse = |problem: &str, fix: &str| Err(Error::invalid(problem, fix));
        let has_sandbox_terms = !self.mounts.is_empty()
            || self.project.is_some()
            || !self.packages.is_empty()
            || !self.programs.is_empty()
            || self.memory_bytes.or(self.scratch_bytes).is_some()
            || self.processes.is_some()
            || self.min_level.is_some()
            || self.cpus.is_some();
        match (&self.command, &self.url) {
            (Some(_), Some(_)) | (None, None) => {
                return refuse("a server has either a `command` or a `url`", "Give one of them.");
            }
            (Some(_), _) if !self.headers.is_empty() || self.oauth != OAuthClient::default() => {
                return refuse("`headers` and `oauth` are for a server with a `url`", "Use `env`.");
            }
            (Some(_), _) if self.isolation == Isolation::Sandbox => drop(CommandLine::of(self)?),
            (Some(_), _) if has_sandbox_terms || self.network.is_some() => {
                return refuse(
                    "nothing enforces mounts, a network, packages or limits with isolation = \"none\"",
                    "Remove them, or let the server be confined.",
                );
            }
            (Some(_), _) => {}
            (None, _)
                if has_sandbox_terms
                    || !self.args.is_empty()
                    || self.cwd.is_some()
                    || self.isolation == Isolation::None =>
            {
                return refuse(
                    "a server with a `url` runs elsewhere, so it has no args, mounts, limits or isolation",
                    "Remove them.",
                );
            }
            (None, _) => drop(self.address()?),
        }
        let paths = self.mounts.iter().map(|mount| &mount.path).chain(&self.cwd);
        if let Some(path) = paths.into_iter().find(|path| !path.is_absolute()) {
            return refuse(&format!("`{}` is a relative path", path.display()), "Give it in full.");
        }
        check_header_names(self.headers.keys())?;
        let amounts = [
            self.idle_seconds,
            self.startup_seconds,
            self.cpus,
            self.processes.map(f64::from),
            self.scratch_bytes.map(|bytes| bytes as f64 / 1e7),
        ];
        if amounts.into_iter().flatten().any(|amount| !(amount > 0.0 && amount <= 1e8)) {
            return refuse("a time or a limit is out of range", "Give a positive number.");
        }
        self.grant().check()
    }

    /// The URL as written, with its `${NAME}`s.
    pub(crate) fn address(&self) -> Result<Url, Error> {
        server_address(self.url.as_deref().unwrap_or_default())
    }

    pub(crate) fn grant(&self) -> Grant {
        Grant {
            network: self.network.clone(),
            env: self.env.clone(),
            packages: self.packages.clone(),
            programs: self.programs.clone(),
            timeout_seconds: self.timeout_seconds,
            memory_bytes: self.memory_bytes,
            min_level: self.min_level,
            workspace: false,
        }
    }

    /// Makes relative paths start at `folder`, and `~` at the home folder. A client starts its
    /// servers without a shell, so nothing else would.
    pub fn anchor(&mut self, folder: &Path) {
        self.cwd = self.cwd.take().map(|cwd| anchored(&cwd, folder));
        self.mounts.iter_mut().for_each(|mount| mount.path = anchored(&mount.path, folder));
        let values = self.env.values_mut().filter_map(|value| match value {
            Variable::Plain(text) => Some(text),
            Variable::Secret { .. } => None,
        });
        self.args.iter_mut().chain(values).for_each(|word| expand_home(word, &self.mounts));
        let folder = self.cwd.as_deref().unwrap_or(folder);
        let script = crate::command_line::script_place(self);
        let program = self.command.as_mut().filter(|command| command.contains('/'));
        for word in program.into_iter().chain(script.map(|place| &mut self.args[place])) {
            let path = anchored(word.as_ref(), folder);
            if path.exists() {
                *word = path.to_string_lossy().into_owned();
            }
        }
    }

    /// For listings and records.
    pub(crate) fn isolation_word(&self) -> &'static str {
        match self.isolation {
            _ if self.url.is_some() => "remote",
            Isolation::Sandbox => "sandbox",
            Isolation::None => "none",
        }
    }

    /// The entry of a grant that reaches a remote server.
    pub(crate) fn host_entry(&self) -> Option<String> {
        host_entry(&self.address().ok()?)
    }

    /// Whether a connection to its address could be permitted.
    pub(crate) fn is_within(&self, network: &NetworkPolicy) -> bool {
        let wanted = self.host_entry().and_then(|entry| entry.parse::<NetworkPolicy>().ok());
        wanted.is_some_and(|wanted| !wanted.under(network).is_none())
    }

    /// Whether a grant is one of `mounts`, and not its project or checkout.
    pub(crate) fn declares(&self, grant: &ServerMount) -> bool {
        self.mounts.iter().any(|it| it.path == grant.path && it.writable == grant.writable)
    }

    pub(crate) fn allows(&self, tool: &str) -> bool {
        let is_in = |names: &[String]| names.iter().any(|name| name == tool);
        self.tools.as_deref().is_none_or(is_in) && !is_in(&self.hidden_tools)
    }

    /// The variables and headers that take a secret.
    pub(crate) fn secret_places(&self) -> Vec<String> {
        let all = self.env.iter().chain(&self.headers);
        let secret = all.filter(|(_, value)| matches!(value, Variable::Secret { .. }));
        secret.map(|(place, _)| place.clone()).collect()
    }

    pub fn idle(&self) -> Duration {
        Duration::from_secs_f64(self.idle_seconds.unwrap_or(900.0))
    }

    pub(crate) fn startup(&self) -> Duration {
        Duration::from_secs_f64(self.startup_seconds.unwrap_or(60.0))
    }

    /// Puts the values of `env`'s variables in the place of their `${NAME}`s.
    pub(crate) fn expand(&self, text: &str, values: &BTreeMap<String, String>) -> String {
        let known = self.env.keys().filter_map(|name| Some((name, values.get(name)?)));
        known.fold(text.to_owned(), |text, (name, value)| {
            text.replace(&format!("${{{name}}}"), value)
        })
    }
}

/// Where the value of `--flag=value` starts. Any other word is all value.
pub(crate) fn value_start(word: &str) -> usize {
    word.find('=').filter(|_| word.starts_with('-')).map_or(0, |at| at + 1)
}

/// In `~/PATH` or `--flag=~/PATH`. Outside the mounts, the word is left as it was written.
fn expand_home(word: &mut String, mounts: &[ServerMount]) {
    let start = value_start(word);
    if word[start..].starts_with("~/") {
        let path = anchored(word[start..].as_ref(), "/".as_ref());
        if mounts.iter().any(|mount| path.starts_with(&mount.path)) {
            word.replace_range(start.., &path.to_string_lossy());
        }
    }
}

pub(crate) fn anchored(path: &Path, folder: &Path) -> PathBuf {
    let in_home = path.strip_prefix("~").ok().zip(std::env::home_dir());
    let path = in_home.map_or_else(|| folder.join(path), |(rest, home)| home.join(rest));
    let mut plain = PathBuf::new();
    for part in std::path::absolute(&path).unwrap_or(path).components() {
        plain.push(part);
        if part == Component::ParentDir {
            plain = plain.canonicalize().unwrap_or(plain);
        }
    }
    plain
}
