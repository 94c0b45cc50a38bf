//! Replicas that are killed or frozen, and a PostgreSQL that crashes.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::counter::Counter;
use super::{EXECUTIONS, SHELL, machines, request, says, user_at};
use crate::served::{Client, Served, column, eventually, package};

const SESSIONS: usize = 4;

#[test]
#[ignore = "interop/replicas.sh"]
fn another_rebuilds_a_dead_replicas_session_and_repeats_no_run() {
    let worlds = machines("");
    let [a, b] = worlds.each_ref().map(Served::start);
    let [ann_a, ann_b] = user_at([&a, &b]);
    says(&ann_a, "echo kept > file; echo login > ~/token; touch /tmp/mark");
    let mut slow = request(Some("work"), "echo begun; sleep 100");
    slow["wait"] = json!(false);
    let keyed = ann_b.with("idempotency-key", "one");
    let url = keyed.post(EXECUTIONS, slow.clone()).header("location").to_owned();
    assert_eq!(
        ann_a.open("GET", &format!("{url}/events"), Value::Null).next().unwrap().name,
        "stdout"
    );
    a.stop(Signal::KILL);

    assert_eq!(says(&ann_b, "cat file ~/token; ls /tmp"), "kept\nlogin");
    let again = keyed.post(EXECUTIONS, slow);
    assert_eq!((again.header("location"), &again.ok()["status"]), (&*url, &json!("failed")));
}

#[test]
#[ignore = "interop/replicas.sh"]
fn a_replica_that_wakes_after_its_lease_has_lapsed_writes_nothing_and_stops() {
    let worlds = machines("");
    let [mut a, b] = worlds.each_ref().map(Served::start);
    let [ann_a, ann_b] = user_at([&a, &b]);
    says(&ann_a, "echo first > file");
    let mut late =
        request(Some("work"), "echo begun; sleep 2; echo stale > file; echo stale > more");
    late["wait"] = json!(false);
    let url = ann_a.post(EXECUTIONS, late).header("location").to_owned();
    assert_eq!(
        ann_a.open("GET", &format!("{url}/events"), Value::Null).next().unwrap().name,
        "stdout"
    );
    a.signal(Signal::STOP);

    let sql = |statement| worlds[1].backing().sql(statement);
    eventually("it is expelled", || (sql("SELECT COUNT(*) FROM replicas") == "1").then_some(()));
    assert_eq!(says(&ann_b, "cat file"), "first");
    a.signal(Signal::CONT);
    assert_eq!(a.process.wait().unwrap().code(), Some(125));
    assert_eq!(says(&ann_b, "cat file; ls"), "first\nfile");
    assert_eq!(b.admin.get("/api/v1/audit/verify").ok()["intact"], true);
}

/// As during a long recovery or a failover, the server is up all along and takes no connection.
#[test]
#[ignore = "interop/replicas.sh"]
fn an_outage_longer_than_the_lease_expels_nobody() {
    let worlds = machines("");
    let served = worlds.each_ref().map(Served::start);
    let users = user_at(served.each_ref());
    says(&users[0], "touch /tmp/mark");
    let backing = worlds[0].backing();
    let members = || backing.sql("SELECT id FROM replicas ORDER BY id");
    let before = members();

    backing.admit(false);
    std::thread::sleep(Duration::from_secs(7));
    backing.admit(true);
    let renewed = "SELECT bool_and(expires_at > EXTRACT(EPOCH FROM now()) * 1000) FROM replicas";
    eventually("no replica is silent", || (backing.sql(renewed) == "t").then_some(()));
    assert_eq!(members(), before);
    assert_eq!(users.map(|user| says(&user, "ls /tmp")), ["mark"; 2]);
}

/// What the server said that it had done, by a name that is also the request's id.
#[derive(Default)]
struct Acknowledged {
    skills: Vec<String>,
    /// With their URLs.
    files: Vec<(String, String)>,
    runs: Vec<String>,
}

struct Load {
    clients: Mutex<[Client; 2]>,
    acknowledged: Mutex<Acknowledged>,
    rounds: AtomicUsize,
    is_over: AtomicBool,
}

impl Load {
    /// Tries each replica in turn until one answers, as a client behind a balancer would.
    fn insist(&self, name: &str, method: &str, path: &str, body: &[u8]) -> Value {
        let mut turn = name.len() + name.bytes().last().unwrap() as usize;
        eventually(&format!("{name} is answered"), || {
            turn += 1;
            let client = self.clients.lock().unwrap()[turn % 2].with("x-request-id", name);
            let sent = client.with("idempotency-key", name).try_send(
                method,
                path,
                "application/json",
                body.into(),
            );
            let answer =
                sent.ok()?.try_rest().ok().filter(|it| it.status < 500 && it.status != 429)?;
            Some(answer.ok())
        })
    }

    fn work(&self, worker: usize, counter: &Counter) {
        let session = format!("s{}", worker % SESSIONS);
        for round in (0..).take_while(|_| !self.is_over.load(SeqCst)) {
            let [skill, file, run] =
                ["skill", "file", "run"].map(|kind| format!("{kind}-{worker}-{round}"));
            let files = json!({ "files": package(&skill, &[("own.txt", &skill)]) });
            self.insist(&skill, "POST", "/api/v1/skills", files.to_string().as_bytes());
            self.acknowledged.lock().unwrap().skills.push(skill);

            let url = |name: &str| format!("/api/v1/sessions/{session}/files/{name}");
            self.insist(&file, "PUT", &url(&file), file.as_bytes());
            self.acknowledged.lock().unwrap().files.push((url(&file), file));

            let line = format!("{}; printf {run} > {run}", counter.call(&run));
            let body = request((round % 2 == 0).then_some(&session), &line).to_string();
            let execution = self.insist(&run, "POST", EXECUTIONS, body.as_bytes());
            if execution["status"] == "succeeded" {
                let url = format!(
                    "{EXECUTIONS}/{}/files/{run}",
                    execution["execution_id"].as_str().unwrap()
                );
                let mut acknowledged = self.acknowledged.lock().unwrap();
                acknowledged.files.push((url, run.clone()));
                acknowledged.runs.push(run);
            }
            self.rounds.fetch_add(1, SeqCst);
        }
    }

    fn go_on(&self) {
        let from = self.rounds.load(SeqCst);
        eventually("the load goes on", || (self.rounds.load(SeqCst) > from + 40).then_some(()));
    }
}

struct Stopping<'a>(&'a AtomicBool);

impl Drop for Stopping<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// It restarts the server that all tests use, so it runs alone.
#[test]
#[ignore = "interop/replicas.sh"]
fn under_load_no_crash_loses_what_was_acknowledged_or_repeats_a_run() {
    let (worlds, counter) = (machines(""), Counter::start());
    let mut served = worlds.each_ref().map(Served::start);
    let admin = served[0].admin.clone();
    admin.add("shell", &SHELL);
    admin.put("/api/v1/skills/shell/grant", json!({ "network": [counter.host()] })).ok();
    let load = &Load {
        clients: served.each_ref().map(|served| admin.at(served)).into(),
        acknowledged: Mutex::default(),
        rounds: AtomicUsize::new(0),
        is_over: AtomicBool::new(false),
    };
    std::thread::scope(|scope| {
        let (_stopping, counter) = (Stopping(&load.is_over), &counter);
        (0..6).for_each(|worker| drop(scope.spawn(move || load.work(worker, counter))));
        for which in [0, 1] {
            load.go_on();
            served[which].signal(Signal::KILL);
            served[which].process.wait().unwrap();
            load.go_on();
            // As a pod does, it comes back without its disk.
            let settings = worlds[which].read("data/config.toml");
            std::fs::remove_dir_all(worlds[which].path("data")).unwrap();
            served[which] = Served::with_settings(&worlds[which], &settings);
            load.clients.lock().unwrap()[which] = admin.at(&served[which]);
            load.go_on();
            let crash = std::env::var("SKILLPEN_TEST_CRASH_POSTGRES").unwrap();
            assert!(Command::new("sh").args(["-c", &crash]).status().unwrap().success());
        }
        load.go_on();
    });

    let (acknowledged, admin) = (load.acknowledged.lock().unwrap(), admin.at(&served[0]));
    assert!(served.iter_mut().all(|served| served.process.try_wait().unwrap().is_none()));
    for name in &acknowledged.skills {
        assert_eq!(admin.get(&format!("/api/v1/skills/{name}/files/own.txt")).text, *name);
    }
    for (url, content) in &acknowledged.files {
        assert_eq!(admin.get(url).text, *content);
    }
    let starts: BTreeMap<_, _> = counter.counts();
    assert!(starts.values().all(|count| *count == 1), "{starts:?}");
    assert!(
        acknowledged.runs.len() > 200
            && acknowledged.runs.iter().all(|run| starts.contains_key(run))
    );
    let mut records =
        admin.get("/api/v1/audit?outcome=succeeded&limit=10000").ok()["records"].take();
    let details: Value =
        records.as_array_mut().unwrap().iter_mut().map(|it| it["details"].take()).collect();
    let recorded = column(&details, "request_id");
    for name in acknowledged.skills.iter().chain(acknowledged.files.iter().map(|(_, name)| name)) {
        assert!(recorded.contains(name), "{name} has no audit record");
    }
    assert_eq!(admin.get("/api/v1/audit/verify").ok()["intact"], true);
}
