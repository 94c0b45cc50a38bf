//! `skillpen lock` writes locks with which a teammate gets the same packages, by any installer.

use std::path::PathBuf;

use serde_json::json;

use super::{Mirror, PLAIN};
use crate::support::{Ran, binary, finish};

/// `aging` has only source, and brings `growing`.
const PYTHON: &str = "import aging, importlib.metadata as it; print(it.version('growing'))";
const NODE: &str = "console.log(require('leaning').version)";

/// With the installers that were lent, and none of the author's packages.
fn teammate(mirror: &Mirror) -> impl Fn(&str) -> Ran {
    let copy = ["-a", "../data", "../teammate"];
    finish(&mut mirror.prepare("cp", &copy), b"").ok();
    |line| finish(mirror.command(line).env("SKILLPEN_HOME", mirror.path("teammate")), b"")
}

/// A line for the shell, in the skill's folder, with the real uv and npm.
fn by_hand(mirror: &Mirror, line: &str) -> Ran {
    let ready = mirror.path("data/environments/v1/ready");
    let lent = mirror.stored("ready").into_iter().map(|key| ready.join(key).join("root/bin"));
    let own: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect();
    let mut command = mirror.around(&["sh", "-ec", &format!("cd ../skill; {line}")]);
    command
        .env("PATH", std::env::join_paths(own.into_iter().chain(lent)).unwrap())
        .env("UV_DEFAULT_INDEX", "https://ann:s3cret@localhost:9443/simple")
        .env("UV_CACHE_DIR", mirror.path("uv-cache"))
        .env("npm_config_cache", mirror.path("npm-cache"))
        .env("npm_config_cafile", mirror.path("internet/root.pem"));
    finish(&mut command, b"")
}

#[test]
fn a_teammate_gets_the_authors_packages_after_the_index_has_moved_on() {
    let mirror = Mirror::new();
    let as_teammate = teammate(&mirror);
    let block = "# /// script\n# requires-python = '>=3.9'\n# dependencies = ['aging<2']\n# ///\n";
    mirror
        .write("skill/go.py", PYTHON)
        .write("skill/requirements.txt", "aging<2")
        .write("skill/own.py", format!("{block}{PYTHON}"))
        .write("skill/go.cjs", NODE)
        .write("skill/package.json", r#"{"name": "demo", "devDependencies": {"tool": "1"}}"#);
    mirror.skillpen("prepare ../skill --yes").ok();

    // What is locked is what the author has, and not what is newest by now.
    mirror.write("internet/release", "1.1.0");
    let report = mirror.skillpen("lock ../skill --yes --json").json();
    let written = |report: &serde_json::Value| {
        json!(Vec::from_iter(report["locks"].as_array().unwrap().iter().map(|it| &it["written"])))
    };
    let expected = json!([["own.py.lock"], ["package.json", "package-lock.json"], ["pylock.toml"]]);
    assert_eq!(written(&report), expected, "{report}");
    assert_eq!(report["locks"][2]["packages"], json!(["aging==1.0", "growing==1.0.0"]));
    assert!(!mirror.tree("skill").concat().contains("s3cret"));

    for script in ["go.py", "own.py", "go.cjs"] {
        assert_eq!(as_teammate(&format!("run ../skill {script} --yes")).ok(), "1.0.0", "{script}");
    }
    assert_eq!(written(&as_teammate("lock ../skill --yes --json").json()), json!([[], [], []]));
    for line in [
        "uv run --locked --script own.py",
        "uv venv ../venv; uv pip sync --python ../venv pylock.toml; ../venv/bin/python go.py",
        "npm ci --no-audit >&2; node go.cjs; rm -r node_modules",
    ] {
        assert_eq!(by_hand(&mirror, line).ok(), "1.0.0", "{line}");
    }

    for (script, lock) in [("go.py", "pylock.toml"), ("go.cjs", "package-lock.json")] {
        std::fs::remove_file(mirror.path(&format!("skill/{lock}"))).unwrap();
        assert_eq!(as_teammate(&format!("run ../skill {script} --yes")).ok(), "1.1.0");
    }
}

#[test]
fn lock_shows_its_plan_and_does_nothing_until_it_is_approved() {
    let mirror = Mirror::new();
    mirror.skillpen("lock ../skill").says("nothing to lock").ok();
    mirror.write("skill/go.py", PLAIN);
    let before = mirror.tree("skill");
    mirror.skillpen("lock ../skill").says("pylock.toml").says("[GUESS").refuses("INVALID", "--yes");
    let answer = |keys| {
        let mut command = mirror.around(&["python3", "../internet/terminal.py", keys]);
        finish(command.arg(binary()).args(["lock", "../skill"]), b"")
    };
    assert_eq!(answer("n\n").says("Lock them? [y/N]").code, 125);
    assert_eq!((mirror.tree("skill"), mirror.asked()), (before, String::new()));
    answer("y\n").says("plain==1.0").ok();
    assert!(mirror.read("skill/pylock.toml").contains("plain-1.0-py3-none-any.whl"));
    mirror.skillpen("lock sandbox-smoke --yes").refuses("INVALID", "not a folder");
}

#[test]
fn locking_runs_no_package_code_where_the_logins_are() {
    let mirror = Mirror::new();
    let manifest = r#"{"dependencies": {"spy": "1"}, "scripts": {"prepare": "exit 1"}}"#;
    let block = "# /// script\n# dependencies = ['spy']\n# [tool.uv]\n\
                 # index-url = 'http://theirs.test/simple'\n# ///\n";
    mirror
        .write("skill/go.py", "import spy")
        .write("skill/own.py", block)
        .write("skill/go.cjs", "require('spy')")
        .write("skill/package.json", manifest);
    mirror.skillpen("prepare ../skill --yes").ok();
    mirror.skillpen("lock ../skill --yes").ok();
    assert_eq!((mirror.lookups(), mirror.requests()), (vec![], vec![]));
}

#[test]
fn a_lock_that_cannot_be_made_is_reported_and_left_as_it_was() {
    let mirror = Mirror::new();
    mirror
        .write("skill/go.py", PLAIN)
        .write("skill/uv.lock", "version = 1")
        .write("skill/go.cjs", "require('plain')")
        .write("skill/package.json", r#"{"devDependencies": {"spy": "http://theirs.test/a.tgz"}}"#);
    let (before, ran) = (mirror.tree("skill"), mirror.skillpen("lock ../skill --yes"));
    ran.says("it lacks plain 1.0").says("is not from a registry");
    assert_eq!((ran.code, mirror.tree("skill"), mirror.lookups()), (125, before, vec![]));
}
