//! What a skill keeps between runs.

use super::{Project, with_view_and_copy};

/// Prints how often it has run, by its HOME, by a new file beside it, and by a file that it ships.
const COUNT: &str = r#"here=$(dirname "$0"); mkdir -p "$here/state"
    for file in ~/count "$here/state/count" "$here/count.txt"; do printf x >>"$file"; echo -n "$(wc -c <"$file") "; done"#;

#[test]
fn state_belongs_to_one_skill_and_project_and_can_be_cleared() {
    with_view_and_copy(|project| {
        project
            .write("skill/count.txt", "")
            .host("git init -q ../other; mkdir sub; cp -r ../skill ../twin");
        assert_eq!(project.sh(COUNT).ok(), "1 1 1");
        assert_eq!(project.sh_in("project/sub", COUNT, &[]).ok(), "2 2 2");
        assert_eq!(project.sh_in("other", COUNT, &[]).ok(), "1 1 1");
        assert_eq!(project.sh_with(COUNT, &["--network", "example.com"]).ok(), "1 1 1");
        assert_eq!(project.sh_with(COUNT, &["--no-workspace"]).ok(), "2 2 2");
        assert_eq!(
            project
                .skillpen(&["run", "../twin", "go.sh", "--env", &format!("SCRIPT={COUNT}")])
                .ok(),
            "1 1 1"
        );
        assert_eq!(
            (project.tree("skill").len(), project.read("skill/count.txt"), project.files()),
            (3, String::new(), vec!["sub/".into()])
        );

        let states = project.skillpen(&["state", "list", "../skill", "--json"]).json();
        assert_eq!(states["states"].as_array().unwrap().len(), 3, "{states:#}");
        project.write("skill/count.txt", "newer");
        assert_eq!(project.sh(COUNT).ok(), "3 3 6");
        project.skillpen(&["state", "clear", "demo"]).refuses("--yes", "demo");
        project.skillpen(&["state", "clear", "demo", "--project", ".", "--yes"]).ok();
        assert_eq!(
            [project.sh(COUNT).ok(), project.sh_in("other", COUNT, &[]).ok()],
            ["1 1 6", "2 2 6"]
        );
    });
}

#[test]
fn a_stored_skill_and_a_session_keep_state_too() {
    let project = Project::new();
    project.write("skill/count.txt", "").write("skill/count.sh", COUNT);
    project.skillpen(&["add", "../skill"]).ok();
    for flags in [&[][..], &["--session", "daily"]] {
        let count = || project.skillpen(&[&["run", "demo", "count.sh"], flags].concat());
        assert_eq!([count().ok(), count().ok()], ["1 1 1", "2 2 2"]);
    }
}

#[test]
fn state_never_alters_a_script() {
    for flags in [&[][..], &["--session", "s"]] {
        let project = Project::new();
        let script = r#"cd "$(dirname "$0")"; ls; cat helper.sh; echo altered | tee helper.sh json.py >>SKILL.md"#;
        project.write("skill/helper.sh", "own");
        for _ in 0..2 {
            assert_eq!(
                project.sh_with(script, flags).says("were not kept").ok(),
                "SKILL.md\ngo.sh\nhelper.sh\nown"
            );
        }
        assert_eq!(project.read("skill/helper.sh"), "own");
    }
}

#[test]
fn a_skill_in_the_project_keeps_state_apart_and_looks_unchanged_to_git() {
    with_view_and_copy(|project| {
        project
            .write("skill/count.txt", "")
            .write("skill/helper.sh", "#!/bin/sh\r\necho helper\r\n");
        project.host("mkdir -p .claude/skills; cp -r ../skill .claude/skills/demo; git add -A; git commit -qm first");
        let run = |script: &str| {
            project.skillpen(
                &[
                    &["run", ".claude/skills/demo", "go.sh", "--env", &format!("SCRIPT={script}")],
                    project.flags,
                ]
                .concat(),
            )
        };
        assert_eq!(run("git status -s; /skills/demo/helper.sh").ok(), "helper");
        assert_eq!([run(COUNT).ok(), run(COUNT).ok()], ["1 1 1", "2 2 2"]);
        run("echo >>$SKILL_DIR/go.sh").says("held .claude/skills/demo/go.sh").ok();
        assert_eq!(project.host("git status -s"), "");
    });
}

#[test]
fn an_author_who_stands_in_the_skill_gets_its_output_there() {
    let project = Project::new();
    project.host("cp ../skill/* .");
    let run = |flags: &[&str]| {
        project.skillpen(
            &[&["run", ".", "go.sh", "--env", "SCRIPT=echo x | tee -a out go.sh"], flags].concat(),
        )
    };
    run(&[]).says("created out").says("held go.sh");
    run(&["--no-workspace", "--", "."]).says("modified out").says("held go.sh");
}

#[test]
fn a_run_that_was_ended_leaves_the_state_as_it_was() {
    let project = Project::new();
    project.sh("echo whole >~/a").ok();
    project.sh_with(": >~/a; sleep 60", &["--timeout", "0.5"]).says("state is as it was");
    assert_eq!(project.sh("cat ~/a").ok(), "whole");
}

#[test]
fn a_link_in_the_state_leads_nothing_onto_the_host() {
    let project = Project::new();
    project.write("target/.keep", "");
    project.sh(&format!("ln -s {} ~/.claude", project.text_path("target"))).ok();
    // A script with this word in it gets a link to its skill below ~/.claude.
    project.write("skill/go.sh", "echo skills").sh("").ok();
    assert_eq!(project.tree("target"), [".keep="]);
}

#[test]
fn output_that_became_state_is_named_with_its_real_path() {
    let ran = Project::new().sh(
        "mkdir $SKILL_DIR/out; echo r >$SKILL_DIR/out/r.html; echo Saved $SKILL_DIR/out/r.html.",
    );
    ran.says("r.html is in the skill's state, at").says("/new/out/r.html");
}
