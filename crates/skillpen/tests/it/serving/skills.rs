//! Adding, naming, revising, finding and attesting skills.

use serde_json::{Value, json};

use super::{EXECUTIONS, SKILLS, SLOW, header};
use crate::served::{Served, column, package};
use crate::support::{World, finish};

#[test]
fn a_skill_is_seen_in_its_scope_and_a_conflict_overwrites_nothing() {
    let world = World::new();
    let served = Served::start(&world);
    let [ann, bob] = ["ann", "bob"].map(|name| served.token(name, &["--team", "red"]));
    let eve = served.user("eve");

    bob.add_echo("?scope=team:red", "tool", "team");
    assert_eq!(ann.output("tool"), "team");
    eve.run("tool", "go.sh").refuses(404, "SKILL_NOT_FOUND");
    for scope in ["team:red", "global"] {
        let body = json!({ "files": package("tool", &[]) });
        eve.post(&format!("{SKILLS}?scope={scope}"), body).refuses(403, "ACCESS_DENIED");
    }

    ann.add_echo("", "tool", "personal");
    assert_eq!([ann.output("tool"), bob.output("tool")], ["personal", "team"]);
    served.admin.add_echo("", "tool", "global");
    let mut names = ann.skill_names("");
    names.sort();
    assert_eq!(names, ["personal.tool", "team.red.tool", "tool"]);
    let outputs: Vec<_> = names.iter().map(|name| ann.output(name)).collect();
    assert_eq!(outputs, ["personal", "team", "global"]);

    assert_eq!(served.admin.add_echo("", "csv-report", "copy")["stored_as"], "global.csv-report");
    ann.run("csv-report", "go.sh").refuses(404, "SCRIPT_NOT_FOUND");
    assert_eq!(ann.output("global.csv-report"), "copy");
}

#[test]
fn a_run_takes_the_pinned_revision_or_the_published_or_the_latest() {
    let world = World::new();
    let served = Served::start(&world);
    let ann = served.user("ann");
    let act = |deed: &str, body: Value| ann.post(&format!("{SKILLS}/tool/{deed}"), body);

    let first = ann.add_echo("?publish=false", "tool", "one")["revision_id"].take();
    ann.add_echo("?publish=false", "tool", "two");
    assert_eq!(ann.output("tool"), "two");
    act("publish", json!({ "revision": first })).ok();
    ann.add_echo("?publish=false", "tool", "three");
    let outputs = ["tool", "tool@2", "tool@latest"].map(|skill| ann.output(skill));
    assert_eq!(outputs, ["one", "two", "three"]);
    ann.run("tool@4", "go.sh").refuses(404, "REVISION_NOT_FOUND");
    let changes = ann.get(&format!("{SKILLS}/tool/diff")).ok()["changes"].take();
    assert!(column(&changes, "diff")[0].contains("+echo three"), "{changes}");

    act("publish", Value::Null).ok();
    let pinned = json!({ "skill": "tool", "script": "go.sh", "revision": first });
    assert_eq!(ann.post(EXECUTIONS, pinned).ok()["revision_id"], first);
    assert_eq!(ann.output("tool"), "three");
    act("rollback", Value::Null).ok();
    assert_eq!(ann.output("tool"), "one");
    act("rollback", Value::Null).refuses(409, "CONFLICT");

    assert_eq!(ann.add_echo("", "tool", "one")["revision_id"], first);
    assert_eq!(
        column(&ann.get(&format!("{SKILLS}/tool")).ok()["revisions"], "created_by").len(),
        3
    );
    ann.delete(&format!("{SKILLS}/tool")).ok();
    ann.run("tool", "go.sh").refuses(410, "SKILL_ARCHIVED");
    assert_eq!([ann.skill_names("").len(), ann.skill_names("?all=true").len()], [0, 1]);
    act("publish", Value::Null).ok();
    assert_eq!(ann.output("tool"), "one");
    ann.delete(&format!("{SKILLS}/tool?purge=true")).ok();
    ann.run("tool", "go.sh").refuses(404, "SKILL_NOT_FOUND");
}

#[test]
fn the_command_line_and_a_running_server_share_the_store() {
    let world = World::with_script("echo one");
    let served = Served::start(&world);
    let (admin, cli) = (&served.admin, |line: &str| {
        world.skillpen(&line.split(' ').collect::<Vec<_>>()).ok().to_owned()
    });
    assert!(admin.skill_names("?query=demo").is_empty());
    assert!(cli("add ../skill").starts_with("added demo"));
    assert_eq!(admin.skill_names("?query=demo"), ["demo"]);

    world.write("skill/go.sh", "echo two $MOOD");
    assert!(cli("update --no-publish").contains("modified    go.sh"));
    assert!(cli("show demo --diff").contains("+echo two"));
    assert_eq!(admin.output("demo"), "one");
    cli("publish demo");
    cli("grant demo --env MOOD=calm");
    assert_eq!(admin.output("demo"), "two calm");
    world.link("project/demo", "../skill");
    let hiding = world.skillpen(&["run", "demo", "go.sh"]);
    assert_eq!(hiding.says("the stored skill is global.demo").ok(), "two");
    assert_eq!(cli("run global.demo go.sh"), "two calm");
    std::fs::remove_file(world.path("project/demo")).unwrap();
    admin.post(&format!("{SKILLS}/demo/rollback"), Value::Null).ok();
    assert!(cli("update").starts_with("unchanged demo"));
    assert_eq!([cli("run demo go.sh"), cli("run demo@2 go.sh")], ["one", "two calm"]);
    admin.post(&format!("{SKILLS}/demo/update"), Value::Null).refuses(403, "ACCESS_DENIED");
    world.skillpen(&["grant", "demo", "--unset", "MODO"]).refuses("INVALID_REQUEST", "MODO");
    assert_eq!(cli("grant demo --unset MOOD"), "network  none");
    cli("remove demo --purge");
    assert!(admin.skill_names("?query=demo").is_empty());

    std::thread::scope(|scope| {
        for number in 0..4 {
            let world = &world;
            scope.spawn(move || admin.add_echo("", "busy", &format!("server{number}")));
            scope.spawn(move || {
                let pasted = header("busy", &format!("Number {number}."), "");
                finish(&mut world.command(&["add", "-"]), pasted.as_bytes()).ok();
            });
        }
    });
    let revisions = world.skillpen(&["show", "busy", "--json"]).json()["revisions"].take();
    let numbers: Value =
        revisions.as_array().unwrap().iter().map(|r| r["number"].clone()).collect();
    assert_eq!(numbers, json!([8, 7, 6, 5, 4, 3, 2, 1]));
    cli("audit verify");
}

#[test]
fn an_export_comes_back_as_the_same_revision_with_typed_files() {
    let world = World::with_script("echo hi\r\n");
    world.write("skill/references/안내.md", "Read me.").write("skill/logo.bin", [0, 255, 1]);
    let added = world.skillpen(&["add", "../skill", "--json"]).json()["skills"][0].take();
    world.skillpen(&["export", "demo"]).ok();
    let again = world.skillpen(&["export", "demo"]);
    again.says("demo.zip already exists").refuses("INVALID_REQUEST", "--output demo.zip");
    world.skillpen(&["export", "demo", "--output", "demo.zip"]).ok();

    let served = Served::start(&world);
    let ann = served.user("ann");
    let written = std::fs::read(world.path("project/demo.zip")).unwrap();
    for zip in [written, ann.get(&format!("{SKILLS}/demo/export")).bytes.into()] {
        let again = ann.send("POST", SKILLS, "application/zip", zip).ok()["skills"][0].take();
        assert_eq!(again["revision_id"], added["revision_id"]);
        assert_ne!(again["skill_id"], added["skill_id"]);
    }
    let files = ann.get(&format!("{SKILLS}/demo")).ok()["files"].take();
    assert_eq!(column(&files, "kind"), ["instructions", "script", "asset", "reference"]);
    assert_eq!(ann.get(&format!("{SKILLS}/demo/files/references/안내.md")).text, "Read me.");
    ann.run("demo", "references/안내.md").refuses(400, "INVALID_COMPONENT_TYPE");
}

#[test]
fn an_upload_that_is_no_skill_is_refused_and_recorded() {
    let world = World::new();
    let served = Served::with_settings(&world, "[limits]\nskill_files = 2\n");
    let (admin, pasted) = (&served.admin, header("pasted", "Is pasted.", ""));
    let saved_on_windows = format!("\u{feff}{}", pasted.replace('\n', "\r\n"));
    admin.send("POST", SKILLS, "text/markdown; charset=utf-8", saved_on_windows).ok();

    for route in [SKILLS, "/api/v1/skills/scan"] {
        let files = |more: &[(&str, &str)]| json!({ "files": package("bad", more) });
        admin.send("POST", route, "application/zip", "no zip").refuses(400, "INVALID_PACKAGE");
        admin.send("POST", route, "image/png", &*pasted).refuses(400, "INVALID_REQUEST");
        admin.post(route, files(&[("../x", "")])).refuses(400, "INVALID_PACKAGE");
        admin.post(route, files(&[("a", ""), ("b", "")])).refuses(413, "LIMIT_EXCEEDED");
        admin.post(route, json!({ "files": { "a.md": "" } })).refuses(400, "INVALID_PACKAGE");
    }
    assert_eq!(admin.skill_names(""), ["pasted"]);
    assert_eq!(column(&admin.records("outcome=refused"), "id").len(), 10);
}

#[test]
fn a_block_stops_a_running_script_and_holds_under_any_name() {
    let world = World::new();
    let served = Served::start(&world);
    let (ann, block) = (served.user("ann"), format!("{SKILLS}/slow/block"));
    served.admin.add("slow", &[SLOW]);
    let by_server = || drop(served.admin.post(&block, json!({ "reason": "It mines" })).ok());
    let by_command =
        || assert_eq!(world.skillpen(&["block", "slow", "--reason", "It mines"]).code, 0);

    for stop in [&by_server as &dyn Fn(), &by_command] {
        let (_, events) = ann.begin_slow("slow");
        stop();
        let ended = events.last().unwrap().data;
        assert_eq!([&ended["status"], &ended["error_kind"]], ["cancelled", "SKILL_BLOCKED"]);

        ann.add("slow", &[SLOW]);
        for name in ["slow", "personal.slow"] {
            let error = ann.run(name, SLOW.0).refuses(403, "SKILL_BLOCKED");
            assert!(error["message"].as_str().unwrap().contains("It mines"));
        }
        let body = json!({ "files": package("slow", &[SLOW]) });
        ann.post(&format!("{SKILLS}/scan"), body).refuses(403, "SKILL_BLOCKED");
        world.skillpen(&["run", "slow", SLOW.0]).refuses("SKILL_BLOCKED", "It mines");
        assert!(ann.skill_names("").is_empty());
        served.admin.delete(&block).ok();
    }
}

#[test]
fn search_ranks_names_and_descriptions_and_lists_come_in_pages() {
    let world = World::new();
    for (name, description) in [
        ("brochure", "Lays out a brochure, and saves it as a PDF."),
        ("nalssi", "도시의 날씨를 알려 줍니다."),
        ("pdf", "Merges and splits documents."),
        ("wendang", "把文档翻译成中文。"),
    ] {
        world.write(&format!("many/{name}/SKILL.md"), header(name, description, ""));
    }
    world.skillpen(&["add", "../many"]).ok();
    let served = Served::start(&world);
    for (query, expected) in [
        ("pdf", &["pdf", "brochure"][..]),
        ("merging", &["pdf"]),
        ("오늘 날씨는", &["nalssi"]),
        ("翻译文档", &["wendang"]),
        ("%25'--", &[]),
    ] {
        assert_eq!(served.admin.skill_names(&format!("?query={query}")), expected, "{query}");
    }
    assert_eq!(world.skillpen(&["list", "날씨", "--json"]).json()["skills"][0]["name"], "nalssi");

    let first = served.admin.get(&format!("{SKILLS}?limit=4")).ok();
    let cursor = first["next_cursor"].as_str().unwrap();
    let rest = served.admin.get(&format!("{SKILLS}?cursor={cursor}")).ok();
    let whole = column(&served.admin.get(SKILLS).ok()["skills"], "name");
    assert_eq!([&first, &rest].map(|page| column(&page["skills"], "name")).concat(), whole);
    assert!(rest["next_cursor"].is_null() && first["total"] == whole.len());
}

#[test]
fn a_scanned_package_runs_only_unchanged_and_without_a_grant() {
    let world = World::new();
    let served = Served::with_settings(&world, "[skills.own]\nenv = { KEY = 'granted' }\n");
    let (ann, files) = (served.user("ann"), |note| {
        package("own", &[("go.sh", "echo ${KEY:-none}"), ("note.txt", note)])
    });
    let scanned = ann.post(&format!("{SKILLS}/scan"), json!({ "files": files("a") })).ok();
    assert!(served.admin.skill_names("?all=true").is_empty());
    let expiry: jiff::Timestamp = scanned["expires_at"].as_str().unwrap().parse().unwrap();
    assert_eq!(expiry.duration_since(jiff::Timestamp::now()).as_hours(), 23);

    let ticket = scanned["attestation"].as_str().unwrap();
    let request = |note, ticket: &str| json!({ "package": { "files": files(note) }, "attestation": ticket, "script": "go.sh" });
    served.admin.post(SKILLS, json!({ "files": files("a") })).ok();
    assert_eq!(ann.output("own"), "granted");
    assert_eq!(ann.post(EXECUTIONS, request("a", ticket)).ok()["stdout"], "none\n");

    let end = expiry.as_second();
    let prolonged = ticket.replace(&end.to_string(), &(end + 1).to_string());
    ann.post(EXECUTIONS, request("b", ticket)).refuses(403, "ACCESS_DENIED");
    ann.post(EXECUTIONS, request("a", &prolonged)).refuses(403, "ACCESS_DENIED");
    assert_eq!(ann.tool("skill_run_script", request("a", ticket))["isError"], true);
    world.skillpen(&["block", "own", "--reason", "Withdrawn"]).ok();
    ann.post(EXECUTIONS, request("a", ticket)).refuses(403, "SKILL_BLOCKED");
}

#[test]
fn a_link_whose_folder_is_gone_is_named_by_add_and_by_update() {
    let world = World::new();
    world.link("project/linked/demo", "../../skill").link("project/alone", "../skill");
    world.add("linked", &[]).takes(&["demo"], &[]);
    world.add("./alone", &["--scope", "personal"]).takes(&["demo"], &[]);
    std::fs::remove_dir_all(world.path("skill")).unwrap();

    world.add("linked", &[]).takes(&[], &[("demo", "`../../skill`, which does not exist")]);
    for (skill, path) in
        [("global.demo", "project/linked/demo"), ("personal.demo", "project/alone")]
    {
        let updated = world.skillpen(&["update", skill, "--json"]);
        updated.takes(&[], &[(skill, &world.text_path(path))]);
        assert!(updated.stdout.contains("../skill"), "{updated:#?}");
    }
}

#[test]
fn a_secret_file_that_git_ignores_is_not_stored_and_any_other_is_reported() {
    let world = World::with_script("cd \"$(dirname \"$0\")\"; echo .e* .n* *.log");
    world.write(".git/HEAD", "").write(".gitignore", ".env\n*.log\n");
    for name in [".env", ".netrc", "run.log"] {
        world.write(&format!("skill/{name}"), "KEY=sesame");
    }
    let mut added = world.skillpen(&["add", "../skill", "--json"]).json();
    let findings = &mut added["skills"][0]["findings"];
    findings.as_array_mut().unwrap().retain(|finding| finding["rule"] == "secret-file");
    assert_eq!(column(findings, "file"), [".env", ".netrc"]);
    let messages = column(findings, "message");
    assert!(
        messages[0].contains("left out") && messages[1].contains("can read it"),
        "{messages:?}"
    );

    let stored = world.skillpen(&["run", "demo", "go.sh"]);
    assert_eq!(stored.ok(), ".e* .netrc run.log");
    assert!(!stored.stderr.contains("has changed since"), "{stored:#?}");
    assert!(world.skillpen(&["update", "demo"]).ok().starts_with("unchanged"));
    assert_eq!(world.run(&["go.sh"]).ok(), ".env .netrc run.log");
}

#[test]
fn an_upload_loses_the_secret_files_that_its_gitignore_lists_and_is_told_of_the_others() {
    let world = World::new();
    let served = Served::start(&world);
    let key = "-----BEGIN PRIVATE KEY-----";
    let files = [
        ("go.sh", "cd $SKILL_DIR; echo .e* .n* *.log */*"),
        (".gitignore", "\u{feff}.env\r\n*.log\r\n"),
        (".env", "KEY=sesame"),
        (".netrc", "password sesame"),
        ("run.log", ""),
        ("keys/.gitignore", "/*.pem"),
        ("keys/own.pem", key),
        ("keys/public.pem", "-----BEGIN CERTIFICATE-----"),
    ];
    let (ann, upload) = (served.user("ann"), json!({ "files": package("demo", &files) }));
    let mut findings = ann.post(SKILLS, upload.clone()).ok()["skills"][0]["findings"].take();
    findings.as_array_mut().unwrap().retain(|finding| finding["rule"] == "secret-file");
    assert_eq!(column(&findings, "file"), [".env", ".netrc", "keys/own.pem"]);
    let kept = ".e* .netrc run.log keys/public.pem\n";
    assert_eq!(ann.run("demo", "go.sh").ok()["stdout"], kept);

    let ticket = ann.post("/api/v1/skills/scan", upload.clone()).ok()["attestation"].take();
    let sent = json!({ "package": upload, "attestation": ticket, "script": "go.sh" });
    assert_eq!(ann.post(EXECUTIONS, sent).ok()["stdout"], kept);
}

#[test]
fn an_executable_bit_that_a_stored_revision_lacks_is_reported() {
    use std::os::unix::fs::PermissionsExt;

    let world = World::with_script("true");
    let add = || world.skillpen(&["add", "../skill"]).ok().to_owned();
    world.write("skill/tool", "data");
    add();
    std::fs::set_permissions(world.path("skill/tool"), PermissionsExt::from_mode(0o755)).unwrap();
    assert!(add().contains("stored before without that bit"));
    world.write("skill/tool", "other data");
    assert!(!add().contains("stored before without that bit"));
}
