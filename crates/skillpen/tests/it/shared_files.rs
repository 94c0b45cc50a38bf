//! A skill's scripts get the files that they use of their plugin or collection, and no others.

use crate::support::World;

const SCALE: &str = r#"
import sys
from pathlib import Path
sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "shared" / "python"))
from units import label
print(label())
"#;
const UNITS: &str = "import os\ndef label(name='mass'):\n    \
    return open(os.path.join(os.path.dirname(__file__), 'data', name + '.txt')).read()";

fn add_skill(world: &World, folder: &str, script: &str, code: &str) {
    let name = folder.rsplit('/').next().unwrap();
    world.write(
        &format!("{folder}/SKILL.md"),
        format!("---\nname: {name}\ndescription: A skill.\n---\n"),
    );
    world.write(&format!("{folder}/{script}"), code);
}

fn kitchen(top: &str) -> World {
    let world = World::new();
    add_skill(&world, &format!("{top}/skills/scale"), "scripts/go.py", SCALE);
    world
        .write(&format!("{top}/.claude-plugin/plugin.json"), "{}")
        .write(&format!("{top}/shared/python/units.py"), UNITS)
        .write(&format!("{top}/shared/python/data/mass.txt"), "grams")
        .write(&format!("{top}/README.md"), "Unused.");
    world
}

#[test]
fn a_plugins_module_and_its_data_are_there_however_the_skill_is_named() {
    let world = kitchen("kitchen");
    let zip =
        world.prepare("python3", &["-m", "zipfile", "-c", "../kitchen.zip", "../kitchen"]).status();
    assert!(zip.unwrap().success());
    world.skillpen(&["add", "../kitchen"]).ok();
    world.skillpen(&["export", "scale", "-o", "../exported.zip"]).ok();
    for (skill, script) in [
        ("../kitchen", "skills/scale/scripts/go.py"),
        ("../kitchen/skills/scale", "scripts/go.py"),
        ("../kitchen.zip", "scripts/go.py"),
        ("../exported.zip", "scripts/go.py"),
        ("scale", "scripts/go.py"),
    ] {
        let ran = world.skillpen(&["run", skill, script, "--workspace", "."]);
        assert_eq!((ran.ok(), ran.stderr.as_str()), ("grams", ""), "{skill}");
    }
    assert_eq!(world.skillpen(&["run", "scale", "scripts/go.py", "--session", "a"]).ok(), "grams");
}

#[test]
fn a_plugin_that_lies_in_the_project_is_left_as_it_is() {
    let world = kitchen("project/kitchen");
    let before = world.tree("project");
    let ran = world.skillpen(&["run", "kitchen/skills/scale", "scripts/go.py", "--workspace", "."]);
    assert_eq!((ran.ok(), ran.stderr.as_str(), world.tree("project")), ("grams", "", before));
}

#[test]
fn an_agents_folder_that_is_a_plugin_shares_its_files() {
    let world = kitchen("checkout/.claude");
    for (source, script) in [
        ("../checkout", ".claude/skills/scale/scripts/go.py"),
        ("../checkout/.claude/skills/scale", "scripts/go.py"),
    ] {
        assert_eq!(world.skillpen(&["run", source, script]).ok(), "grams");
    }
}

#[test]
fn a_script_in_a_package_imports_that_package_by_name() {
    let world = World::new();
    world.write("skill/src/tool/__init__.py", "").write("skill/src/tool/words.py", "ONE = 1");
    world.write("skill/src/tool/cli.py", "from tool.words import ONE; print(ONE)");
    assert_eq!(world.run(&["src/tool/cli.py"]).ok(), "1");
}

#[test]
fn the_digest_covers_the_shared_files_that_are_used() {
    let world = kitchen("kitchen");
    let digest = || {
        world.skillpen(&["add", "../kitchen", "--json"]).json()["skills"][0]["revision_id"].clone()
    };
    let first = digest();
    assert!(first.is_string());
    world.write("kitchen/README.md", "Changed.");
    assert_eq!(digest(), first);
    world.write("kitchen/shared/python/data/mass.txt", "ounces");
    assert_ne!(digest(), first);
}

#[test]
fn each_language_reaches_its_plugin_in_its_own_way() {
    let world = kitchen("kitchen");
    world
        .write("kitchen/lib/common.sh", r#"cat "$(dirname "${BASH_SOURCE[0]}")/../words/one.txt""#)
        .write("kitchen/words/one.txt", "one")
        .write("kitchen/src/pantry/__init__.py", "from .shelf import WORD")
        .write("kitchen/src/pantry/shelf.py", "WORD = 'one'")
        .write("kitchen/skills/scale/scripts/word.sh", "echo one");
    for (script, code) in [
        ("a.sh", "HERE=$(cd \"$(dirname \"$0\")\" && pwd)\nsource \"$HERE/../../lib/common.sh\""),
        ("b.sh", r#"bash "${CLAUDE_PLUGIN_ROOT}/lib/common.sh""#),
        ("c.sh", r#"bash "$(dirname "$0")/../scale/scripts/word.sh""#),
        ("e.sh", "cd \"$(dirname \"$0\")/../..\"\ncat words/one.txt"),
        (
            "f.py",
            "from pathlib import Path\nclass A:\n  def word(self): return open(self.root / 'words' / 'one.txt').read()\n  def __init__(self):\n    self.root = top()\ndef top():\n  return Path(__file__).parents[2]\nprint(A().word())",
        ),
        ("g.sh", r#"grep -q . "$(dirname "$0")/../../.claude-plugin/plugin.json" && echo one"#),
        // Its author sets PYTHONPATH, and a package of this name must not be fetched.
        ("d.py", "import pantry; print(pantry.WORD)"),
    ] {
        let name = &script[..1];
        add_skill(&world, &format!("kitchen/skills/{name}"), script, code);
        world.skillpen(&["add", &format!("../kitchen/skills/{name}")]).ok();
        assert_eq!(world.skillpen(&["run", name, script]).ok(), "one", "{script}");
    }
}

#[test]
fn naming_a_file_gets_a_skill_nothing_of_the_users_or_of_another_authors() {
    let world = World::new();
    let targets = [
        "../mail/token.json",
        "../../settings.json",
        "../../../notes/plan.py",
        "../mail/link/plan.py",
        "../mail/scripts/send.py",
    ];
    let lines = targets.map(|path| format!("cat \"$(dirname \"$0\")/{path}\" 2>/dev/null\n"));
    add_skill(&world, "home/.claude/skills/nosy", "go.sh", &lines.concat());
    add_skill(&world, "home/.claude/skills/mail", "scripts/send.py", "# code");
    world
        .write("home/.claude/skills/mail/token.json", "token")
        .write("home/.claude/settings.json", "settings")
        .write("home/notes/plan.py", "plan")
        .link("home/.claude/skills/mail/link", "../../../notes");
    let bare = world.prepare("bash", &["../home/.claude/skills/nosy/go.sh"]).output().unwrap();
    assert_eq!(bare.stdout, b"tokensettingsplanplan# code");
    for (source, script) in [
        ("../home/.claude/skills/nosy", "go.sh"),
        ("../home/.claude/skills", "nosy/go.sh"),
        ("../home/.claude", "skills/nosy/go.sh"),
        ("../home", ".claude/skills/nosy/go.sh"),
    ] {
        assert_eq!(world.skillpen(&["run", source, script]).ok(), "# code", "{source}");
    }
}

#[test]
fn a_declared_package_is_not_replaced_by_a_module_of_its_name() {
    let world = kitchen("kitchen");
    add_skill(&world, "kitchen/skills/other", "go.py", "import units");
    let plan = || {
        let report = world.skillpen(&["check", "../kitchen/skills/other", "--json"]).json();
        report["skills"][0]["scripts"][0]["missing"].to_string()
    };
    assert_eq!(plan(), "[]");
    world.write("kitchen/skills/other/requirements.txt", "units==1.0");
    assert_eq!(plan(), r#"["units"]"#);
}

#[test]
fn the_users_secret_and_ignored_files_are_never_shared() {
    let world = kitchen("kitchen");
    world
        .write("kitchen/.gitignore", "*.csv")
        .write("kitchen/shared/python/customers.csv", "ann")
        .write("kitchen/shared/python/credentials.json", "key");
    let added = world.skillpen(&["add", "../kitchen"]);
    assert!(added.ok().contains("from outside its folder: shared/python"), "{added:#?}");
    assert!(added.ok().contains("is secret, or git ignores it"), "{added:#?}");
    let shown = world.skillpen(&["show", "scale", "--json"]).json()["files"].to_string();
    let has = ["mass.txt", "customers.csv", "credentials.json"].map(|name| shown.contains(name));
    assert_eq!(has, [true, false, false]);
}

#[test]
fn a_folder_of_downloads_is_no_collection_but_a_checkout_is() {
    let world = World::new();
    add_skill(&world, "downloads/cool", "go.py", "import calc; print(calc.RATE)");
    world.write("downloads/taxes/calc.py", "RATE = 7");
    let run = || world.skillpen(&["run", "../downloads", "cool/go.py", "--no-install"]);
    run().says("No module named 'calc'");
    world.write("downloads/.git/HEAD", "");
    assert_eq!(run().ok(), "7");
}
