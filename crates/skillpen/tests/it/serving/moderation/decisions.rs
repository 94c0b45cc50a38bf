//! What each decision does.

use serde_json::{Value, json};

use super::{CASES, NOTICES, REPORTS, Team, names, report};
use crate::served::{eventually, package};
use crate::serving::{EXECUTIONS, SLOW};
use crate::support::World;

#[test]
fn a_decision_needs_a_reason_and_a_sanction_that_fits_and_is_made_once() {
    let world = World::new();
    let team = Team::new(&world, "");
    let path = format!("{}/decision", team.open("tidy"));
    for (body, status) in [
        (json!({ "action": "warn", "reason": " " }), 400),
        (json!({ "action": "suspend", "reason": "No." }), 400),
        (json!({ "action": "suspend", "days": 91, "reason": "No." }), 400),
        (json!({ "action": "warn", "days": 3, "reason": "No." }), 400),
        (json!({ "action": "warn", "clauses": [6], "reason": "No." }), 400),
        (json!({ "action": "dismiss", "reason": "It is harmless." }), 200),
        (json!({ "action": "ban", "reason": "On second thought." }), 409),
    ] {
        assert_eq!(team.moderator.post(&path, body.clone()).status, status, "{body}");
    }
    let own = team.reporter.get(REPORTS).ok()["reports"][0].take();
    assert_eq!([&own["state"], &own["action_taken"]], [&json!("dismissed"), &json!(false)]);
    assert_eq!(team.notice(), Value::Null);
}

#[test]
fn a_hidden_skill_leaves_lists_and_stops_running_but_its_owner_can_read_it() {
    let world = World::new();
    let team = Team::new(&world, "");
    let Team { owner, reporter, .. } = &team;
    let add = || {
        owner
            .post(
                "/api/v1/skills?scope=team:staff",
                json!({ "files": package("tidy", &[SLOW, ("go.sh", "")]) }),
            )
            .ok()
    };
    add();
    let running =
        reporter.post(EXECUTIONS, json!({ "skill": "tidy", "script": SLOW.0, "wait": false })).ok();
    let run = format!("{EXECUTIONS}/{}", running["execution_id"].as_str().unwrap());
    eventually("it runs", || (reporter.get(&run).ok()["status"] == "running").then_some(()));
    team.decide(json!({ "action": "hide", "clauses": [2, 1] }));

    eventually("the run ends", || {
        (reporter.get(&run).ok()["error_kind"] == "SKILL_BLOCKED").then_some(())
    });
    for client in [owner, reporter] {
        assert!(names(client, "").is_empty() && names(client, "?query=tidy").is_empty());
        client.run("tidy", "go.sh").refuses(403, "SKILL_BLOCKED");
        assert_eq!(client.tool("skill_load", json!({ "skill": "tidy" }))["isError"], true);
    }
    assert_eq!([owner, reporter].map(|client| names(client, "?all=true").len()), [1, 0]);
    for path in ["", "/files/slow.sh", "/export"] {
        assert_eq!(
            [owner, reporter]
                .map(|client| client.get(&format!("/api/v1/skills/tidy{path}")).status),
            [200, 403]
        );
    }
    assert!(
        team.notice()["clauses"][1]["text"].as_str().unwrap().starts_with("## Do what you say")
    );
    assert_eq!(reporter.get(REPORTS).ok()["reports"][0]["action_taken"], true);

    owner.delete("/api/v1/skills/tidy?purge=true").ok();
    add();
    owner.run("tidy", "go.sh").refuses(403, "SKILL_BLOCKED");
}

#[test]
fn a_suspended_user_reads_and_appeals_until_the_days_are_over() {
    let world = World::new();
    let team = Team::new(&world, "");
    let Team { owner, reporter, served, .. } = &team;
    served.admin.add("server", &[("go.sh", "sleep 100 >/dev/null 2>&1 &")]);
    owner.add_echo("?scope=team:staff", "other", "fine");
    owner.post(EXECUTIONS, json!({ "skill": "server", "script": "go.sh", "session": "work" })).ok();
    let case = team.decide(json!({ "action": "suspend", "days": 3 }));

    owner.get("/api/v1/skills/other").ok();
    assert!(
        owner.run("other", "go.sh").refuses(403, "ACCESS_DENIED")["message"]
            .as_str()
            .unwrap()
            .contains("suspended")
    );
    owner
        .post("/api/v1/skills", json!({ "files": package("new", &[]) }))
        .refuses(403, "ACCESS_DENIED");
    owner.post("/api/v1/conversations", json!({})).refuses(403, "ACCESS_DENIED");
    report(owner, "server").refuses(403, "ACCESS_DENIED");
    eventually("the sandbox ends", || {
        (owner.get("/api/v1/sessions/work").ok()["sandboxes"] == json!([])).then_some(())
    });
    assert_eq!(reporter.output("other"), "fine");
    team.appeal().ok();

    team.backdate(&case, 4);
    eventually("the suspension ends", || (owner.run("other", "go.sh").status == 200).then_some(()));
    owner.run("tidy", "go.sh").refuses(403, "SKILL_BLOCKED");
}

#[test]
fn a_ban_ends_access_and_hides_the_users_shared_skills() {
    let world = World::new();
    let team = Team::new(&world, "");
    let Team { owner, reporter, .. } = &team;
    owner.add_echo("?scope=team:staff", "other", "hi");
    owner.add_echo("?scope=team:staff", "taken-over", "old");
    reporter.add_echo("?scope=team:staff", "taken-over", "new");
    team.served.admin.add("slow", &[SLOW]);
    let running =
        owner.post(EXECUTIONS, json!({ "skill": "slow", "script": SLOW.0, "wait": false })).ok();
    let case = team.decide(json!({ "action": "ban" }));
    eventually("the user's run ends", || {
        let records = team.served.admin.get("/api/v1/audit?action=run").text;
        (records.contains(running["execution_id"].as_str().unwrap())
            && records.contains("ACCESS_DENIED"))
        .then_some(())
    });
    team.served.admin.delete("/api/v1/skills/slow?purge=true").ok();
    reporter.run("taken-over@1", "go.sh").refuses(403, "SKILL_BLOCKED");
    let replacement = json!({ "files": package("other", &[]) });
    reporter.post("/api/v1/skills?scope=team:staff", replacement).refuses(403, "SKILL_BLOCKED");

    for path in
        ["/api/v1/skills", "/api/v1/me", "/api/v1/usage", "/api/v1/sessions", "/mcp", REPORTS]
    {
        owner.get(path).refuses(403, "ACCESS_DENIED");
    }
    assert_eq!(names(reporter, ""), ["taken-over"]);
    team.appeal().ok();
    team.served
        .admin
        .post(&format!("{case}/ruling"), json!({ "outcome": "withdraw", "reason": "A mistake." }))
        .ok();
    assert_eq!((names(reporter, "").len(), owner.output("tidy")), (3, "tidied".into()));
}

#[test]
fn the_third_warning_within_a_year_marks_the_user_for_review() {
    let world = World::new();
    let team = Team::new(&world, "");
    let waiting = || team.moderator.get(&format!("{CASES}?state=pending")).ok()["cases"].take();
    team.backdate(&team.decide(json!({ "action": "warn" })), 366);
    for _ in 0..3 {
        assert_eq!(waiting(), json!([]));
        team.decide(json!({ "action": "warn" }));
    }
    assert_eq!(
        [&waiting()[0]["for_warnings"], &waiting()[0]["owner"]],
        [&json!(true), &json!("token:owner")]
    );
    assert_eq!(team.owner.get(NOTICES).ok()["notices"].as_array().unwrap().len(), 4);
    assert_eq!(team.owner.output("tidy"), "tidied");
}

#[test]
fn an_owner_cannot_add_a_hidden_skills_content_under_another_scope() {
    let world = World::new();
    let team = Team::new(&world, "");
    let Team { owner, reporter, served, .. } = &team;
    team.decide(json!({ "action": "hide" }));
    let copy = json!({ "files": package("tidy", &[("go.sh", "echo tidied")]) });
    owner.post("/api/v1/skills?scope=personal", copy.clone()).refuses(403, "SKILL_BLOCKED");
    owner.post("/api/v1/skills?scope=team:staff", copy.clone()).ok();
    owner.add_echo("?scope=personal", "tidy", "mended");
    for other in [reporter, &served.admin] {
        other.post("/api/v1/skills?scope=personal", copy.clone()).ok();
    }
}

#[test]
fn a_ban_outlasts_the_restore_of_an_earlier_backup_and_can_be_appealed() {
    let world = World::new();
    let team = Team::new(&world, "");
    let Team { owner, reporter, served, moderator } = &team;
    world.skillpen(&["backup", "all.tar.gz"]).ok();
    let case = team.decide(json!({ "action": "ban" }));
    served.token("late", &["--team", "staff"]).add_echo("?scope=team:staff", "later", "hi");
    let ban = json!({ "action": "ban", "reason": "It breaks the rules." });
    moderator.post(&format!("{}/decision", team.open("later")), ban).ok();

    let restored = world.skillpen(&["restore", "all.tar.gz", "--replace"]);
    restored.says("A sanction against token:late is dropped").ok();
    owner.get("/api/v1/skills").refuses(403, "ACCESS_DENIED");
    reporter.run("tidy", "go.sh").refuses(403, "SKILL_BLOCKED");
    served.user("late").get("/api/v1/skills").ok();
    team.appeal().ok();
    let ruling = json!({ "outcome": "withdraw", "reason": "A mistake." });
    served.admin.post(&format!("{case}/ruling"), ruling).ok();
    assert_eq!(owner.output("tidy"), "tidied");
}
