//! Any replica serves any request. What lies in a sandbox's /tmp shows whose sandbox answered.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{EXECUTIONS, machines, request, says, user_at};
use crate::hosting::Site;
use crate::served::{Client, Served, column, eventually, package, result_of, text_of};
use crate::support::{World, binary, finish};

#[test]
#[ignore = "interop/replicas.sh"]
fn skills_secrets_grants_tokens_and_the_log_are_one() {
    let worlds = machines("");
    let [a, b] = worlds.each_ref().map(Served::start);
    let [ann_a, ann_b] = user_at([&a, &b]);
    a.admin.put("/api/v1/secrets/key", json!({ "value": "open-sesame" })).ok();
    b.admin
        .put("/api/v1/skills/shell/grant", json!({ "env": { "KEY": { "secret": "key" } } }))
        .ok();
    let run = ann_b.post(EXECUTIONS, request(None, "echo ${#KEY} > made")).ok();
    let made = format!("{EXECUTIONS}/{}/files/made", run["execution_id"].as_str().unwrap());
    assert_eq!(ann_a.get(&made).text, "11\n");

    let files = json!({ "files": package("sent", &[("go.sh", "echo sent")]) });
    let attestation = ann_a.post("/api/v1/skills/scan", files.clone()).ok()["attestation"].take();
    let sent = json!({ "package": files, "attestation": attestation, "script": "go.sh" });
    assert_eq!(ann_b.post(EXECUTIONS, sent).ok()["stdout"], "sent\n");
    a.admin.delete("/api/v1/tokens/ann").ok();
    ann_b.get("/api/v1/me").refuses(401, "UNAUTHENTICATED");

    let log = a.admin.get("/api/v1/audit?limit=1000").ok()["records"].take();
    let actions = column(&log, "action");
    assert_eq!(actions.iter().filter(|action| *action == "run").count(), 2);
    assert!(actions.contains(&"token.revoke".into()), "{actions:?}");
    assert_eq!(b.admin.get("/api/v1/audit/verify").ok()["intact"], true);
}

#[test]
#[ignore = "interop/replicas.sh"]
fn a_session_and_a_run_are_reached_through_either() {
    let worlds = machines("");
    let [a, b] = worlds.each_ref().map(Served::start);
    let [ann_a, ann_b] = user_at([&a, &b]);
    says(&ann_a, "echo live > /tmp/mark");
    assert_eq!(says(&ann_b, "cat /tmp/mark"), "live");
    assert_eq!(says(&b.user("bob"), "ls /tmp"), "");
    let large = vec![7; 12 << 20];
    ann_b
        .send("PUT", "/api/v1/sessions/work/files/large", "application/octet-stream", large.clone())
        .ok();
    assert_eq!(ann_b.get("/api/v1/sessions/work/files/large").bytes, large);
    assert_eq!(
        column(&ann_b.get("/api/v1/sessions").ok()["sessions"][0]["sandboxes"], "skill"),
        ["shell"]
    );
    let call = json!({ "skill": "shell", "script": "go.sh", "args": ["cat /tmp/mark"], "session": "work" });
    assert_eq!(ann_b.tool("skill_run_script", call)["structuredContent"]["stdout"], "live\n");

    let mut slow = request(None, "echo begun; sleep 100");
    slow["wait"] = json!(false);
    let begin =
        |client: &Client| client.with("idempotency-key", "one").post(EXECUTIONS, slow.clone()).ok();
    let url = format!("{EXECUTIONS}/{}", begin(&ann_a)["execution_id"].as_str().unwrap());
    let mut events = ann_b.open("GET", &format!("{url}/events"), Value::Null);
    assert_eq!(events.next().unwrap().data["text"], "begun\n");
    let again = begin(&ann_b);
    assert!(url.ends_with(again["execution_id"].as_str().unwrap()) && again["status"] != "failed");
    b.user("cy").get(&url).refuses(404, "NOT_FOUND");
    assert_eq!(ann_b.post(&format!("{url}/cancel"), Value::Null).ok()["status"], "cancelled");
    assert_eq!(events.last().unwrap().name, "done");

    assert!(a.stop(Signal::TERM).success());
    assert_eq!(worlds[1].backing().sql("SELECT COUNT(*) FROM replicas"), "1");
    assert_eq!(says(&ann_b, "ls /tmp; wc -c < large"), (12 << 20).to_string());
}

#[test]
#[ignore = "interop/replicas.sh"]
fn an_mcp_session_and_a_callers_server_have_one_owner() {
    let site = Site::new();
    let worlds = machines(&site.entry("one", "legacy", ""));
    let [a, b] = worlds.each_ref().map(Served::start);
    let [ann_a, ann_b] = user_at([&a, &b]);
    let rpc = |method: &str, params| json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
    let greeting = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": { "name": "t", "version": "1" } });
    let opened = ann_a.post("/mcp", rpc("initialize", greeting));
    let linked = ann_b.with("mcp-session-id", opened.header("mcp-session-id"));
    let call = |name, arguments| {
        let call = rpc("tools/call", json!({ "name": name, "arguments": arguments }));
        text_of(&result_of(linked.open("POST", "/mcp", call).response()))
    };
    call("one__shell", json!({ "line": "echo live > /tmp/mark" }));
    for client in [&ann_a, &ann_b] {
        let read = client.mcp_at("/mcp/one").tool("shell", json!({ "line": "cat /tmp/mark" }));
        assert_eq!(text_of(&read), "live");
    }
    assert_eq!(site.read("notes/starts").matches("start").count(), 1);
    // Another machine does not see the owner's process.
    let binary = binary();
    let list = ["--pid", "--fork", binary.to_str().unwrap(), "mcp", "list"];
    eventually("it is listed as running", || {
        let listed = finish(&mut worlds[1].prepare("unshare", &list), b"");
        listed.ok().contains("running").then_some(())
    });

    // The MCP session is at one replica, and this session at the other.
    says(&ann_b, "echo other > /tmp/mark");
    let run = json!({ "skill": "shell", "script": "go.sh", "args": ["cat /tmp/mark"], "session": "work" });
    assert!(call("skill_run_script", run).contains("other"));
    linked.delete("/mcp").ok();
    assert_eq!(linked.post("/mcp", rpc("ping", json!({}))).status, 404);
}

#[test]
#[ignore = "interop/replicas.sh"]
fn an_environment_is_approved_and_built_once() {
    let [first, second] = machines("");
    crate::installs::lend_installers(&first);
    let a = Served::start(&first);
    let script =
        "# /// script\n# dependencies = ['idna']\n# ///\nimport idna; print(idna.__file__)";
    a.admin.add("needy", &[("go.py", script)]);
    a.admin.add("twin", &[("go.py", script)]);
    let mut offline = second.command(&["serve", "--listen", "127.0.0.1:0", "--json"]);
    second.write("pip.conf", "[global]\nno-index = true\n");
    offline.env("PIP_CONFIG_FILE", second.path("pip.conf")).env("PIP_NO_INDEX", "1");
    let b = Served::spawn(&second, offline);
    b.admin.run("needy", "go.py").refuses(409, "ENVIRONMENT_NOT_READY");

    a.admin.post("/api/v1/skills/needy/prepare", json!({ "yes": true })).ok();
    let place = a.admin.run("needy", "go.py").ok()["stdout"].take();
    assert!(place.as_str().unwrap().starts_with("/env/"), "{place}");
    assert_eq!(b.admin.get("/api/v1/skills/twin").ok()["scripts"][0]["readiness"], "ready");
    for skill in ["needy", "twin"] {
        assert_eq!(b.admin.run(skill, "go.py").ok()["stdout"], place);
    }
}

#[test]
#[ignore = "interop/replicas.sh"]
fn the_replicas_listener_and_their_headers_are_of_no_use_to_others() {
    let [world, _] = machines("");
    let served = Served::start(&world);
    let address = world.backing().sql("SELECT address FROM replicas");
    let mut plain = TcpStream::connect(&address).unwrap();
    plain.write_all(b"POST /holdings HTTP/1.1\r\ncontent-length: 0\r\n\r\n").unwrap();
    let mut answer = Vec::new();
    let _ = plain.read_to_end(&mut answer);
    assert!(!answer.starts_with(b"HTTP"), "{answer:?}");
    let mut keyless = Client::new(&format!("https://{address}"));
    keyless.http = Client::builder().tls_danger_accept_invalid_certs(true).build().unwrap();
    let refusal = keyless.try_send("POST", "/holdings", "text/plain", Vec::new()).err().unwrap();
    assert!(!refusal.is_timeout(), "{refusal:?}");

    let posing = served.admin.with("skillpen-hops", "1").with("host", "elsewhere.example");
    posing.get("/api/v1/me").refuses(403, "ACCESS_DENIED");
    served.admin.get("/api/v1/skills/a%00b").refuses(400, "INVALID_REQUEST");
    let variables = World::on(Some(world.backing().clone()));
    variables.write("skill/go.sh", "env; cat /proc/*/environ 2>/dev/null; :");
    assert!(!variables.run(&["go.sh"]).ok().contains("5a5a"));
}
