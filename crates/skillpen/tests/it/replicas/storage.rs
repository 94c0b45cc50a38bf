//! Settings that would part an installation from its data, and moves between back ends.

use std::process::Command;

use serde_json::json;

use super::machines;
use crate::backing::Backing;
use crate::served::Served;
use crate::serving::backup::{assert_whole, furnish};
use crate::support::{World, finish};

#[test]
#[ignore = "interop/replicas.sh"]
fn a_wrong_key_or_place_is_refused_with_the_fix() {
    let [world, other] = machines("");
    world.skillpen(&["add", "../skill"]).ok();
    let Backing { database_url, blob_url, .. } = world.backing();
    for (name, value, words) in [
        ("SKILLPEN_KEY", "", "set SKILLPEN_KEY"),
        ("SKILLPEN_KEY", &"11".repeat(32), "not the one that this database"),
        ("SKILLPEN_KEY", "secret", "64 hexadecimal"),
        ("SKILLPEN_BLOB_URL", "", "Set blob_url"),
        ("SKILLPEN_BLOB_URL", &format!("{blob_url}-2"), "not at blob_url"),
        ("SKILLPEN_BLOB_URL", &format!("{blob_url}?regoin=x"), "no option `regoin`"),
        ("AWS_SECRET_ACCESS_KEY", "wrong", "AWS_ variables"),
        ("SKILLPEN_DATABASE_URL", &format!("{database_url}_2"), "does not exist"),
        ("SKILLPEN_DATABASE_URL", &database_url.replace(":sesame@", ":guess@"), "password"),
    ] {
        let ran = finish(other.command(&["show", "demo"]).env(name, value), b"");
        assert!(ran.says(words).code == 125 && !ran.stderr.contains("guess"), "{ran:?}");
    }
    assert!(!other.path("data/key").exists());
    other.skillpen(&["show", "demo"]).ok();
}

#[test]
#[ignore = "interop/replicas.sh"]
fn setting_blob_url_moves_the_files_of_a_folder() {
    let [world, other] = machines("");
    let without_bucket =
        |world: &World, args| finish(world.command(args).env("SKILLPEN_BLOB_URL", ""), b"");
    without_bucket(&world, &["add", "../skill"]).ok();
    without_bucket(&other, &["list"]).refuses("INVALID_REQUEST", "another SKILLPEN_HOME");
    other.skillpen(&["list"]).refuses("INVALID_REQUEST", "another SKILLPEN_HOME");
    world.skillpen(&["list"]).ok();
    other.skillpen(&["export", "demo"]).ok();
}

#[test]
#[ignore = "interop/replicas.sh"]
fn collection_deletes_only_old_blobs_that_nothing_names() {
    let mut worlds = machines("");
    for backing in worlds.iter_mut().filter_map(|world| world.backing.as_mut()) {
        backing.blob_url = "s3://open?skip_signature=true".into();
    }
    let [world, other] = worlds;
    world.write("skill/kept", "kept").skillpen(&["add", "../skill"]).ok();
    world.write("gone/SKILL.md", "---\nname: gone\ndescription: Goes.\n---\n");
    world.skillpen(&["add", "../gone"]).ok();
    world.skillpen(&["remove", "gone", "--purge"]).ok();
    let freed = |mut command: Command| {
        finish(command.args(["gc", "--json"]), b"").json()["freed_bytes"].take()
    };
    assert_eq!(freed(other.command(&[])), 0);
    let mut later = other.prepare("faketime", &["-f", "+2h"]);
    later.arg(crate::support::binary());
    assert_eq!(freed(later), json!(world.read("gone/SKILL.md").len()));
    other.skillpen(&["export", "demo"]).ok();
}

#[test]
#[ignore = "interop/replicas.sh"]
fn a_backup_moves_an_installation_to_running_replicas_and_back() {
    let old = World::on(None);
    let served = Served::start(&old);
    let ann = furnish(&served);
    old.skillpen(&["backup", "all.tar.gz"]).ok();

    let worlds = machines("");
    let [a, b] = worlds.each_ref().map(Served::start);
    worlds[0].skillpen(&["restore", &old.text_path("project/all.tar.gz"), "--replace"]).ok();
    for served in [&a, &b] {
        assert_whole(served, &ann);
    }

    let back = World::on(None);
    worlds[1].skillpen(&["backup", &back.text_path("all.tar.gz")]).ok();
    back.skillpen(&["restore", "../all.tar.gz"]).ok();
    assert_whole(&Served::start(&back), &ann);
}
