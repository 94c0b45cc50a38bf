//! Twenty failures that users have reported against other gateways, in the order of their numbers.

use std::collections::BTreeSet;
use std::thread::scope;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::talker::Talker;
use super::{Site, assert_has};
use crate::served::{Served, column, eventually, result_of, text_of};

fn waiting(name: &str) -> Value {
    json!({ "name": "wait", "arguments": { "name": name }, "_meta": { "progressToken": "same" } })
}

#[test]
fn n01_sessions_that_are_never_ended_do_not_pile_up_processes() {
    let site = Site::new();
    let served = site.serve("legacy", "");
    for _ in 0..100 {
        Talker::new(&served.admin, "/mcp/one", "legacy").tool("echo", json!({}));
        served.admin.tool("one__echo", json!({}));
    }
    assert_eq!((site.processes(), site.starts()), (1, 1));
}

#[test]
fn n02_a_connection_that_closes_mid_call_leaves_nothing_running() {
    let site = Site::new();
    let served = site.serve("legacy", "idle_seconds = 0.2");
    let call = served.admin.one().open_rpc("tools/call", waiting("a"));
    assert_eq!(site.processes(), 1);
    drop(call);
    site.until_processes(0);
    assert_eq!(site.calls()[0]["outcome"], "cancelled");
}

#[test]
fn n03_no_descendant_of_a_wrapper_remains() {
    let site = Site::new();
    let (word, fixture) = (&site.word, site.text_path("fixture"));
    for (terms, detach) in [
        (format!("mounts = [{{ path = '{fixture}' }}]\nprograms = ['python3']"), "setsid"),
        ("isolation = 'none'".into(), ""),
    ] {
        for signal in [Signal::TERM, Signal::KILL] {
            let script = format!(
                "trap '' TERM HUP; {detach} sh -c 'sleep 300; :' {word} & python3 {fixture}/fixture.py {word}; sleep 300"
            );
            let served = Served::with_settings(
                &site,
                &format!(
                    "[servers.one]\ncommand = 'sh'\nargs = ['-c', {script:?}, '{word}']\n{terms}"
                ),
            );
            served.admin.one().about();
            eventually("all three run", || (site.processes() >= 3).then_some(()));
            served.stop(signal);
            site.until_processes(0);
        }
    }
}

#[test]
fn n04_fifty_first_calls_at_once_start_one_copy() {
    let site = Site::new();
    let served = site.serve("legacy", "");
    let one = served.admin.one();
    let instances: BTreeSet<_> = scope(|scope| {
        let calls: Vec<_> =
            (0..50).map(|_| scope.spawn(|| one.about()["instance"].to_string())).collect();
        calls.into_iter().map(|call| call.join().unwrap()).collect()
    });
    assert_eq!((instances.len(), site.starts()), (1, 1));
}

#[test]
fn n05_a_server_behind_three_endpoints_runs_once() {
    let site = Site::new();
    let served = site.serve("legacy", "");
    served.admin.one().about();
    served.admin.mcp_at("/mcp?tools=servers").tool("one__about", json!({}));
    served
        .admin
        .mcp_at("/mcp?tools=server-search")
        .tool("server_tool_call", json!({ "name": "one__about" }));
    assert_eq!((site.processes(), site.starts()), (1, 1));
}

#[test]
fn n06_a_banner_on_stdout_is_logged_and_breaks_nothing() {
    let site = Site::new();
    let served = site.serve("legacy banner", "");
    served.admin.one().about();
    assert_eq!(served.admin.get("/api/v1/servers/one").ok()["log"][0], "Fixture 1.0 is ready");
}

#[test]
fn n07_a_line_past_the_limit_fails_its_own_call_alone() {
    let site = Site::new();
    let served = site.serve("legacy", "[limits]\nmcp_message = '2M'");
    let one = served.admin.one();
    let other = one.open_rpc("tools/call", waiting("a"));
    assert_eq!(text_of(&one.tool("large", json!({ "characters": 350_000 }))), "가".repeat(350_000));
    assert_has(
        one.fails("large", json!({ "characters": 800_000 }), "SERVER_UNAVAILABLE"),
        "limits.mcp_message",
    );
    one.tool("release", json!({ "name": "a" }));
    assert_eq!((text_of(&result_of(other.response())), site.starts()), ("a".into(), 1));
}

#[test]
fn n08_a_large_body_passes_and_one_past_the_limit_gets_a_json_error() {
    let site = Site::new();
    let served = site.serve("legacy", "[limits]\nmcp_message = '3M'");
    let (one, text) = (served.admin.one(), "x".repeat(2 << 20));
    assert_eq!(one.tool("echo", json!({ "text": text }))["structuredContent"]["text"], text);
    let call = json!({ "name": "echo", "arguments": { "text": "x".repeat(3 << 20) } });
    let refused = one.open_rpc("tools/call", call).rest();
    assert_eq!((refused.status, &refused.json()["error"]["code"]), (413, &json!(-32600)));
}

#[test]
fn n09_calls_with_one_id_get_their_own_answers() {
    let site = Site::new();
    let served = site.serve("legacy", "");
    let [first, second] = [(); 2].map(|()| Talker::new(&served.admin, "/mcp/one", "legacy"));
    let calls = [(&first, "a"), (&first, "b"), (&second, "c")]
        .map(|(talker, name)| (talker.open("tools/call", waiting(name)), name));
    for (call, name) in calls.into_iter().rev() {
        first.tool("release", json!({ "name": name }));
        let response = call.response();
        assert_eq!((&response["id"], text_of(&response["result"])), (&json!(1), name.into()));
    }
}

#[test]
fn n10_a_shared_server_sees_one_handshake() {
    let site = Site::new();
    let served = site.serve("legacy", "shared = true");
    let about = ["ann", "bob"]
        .map(|name| Talker::new(&served.user(name), "/mcp/one", "legacy").tool("about", json!({})));
    let heard = about[1]["structuredContent"]["heard"].as_array().unwrap();
    assert_eq!(
        (heard.iter().filter(|method| *method == "initialize").count(), site.starts()),
        (1, 1)
    );
}

#[test]
fn n11_callers_with_one_progress_token_get_only_their_own_news() {
    let site = Site::new();
    let served = site.serve("legacy", "shared = true");
    let [ann, bob] =
        ["ann", "bob"].map(|name| Talker::new(&served.user(name), "/mcp/one", "legacy"));
    let calls = [(&ann, "ann"), (&bob, "bob")]
        .map(|(talker, name)| (talker.open("tools/call", waiting(name)), name));
    let (refused, _) =
        ann.talk("tools/call", json!({ "name": "ask", "arguments": { "kinds": ["elicitation"] } }));
    assert_has(&refused["error"], "several users are calling");
    for ((call, name), (talker, other)) in calls.into_iter().zip([(&ann, "bob"), (&bob, "ann")]) {
        talker.tool("release", json!({ "name": name }));
        let messages: Vec<_> = call.messages().collect();
        let progress =
            messages.iter().filter(|message| message["method"] == "notifications/progress");
        let wanted = [1, 2]
            .map(|step| json!({ "progressToken": "same", "progress": step, "message": name }));
        assert_eq!(progress.map(|message| message["params"].clone()).collect::<Vec<_>>(), wanted);
        assert!(!json!(messages).to_string().contains(other), "{messages:#?}");
    }
}

#[test]
fn n12_a_cancellation_reaches_the_server_under_its_own_id() {
    let site = Site::new();
    let served = site.serve("legacy", "");
    let [first, second] = [(); 2].map(|()| Talker::new(&served.admin, "/mcp/one", "legacy"));
    let _calls =
        [first.open("tools/call", waiting("kept")), second.open("tools/call", waiting("dropped"))];
    second.send(json!({ "method": "notifications/cancelled", "params": { "requestId": 1 } }));
    served.admin.one().until("cancelled", "dropped");
    assert_eq!(served.admin.one().about()["cancelled"], json!(["dropped"]));
}

#[test]
fn n13_a_crash_fails_its_call_and_the_next_works_with_nothing_replayed() {
    let site = Site::new();
    let served = site.serve("legacy", "");
    let one = served.admin.one();
    for _ in 0..3 {
        assert_has(one.fails("crash", json!({}), "SERVER_UNAVAILABLE"), "ended before it answered");
        assert_eq!(text_of(&one.tool("fickle", json!({}))), "called");
    }
    assert_eq!(site.read("notes/starts"), "start\ncrash\n".repeat(3) + "start\n");
    assert_has(&served.admin.get("/api/v1/servers/one").ok()["log"], "about to crash");
}

#[test]
fn n14_a_session_that_a_remote_server_has_forgotten_is_renewed() {
    let site = Site::new();
    let remote = site.remote("legacy");
    let served =
        Served::with_settings(&site, &format!("[servers.one]\nurl = '{}/mcp'", remote.origin));
    let count = |method: &str| {
        served.admin.one().about()["heard"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|heard| *heard == method)
            .count()
    };
    assert_eq!(count("initialize"), 1);
    crate::served::Client::new(&remote.origin).post("/forget", Value::Null).ok();
    assert_eq!((count("initialize"), count("tools/call")), (2, 3));
}

#[test]
fn n15_a_missing_server_and_a_silent_one_hold_up_no_other() {
    let site = Site::new();
    let broken = site.entry("mute", "silent", "startup_seconds = 3600")
        + "[servers.gone]\ncommand = 'no-such-program'";
    let served = site.serve("legacy", &broken);
    let names = served.admin.tools_with("one__echo");
    assert!(
        names.contains(&"skill_load".into()) && !names.iter().any(|name| name.starts_with("mute"))
    );
    served.admin.tool("one__echo", json!({}));
    let listed = served.admin.get("/api/v1/servers").ok()["servers"].take();
    assert_eq!(column(&listed, "state"), ["failed", "starting", "running"]);
    assert_has(&listed[0]["error"], "`no-such-program` is not on this machine");
    served.anonymous.get("/readyz").ok();
}

#[test]
fn n16_long_and_dotted_names_become_valid_and_stay_distinct() {
    let site = Site::new();
    let served = site.serve("legacy", "");
    let own = served.admin.one().tool_names();
    let mut names = served.admin.tool_names();
    names.retain(|name| name.starts_with("one__"));
    assert_eq!(names.iter().collect::<BTreeSet<_>>().len(), own.len());
    for (name, own) in names.iter().zip(own) {
        assert!(
            name.len() <= 64
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)),
            "{name}"
        );
        if own.starts_with("odd") || own.starts_with("long") {
            assert_eq!(text_of(&served.admin.tool(name, json!({}))), own);
        }
    }
}

#[test]
fn n17_a_notification_inside_a_list_does_not_unhide_tools() {
    let site = Site::new();
    let served = site.serve("legacy interrupts", "tools = ['echo', 'turn']");
    assert_eq!(served.admin.one().tool_names(), ["echo", "turn"]);
    served.admin.one().tool("turn", json!({ "description": "Is listed anew." }));
    assert_eq!(served.admin.mcp_at("/mcp?tools=servers").tool_names(), ["one__echo", "one__turn"]);
}

#[test]
fn n18_a_hidden_tool_is_denied_by_name_and_recorded_as_a_denial() {
    let site = Site::new();
    let served = site.serve("legacy", "tools = ['about']");
    served.admin.one().fails("crash", json!({}), "ACCESS_DENIED");
    served.admin.fails("one__crash", json!({}), "ACCESS_DENIED");
    assert_eq!(
        served.admin.one().rpc("tools/call", json!({ "name": "crsah" }))["error"]["code"],
        -32602
    );
    assert_eq!(
        served.admin.one().rpc("Tools/Call", json!({ "name": "crash" }))["error"]["code"],
        -32601
    );
    let calls = site.calls();
    let recorded = calls.iter().map(|call| {
        format!("{} {} {}", call["target"], call["outcome"], call["details"]["error_kind"])
            .replace('"', "")
    });
    let denial = "one/crash refused ACCESS_DENIED";
    assert_eq!(
        recorded.take(3).collect::<Vec<_>>(),
        [denial, denial, "one/crsah refused NOT_FOUND"]
    );
    assert_eq!(site.read("notes/starts"), "start\n");
}

#[test]
fn n19_a_resource_is_read_from_each_of_two_servers() {
    let site = Site::new();
    let served = site.serve(
        "legacy",
        &("env.NOTE = 'first'\n".to_owned() + &site.entry("two", "modern", "env.NOTE = 'second'")),
    );
    served.admin.tools_with("one__echo");
    served.admin.tools_with("two__echo");
    let mut uris =
        column(&result_of(served.admin.rpc("resources/list", json!({})))["resources"], "uri");
    uris.retain(|uri| uri.ends_with("note://today"));
    let read = |uri| {
        result_of(served.admin.rpc("resources/read", json!({ "uri": uri })))["contents"][0]["text"]
            .take()
    };
    assert_eq!(uris.iter().map(read).collect::<Vec<_>>(), ["first", "second"]);
}

#[test]
fn n20_a_server_reaches_neither_our_files_nor_our_port() {
    let site = Site::new();
    let (top, data) = (site.text_path(""), site.text_path("data"));
    let entry = site
        .entry("one", "legacy", "")
        .replace("mounts = [", &format!("mounts = [{{ path = '{top}' }}, "));
    let served = Served::with_settings(
        &site,
        &(entry
            + &site
                .entry("two", "legacy", "")
                .replace("mounts = [", &format!("mounts = [{{ path = '{data}' }}, "))),
    );
    let one = served.admin.one();
    assert_has(one.shell(&format!("ls {top}")), "fixture");
    assert!(site.path("data/key").exists());
    assert_eq!(one.shell(&format!("ls -A {data} 2>/dev/null; cat {data}/key 2>/dev/null")), "");
    let port = served.anonymous.url.rsplit(':').next().unwrap();
    assert_has(
        one.shell(&format!(
            "python3 -c \"import socket; socket.create_connection(('127.0.0.1', {port}))\""
        )),
        "ConnectionRefusedError",
    );
    assert_has(served.admin.fails("two__echo", json!({}), "ACCESS_DENIED"), "skillpen's own data");
}
