//! `new` and `test`, and the notices that keep an author from trying the wrong thing.

use super::lend_installers;
use crate::support::World;

#[test]
fn a_new_skill_runs_and_passes_its_test_until_it_is_broken() {
    let world = World::new();
    lend_installers(&world);
    let made = world.skillpen(&["new", "word-count"]);
    let commands: Vec<Vec<_>> =
        made.ok().lines().skip(1).map(|it| it.split_whitespace().skip(1).collect()).collect();
    assert!(world.skillpen(&commands[0]).ok().contains(" words\n"));
    world.skillpen(&["check", "--strict", "word-count"]).ok();
    world
        .skillpen(&commands[1])
        .says("word-count needs")
        .refuses("ENVIRONMENT_NOT_READY", "pytest");
    let files = world.tree("project");
    let tested = world.skillpen(&["test", "word-count", "--yes"]);
    assert!(tested.says("installing for word-count:").ok().contains("1 passed"));
    assert_eq!(world.tree("project"), files);

    let script = "project/word-count/scripts/count_words.py";
    world.write(script, world.read(script).replace(".lower()", ""));
    let failed = world.skillpen(&["test", "word-count"]);
    assert_eq!(
        (failed.code, failed.stdout.contains("1 failed"), failed.stderr.as_str()),
        (1, true, "")
    );
    world.skillpen(&["new", "word-count"]).refuses("INVALID_REQUEST", "exists");
    world.skillpen(&["new", "Word Count"]).refuses("INVALID_REQUEST", "lower-case");
}

#[test]
fn tests_run_confined_with_their_own_packages_and_any_failure_counts() {
    let world = World::new();
    lend_installers(&world);
    let test = || world.skillpen(&["test", "../skill", "--yes"]);
    test().refuses("INVALID_REQUEST", "has no tests");
    let by_node = |seconds| {
        format!(
            "require('node:test')('a', () => require('assert').equal(require('ms')('1s'), {seconds}000))"
        )
    };
    world.write("private.txt", "mine").write("skill/tests/unit.test.js", by_node(1));
    let by_shell = format!("touch beside && ! cat {}", world.text_path("private.txt"));
    world.write("skill/tests/test_files.sh", by_shell);
    assert!(test().ok().contains("pass 1"));
    assert!(!world.path("skill/beside").exists());
    world.write("skill/tests/unit.test.js", by_node(2));
    assert_eq!(test().code, 1);
}

#[test]
fn run_says_that_a_test_file_runs_no_tests() {
    let world = World::new();
    world
        .write("skill/scripts/a.py", "")
        .write("skill/tests/test_a.py", "import a\ndef test_a():\n    assert False");
    world.run(&["tests/test_a.py"]).says("`skillpen test` runs them").ok();
}

#[test]
fn run_says_when_a_stored_skills_folder_has_changed() {
    let world = World::with_script("echo old");
    let run = || world.skillpen(&["run", "demo", "go.sh", "--workspace", "."]);
    world.skillpen(&["add", "../skill"]).ok();
    assert_eq!(run().stderr, "");
    world.write("skill/go.sh", "echo new");
    assert_eq!(run().says("skillpen update demo").ok(), "old");
    world.skillpen(&["update", "demo"]).ok();
    assert_eq!((run().ok(), run().stderr.as_str()), ("new", ""));
}
