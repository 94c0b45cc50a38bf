//! What a script fetches by itself is installed ahead, or comes from the registries that it is granted.

use super::{Mirror, PLAIN};

#[test]
fn npx_runs_the_installed_package_beside_a_projects_own_manifest() {
    let mirror = Mirror::new();
    mirror.write("project/package.json", r#"{"name": "mine"}"#);
    mirror.write("skill/go.sh", "npx -y tool@latest && npx -p tool other-name");
    assert_eq!(mirror.run("go.sh --yes --workspace .").ok(), "ran\nran");
    mirror.asked();
    assert_eq!((mirror.run("go.sh --workspace .").ok(), &*mirror.asked()), ("ran\nran", ""));
    // Another version must not be answered with the one that is here.
    mirror.write("skill/go.sh", "npx tool; version=2; npx tool@$version");
    let ran = mirror.run("go.sh --yes --workspace .");
    assert_eq!((ran.stdout.as_str(), ran.code), ("ran\n", 1));
}

#[test]
fn a_command_in_an_argument_gets_its_packages() {
    let mirror = Mirror::new();
    mirror.write("skill/wrap.py", "import subprocess, sys; subprocess.run(sys.argv[1:])");
    mirror.write("skill/echo.py", "import sys; print(sys.argv[1])").write("project/mine.py", PLAIN);
    assert_eq!(mirror.run("echo.py -- python3 mine.py").ok(), "python3");
    assert_eq!(mirror.run("wrap.py --yes -- python3 mine.py").ok(), "plain");
}

#[test]
fn the_network_registries_reaches_the_mirror_without_its_credentials_and_no_other_host() {
    let mirror = Mirror::new();
    let line = r#"npm view plain name; echo "$npm_config_registry $PIP_INDEX_URL"; curl -s https://other.test"#;
    mirror.write("skill/go.sh", line);
    mirror.run("go.sh").says("--network registries");
    mirror.asked();
    let ran = mirror.run("go.sh --network registries");
    assert!(
        ran.stdout.ends_with("https://localhost:9443/npm/ https://localhost:9443/simple\n"),
        "{ran:#?}"
    );
    assert!(mirror.asked().contains("/npm/plain"));
    ran.says("kept from other.test");
}

#[test]
fn an_optional_npm_dependency_that_does_not_build_is_done_without() {
    let mirror = Mirror::new();
    mirror.write("skill/go.cjs", "console.log(require('tolerant').name)");
    assert_eq!(mirror.run("go.cjs --yes").says("broken did not build").ok(), "tolerant");
}

#[test]
fn a_plugins_lock_holds_for_its_skills() {
    let mirror = Mirror::new();
    let lock =
        r#"{"lockfileVersion": 3, "packages": {"node_modules/growing": {"version": "1.0.0"}}}"#;
    mirror.add_skill("plugin/skills/demo", "go.cjs", "console.log(require('growing').version)");
    mirror
        .write("internet/release", "1.1.0")
        .write("plugin/.claude-plugin/plugin.json", "{}")
        .write("plugin/package.json", r#"{"dependencies": {"growing": "1"}}"#);
    let run = || mirror.skillpen("run ../plugin/skills/demo go.cjs --yes");
    assert_eq!(run().ok(), "1.1.0");
    mirror.write("plugin/package-lock.json", lock);
    assert_eq!(run().ok(), "1.0.0");
}
