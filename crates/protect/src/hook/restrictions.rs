//! What an agent's own sandbox and rules keep from a command. A rewritten command that is exempt from
//! them must not gain by it.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde_json::Value;
use skillpen_project::AgentLimits;
use skillpen_runs::real_path;

use super::event::Event;
use crate::skills::children;
use crate::{Agent, Host};

#[derive(Default)]
pub(super) struct Restrictions {
    pub limits: AgentLimits,
    /// No sandbox of ours can start inside the agent's.
    has_sandbox: bool,
    /// The commands that the user forbids or wants to be asked about. `*` stands for any text.
    guarded: Vec<String>,
}

impl Restrictions {
    pub fn of(event: &Event, host: &Host) -> Self {
        let mut found = match event.agent {
            Agent::Claude => Self::of_claude(event, host),
            Agent::Codex => Self::of_codex(event, host),
            _ => Self::default(),
        };
        if event.whole["permission_mode"] == "plan" {
            found.limits.writable = Some(Vec::new());
        }
        found
    }

    /// An exempt command passes the agent's rules by, so one that a rule is about stays inside.
    pub fn allows_exemption(&self, commands: &[String]) -> bool {
        let is_guarded = |command: &String| self.guarded.iter().any(|rule| fits(rule, command));
        self.has_sandbox && !commands.iter().any(is_guarded)
    }

    fn of_claude(event: &Event, host: &Host) -> Self {
        let layers = claude_settings(host, &event.project);
        let is_on = layers.iter().rev().find_map(|it| it["sandbox"]["enabled"].as_bool());
        if is_on != Some(true) || event.arguments["dangerouslyDisableSandbox"] == true {
            return Self::default();
        }
        let list = |pointer: &'static str| {
            let lists = layers.iter().filter_map(move |it| it.pointer(pointer)?.as_array());
            lists.flatten().filter_map(Value::as_str)
        };
        let rules = |pointer, tool: &'static str| {
            list(pointer).filter_map(move |it| it.strip_prefix(tool)?.strip_suffix(')'))
        };
        let commands =
            rules("/permissions/deny", "Bash(").chain(rules("/permissions/ask", "Bash("));
        let guarded = commands.map(|rule| rule.replace(":*", "*").replace(" *", "*")).collect();
        let unwritable =
            list("/sandbox/filesystem/denyWrite").chain(rules("/permissions/deny", "Edit("));
        let unreadable =
            list("/sandbox/filesystem/denyRead").chain(rules("/permissions/deny", "Read("));
        let project = real_path(&event.project);
        let patterns = |paths: &mut dyn Iterator<Item = &str>| {
            paths.filter_map(|path| pattern_in(&project, &host.expand(path))).collect()
        };
        let limits = AgentLimits {
            writable: Some(vec![project.clone(), real_path(&std::env::temp_dir())]),
            unwritable: patterns(&mut { unwritable }),
            unreadable: patterns(&mut { unreadable }),
        };
        Self { limits, has_sandbox: true, guarded }
    }

    /// A hook is not told the sandbox's mode, but the transcript has it for each turn.
    fn of_codex(event: &Event, host: &Host) -> Self {
        let transcript = event.whole["transcript_path"].as_str().and_then(|it| File::open(it).ok());
        let lines =
            transcript.into_iter().flat_map(|it| BufReader::new(it).lines().map_while(Result::ok));
        let records = lines.filter(|line| line.contains(r#""turn_context""#));
        let records = records.filter_map(|line| serde_json::from_str::<Value>(&line).ok());
        let turn = records.filter(|it| it["type"] == "turn_context").last().unwrap_or_default();
        let (turn, project) = (&turn["payload"], real_path(&event.project));
        let mode = turn["sandbox_policy"]["type"].as_str();
        if matches!(mode, Some("danger-full-access" | "external-sandbox")) {
            return Self::default();
        }
        // Where the mode is not known, nothing is writable.
        let (mut limits, mut writable) = (AgentLimits::default(), Vec::new());
        for entry in
            turn["permission_profile"]["file_system"]["entries"].as_array().into_iter().flatten()
        {
            let path = match entry["path"]["value"]["kind"].as_str() {
                Some("slash_tmp") => Some("/tmp".into()),
                Some("tmpdir") => host.folder_in("TMPDIR"),
                _ => entry["path"]["path"]
                    .as_str()
                    .or(entry["path"]["pattern"].as_str())
                    .map(PathBuf::from),
            };
            let Some(path) = path.map(|path| real_path(&project.join(path))) else { continue };
            match entry["access"].as_str() {
                Some("write") => writable.push(path),
                Some("read") => limits.unwritable.extend(pattern_in(&project, &path)),
                _ => limits.unreadable.extend(pattern_in(&project, &path)),
            }
        }
        if mode == Some("workspace-write") && turn.get("permission_profile").is_none() {
            (writable, limits.unwritable) = (vec![project.clone()], vec![".git".into()]);
        }
        limits.writable = Some(writable);
        let mut guarded = codex_rules([Agent::Codex.folder(host), project.join(".codex")]);
        guarded.extend((turn["approval_policy"] == "untrusted").then(|| "*".into()));
        Self { limits, has_sandbox: true, guarded }
    }
}

/// The later ones win.
pub(crate) fn claude_settings(host: &Host, project: &Path) -> Vec<Value> {
    let files = [
        Agent::Claude.folder(host).join("settings.json"),
        project.join(".claude/settings.json"),
        project.join(".claude/settings.local.json"),
        "/etc/claude-code/managed-settings.json".into(),
        "/Library/Application Support/ClaudeCode/managed-settings.json".into(),
    ];
    files.iter().map(|file| read_json(file)).collect()
}

/// Null for a file that is missing or unsound, which the agent passes over too.
pub(crate) fn read_json(file: &Path) -> Value {
    crate::install::Document::read(file).map(|document| document.value).unwrap_or_default()
}

/// The starts of the commands that its `prefix_rule`s forbid or ask about.
fn codex_rules(folders: [PathBuf; 2]) -> Vec<String> {
    let files = folders.iter().flat_map(|it| children(&it.join("rules")));
    let text: String = files.filter_map(|file| std::fs::read_to_string(file).ok()).collect();
    let text = text.replace('\'', "\"");
    let rules = text
        .split("prefix_rule")
        .filter(|it| it.contains("\"forbidden\"") || it.contains("\"prompt\""));
    let strings =
        |text: &str| text.split('"').skip(1).step_by(2).map(str::to_owned).collect::<Vec<_>>();
    let starts =
        rules.filter_map(|rule| rule.split_once('[')?.1.split(']').next()).flat_map(|list| {
            // An inner list has the choices for one word.
            let (fixed, choices) = list.split_once('[').unwrap_or((list, "\"\""));
            let fixed = strings(fixed).join(" ");
            strings(choices)
                .into_iter()
                .map(move |choice| format!("{fixed} {choice}").trim().to_owned() + "*")
        });
    starts.collect()
}

/// As a pattern for the end of a path, if it is about a part of the project. A wider pattern than
/// the agent's is safe, so a name with other signs than `*` stands for all with its ending.
fn pattern_in(project: &Path, path: &Path) -> Option<String> {
    let text = path.to_str()?;
    // In Claude Code's rules, one slash is the project's top and two are the file system's.
    let below = match Path::new(text).strip_prefix(project) {
        Ok(below) => below.to_str()?,
        Err(_)
            if text.starts_with('/')
                && !text.contains("**")
                && !project.join(&text[1..]).exists() =>
        {
            return None;
        }
        Err(_) => text,
    };
    let end = below.trim_end_matches("/**").rsplit("**").next()?.trim_matches('/');
    let widened = |name: &str| match name.rfind(['?', ']', '}']) {
        Some(at) => format!("*{}", &name[at + 1..]),
        None => name.to_owned(),
    };
    Some(end.split('/').map(widened).collect::<Vec<_>>().join("/"))
        .filter(|it| !matches!(it.as_str(), "" | "."))
}

fn fits(rule: &str, command: &str) -> bool {
    let mut pieces = rule.split('*');
    let rest = pieces.next().and_then(|first| command.strip_prefix(first));
    let rest = pieces.fold(rest, |rest, piece| Some(rest?.split_once(piece)?.1));
    rest.is_some_and(|rest| rest.is_empty() || rule.contains('*'))
}
