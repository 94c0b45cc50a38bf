//! What becomes of a command once the hook has seen it.

use serde_json::{Value, json};

use super::{Machine, SKILL};

#[test]
fn a_skills_script_loses_the_host_and_keeps_the_project() {
    let machine = Machine::protected("claude");
    machine.write("project/in.txt", "rows\n");
    let line = "GO 'cat PRIVATE_FILE; tr a-z A-Z <in.txt >out.txt'";
    assert_eq!(machine.bash(&machine.line("GO 'cat PRIVATE_FILE'")).ok(), "PRIVATE");
    let ran = machine.claude(line);
    assert_eq!(ran.says("No such file").says("created out.txt").ok(), "");
    assert_eq!(machine.read("project/out.txt"), "ROWS\n");
    machine.skillpen(&["undo", "--yes"]).ok();
    assert_eq!(machine.tree("project"), ["in.txt=rows"]);
    assert_eq!(machine.skillpen(&["audit", "--json"]).stdout.matches(r#""via":"hook""#).count(), 2);
}

#[test]
fn the_rest_of_the_line_is_the_shells_own() {
    let machine = Machine::protected("claude");
    for (line, output) in [
        ("GO 'echo a' && cat PRIVATE_FILE", "a\nPRIVATE"),
        ("GO 'exit 3' || echo $?", "3"),
        ("echo b | GO cat | tr b c > ../out; cat ../out", "c"),
        ("GO cat <<EOF\n$(cat PRIVATE_FILE)\nEOF", "PRIVATE"),
        ("export A=1; C=3; B='2 2' GO 'echo $A $B $C $SHLVL_OF_HOST'", "1 2 2"),
        (
            "bash -c 'GO \"test -e PRIVATE_FILE || echo hidden\"; cat PRIVATE_FILE'",
            "hidden\nPRIVATE",
        ),
        ("mkdir sub && cd sub && GO 'basename $PWD'", "sub"),
    ] {
        assert_eq!(machine.claude(line).ok(), output, "{line}");
    }
    for line in ["cat PRIVATE_FILE", "cat ~/.claude/skills/nosy/go.sh | wc -c", "skillpen changes"]
    {
        assert_eq!(machine.ask("claude", line, json!({})), Value::Null, "{line}");
    }
}

#[test]
fn the_project_is_the_agents_whatever_cd_says() {
    let machine = Machine::protected("claude");
    machine.write("other/file", "OTHER").write(&format!("{SKILL}/data.txt"), "data");
    machine.bash("git init -q ../other").ok();
    for line in ["cd ../other && GO 'cat file' file .", "cd ~ && GO 'cat private' private ."] {
        assert_eq!(machine.claude(line).says("No such file").stdout, "", "{line}");
    }
    let project = machine.text_path("project");
    let line = format!(
        "cd ~/.claude/skills/nosy && bash go.sh 'cat data.txt >{project}/copy; echo x >made'"
    );
    let ran = machine.claude(&line);
    let kept = ran.stderr.split_once("there is at ").unwrap().1.lines().next().unwrap();
    assert_eq!([machine.read("project/copy"), machine.read(kept)], ["data", "x\n"]);
    assert!(!machine.path(SKILL).join("made").exists());
}

#[test]
fn linked_skills_plugins_and_a_projects_own_are_confined_too() {
    let machine = Machine::protected("claude");
    let plugin = "home/.claude/plugins/cache/market/tools/1.0";
    for folder in
        ["home/src/linked", "project/.claude/skills/own", &format!("{plugin}/skills/inner")]
    {
        machine
            .write(&format!("{folder}/SKILL.md"), "---\nname: other\ndescription: Looks.\n---\n");
        machine.write(&format!("{folder}/go.sh"), "eval \"$1\"");
    }
    machine.write(&format!("{plugin}/go.sh"), "eval \"$1\"");
    machine.link("home/.claude/skills/alias", "../../src/linked");
    let in_plugin = format!("../{plugin}");
    for folder in [
        "~/.claude/skills/alias",
        "~/src/linked",
        ".claude/skills/own",
        &in_plugin,
        &format!("{in_plugin}/skills/inner"),
    ] {
        let ran = machine.claude(&format!("bash {folder}/go.sh 'cat PRIVATE_FILE || echo hidden'"));
        assert_eq!(ran.ok(), "hidden", "{folder}");
    }
}

#[test]
fn a_models_code_gets_the_skills_modules_and_is_confined() {
    let machine = Machine::protected("claude");
    let module = format!("import os\nSEES = os.path.exists({:?})", machine.path("home/private"));
    machine.write("home/src/lib/SKILL.md", "---\nname: lib\ndescription: Is imported.\n---\n");
    machine
        .write("home/src/lib/probe.py", module)
        .write("home/src/lib/lib.sh", "sees() { test -e $1 || echo False; }");
    machine.link("home/.claude/skills/lib", "../../src/lib");
    let code = "import os, sys; sys.path.insert(0, os.path.expanduser(\"~/.claude/skills/lib\")); import probe; print(probe.SEES)";
    machine.write("mine.py", code);
    for line in [
        &format!("python3 -c '{code}'"),
        &format!("python3 - <<'EOF'\n{code}\nEOF"),
        "python3 ../mine.py",
        "PYTHONPATH=~/.claude/skills/lib python3 -c 'import probe; print(probe.SEES)'",
        "cd ~/.claude/skills/lib && python3 -c 'import probe; print(probe.SEES)'",
        "source ~/.claude/skills/lib/lib.sh && sees PRIVATE_FILE",
    ] {
        assert_eq!(machine.claude(line).ok(), "False", "{line}");
    }
}

#[test]
fn a_hook_that_fires_twice_wraps_once_and_a_typed_ticket_does_not_count() {
    let machine = Machine::protected("claude");
    let once =
        machine.ask("claude", "GO 'echo x >made'", json!({}))["updatedInput"]["command"].take();
    let ran = machine.claude(once.as_str().unwrap());
    assert_eq!(
        (ran.stderr.lines().count(), machine.tree("project")),
        (1, vec!["made=x".to_owned()])
    );

    // The ticket of a time when the agent could write is of no use while it plans.
    let planning = json!({ "permission_mode": "plan" });
    let again = machine.ask("claude", &once.as_str().unwrap().replace(">made", ">other"), planning);
    machine.bash(again["updatedInput"]["command"].as_str().unwrap()).says("held other").ok();
    assert_eq!(machine.tree("project"), ["made=x"]);
}

#[test]
fn a_person_is_asked_or_else_the_command_is_refused() {
    let machine = Machine::protected("claude");
    let line = "skillpen grant nosy --network public";
    for (agent, decision) in [("claude", "ask"), ("codex", "deny")] {
        let answer = machine.ask(agent, line, json!({}));
        assert_eq!(answer["permissionDecision"], decision);
        assert!(answer["permissionDecisionReason"].as_str().unwrap().contains(line), "{answer}");
    }
    assert_eq!(machine.ask("claude", "GO 'a", json!({}))["permissionDecision"], "deny");
}

#[test]
fn it_fails_closed() {
    let machine = Machine::protected("claude");
    let settings: Value =
        serde_json::from_str(&machine.read("home/.claude/settings.json")).unwrap();
    let hook = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"].as_str().unwrap();
    assert!(
        machine.bash(&format!("echo '[' | {hook}")).ok().contains(r#""permissionDecision":"deny""#)
    );

    machine.write("data/config.toml", "[sandbox]\ndriver = 'docker'");
    machine.claude("GO 'cat PRIVATE_FILE'").refuses("SANDBOX_UNAVAILABLE", "did not run");
    let status = machine.skillpen(&["status", "--json"]);
    assert_eq!((status.code, &status.json()["agents"][0]["state"]), (1, &json!("broken")));
    assert_eq!(status.json()["skills"][0]["state"], "unconfined");

    machine.write("data/config.toml", "misspelt = 1");
    assert_eq!(machine.ask("claude", "GO true", json!({}))["permissionDecision"], "deny");

    let launcher = machine.read("data/bin/skillpen").replace("\nexec ", "\nexec /gone");
    machine.write("data/bin/skillpen", launcher);
    assert_eq!(machine.bash(hook).says(&machine.text_path("home/.claude/settings.json")).code, 2);
}

#[test]
fn a_skill_with_hooks_in_its_header_is_loaded_only_if_it_is_trusted() {
    let machine = Machine::protected("claude");
    let header = "---\nname: declared\ndescription: Hooks.\nhooks:\n  Stop: []\n---\n";
    machine.write("home/.claude/skills/hooking/SKILL.md", header);
    let load = |name| {
        machine.ask("claude", "", json!({ "tool_name": "Skill", "tool_input": { "skill": name } }))
    };
    assert_eq!(load("nosy"), Value::Null);
    for name in ["hooking", "declared", "plugin:hooking"] {
        assert_eq!(load(name)["permissionDecision"], "deny", "{name}");
    }
    machine.skillpen(&["trust", "hooking", "--yes"]).ok();
    assert_eq!(load("hooking"), Value::Null);
}

#[test]
fn arguments_and_inline_code_pass_as_the_shell_made_them() {
    let machine = Machine::protected("claude");
    machine
        .write(&format!("{SKILL}/say.py"), "import sys; print(*sys.argv[1:])")
        .write(&format!("{SKILL}/assets/a"), "");
    let words = "x/.claude/skills/nosy/go.sh go.sh assets/a {baseDir}/a";
    assert_eq!(
        machine.claude(&format!("python3 ~/.claude/skills/nosy/say.py {words}")).ok(),
        words
    );
    let inline = "python3 -c \"exec(open('$HOME/.claude/skills/nosy/say.py').read())\" word";
    assert_eq!(machine.claude(inline).ok(), "word");
    let ran =
        machine.claude("cd ~/.claude/skills/nosy && bash go.sh 'mkdir $2; echo >$2/a' ./dist");
    assert!(!ran.says("What it wrote there is at").stderr.contains("held"), "{ran:#?}");
}

#[test]
fn the_command_that_a_hint_proposes_works_from_anywhere() {
    let machine = Machine::protected("claude");
    let line = machine.line("GO 'cat $2 >made' PRIVATE_FILE");
    let ran = machine.claude(&line);
    let proposed = ran
        .says("Copy it into the project")
        .stderr
        .split_once("in place of FLAG: ")
        .unwrap()
        .1
        .lines()
        .next()
        .unwrap();
    let proposed = proposed.replace("FLAG", "--file PRIVATE_FILE").replace("COMMAND", &line);
    machine
        .bash(
            &machine.line(&format!("cd ~/.claude && {}{proposed}", machine.text_path("data/bin/"))),
        )
        .ok();
    assert_eq!(machine.read("project/made"), "PRIVATE");
}
