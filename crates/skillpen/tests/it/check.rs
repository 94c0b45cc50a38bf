use serde_json::json;

use crate::support::World;

#[test]
fn check_reports_every_skill_and_exits_1_if_any_is_refused() {
    let world = World::new();
    let header =
        |name: &str| format!("---\nname: {name}\ndescription: Turns orders into invoices.\n---\n");
    world.write("project/a/SKILL.md", header("a")).write("project/b/SKILL.md", header("b"));
    world.write("project/a/go.sh", "").write("project/a/odd", "#!/usr/bin/env no-such-runtime\n");
    assert_eq!(world.skillpen(&["check", "."]).code, 0);

    world.write("project/old/SKILL.md", "# No header").write("project/more.skill", "");
    let checked = world.skillpen(&["check", ".", "--json"]);
    let report = checked.json();
    assert_eq!(
        (checked.code, &report["refused"][0]["path"], &report["archives"]),
        (1, &json!("old"), &json!(["more.skill"]))
    );
    let scripts = report["skills"][0]["scripts"].as_array().unwrap();
    let scripts: Vec<_> = scripts
        .iter()
        .map(|script| {
            json!([script["path"], script["runtime"], script["readiness"], script["missing"]])
        })
        .collect();
    assert_eq!(
        scripts,
        [
            json!(["go.sh", "bash", "ready", []]),
            json!(["odd", "no-such-runtime", "unsupported", ["no-such-runtime"]])
        ]
    );
    let twin = &report["skills"][1]["findings"][0];
    assert_eq!(
        json!([twin["rule"], twin["severity"], twin["file"], twin["line"]]),
        json!(["similar-description", "warning", "SKILL.md", 3])
    );
}

#[test]
fn strict_refuses_what_departs_from_the_spec() {
    let world = World::new();
    assert_eq!(world.skillpen(&["check", "../skill"]).code, 0);
    let strict = world.skillpen(&["check", "../skill/SKILL.md", "--strict", "--json"]);
    assert_eq!(
        (strict.code, &strict.json()["refused"][0]["findings"][0]["rule"]),
        (1, &json!("name-folder"))
    );
}

#[test]
fn the_built_in_skills_have_no_findings() {
    for name in ["sandbox-smoke", "csv-report"] {
        assert_eq!(
            World::new().skillpen(&["check", name, "--strict", "--json"]).json()["skills"][0]["findings"],
            json!([])
        );
    }
}

#[test]
fn a_source_without_skills_is_not_a_success() {
    for source in [".", "missing", "../skill/SKILL.md/below"] {
        let checked = World::new().skillpen(&["check", source]);
        assert!(checked.code == 1 && checked.stdout.contains("REFUSED"), "{checked:#?}");
    }
}

#[test]
fn a_skills_text_cannot_steer_the_terminal() {
    let world = World::new();
    world.write("skill/SKILL.md", "---\nname: \"a\\e[2Jb\"\ndescription: D\n---\n");
    let checked = world.skillpen(&["check", "../skill"]);
    assert!(checked.ok().contains("a\\u{1b}[2Jb") && !checked.stdout.contains('\x1b'));
}

#[test]
fn strict_refuses_a_guessed_package_until_it_is_declared() {
    let world = World::new();
    world.write("demo/SKILL.md", world.read("skill/SKILL.md")).write("demo/go.py", "import yaml");
    let strict = world.skillpen(&["check", "../demo", "--strict", "--json"]);
    assert_eq!(
        (strict.code, &strict.json()["refused"][0]["findings"][0]["rule"]),
        (1, &json!("undeclared-import"))
    );
    world.write("demo/requirements.txt", "pyyaml");
    world.skillpen(&["check", "../demo", "--strict"]).ok();
}

#[test]
fn a_script_that_cannot_be_parsed_is_not_ready() {
    let world = World::new();
    world
        .write("skill/a.py", "import os\nprint 'old'")
        .write("skill/b.py", "import a")
        .write("skill/c.py", "try:\n  import a\nexcept Exception:\n  pass")
        .write("skill/d.sh", "python3 -c \"print($1)\"");
    let report = world.skillpen(&["check", "../skill", "--json"]).json();
    let scripts = report["skills"][0]["scripts"].as_array().unwrap();
    let readiness = Vec::from_iter(scripts.iter().map(|script| &script["readiness"]));
    assert_eq!(readiness, ["unsupported", "unsupported", "ready", "ready"]);
    let evidence = &scripts[1]["unavailable"][0]["evidence"];
    assert_eq!((&evidence["file"], &evidence["line"]), (&json!("a.py"), &json!(2)));
}

#[test]
fn a_script_with_a_syntax_error_is_not_ready_in_any_language_that_is_parsed() {
    let world = World::new();
    for (script, code, has_error) in [
        ("go.sh", "if true; then\necho a\n", true),
        ("go.sh", "echo \"open\n", true),
        // The first parser rejects this.
        ("go.sh", "cat <<A; cat <<B\na\nA\nb\nB\n", false),
        ("go.js", "function f( {\n", true),
        ("go.js", "#!/usr/bin/env node\nconst a = b?.c ?? 1n;\n", false),
        ("go.ts", "import * as a from './a.ts' as any;\n", true),
    ] {
        world.write(&format!("skill/{script}"), code);
        let report = world.skillpen(&["check", "../skill", "--json"]).json();
        let scripts = report["skills"][0]["scripts"].as_array().unwrap();
        let found = scripts.iter().find(|it| it["path"] == script).unwrap();
        assert_eq!(found["unavailable"].to_string().contains("syntax error"), has_error, "{code}");
    }
}
