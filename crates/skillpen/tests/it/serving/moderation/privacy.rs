//! An owner learns nothing of the reporters, even as an admin.

use serde_json::{Value, json};

use super::{CASES, NOTICES, REASON, REPORTS, Team, report};
use crate::support::World;

#[test]
fn no_answer_to_the_owner_holds_anything_of_a_reporters() {
    let world = World::new();
    let team = Team::new(&world, "");
    let Team { served, moderator, reporter, .. } = &team;
    let owner = served.token("boss", &["--role", "admin"]);
    owner.add_echo("", "global", "hi");
    let reporter = reporter.with("x-request-id", "from-the-witness");
    reporter
        .post(REPORTS, json!({ "skill": "global", "reason": REASON, "spreadsheets": 1 }))
        .refuses(400, "INVALID_REQUEST");
    report(&reporter, "global").ok();
    let case = team.open("global");
    let id = case.rsplit('/').next().unwrap();

    // Every route that can be read, with the ids that the owner could know. The list of tokens names everyone.
    let everything = || {
        let document = owner.get("/api/v1/openapi.json").ok();
        let paths = document["paths"]
            .as_object()
            .unwrap()
            .iter()
            .filter(|(_, item)| item.get("get").is_some());
        let paths = paths.map(|(path, _)| path.replace("{id}", id).replace("{skill}", "global"));
        let paths = paths.filter(|path| {
            !path.contains('{') && path != "/api/v1/tokens" && !path.ends_with("/self-test")
        });
        let paths =
            paths.chain(["/api/v1/audit?format=csv&limit=10000".into(), "/console/sign-in".into()]);
        let answers = paths.map(|path| owner.open("GET", &path, Value::Null).rest().text);
        let log = world.read("server.log");
        let all: Vec<_> = answers.chain([log]).collect();
        let lines = all.iter().flat_map(|text| text.split("{\"sequence\"")).flat_map(str::lines);
        lines.filter(|line| !line.contains("token.create")).collect::<Vec<_>>().join("\n")
    };
    let check = || {
        let seen = everything();
        for secret in ["witness", "spreadsheets", "\"priority\"", "\"reporters\""] {
            assert!(
                !seen.contains(secret),
                "{secret} is in {:?}",
                seen.lines().find(|line| line.contains(secret))
            );
        }
        seen
    };
    assert!(!check().contains("pending"));
    assert_eq!(
        [owner.get(CASES).ok()["cases"].take(), owner.get(NOTICES).ok()["notices"].take()],
        [json!([]), json!([])]
    );
    let decide = |client: &crate::served::Client, reason: &str| {
        client
            .post(&format!("{case}/decision"), json!({ "action": "warn", "reason": reason }))
            .status
    };
    assert_eq!(decide(&owner, "I am innocent."), 404);
    for telling in [
        "token:witness is right.",
        "Witness is right.",
        &format!("I read: {}", REASON[3..].to_uppercase().replace('.', "!")),
    ] {
        assert_eq!(decide(moderator, telling), 400, "{telling}");
    }
    assert_eq!(decide(moderator, "It calls another host."), 200);
    assert!(check().contains("It calls another host."));
    owner.post(&format!("{NOTICES}/{id}/appeal"), json!({ "reason": "It does not." })).ok();
    let ruling = json!({ "outcome": "withdraw", "reason": "It did not." });
    owner.post(&format!("{case}/ruling"), ruling.clone()).refuses(404, "NOT_FOUND");
    served.admin.post(&format!("{case}/ruling"), ruling).ok();
    assert!(check().contains("report.create"));

    let own = reporter.get(REPORTS).ok()["reports"][0].take();
    let fields: Vec<_> = own.as_object().unwrap().keys().collect();
    assert_eq!(
        fields,
        [
            "id",
            "skill",
            "user",
            "reason",
            "revision_id",
            "policy",
            "created_at",
            "state",
            "action_taken"
        ]
    );
}

#[test]
fn a_moderator_who_added_an_earlier_revision_cannot_see_the_case() {
    let world = World::new();
    let team = Team::new(&world, "");
    let author =
        team.served.token("author", &["--role", "user", "--team", "staff", "--team", "mods"]);
    author.add_echo("?scope=team:staff", "tidy", "first");
    team.owner.add_echo("?scope=team:staff", "tidy", "second");
    let case = team.open("tidy");
    assert_eq!(
        (author.get(&case).status, author.get(CASES).ok()["cases"].take()),
        (404, json!([]))
    );

    // A whole page of such cases neither hides the next one nor shows in the cursor.
    let copies = "INSERT INTO cases WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100) \
        SELECT id || i, target || i, owner, state, awaits, reporters, opened_at, record FROM cases, n";
    crate::serving::sql(&world, copies);
    team.reporter.post(REPORTS, json!({ "user": "owner", "reason": REASON })).ok();
    let page = |client: &crate::served::Client, query: &str| {
        let page = client.get(&format!("{CASES}{query}")).ok();
        json!([page["cases"].as_array().unwrap().len(), page["next_cursor"]])
    };
    assert_eq!(page(&author, ""), json!([1, null]));
    assert_eq!(page(&team.moderator, ""), json!([100, "100"]));
    assert_eq!(page(&team.moderator, "?cursor=100"), json!([2, null]));
}
