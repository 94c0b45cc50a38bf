//! What a script sees.

use super::{Project, with_view_and_copy};
use crate::support::finish;

#[test]
fn the_project_and_the_skill_are_at_their_real_paths() {
    with_view_and_copy(|project| {
        project.write("project/top.txt", "top ").write("project/sub/here.txt", "here ");
        let script =
            "pwd -P; echo $0; cat ../top.txt /workspace/here.txt; ls /skills/demo; ls ../..";
        let expected = format!(
            "{}\n{}\ntop here SKILL.md\ngo.sh\nproject\nskill",
            project.text_path("project/sub"),
            project.text_path("skill/go.sh")
        );
        let ran = project.sh_in("project/sub", script, &[]);
        assert_eq!((ran.ok(), ran.stderr.contains("given no files")), (&*expected, false));
    });
}

#[test]
fn without_a_project_only_what_is_named_is_seen() {
    let project = Project::new();
    project.write("project/a", "a").write("project/b", "b").write("plain/c", "c");
    assert_eq!(project.sh_with("ls -A", &["--no-workspace", "--", "a"]).ok(), "a");
    assert_eq!(project.sh_with("ls -A", &["--no-workspace"]).says("given no files").ok(), "");
    assert_eq!(project.sh_in("plain", "ls -A", &[]).says("given no files").ok(), "");
    assert_eq!(project.sh_in("plain", "ls -A", &["--workspace", "."]).ok(), "c");
    assert_eq!(
        project.sh_with("pwd; ls", &["--workspace", "../plain"]).ok(),
        project.text_path("plain") + "\nc"
    );
}

#[test]
fn the_home_its_dot_folders_and_skillpens_data_are_no_project() {
    let project = Project::new();
    project
        .write("home/notes", "n")
        .write("home/.config/tool/init", "i")
        .write("home/docs/old", "o");
    project.host("git init -q ../home; git init -q ../home/.config/tool; git init -q ..");
    for folder in ["home", "home/.config/tool", ""] {
        assert_eq!(
            project
                .sh_in(folder, "ls -A | grep -vx skill || true", &[])
                .says("given no files")
                .ok(),
            ""
        );
        project
            .sh_in(folder, "ls", &["--workspace", "."])
            .refuses("INVALID_REQUEST", "cannot be the workspace");
    }
    let script = "ls -A; mkdir bin .ssh; echo x | tee made docs/new .bash_login .ssh/authorized_keys bin/ls >/dev/null";
    let result = project.sh_in("home", script, &["--json", "--", "."]).json();
    assert_eq!(result["stdout"], "docs\nnotes\n");
    assert_eq!(super::paths_in(&result, "held"), [".bash_login", ".ssh/authorized_keys", "bin/ls"]);
    assert_eq!(super::paths_in(&result, "applied"), ["docs/new", "made"]);
    let named = project.sh_in("", "ls", &["--", "."]);
    assert!(!named.says("skillpen's own data").ok().contains("data"));
}

#[test]
fn a_network_hides_the_project_unless_it_is_given_or_granted() {
    let project = Project::new();
    project.write("project/a", "a").write("project/sub/b", "b");
    let with_network =
        |args: &[&str]| project.sh_with("ls", &[&["--network", "example.com"], args].concat());
    for args in [&[][..], &["--", "."], &["--", "sub/.."], &["--", &project.text_path("project")]] {
        assert_eq!(with_network(args).says("has a network").says("--workspace .").ok(), "");
    }
    assert_eq!(with_network(&["--no-workspace", "--", "."]).says("--workspace .").ok(), "");
    assert_eq!(with_network(&["--", "sub"]).ok(), "sub");
    assert_eq!(with_network(&["--workspace", "."]).ok(), "a\nsub");

    project.skillpen(&["add", "../skill"]).ok();
    project.skillpen(&["grant", "demo", "--network", "example.com", "--env", "SCRIPT=ls"]).ok();
    let stored = || project.skillpen(&["run", "demo", "go.sh"]);
    assert_eq!(stored().says("skillpen grant demo --workspace").ok(), "");
    project.skillpen(&["grant", "demo", "--workspace"]).ok();
    assert_eq!(stored().ok(), "a\nsub");
    project.skillpen(&["grant", "demo", "--no-workspace"]).ok();
    assert_eq!(stored().ok(), "");
}

#[test]
fn a_copy_leaves_out_dependencies_and_builds_and_never_takes_them_for_deleted() {
    with_view_and_copy(|project| {
        project.host("mkdir -p app/node_modules/dep target build; touch app/main.js app/node_modules/dep/index.js target/out build/make.sh; git add build");
        let ran = project.sh("find . -name .git -prune -o -type f -print | sort | xargs");
        if project.has_views() {
            assert_eq!(
                ran.ok(),
                "./app/main.js ./app/node_modules/dep/index.js ./build/make.sh ./target/out"
            );
            return;
        }
        assert_eq!(
            ran.says("leaves out").says("app/node_modules, target").ok(),
            "./app/main.js ./build/make.sh"
        );
        project.sh("rm -r app").ok();
        assert_eq!(
            project.files(),
            ["app/node_modules/dep/index.js=", "build/make.sh=", "target/out="]
        );
    });
}

#[test]
fn a_project_with_a_mount_in_it_is_copied() {
    let project = Project::new();
    let line = "echo mounted >disk/a; $SKILLPEN run ../skill go.sh --env 'SCRIPT=cat disk/a >disk/b'; cat disk/b";
    assert_eq!(
        project.with_tmpfs("project/disk", "1m", line).says("works on a copy").ok(),
        "mounted"
    );
}

#[test]
fn a_folder_of_the_project_can_be_renamed() {
    with_view_and_copy(|project| {
        project.host("mkdir -p old/deep src full; echo a >old/deep/a; echo b | tee src/b full/c; ln -s deep old/link; chmod 750 old; git add src");
        let script = r#"perl -e 'rename "old", "new" or die $!; rename "new", "full" and die'; cd full; git mv ../src ../lib"#;
        project.sh(script).ok();
        assert_eq!(project.files(), ["full/c=b", "lib/b=b", "new/deep/a=a", "new/link@"]);
        assert_eq!((project.mode("new"), project.host("git ls-files")), (0o750, "lib/b".into()));
    });
}

#[test]
fn a_link_out_of_the_project_is_followed_only_with_the_file_flag() {
    with_view_and_copy(|project| {
        project.write("elsewhere/a", "a").link("project/data", project.path("elsewhere"));
        assert_ne!(project.sh("cat data/a").says("cannot follow data").code, 0);
        assert_eq!(project.sh_with("cat data/a", &["--file", "data"]).ok(), "a");
    });
}

#[test]
fn a_script_gets_the_users_time_zone_locale_umask_and_git_name() {
    let project = Project::new();
    project.write("home/.config/git/ignore", "*.swp").write("project/a.swp", "");
    let script = "date -d @1780000000 '+%F %R'; echo $LANG $LC_TIME; git config user.name; git config user.email; git status -s";
    let mut command = project.sandboxed(script, &[]);
    command.env("TZ", "KST-9").env("LANG", "C.UTF-8").env("LC_TIME", "C");
    assert_eq!(
        finish(&mut command, b"").ok(),
        "2026-05-29 05:26\nC.UTF-8 C\nTest User\nuser@example.com"
    );
    project.host("umask 077; $SKILLPEN run ../skill go.sh --env 'SCRIPT=echo >private'");
    assert_eq!(project.mode("private"), 0o600);
}

#[test]
fn a_script_can_write_in_a_read_only_folder_only_if_its_user_can() {
    with_view_and_copy(|project| {
        project.host("mkdir closed; chmod 555 closed");
        let can_write = project.sh("touch closed/new").code == 0;
        assert_eq!(can_write, rustix::process::geteuid().is_root());
        assert_eq!(
            (project.path("project/closed/new").exists(), project.mode("closed")),
            (can_write, 0o555)
        );
    });
}

#[test]
fn a_file_that_cannot_be_read_does_not_stop_a_run() {
    with_view_and_copy(|project| {
        project.host("echo a >a; touch closed; chmod 0 closed");
        assert_eq!(project.sh("cat a").ok(), "a");
        assert!(project.path("project/closed").exists());
    });
}
