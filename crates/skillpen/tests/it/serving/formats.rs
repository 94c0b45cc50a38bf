//! Data folders that earlier versions wrote. None of them may ever be changed or dropped.

use std::io::Cursor;

use serde_json::{Value, json};

use super::{EXECUTIONS, SKILLS, sql};
use crate::served::{Served, column};
use crate::support::World;

/// `data` is the folder. `known.json` has its tokens, and some answers of the version that wrote it.
const FORMAT_1: &[u8] = include_bytes!("format-1.zip");

#[test]
fn a_folder_of_format_1_opens_whole() {
    let world = World::on(None);
    zip::ZipArchive::new(Cursor::new(FORMAT_1)).unwrap().extract(world.path("")).unwrap();
    let known: Value = world.read("known.json").parse().unwrap();
    assert_eq!(world.skillpen(&["audit", "verify", "--json"]).json(), known["verdict"]);
    let served = Served::with_settings(&world, "[limits]\nkeep_results_days = 100000\n");
    let [admin, ann, revoked] = ["admin", "ann", "revoked"]
        .map(|name| served.anonymous.bearing(known["tokens"][name].as_str().unwrap()));

    revoked.get(SKILLS).refuses(401, "UNAUTHENTICATED");
    assert_eq!(ann.skill_names(""), ["greet", "mine", "ours"]);
    assert_eq!(admin.skill_names(""), ["greet"]);
    assert_eq!(ann.skill_names("?query=날씨"), ["ours"]);
    assert_eq!([ann.output("mine"), ann.output("ours")], ["personal", "team"]);
    ann.run("retired", "go.sh").refuses(410, "SKILL_ARCHIVED");

    // The script prints its revision, a granted variable, and the length of a granted secret.
    assert_eq!(ann.output("greet"), "third calm 13");
    ann.run("greet@1", "go.sh").refuses(403, "SKILL_BLOCKED");
    assert_eq!(ann.output("greet@latest"), "draft 0");
    let revisions = admin.get(&format!("{SKILLS}/greet")).ok()["revisions"].take();
    assert_eq!(json!(column(&revisions, "revision_id")), known["revisions"]);
    admin.post(&format!("{SKILLS}/greet/rollback"), Value::Null).ok();
    assert_eq!(ann.output("greet"), "second calm 13");

    let url = format!("{EXECUTIONS}/{}", known["execution"]["execution_id"].as_str().unwrap());
    let mut execution = ann.get(&url).ok();
    let file = execution["files"][0].as_object_mut().unwrap();
    assert_eq!(json!([file.remove("kind"), file.remove("state")]), json!(["file", "applied"]));
    for (field, value) in known["execution"].as_object().unwrap() {
        assert_eq!(execution[field], *value, "{field}");
    }
    assert_eq!(ann.get(&format!("{url}/files/made.txt")).text, "made\n");
    assert_eq!(admin.get("/api/v1/audit/verify").ok()["intact"], true);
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
