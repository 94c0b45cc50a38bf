use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::served::{Served, column};
use crate::support::World;

#[test]
fn activity_counts_runs_by_period_with_their_latency() {
    let world = World::new();
    let old = |(number, (hours, outcome, ms)): (usize, (i64, &str, u64))| {
        let at = Timestamp::now() - SignedDuration::from_hours(hours);
        let event = json!({ "id": number.to_string(), "at": at, "actor": "local", "action": "run", "target": "a", "outcome": outcome, "details": { "duration_ms": ms } });
        format!("{event}\n")
    };
    let runs = [
        (50, "succeeded", 7),
        (50, "running", 0),
        (50, "timed_out", 12_345),
        (50, "succeeded", 129),
        (800, "failed", 1),
    ];
    world.write("data/audit.journal", String::from_iter(runs.into_iter().enumerate().map(old)));
    let served = Served::start(&world);
    served.admin.add("bad", &[("go.sh", "exit 3")]);
    served.admin.run("bad", "go.sh").ok();
    served.admin.run("bad", "missing.sh").refuses(404, "SCRIPT_NOT_FOUND");

    let counts =
        |period: &serde_json::Value| json!([period["runs"], period["failed"], period["refused"]]);
    assert_eq!(counts(&served.admin.get("/api/v1/activity").ok()["total"]), json!([1, 1, 1]));
    let month = served.admin.get("/api/v1/activity?days=30").ok();
    assert_eq!(counts(&month["total"]), json!([4, 2, 1]));
    let earlier = &month["periods"][22];
    assert_eq!(
        json!([counts(earlier), earlier["median_ms"], earlier["p95_ms"]]),
        json!([[3, 1, 0], 120, 12_000])
    );
    served.admin.get("/api/v1/activity?days=0").refuses(400, "INVALID_REQUEST");

    let ago = |hours| Timestamp::now() - SignedDuration::from_hours(hours);
    let ids = |span: String| {
        column(&served.admin.get(&format!("/api/v1/audit?{span}")).ok()["records"], "id")
    };
    assert_eq!(ids(format!("since={}&until={}", ago(51), ago(49))), ["3", "2", "1", "0"]);
    assert_eq!(ids(format!("until={}", ago(60))), ["4"]);
}

#[test]
fn the_self_test_is_kept_until_an_admin_repeats_it() {
    let world = World::new();
    let served = Served::start(&world);
    let first = served.admin.get("/api/v1/self-test").ok();
    assert_eq!(json!([first["name"], first["available"]]), json!(["native", true]));
    assert!(column(&first["checks"], "name").contains(&"memory is limited".to_owned()));
    assert_eq!(served.admin.get("/api/v1/self-test").ok(), first);
    assert_ne!(
        served.admin.post("/api/v1/self-test", json!({})).ok()["tested_at"],
        first["tested_at"]
    );
}

#[test]
fn the_picker_finds_skills_by_a_part_of_their_name() {
    let world = World::new();
    let served = Served::start(&world);
    served.admin.add("a-pdf", &[]);
    served.admin.add("pdf-forms", &[]);
    served.admin.add(
        "",
        &[("SKILL.md", "---\nname: pdf-hidden\ndescription: Hides.\nuser-invocable: false\n---\n")],
    );
    assert_eq!(
        column(&served.admin.get("/api/v1/skills?named=PD").ok()["skills"], "name"),
        ["pdf-forms", "a-pdf"]
    );
}
