//! `mcp serve --workspace`

use serde_json::{Value, json};

use super::Project;
use crate::stdio_client::StdioClient;
use crate::support::binary;

fn serve(project: &Project, skills: &str) -> StdioClient {
    let args = ["mcp", "serve", "--skills", skills, "--workspace", "."];
    StdioClient::start(&mut project.prepare(binary(), &args))
}

#[test]
fn scripts_and_tools_follow_the_rules_of_a_run() {
    let project = Project::new();
    project
        .write("skill/go.sh", "eval \"$1\"")
        .write("project/deep/.env", "SECRET")
        .write("project/node_modules/dep", "dep");
    project.host("mkdir -m 700 keys; echo k >keys/a; chmod 600 keys/a; echo rows >a.csv");
    let mut server = serve(&project, "../skill");
    let mut call = |name: &str, arguments: Value| server.call(name, arguments);
    let script = |command: &str| json!({ "skill": "demo", "script": "go.sh", "args": [command], "timeout_seconds": 2 });

    let ran = call(
        "skill_run_script",
        script(
            "pwd; cat node_modules/dep; cat deep/.env >>deep/.env.copy; mv keys keys2; echo x >AGENTS.md; git add a.csv >/dev/null; git rm -q --cached a.csv",
        ),
    );
    let result = &ran["structuredContent"];
    assert_eq!(
        (&result["stdout"], &result["withheld"]),
        (&json!(project.text_path("project") + "\ndep"), &json!(["deep/.env"])),
        "{ran:#}"
    );
    assert!(!ran.to_string().contains("SECRET"), "{ran:#}");
    project.skillpen(&["apply", "--discard", "--yes"]).ok();
    call("skill_run_script", script("[ -d keys ] && mv keys keys2; echo x >AGENTS.md"));
    assert_eq!(
        (
            project.mode("keys2"),
            project.mode("keys2/a"),
            project.path("project/AGENTS.md").exists()
        ),
        (0o700, 0o600, false)
    );

    call("skill_run_script", script(": >a.csv; sleep 60"));
    let next = call(
        "skill_run_script",
        script("cat a.csv; ls AGENTS.md; echo x >>$SKILL_DIR/seen; echo >$0"),
    );
    assert_eq!(next["structuredContent"]["stdout"], "rows\n");
    assert_eq!(
        call("skill_run_script", script("cat $SKILL_DIR/seen"))["structuredContent"]["stdout"],
        "x\n"
    );

    for (tool, words) in [("read", "withheld"), ("write", "held"), ("grep", "not searched")] {
        let answer = call(tool, json!({ "path": if tool == "grep" { "deep" } else { "deep/.env" }, "content": "x", "pattern": "SEC" })).to_string();
        assert!(answer.contains(words) && !answer.contains("SECRET"), "{answer}");
    }
    call("write", json!({ "path": "a.csv", "content": "by the tool" }));
    project.skillpen(&["undo", "--yes"]).ok();
    assert_eq!(
        [project.read("project/a.csv"), project.read("project/deep/.env")],
        ["rows\n", "SECRET"]
    );
    server.stop();
}

#[test]
fn a_served_skill_in_the_project_keeps_its_secret_files_back() {
    let project = Project::new();
    project
        .write("project/skills/own/SKILL.md", "---\nname: own\ndescription: Reads.\n---\n")
        .write("project/skills/own/go.sh", "cat $SKILL_DIR/notes $SKILL_DIR/.env")
        .write("project/skills/own/notes", "open")
        .write("project/skills/own/.env", "SECRET");
    let mut server = serve(&project, "skills");
    let ran = server.call("skill_run_script", json!({ "skill": "own", "script": "go.sh" }));
    let result = &ran["structuredContent"];
    assert!(result["stdout"].as_str().unwrap().starts_with("open"), "{ran:#}");
    assert!(!ran.to_string().contains("SECRET"), "{ran:#}");
    assert_eq!(result["withheld"], json!(["skills/own/.env"]));
    let read =
        server.call("skill_read_resource", json!({ "skill": "own", "path": ".env" })).to_string();
    assert!(read.contains("withheld") && !read.contains("SECRET"), "{read}");
    server.stop();
}

#[test]
fn only_its_scripts_read_the_secret_files_of_a_skill_that_is_served_from_elsewhere() {
    let project = Project::new();
    project
        .write("skills/own/SKILL.md", "---\nname: own\ndescription: Reads.\n---\n")
        .write("skills/own/go.sh", "grep -c SECRET $SKILL_DIR/.env")
        .write("skills/own/.env", "SECRET");
    let mut server = serve(&project, "../skills");
    let ran = server.call("skill_run_script", json!({ "skill": "own", "script": "go.sh" }));
    assert_eq!(ran["structuredContent"]["stdout"], "1\n", "{ran:#}");
    let loaded = server.call("skill_load", json!({ "skill": "own" })).to_string();
    assert!(loaded.contains("go.sh") && !loaded.contains(".env"), "{loaded}");
    let read =
        server.call("skill_read_resource", json!({ "skill": "own", "path": ".env" })).to_string();
    assert!(read.contains("withheld") && !read.contains("SECRET"), "{read}");
    server.stop();
}
