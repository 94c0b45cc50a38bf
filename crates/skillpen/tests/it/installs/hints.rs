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
        assert_eq!(mirror.run(script).says(&format!("Add {flag}\n")).code, 1);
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
    ];
    for (script, code, flag) in cases {
        let result = world.write(&format!("skill/{script}"), code).run(&[script, "--json"]).json();
        assert!(result["hint"].as_str().is_some_and(|hint| hint.contains(flag)), "{result:#}");
    }
}

#[test]
fn a_hosted_assistants_folders_lead_to_the_working_directory() {
    let world = World::with_script("cp /mnt/user-data/uploads/in /mnt/user-data/outputs/out");
    world.write("project/in", "text").run(&["go.sh", "--file", "in"]).ok();
    assert_eq!(world.read("project/skillpen-out/out"), "text");
}
