//! The E2B API's rules, on the wire. interop/e2b.sh tries its protocol with the official SDKs.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::served::{Answer, Client, Served, column, eventually};
use crate::support::World;

/// This `base` needs no install.
const ON: &str = "[access]\ne2b = \"user\"\n[templates.base]\n";

struct Sandbox {
    path: String,
    handle: Value,
    envd: Client,
}

fn key(served: &Served, name: &str) -> String {
    served.world.skillpen(&["token", "create", name, "--role", "user"]).ok().trim().to_owned()
}

fn door(served: &Served) -> Client {
    Client::new(served.announced["sandbox_url"].as_str().unwrap())
}

fn api(served: &Served, key: &str) -> Client {
    door(served).with("X-API-KEY", key)
}

fn ask(api: &Client, mut body: Value) -> Answer {
    body["templateID"] = json!("base");
    api.post("/v2/sandboxes", body)
}

#[track_caller]
fn assert_says(answer: Answer, status: u16, words: &str) {
    assert!(answer.status == status && answer.text.contains(words), "{answer:?}");
}

impl Sandbox {
    fn new(served: &Served, answer: Answer) -> Self {
        let handle = answer.ok();
        let [id, token] =
            ["sandboxID", "envdAccessToken"].map(|name| handle[name].as_str().unwrap());
        let envd = door(served).with("E2b-Sandbox-Id", id).with("X-Access-Token", token);
        Self { path: format!("/sandboxes/{id}"), envd, handle }
    }

    fn at(&self, verb: &str) -> String {
        format!("{}/{verb}", self.path)
    }

    /// Its stdout.
    fn run(&self, command: &str) -> String {
        let start =
            json!({ "process": { "cmd": "/bin/bash", "args": ["-c", command] } }).to_string();
        let frame = [&[0][..], &(start.len() as u32).to_be_bytes(), start.as_bytes()].concat();
        let answer =
            self.envd.send("POST", "/process.Process/Start", "application/connect+json", frame);
        assert_eq!(answer.status, 200, "{answer:?}");
        let (mut rest, mut stdout) = (&answer.bytes[..], Vec::new());
        while let [_, a, b, c, d, more @ ..] = rest {
            let message;
            (message, rest) = more.split_at(u32::from_be_bytes([*a, *b, *c, *d]) as usize);
            let message: Value = serde_json::from_slice(message).unwrap();
            let text = message["event"]["data"]["stdout"].as_str().unwrap_or_default();
            stdout.extend(BASE64_STANDARD.decode(text).unwrap());
        }
        String::from_utf8(stdout).unwrap()
    }
}

#[test]
fn it_is_off_until_a_role_is_named() {
    let world = World::new();
    assert_eq!(Served::start(&world).announced["sandbox_url"], Value::Null);
    let served = Served::with_settings(&world, "[access]\ne2b = \"admin\"\n");
    assert_says(ask(&api(&served, &key(&served, "ann")), json!({})), 403, "access.e2b");
    assert_says(ask(&door(&served), json!({})), 401, "token");
    assert_says(ask(&api(&served, "wrong"), json!({})), 401, "not known");
}

#[test]
fn a_sandbox_answers_only_to_its_owner_and_its_own_tokens() {
    let world = World::new();
    let served = Served::with_settings(&world, ON);
    let [ann, bob] =
        ["ann", "bob"].map(|name| api(&served, &format!("e2b_{}", key(&served, name))));
    let [own, other] = [&ann, &bob].map(|api| Sandbox::new(&served, ask(api, json!({}))));
    assert_eq!(
        column(&ann.get("/sandboxes").ok(), "sandboxID"),
        [own.handle["sandboxID"].as_str().unwrap()]
    );
    for answer in
        [bob.get(&own.path), bob.post(&own.at("connect"), json!({})), bob.delete(&own.path)]
    {
        assert_says(answer, 404, "was not found");
    }
    for token in [&other.handle["envdAccessToken"], &own.handle["trafficAccessToken"], &json!("")] {
        let stranger = own.envd.with("X-Access-Token", token.as_str().unwrap());
        assert_says(stranger.get("/files?path=/etc/passwd"), 401, "token");
        assert_says(stranger.post("/process.Process/List", json!({})), 401, "unauthenticated");
        assert_says(stranger.with("E2b-Sandbox-Port", "49999").get("/contexts"), 401, "token");
    }
    assert_eq!(own.run("whoami"), "user\n");

    world.skillpen(&["token", "revoke", "ann"]).ok();
    eventually("the sandbox to end", || (own.envd.get("/health").status == 502).then_some(()));
    assert_eq!(other.envd.get("/health").status, 204);
    eventually("the records", || {
        let log = world.skillpen(&["audit", "--json"]).ok().to_owned();
        ["create", "command", "enter", "kill"]
            .iter()
            .all(|deed| log.contains(&format!("sandbox.{deed}")))
            .then_some(())
    });
}

#[test]
fn a_port_needs_the_traffic_token_unless_it_was_made_public() {
    let world = World::new();
    let served = Served::with_settings(&world, ON);
    let api = api(&served, &key(&served, "ann"));
    for is_public in [false, true] {
        let network = if is_public { json!({ "allowPublicTraffic": true }) } else { json!({}) };
        let sandbox = Sandbox::new(&served, ask(&api, json!({ "network": network })));
        let [id, token] =
            ["sandboxID", "trafficAccessToken"].map(|name| sandbox.handle[name].as_str().unwrap());
        let visitor = door(&served).with("Host", &format!("8000-{id}.example.test"));
        let guest = visitor.with("E2B-Traffic-Access-Token", token);
        assert_says(guest.get("/page"), 502, "port is not open");
        sandbox.run("echo served > page; python3 -m http.server 8000 >/dev/null 2>&1 &");
        eventually("the page", || (guest.get("/page").text == "served\n").then_some(()));
        assert_eq!(visitor.get("/page").status, if is_public { 200 } else { 401 });
    }
}

#[test]
fn paused_files_outlast_a_restart() {
    let world = World::new();
    let served = Served::with_settings(&world, ON);
    let key = key(&served, "ann");
    let before = api(&served, &key);
    let [paused, automatic, plain] = [false, true, false]
        .map(|pauses| Sandbox::new(&served, ask(&before, json!({ "autoPause": pauses }))));
    for sandbox in [&paused, &automatic] {
        sandbox.run(
            "mkdir a; echo 'echo kept' > a/b; chmod +x a/b; ln -s ~/a/b /tmp/link; touch /tmp/gone",
        );
    }
    assert_eq!(before.post(&paused.at("pause"), json!({})).status, 204);
    assert_says(paused.envd.get("/health"), 502, "was not found");
    assert!(served.stop(Signal::TERM).success());
    world.skillpen(&["gc"]).ok();

    let served = Served::start(&world);
    let after = api(&served, &key);
    assert_eq!(column(&after.get("/v2/sandboxes").ok(), "state"), ["paused", "paused"]);
    assert_eq!(after.get(&plain.path).status, 404);
    for old in [paused, automatic] {
        let resume = || Sandbox::new(&served, after.post(&old.at("connect"), json!({})));
        assert_eq!(resume().run("/tmp/link; rm /tmp/gone"), "kept\n");
        assert_eq!(after.post(&old.at("pause"), json!({ "memory": false })).status, 204);
        assert_eq!(resume().run("ls /tmp"), "link\n");
    }
}

#[test]
fn a_pause_that_cannot_keep_every_file_fails_and_loses_nothing() {
    let world = World::new();
    let served =
        Served::with_settings(&world, &format!("{ON}[limits]\nsession_storage = \"1MB\"\n"));
    let api = api(&served, &key(&served, "ann"));
    let sandbox = Sandbox::new(&served, ask(&api, json!({})));
    sandbox.run("head -c 700000 /dev/urandom > a; head -c 700000 /dev/urandom > b");
    let pause = || api.post(&sandbox.at("pause"), json!({ "memory": false }));
    for _ in 0..2 {
        assert_says(pause(), 413, "cannot all be kept");
    }
    sandbox.run("rm a");
    assert_eq!(pause().status, 204);
    assert_eq!(api.post(&sandbox.at("connect"), json!({})).status, 201);
    assert_eq!(sandbox.run("wc -c *"), "700000 b\n");
}

#[test]
fn one_file_that_cannot_be_kept_costs_no_other_at_a_restart() {
    let world = World::new();
    let served = Served::with_settings(&world, ON);
    let key = key(&served, "ann");
    let sandbox = Sandbox::new(&served, ask(&api(&served, &key), json!({ "autoPause": true })));
    sandbox.run(r"echo precious > work; touch $'caf\xe9'");
    assert!(served.stop(Signal::TERM).success());
    let served = Served::start(&world);
    let resumed = Sandbox::new(&served, api(&served, &key).post(&sandbox.at("connect"), json!({})));
    assert_eq!(resumed.run("cat work"), "precious\n");
}

#[test]
fn what_is_past_a_limit_or_cannot_be_done_is_refused_by_name() {
    let world = World::new();
    let served =
        Served::with_settings(&world, &format!("{ON}[limits]\nsessions = 1\nscratch = \"1MB\"\n"));
    let api = api(&served, &key(&served, "ann"));
    for (body, status, words) in [
        (json!({ "volumeMounts": [{ "name": "a", "path": "/a" }] }), 400, "`volumeMounts`"),
        (json!({ "mcp": {} }), 400, "`mcp`"),
        (json!({ "secure": false }), 400, "`secure: false`"),
        (json!({ "network": { "dnsServers": ["192.0.2.1"] } }), 400, "`dnsServers`"),
        (json!({ "network": { "allowOut": ["example.test"] } }), 403, "ceiling.network"),
        (json!({ "memoryMB": 1_000_000 }), 403, "ceiling.memory"),
        (json!({ "cpuCount": 64 }), 403, "limits.cpus"),
        (json!({ "timeout": 100_000 }), 400, "86400 seconds"),
        (json!({ "timeout": "soon" }), 400, "timeout cannot be read"),
        (json!({ "envVars": { "A=B": "c" } }), 400, "variable's name"),
    ] {
        assert_says(ask(&api, body), status, words);
    }
    let retrying = api.with("Idempotency-Key", "once");
    let sandbox = Sandbox::new(&served, ask(&retrying, json!({})));
    assert_eq!(ask(&retrying, json!({})).ok(), sandbox.handle);
    assert_says(ask(&api, json!({})), 429, "limits.sessions");
    assert_says(api.post(&sandbox.at("fork"), json!({})), 400, "fork");
    assert_says(sandbox.envd.get("/files?path=/dev/zero"), 400, "/dev/zero");
    sandbox.run("cat /dev/zero > full");
    assert_says(
        sandbox.envd.send("POST", "/files?path=more", "application/octet-stream", "x"),
        507,
        "No space",
    );
}

#[test]
#[ignore = "interop/replicas.sh"]
fn among_replicas_a_sandbox_has_one_owner_and_a_paused_one_outlasts_it() {
    let worlds = crate::replicas::machines(ON);
    let [a, b] = worlds.each_ref().map(Served::start);
    let key = key(&a, "ann");
    let [at_a, at_b] = [&a, &b].map(|served| api(served, &key));
    let keyed = |api: &Client| ask(&api.with("idempotency-key", "one"), json!({}));
    let [kept, lost] = [keyed(&at_a), ask(&at_a, json!({}))].map(|made| Sandbox::new(&b, made));
    assert_eq!(keyed(&at_b).ok()["sandboxID"], kept.handle["sandboxID"]);
    assert_eq!(kept.run("echo kept > note; cat note"), "kept\n");
    let by_token =
        door(&b).with("X-Access-Token", kept.handle["envdAccessToken"].as_str().unwrap());
    assert_eq!(by_token.get("/files?path=note").text, "kept\n");
    assert_says(kept.envd.with("X-Access-Token", "wrong").get("/files?path=note"), 401, "token");
    at_b.post(&kept.at("pause"), json!({})).ok();
    let states = || column(&at_b.get("/v2/sandboxes?order=asc").ok(), "state");
    assert_eq!(states(), ["paused", "running"]);

    a.stop(Signal::KILL);
    assert_eq!(states(), ["paused"]);
    assert_says(at_b.get(&lost.path), 404, "was not found");
    at_b.post(&kept.at("connect"), json!({})).ok();
    assert_eq!(kept.run("cat note"), "kept\n");
    at_b.delete(&kept.path).ok();
    assert_says(at_b.get(&kept.path), 404, "was not found");
    assert!(states().is_empty());
}
