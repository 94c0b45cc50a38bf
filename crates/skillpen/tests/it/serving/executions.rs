//! Runs over REST: what goes in and out, following, cancelling, repeating and queueing.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{EXECUTIONS, SKILLS, SLOW};
use crate::refusals::WITHOUT_NAMESPACES;
use crate::served::{Served, column, eventually, text_of};
use crate::support::{World, binary};

#[test]
fn a_request_brings_input_and_files_and_is_held_to_the_limits() {
    let world = World::new();
    let served = Served::start(&world);
    let script = r#"cat; mkdir out; cat in/a.bin "$1" > 'out/결과 1.html'"#;
    let admin = &served.admin;
    admin.add("copy", &[("go.sh", script), ("own.txt", "!"), SLOW]);
    let run = |mut request: Value| {
        let fields = request.as_object_mut().unwrap();
        fields.entry("script").or_insert(json!("go.sh"));
        fields.insert("skill".into(), json!("copy"));
        admin.post(EXECUTIONS, request)
    };

    let files = json!([{ "path": "in/a.bin", "content": "AP8=", "encoding": "base64" }]);
    let execution = run(json!({ "input": { "n": [1] }, "args": ["own.txt"], "files": files })).ok();
    assert_eq!(execution["output_data"], json!({ "n": [1] }));
    assert_eq!(column(&execution["files"], "path"), ["out/결과 1.html"]);
    let url = format!("{EXECUTIONS}/{}", execution["execution_id"].as_str().unwrap());
    assert_eq!(admin.get(&url).ok(), execution);
    let file = admin.get(&format!("{url}/files/out/결과%201.html"));
    assert_eq!(*file.bytes, [0, 255, b'!']);
    assert!(file.header("content-disposition").starts_with("attachment"));

    let late = run(json!({ "script": SLOW.0, "timeout_seconds": 0.2 })).ok();
    assert_eq!([&late["status"], &late["error_kind"]], ["timed_out", "EXECUTION_TIMEOUT"]);
    for (request, status, kind) in [
        (json!({ "stdin": "x".repeat(256 * 1024 + 1) }), 413, "LIMIT_EXCEEDED"),
        (json!({ "args": vec!["x"; 65] }), 413, "LIMIT_EXCEEDED"),
        (json!({ "timeout_seconds": 121 }), 413, "LIMIT_EXCEEDED"),
        (json!({ "timeout_seconds": -1 }), 400, "INVALID_REQUEST"),
        (json!({ "stdin": "a", "input": 1 }), 400, "INVALID_REQUEST"),
        (json!({ "files": { "../up": "" } }), 400, "INVALID_REQUEST"),
        (json!({ "network": "public" }), 400, "INVALID_REQUEST"),
        (json!({ "script": "/bin/sh" }), 404, "SCRIPT_NOT_FOUND"),
    ] {
        run(request).refuses(status, kind);
    }
    admin.run(&world.text_path("skill"), "go.sh").refuses(404, "SKILL_NOT_FOUND");
}

#[test]
fn output_streams_while_the_script_runs_until_it_is_cancelled() {
    let world = World::new();
    let served = Served::start(&world);
    let admin = &served.admin;
    admin.add("slow", &[SLOW]);
    let (url, events) = admin.begin_slow("slow");
    assert_eq!(admin.get(&url).ok()["status"], "running");
    let follow =
        |seen| admin.with("last-event-id", seen).open("GET", &format!("{url}/events"), Value::Null);
    let (resumed, cancelled) =
        (follow("0"), admin.post(&format!("{url}/cancel"), Value::Null).ok());
    assert_eq!([&cancelled["status"], &cancelled["stdout"]], ["cancelled", "begun\n"]);
    for events in [events, resumed] {
        let rest: Vec<_> = events.map(|event| (event.id, event.name, event.data)).collect();
        assert_eq!(rest, [("1".into(), "done".into(), cancelled.clone())]);
    }
    assert_eq!(follow("").map(|event| event.name).collect::<Vec<_>>(), ["stdout", "done"]);
}

#[test]
fn a_repeated_key_gives_the_first_run_even_after_a_restart() {
    let world = World::new();
    let served = Served::start(&world);
    served.admin.add_echo("", "dice", "$RANDOM");
    let [ann, bob] = ["ann", "bob"].map(|name| served.user(name).with("idempotency-key", "k1"));
    let first = std::thread::scope(|scope| {
        let racers = [(); 4].map(|()| scope.spawn(|| ann.run("dice", "go.sh").ok()));
        let [first, rest @ ..] = racers.map(|racer| racer.join().unwrap());
        assert!(rest.iter().all(|other| *other == first), "{first} {rest:?}");
        first
    });
    assert_eq!(column(&served.admin.records("action=run&outcome=succeeded"), "id").len(), 1);
    assert_ne!(bob.run("dice", "go.sh").ok()["execution_id"], first["execution_id"]);
    ann.run("dice@1", "go.sh").refuses(409, "CONFLICT");

    drop(served);
    let served = Served::start(&world);
    assert_eq!(ann.at(&served).run("dice", "go.sh").ok(), first);
}

#[test]
fn past_its_share_of_the_queue_a_caller_gets_429_and_others_go_on() {
    let world = World::new();
    let served = Served::with_settings(&world, "[limits]\nconcurrency = 4\nqueue = 1\n");
    served.admin.add("slow", &[SLOW, ("go.sh", "echo hi")]);
    let (flood, ann) = (served.user("flood"), served.user("ann"));
    let running = [(); 3].map(|()| flood.begin_slow("slow").0);
    let waiting = flood.detach("slow", "go.sh");
    let busy = flood.run("slow", "go.sh");
    busy.refuses(429, "BUSY");
    assert_eq!(busy.header("retry-after"), "1");
    assert_eq!(ann.output("slow"), "hi");
    assert_eq!(flood.get(&waiting).ok()["status"], "queued");

    flood.post(&format!("{}/cancel", running[0]), Value::Null).ok();
    let last = flood.open("GET", &format!("{waiting}/events"), Value::Null).last().unwrap();
    assert_eq!(last.data["stdout"], "hi\n");
}

#[test]
fn sigterm_takes_no_more_runs_and_lets_those_under_way_end() {
    let world = World::new();
    let mut served = Served::with_settings(&world, "[server]\ndrain_seconds = 80\n");
    let admin = served.admin.clone();
    admin.add("slow", &[SLOW]);
    admin.add("brief", &[(SLOW.0, "echo begun; sleep 1; echo ended")]);
    let ((slow, _), (_, brief)) = (admin.begin_slow("slow"), admin.begin_slow("brief"));
    served.signal(Signal::TERM);
    eventually("it was not ready", || (admin.get("/readyz").status == 503).then_some(()));
    admin.run("brief", SLOW.0).refuses(429, "BUSY");
    assert_eq!(brief.last().unwrap().data["stdout"], "begun\nended\n");
    admin.post(&format!("{slow}/cancel"), Value::Null).ok();
    assert!(served.process.wait().unwrap().success());

    let served = Served::with_settings(&world, "[server]\ndrain_seconds = 0\n");
    let (_, events) = served.admin.begin_slow("slow");
    assert!(served.stop(Signal::TERM).success());
    assert_eq!(events.last().unwrap().data["status"], "cancelled");
}

#[test]
fn without_a_sandbox_skills_still_load_and_nothing_runs() {
    let world = World::new();
    let mut command = world.prepare("python3", &["-c", WITHOUT_NAMESPACES]);
    command.arg(binary()).args(["serve", "--listen", "127.0.0.1:0", "--json"]);
    let served = Served::spawn(&world, command);
    let (admin, request) = (&served.admin, json!({ "skill": "hello", "script": "go.sh" }));
    admin.add_echo("", "hello", &format!("> {}", world.text_path("escaped")));
    assert!(text_of(&admin.tool("skill_load", request.clone())).contains("Do it."));
    assert!(admin.get(&format!("{SKILLS}/hello/files/go.sh")).text.starts_with("echo"));
    admin.run("hello", "go.sh").refuses(503, "SANDBOX_UNAVAILABLE");
    assert!(text_of(&admin.tool("skill_run_script", request)).starts_with("SANDBOX_UNAVAILABLE"));
    assert!(!world.path("escaped").exists());
}

#[test]
fn arguments_that_linux_would_not_take_are_refused_by_a_stated_limit() {
    let world = World::new();
    let served = Served::start(&world);
    served.admin.add_echo("", "count", "$#");
    let run = |count| {
        served.admin.post(EXECUTIONS, json!({ "skill": "count", "script": "go.sh", "args": vec!["x".repeat(32 << 10); count] }))
    };
    assert_eq!(run(56).ok()["stdout"], "56\n");
    let error = run(64).refuses(413, "LIMIT_EXCEEDED");
    assert_eq!(error["message"], "the arguments together are past the limit of 1.75 MiB");
}

#[test]
fn output_that_is_too_deep_for_parsers_is_not_given_as_data() {
    let world = World::new();
    let served = Served::start(&world);
    served.admin.add("echo", &[("go.sh", "cat")]);
    let data = |stdin: String| {
        served
            .admin
            .post(EXECUTIONS, json!({ "skill": "echo", "script": "go.sh", "stdin": stdin }))
            .ok()["output_data"]
            .take()
    };
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(
        data(nested(100)).is_array()
            && data(json!(format!("\"{}", nested(200))).to_string()).is_string()
    );
    assert!(data(nested(101)).is_null() && data(nested(100_000)).is_null());
}

#[test]
fn a_run_in_a_session_is_never_given_an_earlier_runs_peak_of_memory() {
    let world = World::new();
    let served = Served::start(&world);
    served.admin.add(
        "take",
        &[("go.sh", r#"python3 -c "import time; a = b'x' * ($1 << 20); time.sleep(0.2)""#)],
    );
    let peak = |megabytes: u64| {
        let run =
            json!({ "skill": "take", "script": "go.sh", "args": [megabytes], "session": "work" });
        served.admin.post(EXECUTIONS, run).ok()["memory_peak_bytes"]
            .as_u64()
            .map(|bytes| bytes >> 20)
    };
    assert!(peak(100) >= Some(100));
    assert!(peak(1).is_none_or(|peak| peak < 50));
    assert!(peak(200).is_none_or(|peak| peak >= 200));
}
