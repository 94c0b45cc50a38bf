//! `mcp serve` with no flags, in its client's project.

use serde_json::{Value, json};

use super::Project;
use crate::served::{modern, text_of};
use crate::stdio_client::StdioClient;
use crate::support::binary;

impl Project {
    /// The skill's `go.sh` runs its first argument.
    fn client(&self, folder: &str, flags: &[&str]) -> StdioClient {
        self.write("skill/go.sh", "eval \"$1\"");
        let skill = self.text_path("skill");
        let mut command =
            self.prepare(binary(), &[&["mcp", "serve", "--skills", &skill], flags].concat());
        StdioClient::start(command.current_dir(self.path(folder)))
    }
}

fn script(line: &str) -> Value {
    json!({ "skill": "demo", "script": "go.sh", "args": [line] })
}

fn run(line: &str) -> Value {
    json!({ "name": "skill_run_script", "arguments": script(line) })
}

#[test]
fn scripts_work_in_the_work_tree_under_the_rules_of_a_run() {
    let project = Project::new();
    project.write("project/sub/a.txt", "rows").write("project/.env", "SECRET");
    let mut client = project.client("project/sub", &[]);
    let mut arguments = script("cat a.txt sent ../.env >../out.txt; echo x >../AGENTS.md");
    arguments["files"] = json!([{ "path": "sent", "content": " more " }]);
    let ran = client.call("skill_run_script", arguments);
    assert_eq!(super::paths_in(&ran["structuredContent"], "held"), ["AGENTS.md"], "{ran:#}");
    assert!(project.read("project/out.txt").starts_with("rows more # skillpen withheld"));
    assert!(!project.path("project/sub/sent").exists());
    project.skillpen(&["undo", "--yes"]).ok();
    assert!(!project.path("project/out.txt").exists());

    assert_eq!(client.call("read", json!({ "path": "sub/a.txt" }))["isError"], true);
    assert!(
        text_of(&client.call("write", json!({ "path": "b", "content": "b" })))
            .contains("not in the user's project")
    );
    assert!(!project.path("project/b").exists());

    project.skillpen(&["grant", "../skill", "--network", "api.example.com"]).ok();
    let networked = text_of(&client.call("skill_run_script", script("ls -A; echo end")));
    assert!(networked.starts_with("end\n") && networked.contains("--workspace"), "{networked}");
    client.stop();
}

#[test]
fn a_clients_roots_come_before_the_folder_that_it_started_in() {
    let project = Project::new();
    project.write("my root/file", "rooted").write("second/file", "second");
    let roots = |folder: &str| {
        let uri = |folder: &str| json!({ "uri": url::Url::from_file_path(project.path(folder)).unwrap().as_str() });
        json!({ "roots": [uri("home"), uri(folder)] })
    };
    let mut client = project.client("project", &[]);
    client.initialize("any", json!({ "roots": { "listChanged": true } }));
    for (folder, content) in [("my root", "rooted"), ("second", "second")] {
        let (id, question) = (client.send("tools/call", run("cat file")), client.next());
        client.answer(&question, roots(folder));
        assert_eq!(text_of(&client.result_for(&id)), content);
        assert_eq!(text_of(&client.request("tools/call", run("cat file"))), content);
        client.notify("notifications/roots/list_changed", json!({}));
    }
    client.stop();

    let (mut client, mut call) = (project.client("project", &[]), run("cat file"));
    call["_meta"] = json!({ "io.modelcontextprotocol/clientCapabilities": { "roots": {} } });
    let asked = client.request("tools/call", modern(call.clone()));
    assert_eq!(asked["inputRequests"]["roots"]["method"], "roots/list");
    call["inputResponses"] = json!({ "roots": roots("my root") });
    assert_eq!(text_of(&client.request("tools/call", modern(call))), "rooted");
    client.stop();
}

#[test]
fn projects_share_no_session_and_the_old_one_keeps_its_name() {
    let project = Project::new();
    project.host("git init -q ../other");
    let read = |client: &mut StdioClient, arguments| text_of(&client.call("read", arguments));
    for (folder, flags, content) in [
        ("project", &["--no-workspace"][..], "old"),
        ("project", &[], "one"),
        ("other", &[], "two"),
    ] {
        let mut client = project.client(folder, flags);
        assert!(read(&mut client, json!({ "path": "note" })).contains("NOT_FOUND"), "{content}");
        client.call("write", json!({ "path": "note", "content": content }));
        assert!(read(&mut client, json!({ "path": "note", "session": "default" })).contains("old"));
        let mut in_session = script("cat note");
        in_session["session"] = "default".into();
        assert_eq!(text_of(&client.call("skill_run_script", in_session)), "old");
        client.stop();
    }
}

#[test]
fn a_coding_agent_gets_the_names_first_and_short_results() {
    let project = Project::new();
    for number in 0..200 {
        let header = format!(
            "---\nname: skill-number-{number}\ndescription: {}\n---\n",
            "Long. ".repeat(50)
        );
        project.write(&format!("many/skill-number-{number}/SKILL.md"), header);
    }
    project.skillpen(&["add", "../many"]).ok();
    let mut client = project.client("project", &[]);
    let instructions =
        client.initialize("claude-code", json!({}))["instructions"].as_str().unwrap().to_owned();
    assert!(
        instructions.lines().next().unwrap().contains("demo, ") && instructions.len() <= 2048,
        "{instructions}"
    );
    for tool in client.request("tools/list", json!({}))["tools"].as_array().unwrap() {
        assert!(tool["description"].as_str().unwrap().len() <= 2048);
        assert!(tool["name"] != "skill_load" || tool["_meta"]["anthropic/alwaysLoad"] == true);
    }
    let result = client.request("tools/call", run("echo Skill is valid!"));
    assert_eq!(
        result,
        json!({ "content": [{ "type": "text", "text": "Skill is valid!" }], "isError": false })
    );
    assert_eq!(
        text_of(&client.request("tools/call", run("echo done; echo >a"))),
        "done\nIn the project, it created a."
    );
    client.stop();
}
