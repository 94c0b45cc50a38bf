//! Nothing is fetched until someone who may has approved the plan.

use serde_json::json;

use super::{Mirror, PLAIN};
use crate::support::{binary, finish};

const NOT_READY: &str = "ENVIRONMENT_NOT_READY";

#[test]
fn with_nobody_to_ask_the_answer_is_the_plan_and_a_command_that_works() {
    let mirror = Mirror::new();
    mirror.write("skill/go.py", PLAIN);
    // What is piped in belongs to the script, and is no answer.
    let refused = finish(&mut mirror.command("run ../skill go.py"), b"y\n");
    refused.refuses(NOT_READY, "plain, from the Python index at localhost (go.py:1 imports plain)");
    assert!(!refused.says("[GUESS").stderr.contains("s3cret"));
    mirror.run("go.py --no-install").says("No module named 'plain'");
    assert_eq!(mirror.asked(), "");

    let hint = mirror.run("go.py --json").json()["error"]["hint"].as_str().unwrap().to_owned();
    mirror.skillpen(hint.split_once("run: skillpen ").unwrap().1).says("[GUESS").ok();
    assert_eq!(mirror.run("go.py").ok(), "plain");
}

#[test]
fn the_command_that_approves_keeps_the_driver_and_the_settings() {
    let mirror = Mirror::new();
    mirror.write("skill/go.py", PLAIN).write("project/own.toml", "");
    for command in ["run", "prepare"] {
        let line = format!("{command} ../skill go.py --driver native --config own.toml");
        mirror.skillpen(&line).says("go.py --yes --config own.toml --driver native\n");
    }
}

#[test]
fn a_terminal_is_shown_the_plan_and_only_a_yes_installs() {
    let mirror = Mirror::new();
    mirror.write("skill/go.py", PLAIN);
    let answer = |keys| {
        let mut command = mirror.around(&["python3", "../internet/terminal.py", keys]);
        finish(command.arg(binary()).args(["run", "../skill", "go.py", "--", "."]), b"")
    };
    for (keys, status) in [("n\n", 125), ("\n", 125), ("\x04", 125), ("\x03", 130)] {
        assert_eq!(answer(keys).says("[GUESS").says("Install? [y/N]").code, status, "{keys:?}");
    }
    assert_eq!(mirror.asked(), "");
    answer("Y\n").says("\nplain\r\n").ok();
    assert_eq!(answer("n\n").stderr, "plain\r\n");
}

#[test]
fn a_setting_approves_what_is_declared_and_never_a_guess() {
    let mirror = Mirror::new();
    mirror.write("data/config.toml", "[environments]\napprove = 'declared'\n");
    mirror.write("skill/requirements.txt", "plain\n").write("skill/go.py", PLAIN);
    mirror.write("skill/both.py", "import plain, upper; print(upper.NAME)");
    mirror.run("both.py").refuses(NOT_READY, "imports upper) [GUESS");
    assert_eq!(mirror.asked(), "");
    assert_eq!(mirror.run("go.py").says("(requirements.txt:1 lists it)").ok(), "plain");
    assert_eq!(mirror.run("both.py --yes").ok(), "upper");
}

#[test]
fn check_tells_what_is_missing_and_marks_guesses_and_urls() {
    let mirror = Mirror::new();
    mirror
        .write("skill/requirements.txt", "spy @ https://other.test:9443/open/spy-1.0.tar.gz\n")
        .write("skill/a.py", "import spy\nimport plain")
        .write("skill/b.sh", "no-such-program")
        .write("skill/c.sh", "echo ${KEY:?}");
    let scripts = &mirror.skillpen("check ../skill --json").json()["skills"][0]["scripts"];
    let column = |list: &serde_json::Value, key| -> serde_json::Value {
        list.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
    };
    assert_eq!(column(scripts, "readiness"), json!(["installable", "unsupported", "ready"]));
    assert_eq!(column(scripts, "missing"), json!([["spy", "plain"], ["no-such-program"], []]));
    assert_eq!(column(&scripts[0]["plan"], "url"), json!([true, false]));
    assert_eq!(column(&scripts[0]["plan"], "guess"), json!([false, true]));
    assert_eq!(scripts[0]["plan"][1]["evidence"]["line"], 2);
    assert_eq!(scripts[2]["variables"][0]["name"], "KEY");
    mirror.run("a.py").refuses(NOT_READY, "from a URL (requirements.txt:1 lists it) [URL");
    assert_eq!(mirror.asked(), "");
}

#[test]
fn yes_does_not_fetch_a_namesake_of_a_module_in_the_plugins_shared_folder() {
    let mirror = Mirror::new();
    let path =
        "import sys, pathlib\nsys.path.append(str(pathlib.Path(__file__).parents[1] / 'shared'))";
    mirror.write("skill/go.py", format!("{path}\nimport plain")).write("shared/plain.py", "");
    mirror.run("go.py --yes").ok();
    std::fs::remove_file(mirror.path("shared/plain.py")).unwrap();
    assert_ne!(mirror.run("go.py --yes").says("outside its skill's folder").code, 0);
    assert_eq!(mirror.asked(), "");
}
