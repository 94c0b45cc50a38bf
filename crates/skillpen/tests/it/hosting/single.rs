//! `mcp run`, and hosted servers behind `mcp serve`.

use serde_json::{Value, json};

use super::{Site, assert_has};
use crate::served::{column, modern, text_of};
use crate::support::{Ran, finish};

/// Sends these calls, and closes the input. Returns the results in the same order.
fn converse(site: &Site, words: &[&str], calls: &[(&str, Value)]) -> (Ran, Vec<Value>) {
    let requests = calls.iter().enumerate().map(|(id, (name, arguments))| {
        let params = modern(json!({ "name": name, "arguments": arguments }));
        format!(
            "{}\n",
            json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params })
        )
    });
    let ran =
        finish(site.command(words).env("HOST_ONLY", "1"), requests.collect::<String>().as_bytes());
    let mut responses: Vec<Value> =
        ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    responses.sort_by_key(|response| response["id"].as_u64());
    (
        ran,
        responses
            .into_iter()
            .map(|response| response.get("result").unwrap_or(&response).clone())
            .collect(),
    )
}

#[test]
fn mcp_run_confines_one_server_with_what_its_flags_name() {
    let site = Site::new();
    site.write("project/plan", "ours");
    site.secret("key", "sesame", &[]);
    let [notes, project] = ["notes", "project"].map(|path| site.text_path(path));
    let line = "mcp run --mount ../fixture --mount ../notes:rw --env A=b --secret KEY=key -- python3 ../fixture/fixture.py modern banner";
    let words: Vec<_> = line.split(' ').chain([&*site.word]).collect();
    let shell = |line: &str| ("shell", json!({ "line": line }));
    let calls = [
        shell("echo $A $KEY $HOST_ONLY; echo $KEY | tr a-z A-Z"),
        shell(&format!("cat {project}/plan; echo kept > {notes}/new")),
        ("large", json!({ "characters": 6 << 20 })),
    ];
    let (ran, results) = converse(&site, &words, &calls);
    ran.says("the server printed: Fixture 1.0 is ready").ok();
    assert_eq!(text_of(&results[0]), "b ******\nSESAME");
    assert_has(text_of(&results[1]), "No such file");
    assert_has(&results[2]["error"], "limits.mcp_message");
    assert_eq!((site.read("notes/new"), site.processes()), ("kept\n".into(), 0));
    let mut outcomes = column(&site.calls().into(), "outcome");
    outcomes.sort();
    assert_eq!(outcomes, ["failed", "succeeded", "succeeded"]);
}

#[test]
fn a_tilde_names_a_mount_as_it_would_after_a_shell_and_mounts_may_lie_in_var_tmp() {
    let home = tempfile::tempdir_in("/var/tmp").unwrap();
    std::fs::create_dir(home.path().join("notes")).unwrap();
    std::fs::write(home.path().join("notes/plan"), "ours").unwrap();
    let site = Site::new();
    let mut command =
        site.command(&["mcp", "run", "--mount", "~/notes", "--env", "A=~/notes/plan"]);
    let script = r#"echo $(cat $1 ${2#*=} $A) "$3" >&2; sleep 5"#;
    command.args(["sh", "-c", script, "sh", "~/notes/plan", "--of=~/notes/plan", "~/other"]);
    finish(command.env("HOME", home.path()), b"").says("oursoursours ~/other");
}

#[test]
fn mcp_run_passes_on_the_exit_status_and_refuses_to_run_unconfined() {
    let site = Site::new();
    let words =
        ["mcp", "run", "--mount", "../fixture", "python3", "../fixture/fixture.py", "modern"];
    let (ran, _) = converse(&site, &words, &[("crash", json!({}))]);
    assert_eq!(ran.says("about to crash").code, 3);
    site.skillpen(&["mcp", "run", "--", "no-such-program"])
        .refuses("SERVER_UNAVAILABLE", "no-such-program");
    site.skillpen(&["mcp", "run", "--mount", "absent", "--", "sh"])
        .refuses("INVALID_REQUEST", "absent");
    site.write("data/config.toml", "[sandbox]\nmin_level = 'vm'")
        .skillpen(&words)
        .refuses("SANDBOX_UNAVAILABLE", "min_level");
}

#[test]
fn mcp_serve_offers_the_servers_over_stdio_and_stops_them_at_its_end() {
    let site = Site::new();
    site.write("data/config.toml", site.entry("one", "legacy", ""));
    let (ran, results) = converse(&site, &["mcp", "serve"], &[("one__echo", json!({ "a": 1 }))]);
    ran.ok();
    assert!(
        results.iter().any(|result| result["structuredContent"] == json!({ "a": 1 })),
        "{results:#?}"
    );
    assert_eq!(
        (site.processes(), &site.mcp("list")["servers"][0]["state"]),
        (0, &json!("stopped"))
    );
}
