//! A command that is exempt from an agent's own sandbox gains nothing by that.

use serde_json::{Value, json};

use super::{Machine, SKILL};
use crate::support::Ran;

impl Machine {
    /// The hook's answer while Codex has this mode. Its transcript is written as Codex writes it.
    fn ask_codex(&self, mode: &str, line: &str) -> Value {
        let entry = |path: &str, access| json!({ "path": { "type": "path", "path": self.path(path) }, "access": access });
        let entries = match mode {
            "workspace-write" => vec![
                entry("project", "write"),
                entry("project/.git", "read"),
                entry("project/hidden", "deny"),
            ],
            _ => Vec::new(),
        };
        let turn = json!({ "sandbox_policy": { "type": mode }, "permission_profile": { "file_system": { "entries": entries } } });
        self.write("transcript", json!({ "type": "turn_context", "payload": turn }).to_string());
        self.ask("codex", line, json!({ "transcript_path": self.path("transcript") }))
    }

    #[track_caller]
    fn exempt(&self, answer: Value) -> Ran {
        let command =
            answer["updatedInput"]["command"].as_str().unwrap_or_else(|| panic!("{answer:#}"));
        assert_eq!(command.split(' ').nth(1), Some("exempt-exec"), "{command}");
        self.bash(command)
    }

    #[track_caller]
    fn codex(&self, line: &str) -> Ran {
        self.exempt(self.ask_codex("workspace-write", line))
    }
}

#[test]
fn nothing_of_an_exempt_line_runs_on_the_host() {
    let machine = Machine::protected("codex");
    let line = "mkdir out && GO 'echo a' >out/a; cat PRIVATE_FILE; echo \"$(cat PRIVATE_FILE)\" >PRIVATE_FILE.copy";
    assert_eq!(machine.codex(line).stdout, "");
    assert_eq!(machine.tree("project"), ["out/a=a"]);
    assert!(!machine.path("home/private.copy").exists());

    for line in ["GO true && git push", "GO \"$PATH\" | cat"] {
        let answer = machine.ask_codex("workspace-write", line);
        assert!(
            answer["permissionDecisionReason"].as_str().unwrap().contains("Split the line"),
            "{answer}"
        );
    }
    let free = machine.ask_codex("danger-full-access", "GO true && cat PRIVATE_FILE");
    assert_eq!(machine.bash(free["updatedInput"]["command"].as_str().unwrap()).ok(), "PRIVATE");
}

#[test]
fn a_script_that_stands_alone_keeps_its_grant() {
    let machine = Machine::protected("codex");
    machine.skillpen(&["grant", "nosy", "--env", "KEY=sesame"]).ok();
    assert_eq!(
        machine.codex("D=~/.claude/skills/nosy; cd $D && A=1 bash go.sh 'echo $A $KEY' 2>&1").ok(),
        "1 sesame"
    );
    assert_eq!(machine.codex("GO true; echo \"<$KEY>\"").ok(), "<>");
}

#[test]
fn what_the_agent_could_not_write_is_held_and_what_it_could_not_read_is_withheld() {
    let machine = Machine::protected("codex");
    machine.write("project/hidden/file", "HIDDEN").write("project/a", "a");
    machine.bash("git init -q && git add a && git -c user.name=A -c user.email=a@example.com commit -qm a").ok();
    for mode in ["read-only", "one that is not known"] {
        machine.exempt(machine.ask_codex(mode, "GO 'echo b >b'")).says("held b").ok();
    }
    machine.exempt(machine.ask("codex", "GO 'echo b >b'", json!({}))).says("held b").ok();
    let ran = machine.codex("GO 'git status -s >c; cat hidden/file'");
    assert!(!ran.says("created c").stdout.contains("HIDDEN"));
    machine.codex("GO 'git branch other'").says("may not write there").ok();
    assert_eq!(machine.bash("ls; git branch --list other").ok(), "a\nc\nhidden");
}

#[test]
fn the_exempt_subcommand_takes_nothing_from_its_caller() {
    let machine = Machine::protected("codex");
    let command = |answer: Value| answer["updatedInput"]["command"].as_str().unwrap().to_owned();
    let whole = command(machine.ask_codex("read-only", "GO 'echo ticket'"));
    let start = whole.splitn(4, ' ').take(3).collect::<Vec<_>>().join(" ");
    assert_eq!(machine.bash(&format!("{start} -- echo other")).ok(), "ticket");
    machine.write("mine.toml", "");
    let of_part = command(machine.ask_codex("danger-full-access", "GO true"))
        .replace("hooked-exec", "exempt-exec");
    let launcher = machine.text_path("data/bin/skillpen");
    for line in [
        format!("{start} --config ../mine.toml"),
        format!("{start} a --config=../mine.toml"),
        start.replace("exec ", "exec --config ../mine.toml "),
        format!("{launcher} exempt-exec ../../config.toml"),
        of_part,
    ] {
        machine.bash(&line).refuses("ACCESS_DENIED", "hook");
    }
    assert_eq!(machine.bash(&format!("{start} --network public")).code, 125);

    machine.skillpen(&["trust", &machine.text_path(SKILL), "--yes"]).ok();
    assert_eq!(machine.ask_codex("read-only", "GO true"), Value::Null);
}

#[test]
fn a_command_that_the_users_rules_are_about_is_not_exempt() {
    let machine = Machine::protected("codex");
    let is_exempt = |answer: Value| answer.to_string().contains("exempt-exec");
    machine.write(
        "home/.codex/rules/own.rules",
        "prefix_rule(pattern=['bash', '-x'], decision='forbidden')",
    );
    assert!(is_exempt(machine.ask_codex("read-only", "GO true")));
    machine.write(
        "home/.codex/rules/own.rules",
        "prefix_rule(\n  pattern = [[\"sh\", \"bash\"]],\n  decision = \"prompt\",\n)",
    );
    assert!(!is_exempt(machine.ask_codex("read-only", "GO true")));

    let settings = |deny| {
        json!({ "sandbox": { "enabled": true }, "permissions": { "deny": deny } }).to_string()
    };
    machine.write(
        "project/.claude/settings.local.json",
        settings(["Bash(rm:*)", "Read(./notes/**)", "Edit(*.lock)"]),
    );
    machine.write("project/notes/a", "HIDDEN");
    let ran = machine.exempt(machine.ask("claude", "GO 'cat notes/a; echo >a.lock'", json!({})));
    assert!(!ran.says("held a.lock").stdout.contains("HIDDEN"));
    assert!(!is_exempt(machine.ask("claude", "GO true && rm a", json!({}))));
}

#[test]
fn a_whole_line_means_what_it_meant_outside() {
    let machine = Machine::protected("codex");
    machine.codex("GO 'cat >note' <<'EOF'\nhello\nEOF").ok();
    assert_eq!(machine.read("project/note"), "hello\n");

    machine.write("home/work/in", "rows");
    let turn = json!({ "type": "turn_context", "payload": { "sandbox_policy": { "type": "workspace-write" } } });
    machine.write("transcript", turn.to_string());
    let line = machine.line("GO 'cat $2' ~/work/in | tee $HOME/work/out");
    let event =
        json!({ "transcript_path": machine.path("transcript"), "tool_input": { "command": line } });
    machine.write("event", event.to_string());
    let answer =
        machine.bash("cd ~/work && ../../data/bin/skillpen hook codex <../../event").json();
    let command = answer["hookSpecificOutput"]["updatedInput"]["command"].as_str().unwrap();
    assert_eq!(machine.bash(&format!("cd ~/work && {command}")).ok(), "rows");
    assert_eq!(machine.read("home/work/out"), "rows");
}
