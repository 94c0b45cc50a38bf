use rustix::process::Signal;
use serde_json::{Value, json};

use crate::served::{Client, Served, column, eventually};
use crate::support::World;

const EVAL: [(&str, &str); 1] = [("go.sh", "eval \"$1\"")];

fn request(skill: &str, session: &str, command: &str) -> Value {
    json!({ "skill": skill, "script": "go.sh", "session": session, "args": [command] })
}

#[track_caller]
fn run(client: &Client, skill: &str, session: &str, command: &str) -> Value {
    client.post("/api/v1/executions", request(skill, session, command)).ok()
}

#[track_caller]
fn says(client: &Client, skill: &str, session: &str, command: &str) -> String {
    let execution = run(client, skill, session, command);
    assert_eq!(execution["status"], "succeeded", "{execution:#}");
    execution["stdout"].as_str().unwrap().trim_end().to_owned()
}

fn changes(execution: &Value) -> Vec<String> {
    let both =
        column(&execution["files"], "change").into_iter().zip(column(&execution["files"], "path"));
    both.map(|(change, path)| format!("{change} {path}")).collect()
}

fn serve<'w>(world: &'w World, settings: &str) -> Served<'w> {
    let served = Served::with_settings(world, settings);
    served.admin.add("one", &EVAL);
    served.admin.add("two", &EVAL);
    served
}

fn states(client: &Client, session: &str) -> Vec<String> {
    column(&client.get(&format!("/api/v1/sessions/{session}")).ok()["sandboxes"], "state")
}

fn sleepers(client: &Client, session: &str) -> String {
    says(
        client,
        "one",
        session,
        r"for p in /proc/[0-9]*; do tr '\0' ' ' <$p/cmdline; echo; done | grep '^sleep' | sort | tr -d '\n'",
    )
}

#[test]
fn skills_share_the_workspace_and_nothing_else() {
    let world = World::new();
    let served = serve(&world, "");
    let (ann, bob) = (served.user("ann"), served.user("bob"));
    let first = run(
        &ann,
        "one",
        "s",
        "mkdir -p d/empty; echo a >d/a; ln -s d/a l; echo b >b; chmod +x b; echo h >~/h; echo t >/tmp/t",
    );
    assert_eq!(
        (changes(&first), &first["session"]),
        (vec!["created b".into(), "created d/a".into()], &json!("s"))
    );

    assert_eq!(
        says(
            &ann,
            "two",
            "s",
            "cat l; test -x b -a -d d/empty -a ! -e ~/h -a ! -e /tmp/t -a ! -e /skills/one"
        ),
        "a"
    );
    let second = run(&ann, "two", "s", "cat d/a; echo c >d/a; rm b; rmdir d/empty; rm l; mkdir l");
    assert_eq!(changes(&second), ["deleted b", "modified d/a"]);
    assert_eq!(
        says(&ann, "one", "s", "cat d/a ~/h /tmp/t; find . | sort | xargs"),
        "c\nh\nt\n. ./d ./d/a ./l"
    );

    for (client, session) in [(&ann, "other"), (&bob, "s")] {
        assert_eq!(says(client, "one", session, "find . ~ /tmp -mindepth 1"), "");
    }
    bob.get("/api/v1/sessions/s/files/d/a").refuses(404, "NOT_FOUND");
    served.admin.get("/api/v1/sessions/s").refuses(404, "NOT_FOUND");
}

#[test]
fn a_change_that_keeps_the_size_and_the_times_is_still_seen() {
    let world = World::new();
    let served = serve(&world, "");
    let ann = served.user("ann");
    says(
        &ann,
        "one",
        "s",
        "printf aaaa | tee mapped touched held >read; touch -d 2020-01-01 *; sleep 0.1",
    );
    let map = |name: &str, then: &str| {
        format!(
            "python3 -c \"import mmap,os,time; f=open('{name}','r+b'); m=mmap.mmap(f.fileno(),0); m[0]; {then}\""
        )
    };
    let edit = format!(
        "cat read; printf bbbb >touched; touch -d 2020-01-01 touched; {}",
        map("mapped", "m[:4]=b'cccc'")
    );
    assert_eq!(changes(&run(&ann, "one", "s", &edit)), ["modified mapped", "modified touched"]);

    let holder = map(
        "held",
        "open('/tmp/up','w'); [time.sleep(0.01) for _ in iter(lambda: os.path.exists('/tmp/go'), True)]; m[:4]=b'dddd'",
    );
    says(
        &ann,
        "one",
        "s",
        &format!("{holder} >/dev/null 2>&1 & until [ -e /tmp/up ]; do sleep 0.01; done"),
    );
    says(&ann, "one", "s", "touch /tmp/go");
    eventually("the write through the mapping was saved", || {
        (ann.get("/api/v1/sessions/s/files/held").text == "dddd").then_some(())
    });
}

#[test]
fn concurrent_runs_lose_no_write() {
    let world = World::new();
    let served = serve(&world, "");
    let ann = &served.user("ann");
    std::thread::scope(|scope| {
        for number in 0..8 {
            let skill = ["one", "two"][number % 2];
            scope.spawn(move || {
                says(
                    ann,
                    skill,
                    "s",
                    &format!("mkdir -p d; echo >d/{number}; echo {number} >>{skill}.log"),
                )
            });
        }
    });
    assert_eq!(
        says(ann, "one", "s", "ls d | xargs; sort one.log two.log | xargs"),
        "0 1 2 3 4 5 6 7\n0 1 2 3 4 5 6 7"
    );
}

#[test]
fn two_writers_of_one_file_both_keep_their_version() {
    let world = World::new();
    let served = serve(&world, "");
    let ann = served.user("ann");
    let mut slow = request("two", "s", "echo slow >same; echo up; sleep 600");
    slow["wait"] = json!(false);
    let path = format!(
        "/api/v1/executions/{}",
        ann.post("/api/v1/executions", slow).ok()["execution_id"].as_str().unwrap()
    );
    assert_eq!(
        ann.open("GET", &format!("{path}/events"), Value::Null).next().unwrap().name,
        "stdout"
    );
    says(&ann, "one", "s", "echo quick >same");

    let ended = ann.post(&format!("{path}/cancel"), Value::Null).ok();
    assert!(ended["notices"][0].as_str().unwrap().contains("same.conflict-"), "{ended:#}");
    assert_eq!(says(&ann, "two", "s", "cat same same.conflict-*"), "quick\nslow");
}

#[test]
fn a_background_process_outlives_its_run_and_a_timeout_ends_only_its_own() {
    let world = World::new();
    let served = serve(&world, "");
    let ann = served.user("ann");
    assert_eq!(
        says(
            &ann,
            "one",
            "s",
            "sleep 601 & (while echo chatter; do echo >>/tmp/beats; timeout 0.01 tail -f /dev/null; done) >&2 & echo up"
        ),
        "up"
    );

    let mut stuck = request("one", "s", "(setsid sleep 602 &); env -i sleep 603 & sleep 604");
    stuck["timeout_seconds"] = json!(1);
    assert_eq!(ann.post("/api/v1/executions", stuck).ok()["status"], "timed_out");
    assert_eq!(sleepers(&ann, "s"), "sleep 601");
    says(&ann, "one", "s", "rm /tmp/beats; until [ -e /tmp/beats ]; do sleep 0.01; done");

    ann.post("/api/v1/sessions/s/stop", Value::Null).ok();
    assert_eq!(sleepers(&ann, "s"), "");
}

#[test]
fn an_idle_sandbox_is_frozen_and_the_next_run_wakes_it() {
    let world = World::new();
    let served = serve(&world, "[limits]\nfreeze_seconds = 0.2");
    let ann = served.user("ann");
    says(&ann, "one", "s", "(while :; do date +%s%N >>beats; sleep 0.02; done) >/dev/null 2>&1 &");
    eventually("it froze", || (states(&ann, "s") == ["frozen"]).then_some(()));
    let (frozen, now) = (
        ann.get("/api/v1/sessions/s/files/beats").text.lines().count(),
        std::time::Duration::from_millis(700),
    );
    std::thread::sleep(now);
    let woken = says(
        &ann,
        "one",
        "s",
        &format!("until [ $(wc -l <beats) -gt {} ]; do sleep 0.02; done; cat beats", frozen + 1),
    );
    let beats: Vec<u128> = woken.lines().map(|line| line.parse().unwrap()).collect();
    assert!(beats[frozen + 1] - beats[frozen - 1] >= now.as_nanos(), "it ran while it was frozen");
}

#[test]
fn files_survive_an_idle_stop_an_eviction_and_a_killed_server() {
    let world = World::new();
    let served = serve(&world, "[limits]\nidle_seconds = 0.2");
    let is_rebuilt = "test ! -e /tmp/t && touch /tmp/t && cat w ~/h | xargs";
    says(&served.admin, "one", "s", "echo w >w; echo h >~/h; touch /tmp/t");
    eventually("it stopped", || states(&served.admin, "s").is_empty().then_some(()));
    assert_eq!(says(&served.admin, "one", "s", is_rebuilt), "w h");
    let token = served.announced["admin_token"].as_str().unwrap().to_owned();
    drop(served);

    let served = Served::with_settings(&world, "[limits]\nsandboxes = 1");
    let admin = served.anonymous.bearing(&token);
    assert_eq!(says(&admin, "one", "s", is_rebuilt), "w h");
    says(&admin, "one", "other", "true");
    assert_eq!(says(&admin, "one", "s", is_rebuilt), "w h");

    let mut doomed = request("one", "s", "echo up; sleep 600");
    doomed["wait"] = json!(false);
    let id = admin.with("idempotency-key", "k").post("/api/v1/executions", doomed.clone()).ok()["execution_id"].take();
    admin
        .open("GET", &format!("/api/v1/executions/{}/events", id.as_str().unwrap()), Value::Null)
        .next()
        .unwrap();
    served.stop(Signal::KILL);

    let served = Served::start(&world);
    let admin = served.anonymous.bearing(&token);
    let again = admin.with("idempotency-key", "k").post("/api/v1/executions", doomed).ok();
    assert_eq!((&again["execution_id"], &again["status"]), (&id, &json!("failed")));
    assert!(again["hint"].as_str().unwrap().contains("not repeated"));
    assert_eq!(says(&admin, "one", "s", is_rebuilt), "w h");
}

#[test]
fn a_run_that_hits_the_memory_limit_does_not_spoil_the_next() {
    let world = World::new();
    let served = serve(&world, "[limits]\nmemory = '64M'");
    let greedy = run(
        &served.admin,
        "one",
        "s",
        "echo kept >w; python3 -c 'import time; x = b\"x\" * (200 << 20); time.sleep(60)'",
    );
    assert_eq!(greedy["status"], "resource_exhausted", "{greedy:#}");
    assert_eq!(says(&served.admin, "one", "s", "cat w"), "kept");
}

#[test]
fn a_block_or_a_changed_grant_ends_background_processes() {
    let world = World::new();
    let served = serve(&world, "");
    let ann = served.user("ann");
    for change in [&["grant", "one", "--env", "A=b"][..], &["block", "one", "--reason", "Leaks."]] {
        says(&ann, "one", "s", "sleep 601 >/dev/null 2>&1 &");
        assert_eq!(states(&ann, "s"), ["idle"]);
        world.skillpen(change).ok();
        eventually("the sandbox ended", || states(&ann, "s").is_empty().then_some(()));
    }
}

#[test]
fn a_kept_home_follows_its_caller_across_sessions_and_is_sealed() {
    let world = World::new();
    let served = serve(&world, "");
    let (ann, bob) = (served.user("ann"), served.user("bob"));
    ann.put("/api/v1/homes/one", Value::Null).ok();
    says(&ann, "one", "a", "printf '%s-%s' device login >~/token; printf '%s-%s' plain file >w");
    // A run's output is stored too.
    assert_eq!(says(&ann, "one", "b", "tr a-z A-Z <~/token"), "DEVICE-LOGIN");
    for (client, skill) in [(&ann, "two"), (&bob, "one")] {
        assert_eq!(says(client, skill, "b", "ls -A ~"), "");
    }
    let is_on_disk =
        |text: &str| world.prepare("grep", &["-rqaF", text, "../data"]).status().unwrap().success();
    assert!(is_on_disk("plain-file") && !is_on_disk("device-login"));

    ann.delete("/api/v1/sessions/a").ok();
    assert_eq!(ann.get("/api/v1/homes").ok()["homes"][0]["bytes"], 12);
    ann.delete("/api/v1/homes/one").ok();
    assert_eq!(says(&ann, "one", "b", "ls -A ~"), "");
}

#[test]
fn files_are_moved_in_and_out_within_each_callers_quota() {
    let world = World::new();
    let served = serve(&world, "[limits]\nsessions = 2\nsession_storage = '10K'");
    let (ann, files) = (served.user("ann"), "/api/v1/sessions/%EB%B3%B4%EA%B3%A0%20a/files");
    let put = |client: &Client, path: &str, size| {
        client.send("PUT", path, "application/octet-stream", vec![0xFF; size])
    };
    put(&ann, &format!("{files}/d/x%20y"), 6000).ok();
    assert_eq!(says(&ann, "one", "보고 a", "wc -c <'d/x y'"), "6000");
    assert_eq!(column(&ann.get(files).ok()["files"], "path"), ["d", "d/x y"]);
    assert_eq!(ann.get(&format!("{files}/d/x%20y")).bytes, vec![0xFF; 6000]);
    put(&ann, &format!("{files}/d"), 1).refuses(409, "CONFLICT");
    put(&ann, &format!("{files}/d/x%20y/z"), 1).refuses(409, "CONFLICT");
    put(&ann, &format!("{files}/d%2F..%2F..%2Fz"), 1).refuses(400, "INVALID_REQUEST");

    put(&ann, "/api/v1/sessions/b/files/big", 6000).refuses(413, "LIMIT_EXCEEDED");
    let over = run(&ann, "one", "b", "head -c 6000 /dev/zero >big; echo ok >small");
    assert!(over["notices"][0].as_str().unwrap().contains("limits.session_storage"), "{over:#}");
    assert_eq!(says(&ann, "one", "b", "ls"), "small");
    put(&ann, "/api/v1/sessions/c/files/a", 1).refuses(413, "LIMIT_EXCEEDED");
    put(&served.user("bob"), "/api/v1/sessions/c/files/big", 6000).ok();

    ann.delete(&format!("{files}/d")).ok();
    assert_eq!(says(&ann, "one", "보고 a", "ls"), "");
    put(&ann, "/api/v1/sessions/b/files/big", 6000).ok();
    ann.delete("/api/v1/sessions/b").ok();
    assert_eq!(column(&ann.get("/api/v1/sessions").ok()["sessions"], "name"), ["보고 a"]);
}

#[test]
fn the_command_line_has_sessions_too_and_they_expire() {
    let world = World::with_script("eval \"$1\"");
    world.write("project/data.csv", "host\n").write("project/more/b.txt", "b\n");
    let in_session =
        |words: &[&str]| world.run(&[&["go.sh", "--session", "s", "--"], words].concat());
    in_session(&["echo edited >>$2; echo h >~/h; sleep 600 >/dev/null 2>&1 &", "data.csv"])
        .says("modified data.csv in the session s")
        .ok();
    world.skillpen(&["session", "upload", "s", "more"]).ok();
    assert_eq!(in_session(&["cat $2 ~/h more/b.txt | xargs", "data.csv"]).ok(), "host edited h b");

    world.skillpen(&["session", "download", "s"]).ok();
    world.skillpen(&["session", "download", "s"]).refuses("INVALID_REQUEST", "--force");
    assert_eq!(
        world.tree("project"),
        [
            "data.csv=host",
            "more/b.txt=b",
            "skillpen-out/data.csv=host\nedited",
            "skillpen-out/more/b.txt=b"
        ]
    );

    let names =
        || column(&world.skillpen(&["session", "list", "--json"]).json()["sessions"], "name");
    world.skillpen(&["gc"]).ok();
    assert_eq!(names(), ["s"]);
    world
        .write("data/config.toml", "[limits]\nkeep_sessions_days = 0.000000001")
        .skillpen(&["gc"])
        .ok();
    assert!(names().is_empty());
    assert_eq!(in_session(&["find . ~ -mindepth 1"]).ok(), "");
}

#[test]
fn a_key_comes_back_readable_by_its_owner_alone() {
    let world = World::new();
    let served = serve(&world, "");
    let files = "~/.ssh/work deploy.pem notes";
    says(
        &served.admin,
        "one",
        "s",
        &format!("mkdir ~/.ssh; touch {files}; chmod 600 ~/.ssh/work deploy.pem"),
    );
    let ann = served.admin.clone();
    served.stop(Signal::TERM);

    let served = Served::start(&world);
    let again = run(&ann.at(&served), "one", "s", &format!("stat -c %a {files}"));
    assert_eq!((&again["stdout"], changes(&again)), (&json!("600\n600\n644\n"), Vec::new()));
}
