//! Skills from a git server on loopback.

use std::io::{BufRead, BufReader};
use std::process::Child;

use serde_json::{Value, json};

use super::{SKILLS, header, sql};
use crate::served::{Served, column};
use crate::support::{World, finish};

const PASSWORD: &str = "open-sesame";

/// `open` and `private`, each with `skills/one` and `skills/two`, and the tag `v1`.
struct Forge<'w> {
    world: &'w World,
    process: Child,
    host: String,
}

impl<'w> Forge<'w> {
    fn start(world: &'w World) -> Self {
        let code = include_str!("git_server.py");
        let mut process = world.prepare("python3", &["-c", code, ".", PASSWORD]).spawn().unwrap();
        let port = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let forge = Self { world, process, host: format!("localhost:{port}") };
        for name in ["one", "two"] {
            world.write(&format!("project/open/skills/{name}/SKILL.md"), header(name, "Is.", ""));
        }
        world.write("project/asked", "").link("project/private", "open");
        forge.git("init -q -b main");
        forge.commit("first");
        forge.git("tag v1");
        forge
    }

    fn git(&self, line: &str) -> String {
        let mut command = self.world.prepare("git", &["-C", "open"]);
        command.args("-c user.name=test -c user.email=test@example.com".split(' '));
        finish(command.args(line.split(' ')).env("GIT_CONFIG_GLOBAL", "/dev/null"), b"").ok().into()
    }

    /// Has skill `one` print this word, and returns the commit.
    fn commit(&self, word: &str) -> String {
        self.world.write("project/open/skills/one/go.sh", format!("echo {word}"));
        self.git("add .");
        self.git("commit -q -m Change");
        self.git("rev-parse HEAD")
    }

    fn url(&self, repository: &str) -> String {
        format!("http://{}/{repository}", self.host)
    }
}

impl Drop for Forge<'_> {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

#[test]
fn a_repository_is_added_by_ref_and_folder_and_updated_from_there() {
    let world = World::new();
    let forge = Forge::start(&world);
    let (url, second) = (forge.url("open"), forge.commit("second"));
    let add = |more: &[&str]| world.skillpen(&[&["add", &url, "--json"], more].concat());
    let output = || world.skillpen(&["run", "one", "go.sh"]).ok().to_owned();

    let pinned = add(&["--ref", "v1", "--path", "skills/one"]).json();
    assert_eq!(column(&pinned["skills"], "name"), ["one"], "{pinned}");
    assert!(world.skillpen(&["update", "one"]).ok().starts_with("unchanged"));
    assert_eq!(output(), "first");
    add(&["--ref", &second[..8]]).ok();
    assert_eq!(output(), "second");

    assert_eq!(column(&add(&[]).json()["skills"], "name"), ["one", "two"]);
    let third = forge.commit("third");
    let updated = world.skillpen(&["update", "--json"]).json()["skills"].take();
    assert_eq!(updated[0]["changes"], json!([{ "path": "go.sh", "change": "modified" }]));
    assert_eq!(updated[1]["changes"], json!([]));
    assert_eq!(output(), "third");
    assert_eq!(world.skillpen(&["show", "one", "--json"]).json()["source"]["commit"], third);

    world.skillpen(&["add", &url, "--ref", "absent"]).refuses("NOT_FOUND", "absent");
    assert_eq!(add(&["--path", "absent"]).code, 1);
    forge.git("rm -rq skills/one");
    forge.git("commit -q -m Remove");
    assert_eq!(world.skillpen(&["update", "one"]).code, 1);
    assert_eq!(output(), "third");
}

#[test]
fn a_private_repository_takes_a_secret_that_is_not_kept_with_the_skill() {
    let world = World::new();
    let forge = Forge::start(&world);
    let url = forge.url("private");
    world.skillpen(&["add", &url]).refuses("NOT_FOUND", "--secret");
    let mut set = world.command(&["secret", "set", "forge", "--host", &forge.host]);
    finish(&mut set, PASSWORD.as_bytes()).ok();
    world.skillpen(&["add", &url, "--secret", "forge"]).ok();

    forge.commit("second");
    world.skillpen(&["update", "one"]).ok();
    assert_eq!(world.skillpen(&["run", "one", "go.sh"]).ok(), "second");
    for args in [&["show", "one", "--json"], &["audit", "--export", "jsonl"]] {
        assert!(!world.skillpen(args).ok().contains(PASSWORD));
    }
}

#[test]
fn a_user_cannot_have_the_server_fetch_from_its_own_machine() {
    let world = World::new();
    let (forge, served) = (Forge::start(&world), Served::start(&world));
    let (ann, from) = (served.user("ann"), |url: &str| json!({ "git": { "url": url } }));
    let folder = format!("file://{}", world.text_path("project/open"));
    ann.post(SKILLS, from(&forge.url("open"))).refuses(404, "NOT_FOUND");
    ann.post(SKILLS, from(&folder)).refuses(400, "INVALID_REQUEST");
    assert_eq!(world.read("project/asked"), "");

    served.admin.post(SKILLS, from(&forge.url("open"))).ok();
    let update = || served.admin.post(&format!("{SKILLS}/one/update"), Value::Null);
    update().ok();

    // As if a user had named this URL while its host was still a public one.
    world.write("project/asked", "");
    sql(&world, "UPDATE skills SET record = json_set(record, '$.source.named_by', 'token:ann')");
    update().refuses(404, "NOT_FOUND");
    served.admin.put("/api/v1/secrets/forge", json!({ "value": PASSWORD })).ok();
    sql(&world, "UPDATE skills SET record = json_set(record, '$.source.git.secret', 'forge')");
    update().refuses(403, "ACCESS_DENIED");
    assert_eq!(world.read("project/asked"), "");
}

#[test]
fn a_branch_that_has_moved_since_its_scan_is_not_stored() {
    let world = World::new();
    let (forge, served) = (Forge::start(&world), Served::start(&world));
    let git = json!({ "url": format!("http://{}/open", forge.host) });
    let scan = || {
        column(
            &served.admin.post(&format!("{SKILLS}/scan"), json!({ "git": git })).ok()["skills"],
            "revision_id",
        )
    };
    let scanned = scan();
    forge.commit("second");
    served.admin.post(SKILLS, json!({ "git": git, "scanned": scanned })).refuses(409, "CONFLICT");
    served.admin.get(&format!("{SKILLS}/two")).refuses(404, "SKILL_NOT_FOUND");
    served.admin.post(SKILLS, json!({ "git": git, "scanned": scan() })).ok();
}
