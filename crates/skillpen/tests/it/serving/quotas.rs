//! What one caller may store.

use serde_json::json;

use super::{EXECUTIONS, SKILLS};
use crate::served::{Served, column, package};
use crate::support::World;

const USAGE: &str = "/api/v1/usage";

#[test]
fn results_skills_sessions_and_secrets_share_one_quota_for_each_caller() {
    let world = World::new();
    let served = Served::with_settings(&world, "[limits]\nstorage = '1M'");
    let (admin, ann, bob) = (&served.admin, served.user("ann"), served.user("bob"));
    admin.add("write", &[("go.sh", "head -c 300K /dev/urandom >out")]);
    let (data, upload) = ("x".repeat(300 << 10), "/api/v1/sessions/work/files/data");
    let skill = |word: &str, data: &str| json!({ "files": package("mine", &[("go.sh", word), ("data", data)]) });
    let run = ann.run("write", "go.sh").ok()["execution_id"].take();
    ann.send("PUT", upload, "text/plain", data.clone()).ok();
    ann.post(SKILLS, skill("one", "")).ok();
    ann.post(SKILLS, skill("two", &data[1..])).ok();

    let usage = ann.get(USAGE).ok();
    for kind in ["results", "sessions", "skills"] {
        assert!(
            (300 << 10..340 << 10).contains(&usage["stored"][kind].as_u64().unwrap()),
            "{usage}"
        );
    }
    assert_eq!(usage["storage"]["limit"], 1 << 20);
    for refused in [
        ann.send("PUT", &format!("{upload}2"), "text/plain", data.clone()),
        ann.post(SKILLS, skill("three", &data)),
    ] {
        assert!(
            refused.refuses(413, "LIMIT_EXCEEDED")["message"]
                .to_string()
                .contains("limits.storage")
        );
    }
    for session in [None, Some("work")] {
        let ran = ann
            .post(EXECUTIONS, json!({ "skill": "write", "script": "go.sh", "session": session }))
            .ok();
        assert!(
            ran["files"] == json!([]) && ran["notices"].to_string().contains("limits.storage"),
            "{ran}"
        );
    }
    let secret =
        |number| ann.put(&format!("/api/v1/secrets/s{number}"), json!({ "value": &data[..4000] }));
    assert!((0..40).any(|number| secret(number).status == 413));
    ann.run("write", "go.sh").refuses(413, "LIMIT_EXCEEDED");
    assert_eq!(bob.run("write", "go.sh").ok()["files"][0]["path"], "out");

    ann.get("/api/v1/usage/all").refuses(403, "ACCESS_DENIED");
    let all = admin.get("/api/v1/usage/all").ok()["callers"].take();
    assert_eq!(column(&all, "principal"), ["token:ann", "token:bob", "token:admin"]);
    assert_eq!(
        column(&world.skillpen(&["usage", "--json"]).json()["callers"], "principal")[0],
        "token:ann"
    );

    assert_eq!(ann.get(EXECUTIONS).ok()["executions"][0]["execution_id"], run);
    let url = format!("{EXECUTIONS}/{}", run.as_str().unwrap());
    bob.delete(&url).refuses(404, "NOT_FOUND");
    ann.delete(&url).ok();
    ann.delete("/api/v1/secrets/s0").ok();
    ann.get(&format!("{url}/files/out")).refuses(404, "NOT_FOUND");
    assert_eq!(ann.run("write", "go.sh").ok()["files"][0]["path"], "out");
}

#[test]
fn a_deletion_makes_room_at_once_for_a_caller_whose_use_is_slow_to_count() {
    let world = World::new();
    let served = Served::with_settings(&world, "[limits]\nstorage = '1M'");
    let ann = served.user("ann");
    super::sql(
        &world,
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 100000)
         INSERT INTO server_homes SELECT 'servers/' || n, 'token:ann', 0 FROM numbers",
    );
    for name in ["a", "b"] {
        let files = package(name, &[("data", &name.repeat(600 << 10))]);
        ann.post(SKILLS, json!({ "files": files })).ok();
        ann.delete(&format!("{SKILLS}/{name}?purge=true")).ok();
    }
}

#[test]
fn deleting_a_result_keeps_a_file_that_another_has_too() {
    let world = World::new();
    let served = Served::start(&world);
    let admin = &served.admin;
    admin.add("write", &[("go.sh", "echo same >one; echo same >two"), super::SLOW]);
    let [gone, kept] = [(); 2].map(|()| {
        format!(
            "{EXECUTIONS}/{}",
            admin.run("write", "go.sh").ok()["execution_id"].as_str().unwrap()
        )
    });
    admin.delete(&gone).ok();
    world.skillpen(&["gc"]).ok();
    assert_eq!(admin.get(&format!("{kept}/files/two")).text, "same\n");
    admin.delete(&admin.begin_slow("write").0).refuses(409, "CONFLICT");
}

#[test]
fn a_chatbots_users_together_leave_a_slot_and_a_place_in_the_queue_to_others() {
    let world = World::new();
    let served = Served::with_settings(&world, "[limits]\nconcurrency = 8\nqueue = 8");
    served.admin.add("nap", &[("go.sh", "sleep 600"), ("quick.sh", "echo hi")]);
    let (bot, nap) = (
        served.token("bot", &["--delegate"]),
        json!({ "skill": "nap", "script": "go.sh", "wait": false }),
    );
    let start =
        |user: u32| bot.with("skillpen-user", &user.to_string()).post(EXECUTIONS, nap.clone());
    for user in 0..14 {
        start(user).ok();
    }
    start(14).refuses(429, "BUSY");
    assert_eq!(served.user("ann").run("nap", "quick.sh").ok()["stdout"], "hi\n");
}

#[test]
fn writes_to_several_sessions_at_once_stay_within_session_storage() {
    let world = World::new();
    let served = Served::with_settings(&world, "[limits]\nsession_storage = '10K'");
    let ann = &served.user("ann");
    let put = |at: usize| {
        ann.send("PUT", &format!("/api/v1/sessions/s{at}/files/a"), "text/plain", vec![b'x'; 6000])
    };
    let stored = std::thread::scope(|scope| {
        let puts: [_; 8] = std::array::from_fn(|at| scope.spawn(move || put(at).status));
        puts.map(|put| put.join().unwrap()).into_iter().filter(|status| *status != 413).count()
    });
    assert_eq!(stored, 1);
}
