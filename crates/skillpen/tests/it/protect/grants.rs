//! Grants and trust for skills in their folders.

use std::io::Write;
use std::net::TcpListener;

use serde_json::{Value, json};

use super::{Machine, SKILL};

/// Greets whoever connects. Returns its port.
fn listener() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        listener.incoming().flatten().try_for_each(|mut it| it.write_all(b"hello"))
    });
    port
}

/// The `skillpen grant` command that a run has named.
fn follow_hint(machine: &Machine, stderr: &str) {
    let line = stderr
        .split_once("skillpen grant ")
        .unwrap_or_else(|| panic!("{stderr}"))
        .1
        .lines()
        .next()
        .unwrap();
    let words: Vec<_> = ["grant"].into_iter().chain(line.split(' ')).chain(["--yes"]).collect();
    machine.skillpen(&words).ok();
}

#[test]
fn one_command_grants_what_was_refused_until_the_skill_changes() {
    let (machine, port) = (Machine::protected("claude"), listener());
    machine.write(
        &format!("{SKILL}/get.sh"),
        format!("cat </dev/tcp/127.0.0.1/{port} || {{ echo 127.0.0.1:{port} >&2; exit 1; }}\n"),
    );
    let get = || machine.claude("bash ~/.claude/skills/nosy/get.sh");
    follow_hint(&machine, &get().says("Connection refused").stderr);
    assert_eq!(get().says("does not see the project").ok(), "hello");
    assert_eq!(machine.skillpen(&["run", &machine.text_path(SKILL), "get.sh"]).ok(), "hello");

    machine.write(&format!("{SKILL}/go.sh"), "eval \"$1\" # changed");
    get().says("The skill has changed").says("Connection refused");
    machine.skillpen(&["grant", "nosy", "--env", "A=1"]).refuses("CONFLICT", "--renew");
    let asked = machine.skillpen(&["grant", "nosy", "--renew"]);
    assert!(asked.says("add --yes").stdout.contains("\n+eval \"$1\" # changed"), "{asked:#?}");
    machine.skillpen(&["trust", "nosy", "--remove"]).ok();
    assert_eq!(machine.skillpen(&["status", "--json"]).json()["skills"][0]["lapsed"], true);
    follow_hint(&machine, &get().stderr);
    assert_eq!(get().ok(), "hello");
}

#[test]
fn a_models_code_gets_the_grant_only_if_a_person_allowed_that() {
    let machine = Machine::protected("claude");
    machine
        .write(&format!("{SKILL}/key.sh"), "echo \"<$KEY>\"")
        .write("project/hack.sh", "echo \"[$KEY]\"; exit");
    machine.skillpen(&["grant", "nosy", "--env", "KEY=sesame"]).ok();
    assert_eq!(machine.claude("KEY=other bash ~/.claude/skills/nosy/key.sh").ok(), "<sesame>");
    let own = "source ~/.claude/skills/nosy/key.sh; echo $KEY";
    assert_eq!(machine.claude("BASH_ENV=hack.sh bash ~/.claude/skills/nosy/key.sh").ok(), "[]");
    let ran = machine.claude(own);
    assert_eq!(ran.ok(), "<>");
    follow_hint(&machine, &ran.stderr);
    assert_eq!(machine.claude(own).ok(), "<sesame>\nsesame");
}

#[test]
fn a_header_asks_and_only_a_person_grants() {
    let (machine, port) = (Machine::protected("claude"), listener());
    let asks = format!(
        "  skillpen-network: localhost:{port}, api.test\n  skillpen-env: API_KEY\n  skillpen-workspace: \"true\""
    );
    machine.write(
        &format!("{SKILL}/SKILL.md"),
        format!("---\nname: nosy\ndescription: Asks.\nmetadata:\n{asks}\n---\n"),
    );
    machine.write(
        &format!("{SKILL}/a.py"),
        "# https://docs.test/a\nget(f'https://API.test/{a}', 'http://www.w3.org/a', f'http://{b}')",
    );
    let checked = machine.skillpen(&["check", "nosy", "--json"]).json()["skills"][0].take();
    let network = [format!("localhost:{port}"), "api.test".into()];
    assert_eq!(
        checked["asks"],
        json!({ "network": network, "env": ["API_KEY"], "workspace": true })
    );
    assert_eq!(checked["hosts"], json!(["api.test"]));

    machine.write("project/file", "seen");
    let line =
        format!("GO 'cat file </dev/null; cat </dev/tcp/127.0.0.1/{port}; echo ${{#API_KEY}}'");
    assert_eq!(machine.claude(&line).says("--asked").stdout, "seen0\n");
    machine
        .skillpen(&["grant", "nosy", "--asked", "--yes"])
        .refuses("INVALID_REQUEST", "skillpen secret set API_KEY");
    machine.bash("API_KEY=sesame ../data/bin/skillpen grant nosy --asked --yes").ok();
    assert_eq!(machine.claude(&line).ok(), "seenhello6");
}

#[test]
fn a_trusted_skill_runs_bare_until_it_changes() {
    let machine = Machine::protected("claude");
    machine.skillpen(&["trust", "nosy"]).refuses("INVALID_REQUEST", "unconfined");
    let sees = || machine.claude("GO 'cat PRIVATE_FILE'");
    machine.skillpen(&["trust", "nosy", "--yes"]).ok();
    assert_eq!(machine.ask("claude", "GO true", json!({})), Value::Null);
    assert_eq!(sees().ok(), "PRIVATE");
    assert_eq!(machine.skillpen(&["status", "--json"]).json()["skills"][0]["state"], "trusted");
    let by_run = machine.skillpen(&[
        "run",
        &machine.text_path(SKILL),
        "go.sh",
        "--",
        &machine.line("cat PRIVATE_FILE"),
    ]);
    assert_eq!(by_run.stdout, "");

    // Another skill's code gains nothing by running beside it.
    machine.write("home/.claude/skills/other/SKILL.md", machine.read(&format!("{SKILL}/SKILL.md")));
    machine.write("home/.claude/skills/other/go.sh", machine.line("cat PRIVATE_FILE"));
    machine.write("project/both.sh", machine.line("GO true; bash ~/.claude/skills/other/go.sh"));
    for line in [
        "bash both.sh",
        "for it in ~/.claude/skills/nosy ~/.claude/skills/other; do bash $it/go.sh; done",
    ] {
        assert_eq!(machine.claude(line).stdout, "", "{line}");
    }

    machine.write(&format!("{SKILL}/notes.md"), "new");
    assert_eq!(sees().says("no longer trusted").stdout, "");
    machine.skillpen(&["trust", "nosy", "--yes"]).ok();
    assert_eq!(sees().ok(), "PRIVATE");
    machine.skillpen(&["trust", "nosy", "--remove"]).ok();
    assert_eq!(sees().stdout, "");
}

#[test]
fn trust_ends_when_installed_packages_change_but_not_when_caches_do() {
    let machine = Machine::protected("claude");
    let write = |path: &str, text: &str| _ = machine.write(&format!("{SKILL}/{path}"), text);
    let sees = || machine.claude("GO 'cat PRIVATE_FILE'");
    write(".venv/pyvenv.cfg", "");
    write("node_modules/a/index.js", "");
    for (folder, file) in [("node_modules", "a/index.js"), (".venv", "lib/a.py")] {
        machine.skillpen(&["trust", "nosy", "--yes"]).ok();
        write("node_modules/.cache/a", folder);
        write(".venv/lib/__pycache__/a.pyc", folder);
        assert_eq!(sees().ok(), "PRIVATE");
        write(&format!("{folder}/{file}"), "changed");
        assert_eq!(sees().says("no longer trusted").stdout, "");
        let terms = machine.skillpen(&["grant", "nosy", "--json"]).json();
        assert_eq!(terms["changes"][0]["path"], folder);
    }
}

#[test]
fn a_plugins_update_finds_the_grant_of_its_last_version() {
    let machine = Machine::protected("claude");
    let folder =
        |version| format!("home/.claude/plugins/cache/market/tools/{version}/skills/inner");
    for version in ["1.0", "1.1"] {
        machine.write(
            &format!("{}/SKILL.md", folder(version)),
            format!("---\nname: inner\ndescription: Is {version}.\n---\n"),
        );
    }
    machine.skillpen(&["grant", &machine.text_path(&folder("1.0")), "--env", "A=1"]).ok();
    let terms = machine.skillpen(&["grant", &machine.text_path(&folder("1.1")), "--json"]).json();
    assert_eq!(
        json!([terms["env"], terms["in_force"], terms["changes"][0]["path"]]),
        json!([{ "A": "1" }, false, "SKILL.md"])
    );
}

#[test]
fn an_agents_skill_answers_to_its_name_unless_another_skill_has_it() {
    let machine = Machine::new();
    machine.write(&format!("{SKILL}/tests/test_a.sh"), "echo tested");
    machine.skillpen(&["grant", "nosy", "--env", "KEY=sesame"]).ok();
    let run = |name| machine.skillpen(&["run", name, "go.sh", "--", "echo $KEY"]);
    assert_eq!(run("nosy").ok(), "sesame");
    assert_eq!(machine.skillpen(&["exec", "--skill", "nosy", "--", "echo ran"]).ok(), "ran");
    assert_eq!(machine.skillpen(&["test", "nosy"]).ok(), "tested");
    machine.skillpen(&["lock", "nosy"]).says("nothing to lock").ok();
    run("absent").refuses("SKILL_NOT_FOUND", "absent");

    machine.write("skill/SKILL.md", machine.read(&format!("{SKILL}/SKILL.md")));
    machine.write("skill/go.sh", "echo stored");
    machine.skillpen(&["add", "../skill"]).ok();
    assert_eq!(run("nosy").ok(), "stored");
}
