//! `protect` and its hook. These tests play the agents; interop/agents.sh runs the real ones.

mod commands;
mod configs;
mod grants;
mod sandboxed;
mod servers;

use std::ops::Deref;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Ran, World, binary, finish};

const SKILL: &str = "home/.claude/skills/nosy";

/// A home folder with a private file and a skill, whose `go.sh` runs its first argument. The project
/// is not in git.
pub struct Machine(World);

impl Deref for Machine {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

impl Machine {
    fn new() -> Self {
        let world = World::on(None);
        world
            .write("home/private", "PRIVATE")
            .write(
                &format!("{SKILL}/SKILL.md"),
                "---\nname: nosy\ndescription: Looks around.\n---\n",
            )
            .write(&format!("{SKILL}/go.sh"), "eval \"$1\"");
        Self(world)
    }

    fn protected(agent: &str) -> Self {
        let machine = Self::new();
        machine.skillpen(&["protect", agent, "--yes"]).ok();
        machine
    }

    fn prepare(&self, program: impl AsRef<std::path::Path>, args: &[&str]) -> Command {
        let mut command = self.0.prepare(program, args);
        move_home(&mut command, self);
        command
    }

    fn skillpen(&self, args: &[&str]) -> Ran {
        finish(&mut self.prepare(binary(), args), b"")
    }

    fn bash(&self, line: &str) -> Ran {
        finish(self.prepare("bash", &["-c", line]).env_remove("SKILLPEN_HOME"), b"")
    }

    /// `GO` in a line stands for the skill's script, and `PRIVATE_FILE` for that file.
    fn line(&self, line: &str) -> String {
        let line = line.replace("GO", "bash ~/.claude/skills/nosy/go.sh");
        line.replace("PRIVATE_FILE", &self.text_path("home/private"))
    }

    /// What the hook answers, less the wrapping that Claude Code and Codex want.
    fn ask(&self, agent: &str, line: &str, more: Value) -> Value {
        let mut event = json!({ "tool_name": "Bash", "cwd": self.path("project"), "tool_input": { "command": self.line(line) } });
        event.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        let mut hook = self.prepare(self.path("data/bin/skillpen"), &["hook", agent]);
        let ran = finish(
            hook.env("CLAUDE_PROJECT_DIR", self.path("project")),
            event.to_string().as_bytes(),
        );
        if ran.ok().is_empty() { Value::Null } else { ran.json()["hookSpecificOutput"].take() }
    }

    /// Runs a line as Claude Code does when nobody is asked.
    #[track_caller]
    fn claude(&self, line: &str) -> Ran {
        let answer = self.ask("claude", line, json!({}));
        assert_eq!(answer["permissionDecision"], Value::Null, "{answer:#}");
        self.bash(answer["updatedInput"]["command"].as_str().unwrap_or(&self.line(line)))
    }
}

/// So that no agent or skill of whoever runs the tests is found.
pub fn move_home(command: &mut Command, world: &World) {
    let starts = ["CLAUDE_", "CODEX_", "GEMINI_", "COPILOT_", "PI_", "GIT_"];
    for (name, _) in
        std::env::vars().filter(|(name, _)| starts.iter().any(|it| name.starts_with(it)))
    {
        command.env_remove(name);
    }
    command.env("HOME", world.path("home")).env("XDG_CONFIG_HOME", world.path("home/.config"));
}
