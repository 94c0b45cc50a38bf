use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::Project;
use crate::support::{binary, finish};

/// Answers each connection with `site/page`, and notes that in `site/log`.
const SERVER: &str = r#"use IO::Socket::INET;
    my $listener = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$ARGV[0]", Listen => 5) or die $!;
    while (my $client = $listener->accept) { <$client>; print $client `cat site/page site/.env other 2>&-; echo >>site/log` }"#;

/// Stops the run even if its test fails.
struct Running<'a>(&'a Project, Value);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.skillpen(&["stop", self.1["execution_id"].as_str().unwrap_or("none")]);
    }
}

fn listed(project: &Project) -> Value {
    project.skillpen(&["ps", "--json"]).json()["runs"].clone()
}

fn page(port: u64) -> String {
    let (mut stream, mut text) =
        (TcpStream::connect(("127.0.0.1", port as u16)).unwrap(), String::new());
    stream.write_all(b"\n").and_then(|()| stream.read_to_string(&mut text)).unwrap();
    text
}

#[track_caller]
fn eventually(holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "it never came true");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_run_says_that_it_ended_what_was_left_behind() {
    let project = Project::new();
    project.sh("sleep 60 &>/dev/null &").says("left running was ended").says("--background").ok();
    assert!(!project.sh("sleep 0.01 & wait").stderr.contains("left running"));
}

#[test]
fn a_background_run_serves_its_port_and_follows_edits_both_ways() {
    let project = Project::new();
    project
        .write("skill/serve.pl", SERVER)
        .write("project/site/page", "one")
        .write("project/other", "SECRET");
    // The port is taken on the host, so the run gets another there.
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let script = format!(
        "perl $SKILL_DIR/serve.pl {} &>/dev/null & echo up",
        taken.local_addr().unwrap().port()
    );
    let ran = project.sh_with(&script, &["--background", "--json", "--", "site", "."]);
    let running = Running(&project, ran.json());
    assert_eq!(
        (ran.says("does not see the project").code, &running.1["stdout"]),
        (0, &"up\n".into())
    );
    eventually(|| listed(&project)[0]["ports"][0].is_object());
    let port = listed(&project)[0]["ports"][0]["host"].as_u64().unwrap();
    assert_eq!(page(port), "one");
    eventually(|| project.path("project/site/log").exists());

    project.write("project/site/.env", "SECRET").write("project/site/page", "two");
    eventually(|| page(port).starts_with("two# skillpen withheld"));
    assert!(!page(port).contains("SECRET"));
    let run = listed(&project)[0]["run"].as_str().unwrap().to_owned();
    assert!(project.skillpen(&["stop", &run]).ok().contains("created site/log"));
    assert!(project.read("project/site/log").len() >= 3);
    assert!(
        TcpStream::connect(("127.0.0.1", port as u16)).is_err()
            && listed(&project) == Value::Array(Vec::new())
    );
    project.skillpen(&["stop", &run]).refuses("NOT_FOUND", "skillpen ps");
    project.skillpen(&["undo", "--yes"]).ok();
    assert_eq!(project.files(), ["other=SECRET", "site/.env=SECRET", "site/page=two"]);
}

#[test]
fn a_script_that_serves_without_ending_is_left_running() {
    let project = Project::new();
    project.write("skill/serve.pl", SERVER).write("project/site/page", "one");
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let ran = project.sh_with(
        &format!("perl $SKILL_DIR/serve.pl {port}"),
        &["--background", "--json", "--", "site"],
    );
    let running = Running(&project, ran.json());
    assert_eq!((&running.1["status"], &running.1["exit_code"]), (&"running".into(), &Value::Null));
    assert_eq!(page(listed(&project)[0]["ports"][0]["host"].as_u64().unwrap()), "one");
}

#[test]
fn a_background_run_ends_with_its_processes_and_its_changes_follow_the_rules() {
    let project = Project::new();
    assert_eq!(project.sh_with("exit 3", &["--background"]).code, 3);
    let script =
        "(until [ -e go ]; do sleep 0.05; done; echo x | tee late CLAUDE.md) &>/dev/null &";
    let _running = Running(
        &project,
        project.sh_with(script, &["--background", "--json", "--workspace", "."]).json(),
    );
    project.write("project/go", "");
    eventually(|| listed(&project) == Value::Array(Vec::new()));
    assert_eq!(project.files(), ["go=", "late=x"]);
    assert_eq!(
        super::paths_in(&project.skillpen(&["changes", "--json"]).json(), "held"),
        ["CLAUDE.md"]
    );
}

#[test]
fn an_edit_stays_protected_when_a_background_run_writes_the_file_again() {
    let project = Project::new();
    let script = "(while sleep 0.02; do echo $((++n)) | tee contested >count; done) &>/dev/null &";
    let running = Running(
        &project,
        project.sh_with(script, &["--background", "--json", "--workspace", "."]).json(),
    );
    let held = || super::paths_in(&project.skillpen(&["changes", "--json"]).json(), "held");
    eventually(|| project.path("project/count").exists());
    eventually(|| {
        project.write("project/contested", "mine");
        held().contains(&"contested".into())
    });
    // The run's changes come back twice more.
    for _ in 0..2 {
        let count = project.read("project/count");
        eventually(|| project.read("project/count") != count);
    }
    drop(running);
    project.skillpen(&["apply", "--yes"]);
    assert_eq!(project.read("project/contested"), "mine");
}

#[test]
fn the_audit_log_closes_a_background_run_once_however_it_ends() {
    for (script, is_killed, expected) in [
        ("sleep 60 &>/dev/null &", true, ["run succeeded", "run interrupted"]),
        ("sleep 60 &>/dev/null &", false, ["run succeeded", "run.end succeeded"]),
        ("sleep 60", true, ["run running", "run interrupted"]),
    ] {
        let project = Project::new();
        let running =
            Running(&project, project.sh_with(script, &["--background", "--json"]).json());
        if is_killed {
            let pid = Pid::from_raw(listed(&project)[0]["pid"].as_i64().unwrap() as i32).unwrap();
            kill_process(pid, Signal::KILL).unwrap();
            eventually(|| listed(&project) == Value::Array(Vec::new()));
        }
        let id = running.1["execution_id"].clone();
        drop(running);
        let outcomes = || -> Vec<String> {
            let log = project.skillpen(&["audit", "--json"]).json();
            let mut records = log["records"].as_array().unwrap().clone();
            records.retain(|record| record["details"]["execution_id"] == id);
            records.sort_by_key(|record| record["sequence"].as_i64());
            let words = |it: &Value| format!("{} {}", it["action"], it["outcome"]).replace('"', "");
            records.iter().map(words).collect()
        };
        eventually(|| outcomes().len() >= 2);
        assert_eq!(outcomes(), expected, "{script}");
    }
}

#[test]
fn a_background_runs_later_output_is_kept_masked_and_bounded() {
    let project = Project::new();
    project.skillpen(&["logs"]).refuses("NOT_FOUND", "no background run");
    let mut set = project.prepare(binary(), &["secret", "set", "KEY"]);
    finish(&mut set, b"a-long-secret-value").ok();
    let script = "echo early; (await() { until [ -e $1 ]; do sleep 0.05; done; }
        await go; echo late $KEY >&2; await flood; seq 700000) &";
    let flags = ["--background", "--json", "--workspace", ".", "--secret", "KEY"];
    let running = Running(&project, project.sh_with(script, &flags).says("skillpen logs").json());
    assert_eq!(running.1["stdout"], "early\n");
    let log = || project.skillpen(&["logs", running.1["execution_id"].as_str().unwrap()]).stdout;

    project.write("project/go", "");
    eventually(|| log().lines().count() == 2);
    assert!(log().starts_with("early\nlate *") && !log().contains("secret-value"), "{}", log());

    project.write("project/flood", "");
    eventually(|| listed(&project) == Value::Array(Vec::new()));
    eventually(|| log().ends_with("699999\n700000\n"));
    assert!(((1 << 20)..(9 << 18)).contains(&log().len()));
    assert_eq!(project.skillpen(&["logs", "--json"]).json()["running"], false);
}
