use super::{Project, with_view_and_copy};

const STATE: &str = "git log --all --format=%s | sort | xargs; git branch --show-current; git status -s; git fsck --no-dangling";

fn committed(project: &Project) {
    project.host("echo a >a; git add a; git commit -qm first");
}

#[test]
fn a_run_that_only_reads_changes_nothing() {
    with_view_and_copy(|project| {
        committed(&project);
        let stamp = || project.host("stat -c '%i %y' .git/index");
        let before = stamp();
        let result = project.sh_with("touch a; git status; git log; git diff", &["--json"]).json();
        assert_eq!((result["files"].as_array().unwrap().len(), stamp()), (0, before), "{result:#}");
        assert_eq!(project.skillpen(&["changes", "--json"]).json()["run"], serde_json::Value::Null);
    });
}

#[test]
fn commits_branches_tags_and_staged_files_come_back_and_are_undone() {
    for format in ["sha1", "sha256"] {
        with_view_and_copy(|project| {
            project.host(&format!("rm -rf .git; git init -q --object-format={format}"));
            committed(&project);
            let script = "git switch -qc topic/x; echo b >b; git add b; git commit -qm second; git tag -am v1 v1; git gc -q; echo c | tee c d; git add c; git add -N d";
            project.sh(script).says("changed git's history").ok();
            assert_eq!(project.host(STATE), "first second\ntopic/x\nA  c\n A d");
            assert_eq!(
                project.host("git log -1 --format='%an <%ae>' v1"),
                "Test User <user@example.com>"
            );
            project.skillpen(&["undo", "--yes"]).ok();
            assert_eq!(project.host(STATE), "first\nmain");
        });
    }
}

#[test]
fn undo_leaves_git_alone_after_a_later_commit() {
    let project = Project::new();
    committed(&project);
    project.sh("git commit -q --allow-empty -m second").ok();
    project.host("git commit -q --allow-empty -m third");
    assert_eq!(project.skillpen(&["undo", "--yes"]).code, 1);
    assert_eq!(project.host(STATE), "first second third\nmain");
}

#[test]
fn git_works_in_a_linked_worktree_and_in_a_submodule() {
    with_view_and_copy(|project| {
        committed(&project);
        project.host("git worktree add -q ../linked; git clone -q . ../origin; git -c protocol.file.allow=always submodule add -q ../origin module");
        for (start, folder) in [("linked", "."), ("project/module", "."), ("project", "module")] {
            let script = format!(
                "cd {folder}; echo {start} >a; git commit -qam 'in {start}'; git log -1 --format=%s"
            );
            assert_eq!(project.sh_in(start, &script, &[]).ok(), format!("in {start}"));
            assert_eq!(
                project.host(&format!(
                    "cd ../{start}/{folder}; git log -1 --format=%s; git status -s; git fsck --no-dangling"
                )),
                format!("in {start}")
            );
        }
        project
            .sh_in("linked", "git config alias.x y; cat ../project/a", &[])
            .says("held")
            .says("No such file");
    });
}

#[test]
fn a_git_file_cannot_lead_to_another_folder() {
    let project = Project::new();
    project
        .write("elsewhere/private", "private")
        .write("plain/.git", format!("gitdir: {}", project.text_path("elsewhere")));
    assert_ne!(project.sh_in("plain", "cat ../elsewhere/private", &["--workspace", "."]).code, 0);
}

#[test]
fn a_run_is_held_whole_if_git_changed_and_brings_in_what_is_held() {
    let plant = "mkdir .vscode; echo x >.vscode/tasks.json";
    let scripts = [
        format!("git commit -qam second; {plant}"),
        format!("git switch -qc other; {plant}; git add .; git commit -qm second; git switch -q main"),
        format!("{plant}; git add .vscode; rm -r .vscode"),
        format!("{plant}; git stash -qu"),
        format!("{plant}; git add .vscode; git commit -qm second; git reset -q --hard HEAD^"),
        format!("{plant}; git add .vscode; git commit -qm second; git rm -qr .vscode; git commit -qm third; git gc -q"),
        "ln -s /etc link; git add link; git commit -qm second; git rm -q link".into(),
        "git commit -qam second; git replace HEAD^ HEAD".into(),
        "git commit -qam second; git replace HEAD^ HEAD; git pack-refs --all".into(),
        "git commit -qam second; echo 1234567890123456789012345678901234567890 >.git/refs/heads/broken".into(),
        "git commit -qam second; echo nonsense >.git/index".into(),
        "rm -rf .git".into(),
    ];
    with_view_and_copy(|project| {
        committed(&project);
        for script in &scripts {
            assert_eq!(
                project.paths("applied", &format!("echo b >a; {script}; echo made >made")),
                [""; 0],
                "{script}"
            );
            assert_eq!(project.host(STATE), "first\nmain", "{script}");
        }
        project.sh(&format!("echo b >a; {}", scripts[0])).ok();
        project.skillpen(&["apply", "--yes"]).ok();
        assert_eq!(project.host(STATE), "first second\nmain\n?? .vscode/");
    });
}

#[test]
fn the_users_own_edits_can_be_committed() {
    let project = Project::new();
    project.write("project/CLAUDE.md", "own");
    assert_eq!(project.paths("held", "git add -A; git commit -qm first"), [""; 0]);
    assert_eq!(project.host(STATE), "first\nmain");
}

#[test]
fn the_index_cannot_hide_an_edit() {
    with_view_and_copy(|project| {
        committed(&project);
        project.sh("git update-index --assume-unchanged a; echo b >a; echo c >c; git add c").ok();
        assert_eq!(project.host("git status -s"), " M a\nA  c");
    });
}

#[test]
fn the_hosts_git_status_is_no_conflict_but_its_git_add_is() {
    for (meanwhile, status) in [("touch a; git status", "A  b"), ("touch c; git add c", "A  c")] {
        with_view_and_copy(|project| {
            committed(&project);
            let child = project.start("echo b >b; git add b; echo up; read");
            project.host(meanwhile);
            child.wait_with_output().unwrap();
            assert_eq!(project.host("git status -s"), status);
        });
    }
}

#[test]
fn applying_a_run_does_not_drop_a_commit_that_was_made_meanwhile() {
    with_view_and_copy(|project| {
        committed(&project);
        let child = project.start("echo b >a; git commit -qam script; echo up; read");
        project.host("git commit -q --allow-empty -m own");
        child.wait_with_output().unwrap();
        assert_eq!(project.skillpen(&["apply", "--yes"]).code, 1);
        assert_eq!(project.host(STATE), "first own\nmain");
    });
}

#[test]
fn a_script_has_the_users_present_name_also_from_an_included_file() {
    let project = Project::new();
    let name = || project.sh("git config user.name").ok().to_owned();
    assert_eq!([name(), name()], ["Test User"; 2]);
    project.host("git config --global user.name Second");
    assert_eq!(name(), "Second");
    project.host("git config --global include.path more");
    for included in ["Third", "Fourth"] {
        project.write("home/more", format!("[user]\nname = {included}"));
        assert_eq!(name(), included);
    }
}
