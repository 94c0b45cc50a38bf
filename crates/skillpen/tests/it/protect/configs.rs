//! What `protect` does to the agents' files.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::Machine;
use crate::served::column;

const AGENTS: [&str; 7] = ["claude", "codex", "gemini", "copilot", "opencode", "pi", "cursor"];
const GEMINI: &str = "{\n  // Mine.\n  \"theme\": \"dark\", /* still */\n  \"hooks\": {\"BeforeTool\": [{\"hooks\": [{\"command\": \"own\"}]},]}\n}\n";
const CODEX: &str = "# Mine.\nmodel   = 'a' # still\n\n[features]\nother = true\n";

fn with_every_agent() -> Machine {
    let machine = Machine::new();
    machine
        .write(
            "home/.claude/settings.json",
            r#"{"permissions":{"allow":[]},"disableSkillShellExecution":false}"#,
        )
        .write("home/.codex/config.toml", CODEX)
        .write(
            "home/.codex/hooks.json",
            r#"{"hooks": {"PreToolUse": [{"hooks": [{"command": "own"}]}]}}"#,
        )
        .write("home/.gemini/settings.json", GEMINI)
        .write("home/.copilot/config.json", "{}")
        .write("home/.config/opencode/opencode.jsonc", "// None.")
        .write("home/.pi/agent/models.json", "{}")
        .write("home/.cursor/mcp.json", "");
    machine
}

fn bytes_of_home(machine: &Machine) -> String {
    machine.bash("cd; find . | sort; find . -type f | sort | xargs cksum").ok().to_owned()
}

#[test]
fn every_agent_is_found_and_removal_restores_each_byte() {
    let machine = with_every_agent();
    let before = bytes_of_home(&machine);
    assert!(
        machine
            .skillpen(&["protect", "--dry-run"])
            .ok()
            .contains(".codex/rules/skillpen.rules gets")
    );
    assert_eq!(machine.skillpen(&["protect"]).says("add --yes").code, 125);
    assert_eq!(bytes_of_home(&machine), before);
    assert_eq!(
        column(&machine.skillpen(&["status", "--json"]).json()["agents"], "state"),
        ["unprotected"; 7]
    );

    let report = machine.skillpen(&["protect", "--yes", "--json"]).json();
    assert_eq!(column(&report["agents"], "agent"), AGENTS);
    let status = machine.skillpen(&["status", "--json"]).json();
    assert_eq!(column(&status["agents"], "state"), ["protected"; 7], "{status:#}");
    assert_eq!(status["skills"][0]["agents"], json!(["claude", "opencode", "cursor"]));
    assert!(machine.read("home/.codex/config.toml").contains("hooks.json:pre_tool_use:1:0"));

    let once = bytes_of_home(&machine);
    machine.skillpen(&["protect"]).ok();
    assert_eq!(bytes_of_home(&machine), once);
    machine.skillpen(&["protect", "--remove", "--yes"]).ok();
    assert_eq!(bytes_of_home(&machine), before);
    machine.skillpen(&["protect", "--remove"]).ok();
}

#[test]
fn what_the_user_has_added_since_outlasts_removal() {
    let machine = with_every_agent();
    machine.skillpen(&["protect", "--yes"]).ok();
    let edit = |path: &str, old: &str, new: &str| {
        machine.write(path, machine.read(path).replacen(old, new, 1))
    };
    edit("home/.gemini/settings.json", "dark", "light");
    edit("home/.codex/config.toml", "'a'", "'b'");
    edit("home/.claude/settings.json", "\"allow\":[", "\"allow\":[\"Read\",");
    machine.skillpen(&["protect", "--remove", "--yes"]).ok();

    let plain = |text: &str| text.replace([' ', '\n', ','], "");
    assert_eq!(
        plain(&machine.read("home/.gemini/settings.json")),
        plain(&GEMINI.replace("dark", "light"))
    );
    assert_eq!(machine.read("home/.codex/config.toml"), CODEX.replace("'a'", "'b'"));
    let claude: Value = serde_json::from_str(&machine.read("home/.claude/settings.json")).unwrap();
    assert_eq!(
        claude,
        json!({ "permissions": { "allow": ["Read"] }, "disableSkillShellExecution": false })
    );
}

#[test]
fn a_config_keeps_its_link_mode_mark_and_line_ends() {
    let machine = Machine::new();
    for (real, link, text) in [
        ("dotfiles/a.json", "home/.gemini/settings.json", GEMINI),
        ("dotfiles/b.toml", "home/.codex/config.toml", CODEX),
    ] {
        machine
            .write(real, format!("\u{feff}{}", text.replace('\n', "\r\n")))
            .link(link, machine.path(real));
        std::fs::set_permissions(machine.path(real), PermissionsExt::from_mode(0o640)).unwrap();
        machine.skillpen(&["protect", "--yes"]).ok();
        let now = machine.read(real);
        assert!(
            now.starts_with('\u{feff}') && now.contains("Mine.") && now.contains("hooks"),
            "{now}"
        );
        assert!(now.len() > text.len() + 100 && !now.replace("\r\n", "").contains('\n'), "{now:?}");
        assert!(machine.path(link).is_symlink());
        assert_eq!(machine.path(real).metadata().unwrap().permissions().mode() & 0o777, 0o640);
    }
}

#[test]
fn a_faulty_config_is_named_and_left_and_the_other_agents_are_protected() {
    for text in ["{\"theme\": ", "[]", "{\"hooks\": []}", "{\"hooks\": {\"BeforeTool\": {}}}"] {
        let machine = Machine::new();
        machine.write("home/.gemini/settings.json", text);
        let ran = machine.skillpen(&["protect", "claude", "gemini", "--yes"]);
        assert_eq!((ran.code, machine.read("home/.gemini/settings.json").as_str()), (1, text));
        assert!(
            ran.stdout.contains("Gemini CLI failed: /")
                && ran.stdout.contains("the hook of Claude Code."),
            "{ran:#?}"
        );
    }
}

#[test]
fn status_tells_of_a_hook_that_the_agent_would_not_call() {
    for (agent, file, old, new, words) in [
        (
            "claude",
            "home/.claude/settings.json",
            "{",
            "{\"disableAllHooks\": true,",
            "disableAllHooks",
        ),
        ("codex", "home/.codex/config.toml", "sha256:", "sha256:0", "skillpen protect codex"),
        ("gemini", "home/.gemini/settings.json", "run_shell", "other", "skillpen protect gemini"),
    ] {
        let machine = Machine::protected(agent);
        machine.write(file, machine.read(file).replacen(old, new, 1));
        let ran = machine.skillpen(&["status"]);
        assert!(ran.code == 1 && ran.stdout.contains(words), "{ran:#?}");
    }
}
