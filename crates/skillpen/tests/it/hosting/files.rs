//! A server's files: its home folder, single files, and the client's project.

use std::io::{BufRead, BufReader};

use serde_json::json;

use super::{Site, assert_has};
use crate::served::eventually;
use crate::support::finish;

fn fixture(site: &Site, arguments: &[&str]) -> serde_json::Value {
    site.write("fixture/pyproject.toml", "");
    json!({ "command": "python3", "args": ([&["../fixture/fixture.py"], arguments].concat()) })
}

#[test]
fn a_database_is_shared_with_a_program_that_has_it_open_and_nothing_beside_it_is() {
    let site = Site::new();
    site.write("project/db/diary", "dear").write("project/db/old/diary", "dear");
    let app = "import sqlite3, sys; db = sqlite3.connect('db/stock', isolation_level=None); \
        db.executescript('pragma journal_mode=wal; create table t(a); pragma wal_checkpoint; insert into t values (1)'); \
        print(flush=True); sys.stdin.read(); db.close(); print(sqlite3.connect('db/stock').execute('select * from t').fetchall())";
    let mut app = site.prepare("python3", &["-c", app]).spawn().unwrap();
    let mut said = BufReader::new(app.stdout.take().unwrap()).lines();
    said.next();
    site.open_to_all("project/db");
    let url = format!("sqlite:///{}", site.text_path("project/db/stock"));
    assert_has(
        site.import_one(fixture(&site, &["--db", &url]), &["--writable"]).ok(),
        "and make files beside it",
    );

    let (mut client, db) = (site.connect("mcp serve"), site.text_path("project/db"));
    let query = "import sqlite3; db = sqlite3.connect('stock'); print(db.execute('select * from t').fetchall()); db.execute('insert into t values (2)'); db.commit()";
    assert_eq!(client.shell("one__shell", &format!("cd {db}; python3 -c \"{query}\"")), "[(1,)]");
    let seen = client.shell("one__shell", &format!("cd {db}; cat diary old/diary; echo >diary"));
    assert!(!seen.contains("dear") && seen.contains("Read-only"), "{seen}");
    client.stop();
    app.wait().unwrap();
    assert_eq!(said.next().unwrap().unwrap(), "[(1,), (2,)]");

    site.write("home/loose.db", "");
    finish(&mut site.as_user(&["mcp", "run", "--mount", "~/loose.db:rw", "sh"]), b"")
        .refuses("ACCESS_DENIED", "a folder of its own");
}

#[test]
fn a_file_can_be_replaced_by_a_rename_from_either_side() {
    let site = Site::new();
    site.write("project/state/list", "one")
        .write("project/state/diary", "dear")
        .write("project/config/in", "old");
    site.open_to_all("project/state");
    let mut client = site.run_fixture("--mount state/list:rw --mount config/in");
    assert_eq!(
        client.shell("shell", "cd state; echo two >list.new; mv list.new list; cat ../config/in"),
        "old"
    );
    assert_eq!(site.read("project/state/list"), "two\n");
    for (path, content) in
        [("state/list", "three"), ("config/in", "new"), ("state/diary", "dearer")]
    {
        site.replace(&format!("project/{path}"), content);
    }
    assert_has(
        client.shell("shell", "cat state/list config/in state/diary"),
        "threenew# skillpen withheld",
    );
    client.stop();

    site.import_one(fixture(&site, &["config/in"]), &[]).ok();
    let (mut client, show) =
        (site.connect("mcp serve"), format!("cat {}", site.text_path("project/config/in")));
    assert_eq!(client.shell("one__shell", &show), "new");
    site.replace("project/config/in", "newest");
    assert_eq!(client.shell("one__shell", &show), "newest");
    client.stop();
}

#[test]
fn a_home_is_kept_at_the_users_own_path_and_shared_by_a_run_and_an_import() {
    let site = Site::new();
    site.write("home/.tool/login", "kim").write("home/private", "ours");
    site.open_to_all("home/.tool");
    let mut client = site.run_fixture("--mount ~/.tool:rw");
    let line = "echo kept >~/state; echo >>~/.tool/login; echo ~; cat ~/.tool/login /home/user/state ~/private";
    assert_has(
        client.shell("shell", line),
        &format!("{}\nkim\nkept\ncat: ", site.text_path("home")),
    );
    client.stop();
    assert_eq!(site.tree("home"), [".tool/login=kim", "private=ours"]);

    site.import_one(fixture(&site, &["--verbose"]), &[]).ok();
    let mut client = site.connect("mcp serve");
    assert_eq!(client.shell("one__shell", "cat state; ls .tool"), "kept");
    client.shell("one__shell", &format!("rmdir .tool; ln -s {} .tool", site.text_path("notes")));
    client.stop();
    let mut again = site.as_user(&[
        "mcp",
        "run",
        "--mount",
        "~/.tool/login",
        "python3",
        "../fixture/fixture.py",
    ]);
    finish(&mut again, b"").refuses("ACCESS_DENIED", "a link in its home folder");

    let home = site.mcp("remove one")["home"].as_str().unwrap().to_owned();
    assert_eq!(std::fs::read_to_string(format!("{home}/state")).unwrap(), "kept\n");
}

#[test]
fn each_principal_has_a_home_of_its_own_with_a_limit() {
    let site = Site::new();
    let served = site.serve("legacy", "scratch = '16M'");
    let (ann, bob) = (served.user("ann").one(), served.user("bob").one());
    ann.shell("echo ann >~/login");
    site.mcp("restart one");
    site.until_processes(0);
    assert_eq!(ann.shell("cat ~/login"), "ann");
    assert_has(bob.shell("cat ~/login; head -c 20M /dev/zero >~/big"), "No such file");
    eventually("it is stopped", || {
        served
            .admin
            .get("/api/v1/servers/one")
            .text
            .contains("filled its home folder")
            .then_some(())
    });
}

#[test]
fn a_home_counts_towards_its_callers_quota_and_a_full_one_is_not_started_again() {
    let site = Site::new();
    let served = site.serve("legacy", "[limits]\nstorage = '4M'");
    let ann = served.user("ann");
    ann.one().shell("head -c 5M /dev/urandom >~/big");
    site.until_processes(0);
    assert!(ann.get("/api/v1/usage").ok()["stored"]["servers"].as_u64() > Some(3 << 20));
    let call = json!({ "name": "shell", "arguments": { "line": "echo again" } });
    assert_has(ann.one().rpc("tools/call", call).to_string(), "limits.storage");
    assert_eq!(served.user("bob").one().shell("echo fine"), "fine");
}

#[test]
fn the_project_is_offered_and_comes_without_its_secret_files_and_with_the_users_name() {
    let site = Site::new();
    site.write("home/.gitconfig", "[user]\nname = Kim\nemail = kim@example.com")
        .write("project/.env", "KEY=sesame");
    site.write("project/a", "").write("fixture/pyproject.toml", "");
    let set_up = "git init -q; git remote add origin https://kim:sesame@example.com/a";
    finish(&mut site.prepare("sh", &["-c", set_up]), b"").ok();
    site.open_to_all("project");
    let one = json!({ "command": "python3", "args": [site.path("fixture/fixture.py"), "--repository", "."] });
    site.write("home/.cursor/mcp.json", json!({ "mcpServers": { "one": one } }).to_string());
    let report = finish(&mut site.as_user(&["mcp", "import", "../home/.cursor/mcp.json"]), b"");
    assert_has(report.ok(), "skillpen mcp grant one --project rw");
    site.mcp("grant one --project rw");

    let mut client = site.connect("mcp serve");
    assert_eq!(
        client.shell("one__shell", "git add a; git commit -qm A; git log --format=%an"),
        "Kim"
    );
    assert_eq!(client.shell("one__shell", "git add . && git ls-files .env && git add -f .env"), "");
    for _ in 0..2 {
        let seen = client.shell("one__shell", "cat .env .git/config | tr a-z A-Z");
        assert!(
            seen.contains("WITHHELD") && seen.contains("EXAMPLE.COM") && !seen.contains("SESAME"),
            "{seen}"
        );
        site.replace("project/.env", "KEY=sesame2");
    }
    client.stop();
    let mut client = site.run_fixture("--project ro");
    assert_has(client.shell("shell", "git ls-files .env; cat .env"), ".env\n# skillpen withheld");
    client.stop();
    let mut client = site.run_fixture("--project ro --mount .env");
    assert_has(
        client.shell("shell", "cat .env; touch b"),
        "sesame2touch: cannot touch 'b': Read-only",
    );
    client.stop();
}

#[test]
fn a_server_commits_to_the_project_but_cannot_write_its_hooks_or_config() {
    let site = Site::new();
    site.write("home/.gitconfig", "[user]\nname = Kim\nemail = kim@example.com")
        .write("project/a", "");
    finish(&mut site.prepare("git", &["init", "-q"]), b"").ok();
    site.open_to_all("project");
    let writes = "(touch .git/hooks/pre-commit && echo hook; git config a.b c && echo config) 2>/dev/null; echo end";
    let mut client = site.run_fixture("--project rw");
    assert_eq!(client.shell("shell", "git add a; git commit -qm A; git log --format=%s"), "A");
    assert_eq!(client.shell("shell", writes), "end");
    assert_has(client.shell("shell", "mv .git aside"), "busy");
    client.stop();
    let mut client = site.run_fixture("--project rw --mount .git:rw");
    assert_eq!(client.shell("shell", writes), "hook\nconfig\nend");
    client.stop();
}

#[test]
fn a_mounted_folder_keeps_its_secret_files_back_until_they_are_named() {
    let site = Site::new();
    let files = "project/app/.env project/app/.aws/config home/.aws/config home/.tool/credentials.json fixture/.env";
    for (number, path) in files.split(' ').enumerate() {
        site.write(path, format!("{number}\n"));
    }
    let paths: Vec<_> = files.split(' ').map(|path| site.text_path(path)).collect();
    let read = format!("cat {} | cut -c1 | tr -d '\\n'", paths.join(" "));
    for (more, expected) in [("", "##234"), ("--mount app/.env --mount app/.aws", "01234")] {
        let mut client =
            site.run_fixture(&format!("--mount . --mount ~/.aws --mount ~/.tool {more}"));
        assert_eq!(client.shell("shell", &read), expected);
        client.stop();
    }

    let report = site.import_one(fixture(&site, &["./app", "./app/.env"]), &[]);
    assert_has(report.ok(), "fixture, including its secret files");
    assert_has(report.ok(), "app, less its secret files");
    let mut client = site.connect("mcp serve");
    assert_has(
        client.shell("one__shell", &format!("cat {} {}", paths[0], paths[1])),
        "0\n# skillpen",
    );
    client.stop();
}

#[test]
fn what_tools_run_or_obey_is_read_only_in_a_writable_folder_until_it_is_named() {
    let site = Site::new();
    finish(&mut site.prepare("git", &["init", "-q", "app"]), b"").ok();
    let files = "a.py AGENTS.md .vscode/tasks.json .claude/settings.json node_modules/a.js .git/hooks/pre-commit";
    for path in files.split(' ') {
        site.write(&format!("project/app/{path}"), "");
    }
    site.open_to_all("project");
    let writes =
        format!("cd app; for it in {files}; do (echo >>$it && echo $it) 2>/dev/null; done");
    let mut client = site.run_fixture("--mount .:rw");
    assert_eq!(client.shell("shell", &writes), "a.py");
    let agents = site.text_path("project/app/AGENTS.md");
    let removal = json!({ "code": format!("import os; os.remove('{agents}')") });
    assert_has(client.tool("attempt", removal), &format!("--mount {agents}:rw"));
    client.stop();
    let named = "--mount app/AGENTS.md:rw --mount app/.vscode/tasks.json:rw --mount app/.claude:rw";
    let mut client = site.run_fixture(&format!("--mount .:rw {named}"));
    assert_eq!(
        client.shell("shell", &writes),
        "a.py\nAGENTS.md\n.vscode/tasks.json\n.claude/settings.json"
    );
    client.stop();
}

#[test]
fn a_file_that_is_still_to_be_made_shows_nothing_beside_it() {
    let site = Site::new();
    site.write("home/.config/login", "sesame").write("home/logs/diary", "dear");
    site.open_to_all("home/logs");
    let entry = fixture(&site, &["--log", "~/logs/new.log", "--state", "~/.config/state.json"]);
    site.write("project/mcp.json", json!({ "mcpServers": { "one": entry } }).to_string());
    finish(&mut site.as_user(&["mcp", "import", "mcp.json", "--writable"]), b"").ok();
    let mut client = site.connect("mcp serve");
    let seen =
        client.shell("one__shell", "echo made >~/logs/new.log; cat ~/logs/diary ~/.config/login");
    assert!(!seen.contains("dear") && !seen.contains("sesame"), "{seen}");
    client.stop();
    assert_eq!(site.read("home/logs/new.log"), "made\n");
}

#[test]
fn two_entries_of_one_server_have_a_home_each() {
    let site = Site::new();
    let servers = json!({ "work": fixture(&site, &[]), "private": fixture(&site, &[]) });
    site.write("project/mcp.json", json!({ "mcpServers": servers }).to_string());
    for _ in 0..2 {
        finish(&mut site.as_user(&["mcp", "import", "mcp.json", "--replace"]), b"").ok();
        let mut client = site.connect("mcp serve");
        client.shell("work__shell", "printf w >>~/login");
        client.shell("private__shell", "printf p >>~/login");
        client.stop();
    }
    let mut client = site.connect("mcp serve");
    assert_eq!(
        ["work__shell", "private__shell"].map(|it| client.shell(it, "cat ~/login")),
        ["ww", "pp"]
    );
    client.stop();
}

#[test]
fn a_home_comes_back_from_a_backup_without_what_its_links_lead_to() {
    let site = Site::new();
    site.write("private", "sesame");
    site.import_one(fixture(&site, &[]), &[]).ok();
    let mut client = site.connect("mcp serve");
    client.shell(
        "one__shell",
        &format!(
            "mkdir ~/a; echo kept >~/a/state; mkdir ~/empty; ln -s {} ~/link",
            site.text_path("private")
        ),
    );
    client.stop();
    site.skillpen(&["backup", "../all.tar.gz"]).ok();
    std::fs::remove_dir_all(site.path("data")).unwrap();
    site.skillpen(&["restore", "../all.tar.gz"]).ok();
    let mut client = site.connect("mcp serve");
    assert_eq!(
        client.shell("one__shell", "echo more >>~/a/state; touch ~/a/new; ls ~; cat ~/a/state"),
        "a\nempty\nlink\nkept\nmore"
    );
    assert_eq!(
        client.shell("one__shell", "cat ~/link 2>/dev/null; readlink ~/link"),
        site.text_path("private")
    );
    client.stop();
}
