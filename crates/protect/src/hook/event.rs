//! What each agent tells its hook.

use std::path::PathBuf;

use serde_json::Value;
use skillpen_policy::Error;

use crate::{Agent, Host};

pub(super) struct Event {
    pub agent: Agent,
    pub subject: Subject,
    /// Where the command starts. The model can choose it.
    pub folder: PathBuf,
    /// Where the person started the agent.
    pub project: PathBuf,
    /// All of the tool's arguments, since some agents take a changed command only with them.
    pub arguments: Value,
    pub whole: Value,
}

pub(super) enum Subject {
    Command(String),
    /// Claude Code is about to load the skill of this name.
    Skill(String),
    Other,
}

impl Event {
    pub fn read(agent: Agent, host: &Host, input: &[u8]) -> Result<Self, Error> {
        let unreadable = |problem: String| {
            Error::invalid(
                format!("the hook cannot read what {} sent: {problem}", agent.title()),
                "Update skillpen, or take the hook out with: skillpen protect --remove",
            )
        };
        let whole: Value =
            serde_json::from_slice(input).map_err(|it| unreadable(it.to_string()))?;
        let arguments = match whole.get("tool_input").unwrap_or(&whole["toolArgs"]) {
            // Copilot CLI has sent them both ways.
            Value::String(text) => serde_json::from_str(text).unwrap_or_default(),
            arguments => arguments.clone(),
        };
        let tool = whole["tool_name"].as_str().or(whole["toolName"].as_str()).unwrap_or("bash");
        let is_shell = ["bash", "shell", "run_shell_command"].contains(&&*tool.to_lowercase());
        let skill = arguments["skill"].as_str().or(whole["command_name"].as_str());
        let subject = match (arguments["command"].as_str(), skill) {
            (Some(line), _) if is_shell || tool == "Monitor" => Subject::Command(line.to_owned()),
            (_, Some(name)) if agent == Agent::Claude => Subject::Skill(name.to_owned()),
            _ if is_shell => return Err(unreadable("it has no command".into())),
            _ => Subject::Other,
        };
        let path = |value: &Value| value.as_str().filter(|it| !it.is_empty()).map(PathBuf::from);
        let here = std::env::current_dir().unwrap_or("/".into());
        let told = path(&whole["cwd"]).map_or(here.clone(), |folder| here.join(folder));
        let project = match agent {
            Agent::Claude => host.folder_in("CLAUDE_PROJECT_DIR"),
            // Its `cwd` is the command's. The hook itself is started in the project.
            Agent::Codex => Some(here),
            Agent::Gemini => host.folder_in("GEMINI_PROJECT_DIR"),
            Agent::Copilot => host.folder_in("COPILOT_PROJECT_DIR"),
            Agent::Cursor => path(&whole["workspace_roots"][0]),
            Agent::OpenCode | Agent::Pi => None,
        };
        let project = project.unwrap_or(told.clone());
        let start =
            if whole["cwd"].as_str().is_some_and(|it| !it.is_empty()) { &told } else { &project };
        let chosen =
            ["dir_path", "workdir", "working_directory"].iter().find_map(|it| path(&arguments[it]));
        let folder = chosen.map_or(start.clone(), |chosen| start.join(chosen));
        Ok(Self { agent, subject, folder, project, arguments, whole })
    }

    /// Whether a question from the hook reaches a person, or else stops the command.
    pub fn can_ask(&self) -> bool {
        match self.agent {
            Agent::Claude | Agent::Copilot => true,
            Agent::Pi => self.whole["can_ask"] == true,
            Agent::Gemini => is_gemini_interactive(),
            // Codex would run the original command.
            Agent::Codex | Agent::OpenCode | Agent::Cursor => false,
        }
    }
}

/// Without its screen, Gemini CLI waits for ever for an answer. Only its process tells which it is.
fn is_gemini_interactive() -> bool {
    let parent_of = |process: &u32| {
        let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    let mut ancestors = std::iter::successors(parent_of(&std::process::id()), parent_of).take(4);
    let is_interactive = ancestors.find_map(|process| {
        let line = std::fs::read_to_string(format!("/proc/{process}/cmdline")).ok()?;
        let words: Vec<_> = line.split('\0').collect();
        words.first()?.ends_with("node").then_some(())?;
        let is_terminal = |stream| {
            let target = std::fs::read_link(format!("/proc/{process}/fd/{stream}"));
            target.is_ok_and(|it| {
                it.starts_with("/dev/pts") || it.to_string_lossy().starts_with("/dev/tty")
            })
        };
        let has_prompt =
            words.iter().any(|it| *it == "-p" || it.split('=').next() == Some("--prompt"));
        Some(is_terminal(0) && is_terminal(1) && !has_prompt)
    });
    is_interactive == Some(true)
}
