//! `backup` and `restore`, beside servers that run.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use serde_json::{Value, json};

use super::{EXECUTIONS, SKILLS, sql};
use crate::served::{Client, Served};
use crate::support::{World, finish};

fn says(client: &Client, line: &str) -> Value {
    let request = json!({ "skill": "shell", "script": "go.sh", "args": [line], "session": "work" });
    client.post(EXECUTIONS, request).ok()["stdout"].take()
}

/// Stores some of all that is sealed or signed. Returns the user who has it.
pub fn furnish(served: &Served) -> Client {
    served.admin.add("shell", &[("go.sh", "eval \"$1\"")]);
    served.admin.put("/api/v1/secrets/key", json!({ "value": "open-sesame" })).ok();
    served
        .admin
        .put(&format!("{SKILLS}/shell/grant"), json!({ "env": { "KEY": { "secret": "key" } } }))
        .ok();
    let ann = served.user("ann");
    ann.add_echo("", "mine", "personal");
    says(&ann, "mkdir d; echo 파일 > d/file; echo login > ~/token; touch gone");
    ann.delete("/api/v1/sessions/work/files/gone").ok();
    ann
}

#[track_caller]
pub fn assert_whole(served: &Served, ann: &Client) {
    let ann = ann.at(served);
    assert_eq!(ann.skill_names(""), ["mine", "shell"]);
    assert_eq!(ann.output("mine"), "personal");
    assert_eq!(says(&ann, "cat d/file ~/token; ls; echo ${#KEY}"), "파일\nlogin\nd\n11\n");
    assert!(served.world.skillpen(&["audit", "verify"]).ok().contains("intact"));
    assert!(served.world.skillpen(&["audit", "--action", "secret"]).ok().contains("key"));
}

#[test]
fn a_backup_of_a_running_server_is_restored_anew_over_it_and_under_another_key() {
    let world = World::new();
    let served = Served::start(&world);
    let ann = furnish(&served);
    let made = world.skillpen(&["backup", "all.tar.gz", "--json"]).json();
    assert_eq!((&made["skills"], &made["sessions"]), (&json!(2), &json!(1)));
    let file = world.path("project/all.tar.gz");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0);
    let bytes = std::fs::read(file).unwrap();

    let fresh = World::new();
    finish(&mut fresh.command(&["restore", "-"]), &bytes).says("cannot know what was revoked").ok();
    assert_eq!(fresh.read("data/key"), world.read("data/key"));
    assert_whole(&Served::start(&fresh), &ann);

    let started = World::new();
    let other = Served::start(&started);
    finish(&mut started.command(&["restore", "-"]), &bytes).ok();
    assert_ne!(started.read("data/key"), world.read("data/key"));
    assert_whole(&other, &ann);

    ann.add_echo("", "later", "later");
    says(&ann, "echo changed > d/file; touch more");
    world.skillpen(&["restore", "all.tar.gz"]).refuses("INVALID_REQUEST", "--replace");
    assert_eq!(ann.output("later"), "later");
    world.skillpen(&["restore", "all.tar.gz", "--replace"]).ok();
    crate::served::eventually("the sandbox is ended", || {
        (ann.get("/api/v1/sessions/work").ok()["sandboxes"] == json!([])).then_some(())
    });
    assert_whole(&served, &ann);
}

#[test]
fn a_damaged_backup_changes_nothing_and_a_damaged_log_stays_damaged() {
    let world = World::new();
    world.skillpen(&["add", "../skill"]).ok();
    sql(&world, "UPDATE audit SET actor = 'token:ann'");
    world.skillpen(&["backup", "all.tar.gz"]).ok();
    let bytes = std::fs::read(world.path("project/all.tar.gz")).unwrap();
    let mut flipped = bytes.clone();
    flipped[bytes.len() - 6] ^= 1;

    let other = World::new();
    other.skillpen(&["token", "create", "ann"]).ok();
    for damaged in [&bytes[..bytes.len() - 9], &flipped, b"", b"not a backup"] {
        finish(&mut other.command(&["restore", "-", "--replace"]), damaged)
            .refuses("INVALID_REQUEST", "not a whole backup");
    }
    assert!(other.skillpen(&["token", "list"]).ok().contains("ann"));
    finish(&mut other.command(&["restore", "-"]), &bytes).ok();
    assert!(other.skillpen(&["audit", "verify"]).stdout.contains("record 1 was altered"));
    World::on(None).skillpen(&["backup", "none.tar.gz"]).refuses("NOT_FOUND", "nothing to back up");
}

#[test]
fn a_backup_brings_the_environments_that_were_approved() {
    let world = World::new();
    crate::installs::lend_installers(&world);
    world.write(
        "skill/go.py",
        "# /// script\n# dependencies = ['idna']\n# ///\nimport idna; print(idna.__file__)",
    );
    world.skillpen(&["add", "../skill"]).ok();
    let place = world.skillpen(&["run", "demo", "go.py", "--yes"]).ok().to_owned();
    let fresh = World::new();
    world.skillpen(&["backup", &fresh.text_path("all.tar.gz")]).ok();
    fresh.skillpen(&["restore", "../all.tar.gz"]).ok();
    assert!(place.starts_with("/env/"));
    assert_eq!(fresh.skillpen(&["run", "demo", "go.py"]).ok(), place);
}

#[test]
fn a_backup_brings_a_skills_state_and_says_what_it_leaves_out() {
    let world = World::with_script("printf x >>~/count; cat ~/count; touch made CLAUDE.md");
    let count = || world.run(&["go.sh", "--workspace", "."]).ok().to_owned();
    world.skillpen(&["token", "create", "ann"]).ok();
    assert_eq!(count(), "x");
    let made = world.skillpen(&["backup", "../all.tar.gz", "--json"]);
    made.says("leaves out the held changes of 1 run(s), the undo data of 1 run(s)");
    assert_eq!(made.json()["left_out"][0], "the held changes of 1 run(s)");

    std::fs::remove_dir_all(world.path("data/state")).unwrap();
    world.skillpen(&["restore", "../all.tar.gz"]).ok();
    assert_eq!(count(), "xx");
    world.skillpen(&["restore", "../all.tar.gz"]).ok();
    assert_eq!(count(), "xxx");
    world.skillpen(&["restore", "../all.tar.gz", "--replace"]).ok();
    assert_eq!(count(), "xx");
}

#[test]
fn a_restore_keeps_later_revocations_and_blocks() {
    let world = World::new();
    let served = Served::start(&world);
    let [ann, bob] = ["ann", "bob"].map(|name| served.user(name));
    for name in ["good", "bad"] {
        served.admin.add_echo("", name, name);
    }
    world.skillpen(&["backup", "all.tar.gz"]).ok();
    served.admin.delete("/api/v1/tokens/ann").ok();
    served.admin.post(&format!("{SKILLS}/bad/block"), json!({ "reason": "It is bad." })).ok();

    let restored = world.skillpen(&["restore", "all.tar.gz", "--replace"]);
    restored.says("`ann` of the backup stays revoked").says("stays blocked").ok();
    assert!(!restored.stderr.contains("cannot know"));
    ann.get(SKILLS).refuses(401, "UNAUTHENTICATED");
    bob.run("bad", "go.sh").refuses(403, "SKILL_BLOCKED");
    assert_eq!(bob.output("good"), "good");
}

#[test]
fn a_backup_says_that_it_leaves_out_the_grants_of_skills_in_folders() {
    let world = World::new();
    world.skillpen(&["token", "create", "ann"]).ok();
    world.skillpen(&["grant", &world.text_path("skill"), "--env", "A=1", "--yes"]).ok();
    let made = world.skillpen(&["backup", "all.tar.gz", "--json"]).json();
    assert_eq!(made["left_out"], json!(["the grants and trust of 1 skill(s) in folders"]));
}

#[test]
fn a_file_that_changes_during_a_backup_is_read_again_or_reported() {
    const FILE: &str = "data/servers/notes/home/db";
    let world = World::new();
    world.skillpen(&["token", "create", "ann"]).ok();
    // The pipe holds the backup back, so `change` happens in the middle of the file.
    let back_up = |change: &dyn Fn(usize)| {
        let mut noise = vec![0; 4 << 20];
        std::fs::File::open("/dev/urandom").unwrap().read_exact(&mut noise).unwrap();
        world.write(FILE, noise);
        let mut command = world.command(&["backup", "-"]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut stdout, mut bytes) = (child.stdout.take().unwrap(), Vec::new());
        while stdout.by_ref().take(1 << 20).read_to_end(&mut bytes).unwrap() > 0 {
            change(bytes.len());
        }
        (bytes, String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap())
    };
    let open = || std::fs::File::options().write(true).open(world.path(FILE)).unwrap();

    let (_, said) = back_up(&|_| open().set_modified(std::time::SystemTime::now()).unwrap());
    assert!(said.contains("servers/notes/home/db kept changing"), "{said}");

    let (bytes, said) = back_up(&|read| {
        if read == 1 << 20 {
            world.write(FILE, "short");
        }
    });
    assert!(!said.contains("kept changing"), "{said}");
    let fresh = World::new();
    finish(&mut fresh.command(&["restore", "-"]), &bytes).ok();
    assert_eq!(fresh.read(FILE), "short");
}
