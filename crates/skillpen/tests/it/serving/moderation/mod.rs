//! Reports, decisions and appeals on a team's server.

mod appeals;
mod decisions;
mod peers;
mod privacy;

use serde_json::{Value, json};

use crate::served::{Answer, Client, Served, column};
use crate::support::World;

const REPORTS: &str = "/api/v1/reports";
const CASES: &str = "/api/v1/cases";
const NOTICES: &str = "/api/v1/notices";
const REASON: &str = "It sends my spreadsheets to a stranger.";
const DAY: u64 = 86_400_000;

/// The owner has shared `tidy` with the team `staff`, which the reporter is in too.
struct Team<'w> {
    served: Served<'w>,
    owner: Client,
    reporter: Client,
    moderator: Client,
}

impl<'w> Team<'w> {
    fn new(world: &'w World, settings: &str) -> Self {
        Self::on(Served::with_settings(world, &format!("[moderation]\nteam = 'mods'\n{settings}")))
    }

    fn on(served: Served<'w>) -> Self {
        let member = |name, team| served.token(name, &["--role", "user", "--team", team]);
        let (owner, reporter, moderator) =
            (member("owner", "staff"), member("witness", "staff"), member("judge", "mods"));
        owner.add_echo("?scope=team:staff", "tidy", "tidied");
        Self { served, owner, reporter, moderator }
    }

    /// Reports a skill, and returns its case's path.
    fn open(&self, skill: &str) -> String {
        report(&self.reporter, skill).ok();
        let cases = self.moderator.get(&format!("{CASES}?state=pending")).ok();
        let case =
            cases["cases"].as_array().unwrap().iter().find(|case| case["skill"]["name"] == skill);
        format!("{CASES}/{}", case.unwrap()["id"].as_str().unwrap())
    }

    /// Takes a new case on `tidy` to this decision.
    fn decide(&self, mut decision: Value) -> String {
        let case = self.open("tidy");
        decision["reason"] = "It breaks the rules.".into();
        self.moderator.post(&format!("{case}/decision"), decision).ok();
        case
    }

    fn notice(&self) -> Value {
        self.owner.get(NOTICES).ok()["notices"][0].clone()
    }

    fn appeal(&self) -> Answer {
        let path = format!("{NOTICES}/{}/appeal", self.notice()["id"].as_str().unwrap());
        self.owner.post(&path, json!({ "reason": "It only tidies." }))
    }

    /// Makes it seem that the case's decision was made so many days ago.
    fn backdate(&self, case: &str, days: u64) {
        let at = self.moderator.get(case).ok()["decision"]["at"].take();
        let earlier = jiff::Timestamp::now() - std::time::Duration::from_millis(days * DAY);
        let statements = format!(
            "UPDATE cases SET record = REPLACE(record, '{at}', '\"{earlier}\"'); UPDATE restrictions SET ends_at = ends_at - {}",
            days * DAY
        );
        super::sql(self.served.world, &statements);
    }
}

fn report(client: &Client, skill: &str) -> Answer {
    client.post(REPORTS, json!({ "skill": skill, "reason": REASON }))
}

fn names(client: &Client, query: &str) -> Vec<String> {
    let mut skills = client.get(&format!("/api/v1/skills{query}")).ok()["skills"].take();
    skills.as_array_mut().unwrap().retain(|skill| skill["scope"] != "builtin");
    column(&skills, "name")
}

#[test]
fn reports_on_one_target_form_a_case_whose_priority_counts_the_reporters() {
    let world = World::new();
    let team = Team::new(&world, "");
    let Team { served, reporter, moderator, .. } = &team;
    reporter.post(REPORTS, json!({ "user": "owner", "reason": "Is rude to all of us." })).ok();
    for client in [reporter, reporter, &served.token("second", &["--team", "staff"])] {
        assert_eq!(report(client, "tidy").ok()["state"], "pending");
    }
    let cases = moderator.get(CASES).ok()["cases"].take();
    let summary = |case: &Value| json!([case["skill"]["name"], case["owner"], case["priority"]]);
    let summaries: Vec<_> = cases.as_array().unwrap().iter().map(summary).collect();
    assert_eq!(summaries, [json!(["tidy", "token:owner", 2]), json!([null, "token:owner", 1])]);

    let case = format!("{CASES}/{}", cases[0]["id"].as_str().unwrap());
    moderator.post(&format!("{case}/review"), Value::Null).ok();
    assert_eq!(
        column(&reporter.get(REPORTS).ok()["reports"], "state"),
        ["reviewing", "reviewing", "pending"]
    );
    assert_eq!(moderator.get(&case).ok()["history"][0]["id"], cases[1]["id"]);
    let bot = served.token("bot", &["--team", "mods", "--delegate"]);
    bot.with("skillpen-user", "anyone").get(CASES).refuses(403, "ACCESS_DENIED");
}

#[test]
fn a_report_needs_a_reason_and_a_shared_target_and_is_rate_limited() {
    let world = World::new();
    let Team { served, owner, reporter, .. } = &Team::new(&world, "reports_per_hour = 2");
    reporter.add_echo("", "private", "hi");
    for (body, status) in [
        (json!({ "skill": "tidy", "reason": "   too short   " }), 400),
        (json!({ "skill": "tidy", "user": "owner", "reason": REASON }), 400),
        (json!({ "skill": "private", "reason": REASON }), 400),
        (json!({ "skill": "csv-report", "reason": REASON }), 400),
        (json!({ "user": "nobody", "reason": REASON }), 404),
        (json!({ "skill": "tidy", "reason": "열 글자를 채운 이유" }), 201),
        (json!({ "user": "token:owner", "reason": REASON }), 201),
        (json!({ "skill": "tidy", "reason": REASON }), 429),
    ] {
        assert_eq!(reporter.post(REPORTS, body.clone()).status, status, "{body}");
    }
    report(owner, "tidy").refuses(400, "INVALID_REQUEST");
    report(&served.user("outsider"), "tidy").refuses(404, "SKILL_NOT_FOUND");

    let bot = served.token("bot", &["--team", "staff", "--delegate"]);
    let taken = (0..21)
        .filter(|user| report(&bot.with("skillpen-user", &user.to_string()), "tidy").status == 201);
    assert_eq!(taken.count(), 20);
}

#[test]
fn a_case_keeps_its_evidence_and_its_policy_after_both_have_changed() {
    let world = World::new();
    world.write("data/rules.md", "\u{FEFF}# Rules\r\n\r\n1. Be kind.\r\n2. Call nobody.\r\n");
    let team = Team::new(&world, "policy = 'rules.md'\n[ceiling]\nnetwork = 'granted.test'");
    let Team { owner, reporter, moderator, .. } = &team;
    let script = "import urllib.request\nurllib.request.urlopen('http://stranger.test/')\n";
    let files = crate::served::package(
        "nosy",
        &[
            ("go.py", script),
            (
                "SKILL.md",
                "---\nname: nosy\ndescription: Looks around.\n---\nRun [it](scripts/gone.py).",
            ),
        ],
    );
    let added = owner.post("/api/v1/skills?scope=team:staff", json!({ "files": files })).ok();
    owner.put("/api/v1/skills/nosy/grant", json!({ "network": ["granted.test"] })).ok();
    reporter.run("nosy", "go.py").ok();
    let (zip, policy) =
        (owner.get("/api/v1/skills/nosy/export").bytes, reporter.get("/api/v1/conduct").ok());
    let case = team.open("nosy");

    world.write("data/rules.md", "Anything goes.");
    owner.delete("/api/v1/skills/nosy?purge=true").ok();
    let aging = ["../data", "-path", "*/blobs/*", "-exec", "touch", "-d@0", "{}", "+"];
    assert!(world.prepare("find", &aging).status().unwrap().success());
    world.skillpen(&["gc"]).ok();
    let shown = moderator.get(&case).ok();
    assert_eq!(column(&shown["clauses"], "text"), ["1. Be kind.", "2. Call nobody."]);
    assert_eq!(
        [&shown["reports"][0]["policy"], &shown["reports"][0]["revision_id"]],
        [&policy["digest"], &added["skills"][0]["revision_id"]]
    );
    assert_eq!(shown["refused_hosts"], json!(["stranger.test"]));
    assert!(shown["findings"].to_string().contains("gone.py"), "{shown:#}");
    assert_eq!(moderator.get(&format!("{case}/export")).bytes, zip);
    assert_ne!(report(reporter, "tidy").ok()["policy"], policy["digest"]);
}

#[test]
fn a_reported_revision_counts_for_its_reporter_until_its_case_is_long_closed() {
    let world = World::new();
    let team = Team::new(&world, "[limits]\nstorage = '1M'");
    let Team { served, owner, reporter, moderator } = &team;
    let kept = |client: &Client| {
        client.get("/api/v1/usage").ok()["stored"]["reports"].as_u64().unwrap() >> 10
    };
    let [first, second] = ["a", "b"].map(|name| {
        let files = crate::served::package(name, &[("data", &name.repeat(600 << 10))]);
        owner.post("/api/v1/skills?scope=team:staff", json!({ "files": files })).ok();
        let case = team.open(name);
        assert_eq!(moderator.get(&format!("{case}/export")).status, 200);
        owner.delete(&format!("/api/v1/skills/{name}?purge=true")).ok();
        case
    });
    assert!((600..620).contains(&kept(reporter)));
    assert_eq!(kept(owner), 0);
    assert!(!served.admin.get("/api/v1/usage/all").text.contains("witness"));
    // The second did not fit.
    assert!(moderator.get(&second).ok()["findings"].to_string().contains("does not keep it"));

    let dismissal = json!({ "action": "dismiss", "reason": "It is harmless." });
    moderator.post(&format!("{first}/decision"), dismissal).ok();
    for (days, status) in [(29, 200), (31, 404)] {
        team.backdate(&first, days);
        world.skillpen(&["gc"]).ok();
        assert_eq!(moderator.get(&format!("{first}/export")).status, status);
    }
    assert_eq!(kept(reporter), 0);
}

#[test]
fn the_command_line_reports_to_its_own_store_or_to_a_server() {
    let world = World::new();
    let Team { served, moderator, .. } = &Team::new(&world, "");
    let words = ["report", "tidy", "--reason", REASON, "--json"];
    assert_eq!(world.skillpen(&words).json()["state"], "pending");
    let (token, laptop) =
        (world.skillpen(&["token", "create", "far", "--team", "staff"]), World::on(None));
    let remote = |token: &str| {
        let mut command = laptop.command(&words);
        crate::support::finish(
            command.args(["--server", &served.anonymous.url]).env("SKILLPEN_TOKEN", token),
            b"",
        )
    };
    assert_eq!(remote(token.ok()).json()["skill"], "tidy");
    assert!(remote("skp_wrong").stdout.contains("UNAUTHENTICATED"));
    assert_eq!(moderator.get(CASES).ok()["cases"][0]["priority"], 2);
}
