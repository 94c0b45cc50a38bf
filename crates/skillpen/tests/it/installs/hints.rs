//! What no reading of a script can find is named after the run, with the flag that fixes it.

use super::Mirror;
use crate::support::World;

#[test]
fn the_flag_in_a_missing_modules_hint_fixes_the_run() {
    let mirror = Mirror::new();
    let asks = "try:\n import plain\nexcept ImportError:\n plain = 0\n\
                print(plain.NAME if plain else exit('First run: pip ' 'install plain.'))";
    let cases = [
        ("a.py", "print(__import__('pl' + 'ain').NAME)", "--with plain"),
        ("b.py", asks, "--with plain"),
        ("c.cjs", "console.log(require('pl' + 'ain').name)", "--with npm:plain"),
        ("d.mjs", "console.log((await import('pl' + 'ain')).name)", "--with npm:plain"),
    ];
    for (script, code, flag) in cases {
        mirror.write(&format!("skill/{script}"), code);
        assert_eq!(mirror.run(script).says(&format!("Add {flag} to the command.\n")).code, 1);
        assert_eq!(mirror.run(&format!("{script} --yes {flag}")).ok(), "plain");
    }
    mirror.write("skill/e.py", "from plain import gone");
    mirror.run("e.py").says("Add --with 'plain<VERSION'");
}

#[test]
fn a_hint_names_the_missing_program_or_variable_and_its_flag() {
    let world = World::new();
    let cases = [
        ("go.py", "__import__('ya' + 'ml.nowhere')", "--with pyyaml"),
        ("go.sh", "name=no-such-tool; $name", "--program no-such-tool=CONDA_FORGE_PACKAGE"),
        ("go.py", "import subprocess; subprocess.run(['no-' + 'tool'])", "--program no-tool="),
        ("go.py", "import os; os.environ['UNITS']", "--env UNITS=VALUE"),
        ("go.py", "import os; os.getenv('API_KEY') or exit('Set API_KEY')", "--secret API_KEY"),
        ("go.sh", "set -u; echo $UNITS", "--env UNITS=VALUE"),
        ("go.py", "import os; os.getenv('API_KEY') or exit('No token given')", "--secret API_KEY"),
        (
            "go.py",
            "import os; os.getenv('URL'); exit('URL error: Connection refused')",
            "--network",
        ),
        ("go.py", "open('SKILL.md')", "/skills/demo/SKILL.md"),
        ("go.sh", "cat ./SKILL.md", "/skills/demo/SKILL.md"),
    ];
    for (script, code, flag) in cases {
        let result = world.write(&format!("skill/{script}"), code).run(&[script, "--json"]).json();
        assert!(result["hint"].as_str().is_some_and(|hint| hint.contains(flag)), "{result:#}");
    }
}

#[test]
fn a_variable_that_is_merely_mentioned_gets_no_hint() {
    let world = World::new();
    world.write(
        "skill/go.py",
        "import os; os.getenv('UNITS'); exit('usage: UNITS=metric go.py CITY')",
    );
    assert!(world.run(&["go.py", "--json"]).json()["hint"].is_null());
}

#[test]
fn a_wrapper_that_calls_uv_run_works_offline() {
    let mirror = Mirror::new();
    let script = "# /// script\n# dependencies = ['plain']\n# ///\nimport plain, sys; print(plain.NAME, sys.argv[1])";
    mirror.write("skill/inner.py", script);
    mirror.write("skill/go.sh", "uv run --quiet \"$(dirname \"$0\")/inner.py\" one; uv --version");
    let ran = mirror.run("go.sh --yes");
    assert!(ran.ok().starts_with("plain one\nuv "), "{ran:#?}");
}

#[test]
fn a_hosted_assistants_folders_lead_to_the_working_directory() {
    let world = World::with_script("cp /mnt/user-data/uploads/in /mnt/user-data/outputs/out");
    world.write("project/in", "text").run(&["go.sh", "--file", "in"]).ok();
    assert_eq!(world.read("project/out"), "text");
}

#[test]
fn a_hint_that_was_followed_is_not_given_again() {
    let mirror = Mirror::new();
    for (script, code, flag) in [
        ("a.py", "__import__('pl' + 'ain.extra')", "--with plain"),
        ("b.py", "exit('First run: pip ' 'install plain')", "--with plain"),
        ("c.sh", "name=git; PATH=/none; $name", "--program git"),
        ("d.sh", "set -u; unset UNITS; echo $UNITS", "--env UNITS=VALUE"),
    ] {
        mirror.write(&format!("skill/{script}"), code);
        mirror.run(&format!("{script} --yes")).says(&format!("Add {flag}"));
        let again = mirror.run(&format!("{script} --yes {flag}"));
        assert!(again.code != 0 && !again.stderr.contains(&format!("Add {flag}")), "{again:#?}");
    }
}
