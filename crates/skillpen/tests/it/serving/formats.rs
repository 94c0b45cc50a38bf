//! Data folders that released versions wrote. None of them may ever be changed or dropped.

use serde_json::{Value, json};

use super::{EXECUTIONS, SKILLS, sql};
use crate::served::{Client, Served, text_of};
use crate::support::{World, finish};

/// Written by `freeze_format.py`, with skillpen 0.1.0.
const FORMAT_7: &[u8] = include_bytes!("format-7.tar.gz");
/// Written by `freeze_format.py`, with skillpen 0.2.0.
const FORMAT_8: &[u8] = include_bytes!("format-8.tar.gz");

/// Returns the folder's tokens, and what the skillpen that wrote it answered about each record.
fn unpack(archive: &[u8]) -> (World, Value) {
    let world = World::on(None);
    finish(&mut world.prepare("tar", &["-xzf", "-", "-C", ".."]), archive).ok();
    // Sign-ins expire, and no setting keeps them.
    sql(&world, "UPDATE sign_ins SET expires_at = (strftime('%s') + 3600) * 1000");
    // The audit log would otherwise lose its records a year after they were written.
    let settings = world.read("data/config.toml");
    world.write(
        "data/config.toml",
        settings.replace("[limits]", "[limits]\nkeep_audit_days = 100000"),
    );
    let known = world.read("known.json").parse().unwrap();
    (world, known)
}

/// A later version may add fields, and may change none.
#[track_caller]
fn assert_includes(found: &Value, known: &Value, place: &str) {
    match (found, known) {
        (Value::Object(found), Value::Object(known)) => {
            for (name, known) in known {
                let found = found.get(name).unwrap_or_else(|| panic!("{place} lacks {name}"));
                assert_includes(found, known, &format!("{place}.{name}"));
            }
        }
        (Value::Array(found), Value::Array(known)) if found.len() == known.len() => {
            for (index, (found, known)) in found.iter().zip(known).enumerate() {
                assert_includes(found, known, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(found, known, "{place}"),
    }
}

fn caller(url: &Value, known: &Value, name: &str) -> Client {
    Client::new(url.as_str().unwrap()).bearing(known["tokens"][name].as_str().unwrap())
}

#[test]
fn each_record_of_format_7_reads_as_it_did() {
    assert_reads_as_it_did(FORMAT_7);
}

#[test]
fn each_record_of_format_8_reads_as_it_did() {
    assert_reads_as_it_did(FORMAT_8);
}

fn assert_reads_as_it_did(archive: &[u8]) {
    let (world, known) = unpack(archive);
    for (command, printed) in known["printed"].as_object().unwrap() {
        let words: Vec<_> = command.split(' ').chain(["--json"]).collect();
        assert_includes(&world.skillpen(&words).json(), printed, command);
    }
    // Counts of runs expire too. They are complete only now that `audit verify` has read the journal.
    sql(&world, "UPDATE run_tallies SET hour = strftime('%s') / 3600 * 3600000");

    let served = Served::start(&world);
    for (name, answers) in known["answers"].as_object().unwrap() {
        let client = caller(&served.announced["url"], &known, name);
        for (path, known) in answers.as_object().unwrap() {
            let answer = client.get(&format!("/api/v1/{path}"));
            let mut found = if known.is_string() { json!(answer.text) } else { answer.ok() };
            // Starting the server has added to the log.
            if let Some(records) = known["records"].as_array() {
                found["records"].as_array_mut().unwrap().truncate(records.len());
            }
            assert_includes(&found, known, path);
        }
    }
    let stored =
        caller(&served.announced["url"], &known, "ann").get("/api/v1/usage").ok()["stored"].take();
    for kind in ["results", "skills", "sessions", "conversations", "secrets"] {
        assert!(stored[kind].as_u64() > Some(0), "{stored}");
    }
    let activity = served.admin.get("/api/v1/activity?days=1").ok();
    assert_includes(&activity["total"], &known["activity"], "activity");
    let sandboxes = caller(&served.announced["sandbox_url"], &known, "ann").get("/v2/sandboxes");
    assert_includes(&sandboxes.ok(), &known["sandboxes"], "sandboxes");

    // A search by time goes through the table of hours.
    let first = &known["answers"]["admin"]["audit?after=0&limit=1000"]["records"][0];
    let since = served.admin.records(&format!("since={}", first["at"].as_str().unwrap()));
    assert_includes(&since[0], first, "audit since");
}

#[test]
fn each_record_of_format_7_still_works_and_does_so_after_a_backup() {
    assert_works_and_does_so_after_a_backup(FORMAT_7, |served, known| {
        // A sign-in from before there were keys has only its cookie, which may have leaked.
        with_cookie(served, known).get("/api/v1/me").refuses(401, "UNAUTHENTICATED");
    });
}

#[test]
fn each_record_of_format_8_still_works_and_does_so_after_a_backup() {
    assert_works_and_does_so_after_a_backup(FORMAT_8, |served, known| {
        let key = known["sign_in_key"].as_str().unwrap();
        with_cookie(served, known).with("skillpen-key", key).get("/api/v1/me").ok();

        let [admin, ann] =
            ["admin", "ann"].map(|name| caller(&served.announced["url"], known, name));
        assert_eq!(text_of(&ann.tool("pin__calls", json!({}))), "2");
        let state = ["run", "shell", "go.sh", "--no-workspace", "--", "cat ~/state"];
        assert_eq!(served.world.skillpen(&state).ok(), "kept");

        let case = |name: &str| format!("/api/v1/cases/{}", known["cases"][name].as_str().unwrap());
        ann.run("rude", "go.sh").refuses(403, "SKILL_BLOCKED");
        let ruling = json!({ "outcome": "withdraw", "reason": "I have looked again." });
        served.admin.post(&format!("{}/ruling", case("rude")), ruling).ok();
        assert_eq!(ann.output("rude"), "rude");
        let decision = json!({ "action": "dismiss", "reason": "It breaks no rule." });
        admin.post(&format!("{}/decision", case("odd")), decision).ok();
    });
}

/// `assert_more` checks what is particular to the archive's format.
fn assert_works_and_does_so_after_a_backup(archive: &[u8], assert_more: fn(&Served, &Value)) {
    let (world, known) = unpack(archive);
    let restored = World::new();
    restored.write("data/config.toml", world.read("data/config.toml"));
    world.skillpen(&["backup", &restored.text_path("all.tar.gz")]).ok();
    restored.skillpen(&["restore", "../all.tar.gz"]).ok();

    for world in [world, restored] {
        let served = Served::start(&world);
        let [admin, ann, bot, revoked] = ["admin", "ann", "bot", "revoked"]
            .map(|name| caller(&served.announced["url"], &known, name));
        assert_callers_work(&bot, &revoked);
        assert_skills_work(&admin, &ann);
        assert_runs_work(&ann, &known);
        assert_sandbox_resumes(&served, &known);

        // The tool answers with the length of the secret that it was started with.
        let lengths = [&admin, &ann].map(|client| text_of(&client.tool("pin__length", json!({}))));
        assert_eq!(lengths, ["21", "6"]);
        assert_more(&served, &known);
        assert_eq!(admin.get("/api/v1/audit/verify").ok()["intact"], true);
        // No route shows a model's probe, and only a model at the old address would use it.
        sql(
            &world,
            "CREATE TEMP TABLE counted (probes BIGINT CHECK (probes = 1));
             INSERT INTO counted SELECT COUNT(*) FROM model_probes WHERE honours = 1",
        );
    }
}

fn assert_callers_work(bot: &Client, revoked: &Client) {
    revoked.get(SKILLS).refuses(401, "UNAUTHENTICATED");
    bot.with("skillpen-user", "bob").get(SKILLS).ok();
    bot.with("skillpen-user", "bob").run("greet", "go.sh").refuses(403, "ACCESS_DENIED");
}

fn with_cookie(served: &Served, known: &Value) -> Client {
    let port = served.anonymous.url.rsplit(':').next().unwrap();
    let cookie = format!("skillpen-console-{port}={}", known["sign_in"].as_str().unwrap());
    served.anonymous.with("cookie", &cookie)
}

fn assert_skills_work(admin: &Client, ann: &Client) {
    assert_eq!(admin.skill_names(""), ["greet", "installed", "restored", "shell"]);
    assert_eq!(ann.skill_names("?query=날씨"), ["ours"]);
    assert_eq!([ann.output("mine"), ann.output("ours")], ["personal", "team"]);
    ann.run("retired", "go.sh").refuses(410, "SKILL_ARCHIVED");

    // The script prints its revision, a granted variable, and the length of a granted secret.
    assert_eq!(ann.output("greet"), "third calm 14");
    ann.run("greet@1", "go.sh").refuses(403, "SKILL_BLOCKED");
    assert_eq!(ann.output("greet@latest"), "draft 0");
    admin.post(&format!("{SKILLS}/greet/rollback"), Value::Null).ok();
    assert_eq!(ann.output("greet"), "second calm 14");
}

fn assert_runs_work(ann: &Client, known: &Value) {
    let again = ann.with("idempotency-key", "once").post(EXECUTIONS, known["request"].clone());
    assert_eq!(again.ok()["execution_id"], known["execution"]);

    let in_session = |skill: &str, line: &str| {
        let run = json!({ "skill": skill, "script": "go.sh", "args": [line], "session": "work" });
        ann.post(EXECUTIONS, run).ok()["stdout"].take()
    };
    assert_eq!(in_session("shell", "./link; cat ~/token; ls"), "파일\nlogin\nd\nempty\nlink\n");
    assert_eq!(in_session("diary", ""), "remembered\n");
}

fn assert_sandbox_resumes(served: &Served, known: &Value) {
    let url = &served.announced["sandbox_url"];
    let id = known["sandbox"]["sandboxID"].as_str().unwrap();
    let resumed = caller(url, known, "ann").post(&format!("/sandboxes/{id}/connect"), json!({}));
    assert_eq!(resumed.ok()["envdAccessToken"], known["sandbox"]["envdAccessToken"]);
    let files = Client::new(url.as_str().unwrap())
        .with("E2b-Sandbox-Id", id)
        .with("X-Access-Token", known["sandbox"]["envdAccessToken"].as_str().unwrap());
    assert_eq!(files.get("/files?path=note").text, "kept\n");
}

/// An environment fits only the system that built it. `installed` has its own in the folder, and
/// `restored` in the database. Without `--yes`, neither is built again.
#[test]
#[ignore = "interop/replicas.sh, on Debian 12 for x86-64"]
fn the_environments_of_each_format_need_no_install() {
    for (world, _) in [FORMAT_7, FORMAT_8].map(unpack) {
        for name in ["installed", "restored"] {
            let mut command = world.command(&["run", name, "go.py"]);
            assert_eq!(finish(command.env("PATH", "/usr/bin:/bin"), b"").ok(), name);
        }
    }
}

#[test]
fn a_folder_of_a_newer_format_or_without_its_key_is_left_alone() {
    let world = World::new();
    world.skillpen(&["add", "../skill"]).ok();
    sql(&world, "INSERT INTO migrations VALUES (9999, 0)");
    world.skillpen(&["list"]).refuses("INTERNAL", "newer skillpen");
    sql(&world, "DELETE FROM migrations WHERE version = 9999");
    std::fs::remove_file(world.path("data/key")).unwrap();
    world.skillpen(&["list"]).refuses("INTERNAL", "backup");
    assert!(!world.path("data/key").exists());
}

#[test]
fn a_folder_of_a_format_before_the_first_release_is_refused() {
    let world = World::new();
    world.skillpen(&["add", "../skill"]).ok();
    for format in [1, 6] {
        sql(
            &world,
            &format!("DELETE FROM migrations; INSERT INTO migrations VALUES ({format}, 0)"),
        );
        world.skillpen(&["list"]).refuses("INVALID_REQUEST", &format!("has format {format},"));
    }
    sql(&world, "UPDATE migrations SET version = 8");
    assert!(world.skillpen(&["list"]).ok().contains("demo"));
}
