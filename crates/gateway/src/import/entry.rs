//! Turns one server of a client's config into an entry, with its keys taken out.

use std::collections::BTreeMap;
use std::path::PathBuf;

use secrecy::SecretString;
use serde_json::{Map, Value};
use skillpen_catalogue::URL_KEYS;
use skillpen_policy::{Error, Variable};

use super::dialects::Found;
use super::variables::{Expanded, expand, holds_key, is_key, variable_name};
use crate::ServerSpec;
use crate::command_line::{CommandLine, file_name};
use crate::spec::{anchored, value_start};

/// They say nothing about how a server runs.
const IGNORED_KEYS: [&str; 7] =
    ["name", "description", "display_name", "source", "bundled", "gallery", "version"];

pub(super) struct Draft {
    pub spec: ServerSpec,
    pub secrets: BTreeMap<String, SecretString>,
    pub notes: Vec<String>,
    name: String,
    project: PathBuf,
    /// Those that have not been read yet.
    fields: Map<String, Value>,
}

impl Draft {
    pub fn read(name: &str, found: &Found) -> Result<Self, Error> {
        let mut draft = Self {
            spec: ServerSpec::default(),
            secrets: BTreeMap::new(),
            notes: Vec::new(),
            name: name.to_owned(),
            project: found.project.clone(),
            fields: found.fields.clone(),
        };
        if draft.take(&["enabled"]) == false || draft.take(&["disabled"]) == true {
            return Err(Error::invalid("it is switched off", "Enable it, and import again."));
        }
        let _ = (draft.take(&["type"]), draft.take(&["transport"]));
        let words = draft.command_line();
        draft.variables();
        match (draft.take(&URL_KEYS).as_str(), words.split_first()) {
            (Some(url), _) => draft.remote(url)?,
            (None, Some((command, args))) => draft.local(command, args)?,
            (None, None) => {
                return Err(Error::invalid(
                    "it has neither a command nor a URL",
                    "It may be part of the client itself.",
                ));
            }
        }
        draft.terms();
        let (is_confined, own) =
            (draft.take(&["sandboxEnabled"]) == true, draft.take(&["sandbox"]));
        if is_confined && draft.spec.command.is_some() {
            draft.adopt_policy(if own.is_object() { &own } else { &found.sandbox }, &found.project);
        }
        let is_empty = |value: &Value| {
            value.is_null()
                || value == &Value::Array(Vec::new())
                || value == &Value::Object(Map::new())
        };
        draft.fields.retain(|key, value| !IGNORED_KEYS.contains(&key.as_str()) && !is_empty(value));
        let unread = draft.fields.keys();
        draft.notes.extend(unread.map(|key| format!("`{key}` was not carried over.")));
        Ok(draft)
    }

    fn take(&mut self, keys: &[&str]) -> Value {
        let values = keys.iter().filter_map(|key| self.fields.shift_remove(*key));
        values.filter(|value| !value.is_null()).reduce(|first, _| first).unwrap_or_default()
    }

    fn command_line(&mut self) -> Vec<String> {
        let command = match self.take(&["command", "cmd"]) {
            // Zed
            Value::Object(mut inner) => {
                let path = inner.shift_remove("path").unwrap_or_default();
                self.fields.extend(inner);
                path
            }
            command => command,
        };
        let is_bare = |word: &str| !word.contains(['/', '\\', '$']);
        let mut words = match command.as_str() {
            Some(line) if line.split(' ').next().is_some_and(is_bare) => {
                shlex::split(line).unwrap_or_default()
            }
            Some(path) => vec![path.to_owned()],
            None => texts(&command),
        };
        let args = self.take(&["args"]);
        words.extend(args.as_str().and_then(shlex::split).unwrap_or_else(|| texts(&args)));
        if matches!(&words[..], [shell, flag, ..] if shell.trim_end_matches(".exe") == "cmd" && flag.eq_ignore_ascii_case("/c"))
        {
            words.drain(..2);
        }
        if let [shell, flag, line] = &words[..]
            && ["sh", "bash", "zsh"].contains(&file_name(shell))
            && flag == "-c"
            && !line.contains(|character| "$`;&|<>()*?~\n".contains(character))
        {
            words = shlex::split(line).unwrap_or_default();
        }
        self.take_assignments(&mut words);
        words
    }

    /// Moves `env A=b` from the front of a command to its variables.
    fn take_assignments(&mut self, words: &mut Vec<String>) {
        let is_runner = |word: &String| ["env", "exec"].contains(&file_name(word));
        let start = usize::from(words.first().is_some_and(is_runner));
        let is_assignment = |word: &&String| !word.starts_with(['-', '/']) && word.contains('=');
        let count = words[start..].iter().take_while(is_assignment).count();
        if words.get(start + count).is_some_and(|program| !program.starts_with('-')) {
            let leading = words.drain(..start + count).skip(start);
            let assigned: Vec<_> = leading.filter_map(|word| assignment(&word)).collect();
            if let Value::Object(env) = self.fields.entry("env").or_insert(Map::new().into()) {
                env.extend(assigned.into_iter().map(|(name, value)| (name, value.into())));
            }
        }
    }

    fn variables(&mut self) {
        let mut written = Vec::new();
        if let Some(file) = self.take(&["envFile"]).as_str() {
            let path = anchored(expand(file, &self.project).text.as_ref(), &self.project);
            match std::fs::read(&path) {
                Ok(bytes) => written
                    .extend(encoding_rs::UTF_8.decode(&bytes).0.lines().filter_map(assignment)),
                Err(error) => self
                    .notes
                    .push(format!("Its envFile {} was not read: {error}.", path.display())),
            }
        }
        for item in self.take(&["env_vars", "env_keys"]).as_array().into_iter().flatten() {
            let name = item.as_str().or(item["name"].as_str());
            written.extend(name.map(|name| (name.to_owned(), format!("${{{name}}}"))));
        }
        for key in ["envs", "environment", "env"] {
            written.extend(pairs(&self.take(&[key])));
        }
        for (name, text) in written {
            if ["PATH", "HOME"].contains(&name.as_str()) {
                self.notes.push(format!("{name} was not carried over: a sandbox has its own."));
                continue;
            }
            let value = expand(&text, &self.project);
            let variable = if !value.missing.is_empty() {
                self.lacking_secret(&name)
            } else if is_secret(&name, &value) {
                self.secret(&name, value.text)
            } else {
                Variable::Plain(value.text)
            };
            self.spec.env.insert(name, variable);
        }
    }

    fn local(&mut self, command: &str, args: &[String]) -> Result<(), Error> {
        let command = expand(command, &self.project);
        if let Some(name) = command.missing.first() {
            return Err(Error::invalid(
                format!("its command needs {name}, which is not set"),
                "Set it, and import again.",
            ));
        }
        if ["docker", "podman"].contains(&file_name(&command.text)) {
            return Err(Error::invalid(
                "it runs in a container",
                "It stays in the client's config.",
            ));
        }
        let is_windows_path = |word: &&String| word.get(1..3) == Some(":\\");
        self.notes.extend(args.iter().filter(is_windows_path).map(|path| {
            format!(
                "{path} is a path of Windows, so it is not mounted. In WSL, it lies below /mnt."
            )
        }));
        (self.spec.command, self.spec.args) = (Some(command.text), args.to_vec());
        let line = CommandLine::of(&self.spec)?;
        // Also behind a runner, as in `uvx skillpen`.
        if file_name(&line.words[0]) == "skillpen" {
            return Err(Error::invalid(
                "it is skillpen itself",
                "It stays in the client's config.",
            ));
        }
        if let [_, bridge, url, options @ ..] = &line.words[..]
            && bridge == "mcp-remote"
        {
            (self.spec.command, self.spec.args) = (None, Vec::new());
            let headers = options.windows(2).filter(|pair| pair[0] == "--header");
            for (name, value) in headers.filter_map(|pair| pair[1].split_once(':')) {
                self.header(name.trim(), value.trim());
            }
            self.notes
                .push("skillpen connects to its URL itself, so mcp-remote is left out.".into());
            return self.remote(url);
        }
        self.spec.args.clear();
        for (place, written) in args.iter().enumerate() {
            let before = place.checked_sub(1).map_or("", |before| &args[before]);
            let follows_flag =
                before.starts_with('-') && !before.contains('=') && !written.starts_with('-');
            let (flag, written) = written.split_at(value_start(written));
            let name = flag.strip_suffix('=').unwrap_or(if follows_flag { before } else { "" });
            let fallback = format!("ARGUMENT_{}", place + 1);
            let text = self.text(if is_key(name) { name } else { &fallback }, written);
            self.spec.args.push(format!("{flag}{text}"));
        }
        let cwd = self.take(&["cwd"]);
        self.spec.cwd = cwd.as_str().map(|cwd| expand(cwd, &self.project).text.into());
        self.spec.anchor(&self.project);
        Ok(())
    }

    fn remote(&mut self, written: &str) -> Result<(), Error> {
        let (place, query) = written.split_once('?').unwrap_or((written, ""));
        let pairs_sent = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| {
            match pair.split_once('=') {
                Some((name, value)) => format!("{name}={}", self.text(name, value)),
                None => pair.to_owned(),
            }
        });
        let query = pairs_sent.collect::<Vec<_>>().join("&");
        let place = self.text("URL", place);
        self.spec.url = Some(if query.is_empty() { place } else { format!("{place}?{query}") });

        let mut headers = pairs(&self.take(&["headers", "http_headers"]));
        let from_variables = pairs(&self.take(&["env_http_headers"]));
        headers.extend(
            from_variables.into_iter().map(|(name, variable)| (name, format!("${{{variable}}}"))),
        );
        let token = self.take(&["bearer_token_env_var"]);
        headers.extend(
            token.as_str().map(|name| ("Authorization".into(), format!("Bearer ${{{name}}}"))),
        );
        headers.iter().for_each(|(name, value)| self.header(name, value));

        let oauth = self.take(&["oauth"]);
        let first = |keys: [&str; 2]| {
            keys.into_iter().find_map(|key| oauth[key].as_str().map(str::to_owned))
        };
        self.spec.oauth.client_id = first(["clientId", "client_id"]);
        self.spec.oauth.callback_port =
            scalar(&oauth["callbackPort"]).and_then(|port| port.parse().ok());
        self.spec.oauth.scopes = [texts(&oauth["scopes"]), texts(&self.take(&["scopes"]))].concat();
        if let Some(value) = first(["clientSecret", "client_secret"])
            && let Variable::Secret { secret } =
                self.secret("client-secret", expand(&value, &self.project).text)
        {
            self.spec.oauth.client_secret = Some(secret);
        }
        if oauth.is_object() || self.spec.secret_places().is_empty() {
            self.notes
                .push(format!("If it needs a sign-in, run: skillpen mcp login {}", self.name));
        }
        self.spec.address().map(drop)
    }

    fn header(&mut self, name: &str, written: &str) {
        let names_own = self.spec.env.keys().any(|own| written.contains(&format!("${{{own}}}")));
        let value = expand(written, &self.project);
        let variable = match value.missing.is_empty() && is_secret(name, &value) {
            _ if names_own => Variable::Plain(written.to_owned()),
            true => self.secret(name, value.text),
            false => Variable::Plain(self.text(name, written)),
        };
        self.spec.headers.insert(name.to_owned(), variable);
    }

    fn terms(&mut self) {
        // Only to Goose does an empty list mean all.
        let of_goose =
            Some(texts(&self.take(&["available_tools"]))).filter(|names| !names.is_empty());
        let allowed = self.take(&["enabled_tools", "includeTools", "tools"]);
        let allowed = allowed.is_array().then(|| texts(&allowed)).or(of_goose);
        self.spec.tools = allowed.filter(|names| names != &["*"]);
        if self.spec.tools.as_ref().is_some_and(Vec::is_empty) {
            self.notes.push("Its list of tools is empty, so it offers none.".into());
        }
        self.spec.hidden_tools =
            texts(&self.take(&["disabled_tools", "excludeTools", "disabledTools"]));
        self.spec.required = self.take(&["required"]) == true;
        let millis = self.take(&["startup_timeout_ms"]).as_f64().map(|millis| millis / 1000.0);
        self.spec.startup_seconds = self.take(&["startup_timeout_sec"]).as_f64().or(millis);
        self.spec.timeout_seconds = self.take(&["tool_timeout_sec"]).as_f64();
    }

    /// For an argument, or a part of a URL or header. A key in it becomes a `${NAME}` of `env`.
    fn text(&mut self, name: &str, written: &str) -> String {
        let value = expand(written, &self.project);
        if value.missing.is_empty() && is_secret(name, &value) {
            let mut name = variable_name(name);
            while self.spec.env.contains_key(&name) {
                name.push('_');
            }
            let secret = self.secret(&name, value.text);
            self.spec.env.insert(name.clone(), secret);
            return format!("${{{name}}}");
        }
        for name in value.missing {
            if !self.spec.env.contains_key(&name) {
                let secret = self.lacking_secret(&name);
                self.spec.env.insert(name, secret);
            }
        }
        value.text
    }

    fn secret(&mut self, place: &str, value: String) -> Variable {
        let secret = self.secret_name(place);
        self.secrets.insert(secret.clone(), value.into());
        Variable::Secret { secret }
    }

    fn lacking_secret(&mut self, place: &str) -> Variable {
        let secret = self.secret_name(place);
        self.notes.push(format!(
            "{place} has no value here. Store it with: skillpen secret set {secret}"
        ));
        Variable::Secret { secret }
    }

    fn secret_name(&self, place: &str) -> String {
        format!("{}.{}", self.name, variable_name(place))
    }
}

/// A short value is a switch, and masking it would garble all that the server says.
fn is_secret(name: &str, value: &Expanded) -> bool {
    let is_path = value.text.starts_with('/') && std::path::Path::new(&value.text).exists();
    let is_switch = value.text.len() < 4
        || ["true", "false", "none"].contains(&value.text.to_lowercase().as_str());
    !is_path && !is_switch && (is_key(name) || value.has_key || holds_key(&value.text))
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

pub(super) fn texts(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(scalar).collect()
}

fn pairs(table: &Value) -> Vec<(String, String)> {
    let entries = table.as_object().into_iter().flatten();
    entries.filter_map(|(name, value)| Some((name.clone(), scalar(value)?))).collect()
}

/// One line of a dotenv file.
fn assignment(line: &str) -> Option<(String, String)> {
    let line = Some(line.trim()).filter(|line| !line.starts_with('#'))?;
    let (name, value) = line.trim_start_matches("export ").split_once('=')?;
    let value = value.trim();
    let quoted = ['"', '\'']
        .into_iter()
        .find_map(|quote| Some(value.strip_prefix(quote)?.rsplit_once(quote)?.0));
    Some((name.trim().to_owned(), quoted.or(value.split(" #").next())?.trim_end().to_owned()))
}
