use serde_json::json;

use super::{Project, paths_in, with_view_and_copy};

const KEY: &str = "-----BEGIN PRIVATE KEY-----\nSECRET";
const SEARCH: &str = "grep -RIl SECRET . | sort | xargs";

fn with_secrets(project: &Project) {
    let secret = [
        ".env",
        "backend/.env.local",
        "a/b/prod.env",
        "a/.ssh/config",
        ".aws/credentials",
        "web/.npmrc",
        ".netrc",
        "id_rsa",
        "target/.ENV",
        "own/token.txt",
        "real.txt",
    ];
    let plain = [".env.example", "cert.pem", "node_modules/dep/.env", "api_key"];
    secret
        .iter()
        .chain(&plain)
        .for_each(|path| _ = project.write(&format!("project/{path}"), "SECRET\n"));
    project
        .write("project/tls/server.pem", KEY)
        .write("project/deploy_key", KEY)
        .write("project/.mcp.json", r#"{"mcpServers": {"a": {"env": {"KEY": "SECRET"}}}}"#)
        .link("project/.env.prod", "real.txt");
    project.write("project/linked/a", "SECRET").link("project/.gnupg", "linked");
    project.write("data/config.toml", "[project]\nwithhold = ['own']");
    project.host("git remote add origin https://me:SECRET@example.com/a.git; git config http.extraHeader 'Bearer SECRET'");
}

#[test]
fn secret_files_are_withheld_at_any_depth_and_in_every_mode() {
    with_view_and_copy(|project| {
        with_secrets(&project);
        let dependency = if project.has_views() { " ./node_modules/dep/.env" } else { "" };
        let plain = "./.env.example ./api_key ./cert.pem";
        let ran = project.sh(SEARCH);
        assert_eq!(
            ran.says("withheld").says("--file .aws/credentials").ok(),
            format!("{plain}{dependency}")
        );
        for link in [".env.prod", ".gnupg/a"] {
            let ran = project.sh_with("cat $1", &["--no-workspace", "--", link]);
            assert!(ran.says("withheld").ok().starts_with("# skillpen withheld"));
        }
        assert_eq!(project.sh("git remote get-url origin").ok(), "https://example.com/a.git");
        assert_eq!(project.sh_with(SEARCH, &["--no-workspace", "--", ".", ".env"]).ok(), plain);
        assert_eq!(
            project.sh_with("cat .env a/.ssh/config", &["--file", ".env", "--file", "a/.ssh"]).ok(),
            "SECRET\nSECRET"
        );
        assert_eq!(
            project.sh_with("grep -rl SECRET backend || true", &["--file", "backend"]).ok(),
            ""
        );
    });
    let project = Project::new();
    with_secrets(&project);
    let in_session = project.sh_with(SEARCH, &["--session", "s", "--", "backend", ".env.example"]);
    assert_eq!(in_session.says("--file backend/.env.local").ok(), "./.env.example");
}

#[test]
fn only_the_files_that_may_have_been_opened_are_named() {
    with_view_and_copy(|project| {
        project.write("project/.env", "SECRET").write("project/b/.env", "SECRET");
        let withheld = |script| project.sh_with(script, &["--json"]).json()["withheld"].clone();
        let expected = if project.has_views() {
            json!([[], ["b/.env"]])
        } else {
            json!([[".env", "b/.env"], [".env", "b/.env"]])
        };
        assert_eq!(json!([withheld("ls -lR; git status"), withheld("cat b/.env")]), expected);
    });
}

#[test]
fn git_sees_a_withheld_file_as_unchanged() {
    for version in [2, 4] {
        with_view_and_copy(|project| {
            project.host(&format!("echo SECRET >.env; echo a >a; git add -A; git commit -qm first; git update-index --index-version {version}; echo MORE >>.env"));
            assert_eq!(
                project.sh("git status -s; echo b >a; git add -A; git commit -qm second").ok(),
                ""
            );
            assert_eq!(
                project.host(
                    "git show --format=%s --name-only; git status -s; git ls-files -v; cat .env"
                ),
                "second\n\na\n M .env\nH .env\nH a\nSECRET\nMORE"
            );
        });
    }
}

#[test]
fn a_change_to_a_withheld_file_is_held_and_applying_it_loses_no_secret() {
    with_view_and_copy(|project| {
        project
            .write("project/.env", "A=1")
            .write("project/old/.env", "B=2")
            .write("project/old/code", "c");
        let before = project.files();
        assert_eq!(
            project.paths("held", "echo C=3 >>.env; rm -r old"),
            [".env", "old/.env", "old/code"]
        );
        assert_eq!(project.files(), before);

        let result =
            project.sh_with("echo C=3 >>.env; mv old new; cat .env >report", &["--json"]).json();
        assert_eq!(paths_in(&result, "held"), [".env", "new/.env", "old/.env", "old/code"]);
        project.skillpen(&["apply", "--yes"]).ok();
        let files = project.files();
        assert_eq!(files[..3], [".env=A=1 C=3", "new/.env=B=2", "new/code=c"]);
        assert!(files.len() == 4 && !files[3].contains("A=1"), "{files:?}");
    });
}

#[test]
fn a_script_cannot_pass_a_folder_off_as_dependencies_to_see_its_secrets() {
    with_view_and_copy(|project| {
        project.write("project/backend/.env", "SECRET");
        assert_eq!(project.paths("held", "touch backend/pyvenv.cfg"), ["backend/pyvenv.cfg"]);
        assert_eq!(project.sh(SEARCH).ok(), "");
    });
}

#[test]
fn a_folder_that_cannot_be_listed_gives_away_no_secret() {
    with_view_and_copy(|project| {
        project.host("mkdir closed; echo SECRET >closed/.env; chmod 100 closed");
        let ran = project.sh_with("chmod 700 closed; cat closed/.env", &["--hold"]);
        project.host("chmod 700 closed");
        assert!(!ran.stdout.contains("SECRET") && ran.stderr.contains("closed"), "{ran:#?}");
    });
}

#[test]
fn skillpens_own_files_are_never_shown() {
    let project = Project::new();
    project.write("data/key", "SECRET");
    for args in [["--", "data/key"], ["--file", "data/key"]] {
        assert_eq!(project.sh_in("", "cat data/key", &args).says("own data").stdout, "");
    }
    with_view_and_copy(|project| {
        project.write("project/own.toml", "# SECRET");
        assert_eq!(
            project.sh_with(SEARCH, &["--config", "own.toml", "--file", "own.toml"]).ok(),
            ""
        );
    });
}

#[test]
fn a_skill_in_the_project_brings_no_secret_with_it() {
    with_view_and_copy(|project| {
        project
            .write("skill/.env", "SECRET")
            .write("skill/.env~", "SECRET")
            .write("skill/a.pem.old", KEY);
        project.host("cp -a ../skill/. .; cp -a ../skill within");
        let script = "SCRIPT=cd $SKILL_DIR; cat .env .env~ a.pem.old";
        for skill in [".", "within"] {
            let run = |flags: &[&str]| {
                project.skillpen(
                    &[&["run", skill, "go.sh", "--env", script], project.flags, flags].concat(),
                )
            };
            for flags in [&[][..], &["--network", "example.com"], &["--no-workspace"]] {
                assert!(!run(flags).says("withheld").ok().contains("SECRET"), "{skill} {flags:?}");
                let given = format!("{skill}/.env");
                assert!(run(&[flags, &["--file", &given]].concat()).ok().starts_with("SECRET#"));
            }
            let in_session =
                project.skillpen(&["run", skill, "go.sh", "--env", script, "--session", "s"]);
            assert!(!in_session.says("withheld").ok().contains("SECRET"));
        }
        assert!(project.sh("cat $SKILL_DIR/.env").ok().contains("SECRET"));
    });
}

#[test]
fn a_secret_is_removed_or_replaced_only_if_its_path_is_named() {
    with_view_and_copy(|project| {
        project.host(
            "git commit -q --allow-empty -m first; echo SECRET | tee .env .env.local; echo new >b",
        );
        project.sh("git stash -u; echo N=1 >.env").ok();
        assert_eq!(project.skillpen(&["apply", "--yes"]).code, 1);
        assert_eq!(project.files(), [".env.local=SECRET", ".env=SECRET"]);
        project.skillpen(&["apply", "--yes", ".env"]).ok();
        assert_eq!(project.read("project/.env"), "N=1\n");
    });
}

#[test]
fn a_word_such_as_example_makes_a_template_only_at_the_end_of_a_name() {
    let project = Project::new();
    let templates = [".env-template", ".env.sample.local", "example.env", "a.tfvars.example"];
    for name in templates.iter().chain(&["example.com.env", "sample-app.tfvars", "resample.env"]) {
        project.write(&format!("project/{name}"), "SECRET\n");
    }
    let shown = project.sh("grep -RIl SECRET . | LC_ALL=C sort | xargs");
    assert_eq!(shown.ok(), "./.env-template ./.env.sample.local ./a.tfvars.example ./example.env");
}

#[test]
fn a_commit_is_held_for_holding_a_placeholder() {
    let project = Project::new();
    project.write("project/.env", "SECRET\n");
    project.sh("git add -f .env; git commit -qm second");
    let changes = project.skillpen(&["changes", "--json"]).json().to_string();
    assert!(changes.contains("a placeholder in place of its content"), "{changes}");
}
