//! Installs for a command that an agent's hook has rewritten.

use serde_json::{Value, json};

use super::{Mirror, PLAIN};
use crate::protect::move_home;
use crate::support::{Ran, binary, finish};

const SCRIPT: &str = "python3 ~/.claude/skills/demo/go.py";

impl Mirror {
    fn with_an_agent() -> Self {
        let mirror = Self::new();
        mirror.add_skill("home/.claude/skills/demo", "go.py", PLAIN);
        mirror.at_home("skillpen protect claude --yes", "").ok();
        mirror
    }

    /// A shell's line, in which `skillpen` is the binary.
    fn at_home(&self, line: &str, input: &str) -> Ran {
        let line = format!("skillpen() {{ '{}' \"$@\"; }}; {line}", binary().display());
        let mut command = self.around(&["bash", "-c", &line]);
        move_home(&mut command, self);
        finish(&mut command, input.as_bytes())
    }

    fn hook(&self, agent: &str, line: &str) -> Value {
        let event = json!({ "tool_input": { "command": line } }).to_string();
        self.at_home(&format!("skillpen hook {agent}"), &event).json()
    }
}

#[test]
fn the_agents_prompt_shows_the_plan_and_approves_that_alone() {
    let mirror = Mirror::with_an_agent();
    let answer = mirror.hook("claude", SCRIPT)["hookSpecificOutput"].take();
    assert_eq!((&answer["permissionDecision"], mirror.asked().as_str()), (&json!("ask"), ""));
    assert!(
        answer["permissionDecisionReason"].as_str().unwrap().contains("- plain, from"),
        "{answer}"
    );
    let command = answer["updatedInput"]["command"].as_str().unwrap();

    mirror.write("home/.claude/skills/demo/go.py", "import upper");
    mirror.at_home(command, "").refuses("ENVIRONMENT_NOT_READY", "upper");
    mirror.write("home/.claude/skills/demo/go.py", PLAIN);
    assert_eq!(mirror.at_home(command, "").ok(), "plain");
    assert_eq!(
        mirror.hook("claude", SCRIPT)["hookSpecificOutput"]["permissionDecision"],
        Value::Null
    );
}

#[test]
fn without_a_prompt_the_model_gets_one_line_to_pass_on() {
    let mirror = Mirror::with_an_agent();
    mirror.write("project/mine.py", "import upper, go");
    for line in [SCRIPT, "PYTHONPATH=~/.claude/skills/demo python3 mine.py"] {
        let command = mirror.hook("opencode", line)["command"].as_str().unwrap().to_owned();
        let refused = mirror.at_home(&command, "y\n");
        refused.refuses("ENVIRONMENT_NOT_READY", "Only the user");
        mirror.at_home(refused.stderr.split_once("run: ").unwrap().1, "").ok();
        assert_eq!(mirror.at_home(&command, "").ok(), "plain", "{line}");
    }
}

#[test]
fn protect_prepares_the_skills_only_when_it_is_asked_to() {
    let mirror = Mirror::with_an_agent();
    assert_eq!(mirror.asked(), "");
    let unapproved = mirror.at_home("skillpen protect --prepare --json claude", "");
    assert_eq!(
        json!([unapproved.code, unapproved.json()["errors"][0]["kind"]]),
        json!([1, "ENVIRONMENT_NOT_READY"])
    );
    let approved = mirror.at_home("skillpen protect --prepare --yes --json claude", "");
    assert_eq!(json!([approved.code, approved.json()["errors"]]), json!([0, []]));
    let command = mirror
        .hook("opencode", &format!("cd ~/.claude/skills/demo && pip install plain && {SCRIPT}"));
    assert!(
        mirror
            .at_home(command["command"].as_str().unwrap(), "")
            .ok()
            .ends_with("skipped: pip install plain\nplain")
    );
}
