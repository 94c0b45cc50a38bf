//! What `protect` puts into each agent's files.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use skillpen_policy::{Error, quoted};

use super::edit::{Edit, is_ours};
use crate::command::single_quoted;
use crate::hook::read_json;
use crate::{Agent, Host, Launcher, Reply};

pub(super) struct Entry {
    pub file: PathBuf,
    pub edit: Edit,
    /// What it is, for the plan.
    pub about: String,
}

const HOOK: &str = "a hook that runs before each shell command";
const EXEMPTION: &str = "a setting that lets skillpen start its sandbox outside the agent's own";

/// The first is the hook itself.
pub(super) fn entries(agent: Agent, host: &Host, launcher: &Launcher) -> Vec<Entry> {
    let (file, path) = (hook_file(agent, host), launcher.path.to_string_lossy());
    let command = hook_command(agent, host, &launcher.path);
    let entry =
        |file: &Path, edit, about: &str| Entry { file: file.into(), edit, about: about.into() };
    let item = |path: &[&str], value, about| entry(&file, Edit::item(path, value), about);
    let plugin = |template: &str| {
        let text = [include_str!("plugins/ask.js"), template].join("\n");
        let text = text.replace("\"LAUNCHER\"", &json!(path).to_string());
        Edit::File(text.replace("\"FAILURE\"", &json!(failure(agent, &file)).to_string()))
    };
    match agent {
        Agent::Claude => {
            let hooks = json!([{ "type": "command", "command": command, "onFailure": "block" }]);

            vec![
                item(
                    &["hooks", "PreToolUse"],
                    json!({ "matcher": "Bash|Monitor|Skill", "hooks": hooks }),
                    HOOK,
                ),
                item(
                    &["hooks", "UserPromptExpansion"],
                    json!({ "hooks": hooks }),
                    "a hook that stops a skill whose header has hooks of its own, unless you trust it",
                ),
                entry(
                    &file,
                    Edit::value(&["disableSkillShellExecution"], json!(true)),
                    "a setting that turns off the !`command` lines of skills and custom commands, which no hook sees",
                ),
                item(
                    &["permissions", "allow"],
                    json!(format!("Bash({} *)", launcher.hooked_start())),
                    "a permission for skillpen's wrapper; your own rules still decide on the command inside it",
                ),
                item(
                    &["sandbox", "excludedCommands"],
                    json!(format!("{} *", launcher.exempt_start())),
                    EXEMPTION,
                ),
            ]
        }
        Agent::Codex => {
            let group =
                json!({ "matcher": "Bash", "hooks": [{ "type": "command", "command": command }] });
            let rule = format!(
                "prefix_rule(pattern = {}, decision = \"allow\")\n",
                json!(launcher.exempt_words())
            );
            vec![
                item(&["hooks", "PreToolUse"], group, HOOK),
                entry(
                    &file.with_file_name("config.toml"),
                    Edit::value(
                        &["hooks", "state", &codex_key(host), "trusted_hash"],
                        codex_hash(&command),
                    ),
                    "the mark that you trust this hook",
                ),
                entry(&file.with_file_name("rules/skillpen.rules"), Edit::File(rule), EXEMPTION),
            ]
        }
        Agent::Gemini => {
            let hooks = json!([{ "name": "skillpen", "type": "command", "command": command }]);
            vec![item(
                &["hooks", "BeforeTool"],
                json!({ "matcher": "run_shell_command", "hooks": hooks }),
                HOOK,
            )]
        }
        Agent::Copilot => {
            let hook = json!({ "type": "command", "matcher": "bash", "bash": command });
            let text =
                format!("{:#}\n", json!({ "version": 1, "hooks": { "preToolUse": [hook] } }));
            vec![entry(&file, Edit::File(text), HOOK)]
        }
        Agent::OpenCode => vec![entry(&file, plugin(include_str!("plugins/opencode.js")), HOOK)],
        Agent::Pi => vec![entry(&file, plugin(include_str!("plugins/pi.js")), HOOK)],
        Agent::Cursor => vec![
            item(
                &["hooks", "preToolUse"],
                json!({ "command": command, "matcher": "Shell", "failClosed": true }),
                HOOK,
            ),
            entry(&file, Edit::value(&["version"], json!(1)), "the file's version"),
        ],
    }
}

fn hook_file(agent: Agent, host: &Host) -> PathBuf {
    agent.folder(host).join(match agent {
        Agent::Claude | Agent::Gemini => "settings.json",
        Agent::Codex | Agent::Cursor => "hooks.json",
        Agent::Copilot => "hooks/skillpen.json",
        Agent::OpenCode => "plugins/skillpen.js",
        Agent::Pi => "extensions/skillpen.js",
    })
}

/// Most agents run the command when a hook fails, so the line turns any failure into a refusal.
pub(crate) fn hook_command(agent: Agent, host: &Host, launcher: &Path) -> String {
    let message = failure(agent, &hook_file(agent, host));
    let refusal = match agent {
        // These show nothing of a failed hook's output.
        Agent::Copilot | Agent::Cursor => {
            let reply = Reply::refusing(agent, &Error::denied("the command was stopped", &message));
            format!("echo {}", single_quoted(&reply.document().unwrap_or_default().to_string()))
        }
        _ => format!("{{ echo {} >&2; exit 2; }}", single_quoted(&message)),
    };
    format!("{} hook {agent} || {refusal}", quoted(&launcher.to_string_lossy()))
}

fn failure(agent: Agent, file: &Path) -> String {
    let file = file.display();
    let entry = match agent {
        Agent::Copilot | Agent::OpenCode | Agent::Pi => format!("the file {file}"),
        _ => format!("the hooks that say skillpen in {file}"),
    };
    format!(
        "The hook of skillpen could not run. Install skillpen and run skillpen protect again, or delete {entry}"
    )
}

/// Codex knows a hook by its file and its place there.
pub(crate) fn codex_key(host: &Host) -> String {
    let file = hook_file(Agent::Codex, host);
    let hooks = read_json(&file);
    let groups = hooks["hooks"]["PreToolUse"].as_array().map_or(&[][..], Vec::as_slice);
    let place = groups.iter().position(is_ours).unwrap_or(groups.len());
    // It resolves the links in this variable alone.
    let folder = host.folder_in("CODEX_HOME").map(|folder| skillpen_runs::real_path(&folder));
    let file = folder.map_or(file, |folder| folder.join("hooks.json"));
    format!("{}:pre_tool_use:{place}:0", file.display())
}

/// Of the hook with its defaults filled in, as JSON with sorted keys.
fn codex_hash(command: &str) -> Value {
    let hook = json!({ "async": false, "command": command, "timeout": 600, "type": "command" });
    let identity = json!({ "event_name": "pre_tool_use", "hooks": [hook], "matcher": "Bash" });
    json!(format!("sha256:{}", super::hash(&identity.to_string())))
}
