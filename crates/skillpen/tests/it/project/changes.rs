//! What comes back, and `changes`, `undo` and `apply`.

use super::{Project, paths_in, with_view_and_copy};

#[test]
fn changes_land_in_place_and_are_undone() {
    with_view_and_copy(|project| {
        project.host("mkdir -p gone/deep anew to-file; for f in edit same gone/deep/a anew/old anew/kept to-folder to-file/a; do echo old >$f; done; chmod 640 edit; ln -s same alias");
        let before = project.files();
        let script = "echo new >edit; chmod +x edit; touch same; rm -r gone anew to-file to-folder alias
            mkdir -p anew to-folder empty; chmod 750 empty; echo old >anew/kept; echo new | tee to-file to-folder/a >/dev/null; ln -s edit alias; mkfifo pipe";
        let ran = project.sh(script);
        ran.says("created empty/, to-folder/a; modified alias, edit, to-file, to-folder/; deleted anew/old, gone/deep/a, to-file/a").says("pipe did not come back");
        assert_eq!(
            project.files(),
            [
                "alias@",
                "anew/kept=old",
                "edit=new",
                "empty/",
                "same=old",
                "to-file=new",
                "to-folder/a=new"
            ]
        );
        assert_eq!([project.mode("edit"), project.mode("empty")], [0o751, 0o750]);
        let diff = project.skillpen(&["changes", "--diff"]);
        assert!(diff.ok().contains("--- a/edit\n+++ b/edit\n@@ -1 +1 @@\n-old\n+new"), "{diff:#?}");

        project.skillpen(&["undo"]).refuses("--yes", "modified edit");
        project.skillpen(&["undo", "--yes"]).ok();
        assert_eq!((project.files(), project.mode("edit")), (before, 0o640));
        assert_eq!(project.host("readlink alias"), "same");
        project.skillpen(&["undo", "--yes"]).refuses("NOT_FOUND", "no run in this project");
    });
}

#[test]
fn many_files_get_one_summary() {
    let ran = Project::new().sh("mkdir many; cd many; touch $(seq 500)");
    assert_eq!(
        ran.says("and 496 more").stderr.lines().filter(|line| line.contains("many/")).count(),
        1
    );
}

#[test]
fn undo_never_overwrites_a_later_edit() {
    let project = Project::new();
    project.write("project/a", "old").write("project/b", "old").write("project/c", "old");
    project.sh("echo new | tee a b made >/dev/null; rm c; mkdir d; touch d/made").ok();
    project.host("echo own | tee b c made d/own");
    let ran = project.skillpen(&["undo", "--yes"]);
    assert!(ran.code == 1 && ran.stdout.contains("b was left as it is"), "{ran:#?}");
    assert_eq!(project.files(), ["a=old", "b=own", "c=own", "d/own=own", "made=own"]);
}

#[test]
fn runs_are_found_by_project_and_by_name() {
    let project = Project::new();
    project.write("project/sub/a", "0").write("other/.keep", "");
    let first = project.sh_with("echo 1 >one", &["--json"]).json();
    project.sh_in("project/sub", "echo 2 >two", &[]).ok();
    project.sh_in("other", "echo 3 >three", &[]).ok();
    project.sh("cat one").ok();
    assert_eq!(paths_in(&project.skillpen(&["changes", "--json"]).json(), "applied"), ["sub/two"]);
    let id = first["execution_id"].as_str().unwrap();
    project.skillpen(&["undo", "--yes", id]).ok();
    assert_eq!(project.files(), ["sub/a=0", "sub/two=2"]);
    project.skillpen(&["apply", "--yes", id]).ok();
    assert_eq!(project.files(), ["one=1", "sub/a=0", "sub/two=2"]);
    project.skillpen(&["changes", "0123456789"]).refuses("NOT_FOUND", "no record");
}

#[test]
fn held_changes_are_applied_by_path_or_discarded() {
    let project = Project::new();
    project.write("project/a", "old").write("project/b", "old");
    project
        .sh_with("mkdir d; echo new | tee a b c d/e d/f >/dev/null", &["--hold"])
        .says("--hold")
        .ok();
    assert_eq!(project.files(), ["a=old", "b=old"]);
    project.skillpen(&["apply", "d/e"]).refuses("--yes", "d/e");
    project.skillpen(&["apply", "--yes", "typo"]).refuses("NOT_FOUND", "typo");
    project.skillpen(&["apply", "--yes", "d/e"]).ok();
    project.skillpen(&["apply", "--yes", "--discard", "c"]).ok();
    project.write("project/b", "own");
    assert_eq!(project.skillpen(&["apply", "--yes"]).code, 1);
    assert_eq!(project.files(), ["a=new", "b=own", "d/e=new", "d/f=new"]);
    project.skillpen(&["apply", "--yes", "b"]).ok();
    assert_eq!(project.read("project/b"), "new\n");
    project.skillpen(&["undo", "--yes"]).ok();
    assert_eq!(project.files(), ["a=old", "b=own"]);
}

#[test]
fn a_file_that_changed_on_the_host_meanwhile_is_held() {
    with_view_and_copy(|project| {
        project.host("mkdir folder; echo old | tee edited deleted removed folder/a other");
        let child = project.start("echo script | tee edited appeared removed other >/dev/null; rm -r deleted folder; echo up; read");
        std::thread::sleep(std::time::Duration::from_millis(20));
        project.host("echo user | tee edited deleted appeared folder/new; rm removed");
        assert!(
            String::from_utf8(child.wait_with_output().unwrap().stderr)
                .unwrap()
                .contains("changed on the host meanwhile")
        );
        assert_eq!(project.skillpen(&["apply", "--yes"]).code, 1);
        let mut files = project.files();
        files.retain(|file| file != "folder/a=old");
        assert_eq!(
            files,
            ["appeared=user", "deleted=user", "edited=user", "folder/new=user", "other=script"]
        );
    });
}

#[test]
fn an_original_that_cannot_be_kept_holds_its_change() {
    let project = Project::new();
    project
        .write("data/config.toml", "[limits]\nundo_size = '1K'")
        .write("project/large", "x".repeat(2000))
        .write("project/small", "x");
    assert_eq!(project.paths("held", "rm large small"), ["large"]);
    project.skillpen(&["apply", "--yes"]).ok();
    assert_eq!(project.files(), [""; 0]);
    project.skillpen(&["undo", "--yes"]).ok();
    assert_eq!(project.read("project/large").len(), 2000);
}

#[test]
fn old_records_make_way_but_held_changes_stay() {
    let project = Project::new();
    project.write("data/config.toml", "[limits]\nundo_size = '3M'");
    let run = |name: &str, flags: &[&str]| {
        let result = project
            .sh_with(
                &format!("head -c 2000000 /dev/urandom >{name}"),
                &[flags, &["--json"]].concat(),
            )
            .json();
        result["execution_id"].as_str().unwrap().to_owned()
    };
    let ids = [run("a", &["--hold"]), run("b", &[]), run("c", &[])];
    assert_eq!(ids.each_ref().map(|id| project.skillpen(&["changes", id]).code), [0, 125, 0]);
    assert!(project.skillpen(&["changes"]).ok().contains("have held changes too"));
}

#[test]
fn dropped_undo_data_is_reported_and_undo_names_the_cause() {
    let project = Project::new();
    project.write("data/config.toml", "[limits]\nundo_size = '3M'");
    let run =
        |name: &str| project.sh_with(&format!("head -c 2000000 /dev/urandom >{name}"), &["--json"]);
    let first = run("a");
    assert!(!first.stderr.contains("undo_size"), "{first:#?}");
    let id = first.json()["execution_id"].as_str().unwrap().to_owned();
    run("b").says("can no longer be undone").says(&id[id.len() - 8..]);
    project.skillpen(&["undo", "--yes", &id]).refuses("NOT_FOUND", "limits.undo_size");
    project.skillpen(&["undo", "--yes"]).ok();
    project.skillpen(&["undo", "--yes"]).refuses("NOT_FOUND", "limits.undo_size");
    project.write("data/config.toml", "[limits]\nundo_size = '1M'");
    project.skillpen(&["gc"]).says("can no longer be undone").ok();
}

#[test]
fn a_huge_sparse_file_does_not_come_back_and_nothing_else_is_applied() {
    with_view_and_copy(|project| {
        project.write("project/a", "a");
        let ran = project.sh("mv a huge; truncate -s 1T huge");
        assert_eq!(
            (ran.says("limits.scratch").code, project.files()),
            (125, vec!["a=a".to_owned()])
        );
    });
}
