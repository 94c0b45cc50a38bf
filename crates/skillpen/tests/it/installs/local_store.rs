//! An environment is locked, built once, and either whole or absent.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::{Mirror, PLAIN};
use crate::support::{binary, finish};

#[test]
fn the_lock_holds_versions_and_hashes_and_names_the_environment() {
    let mirror = Mirror::new();
    let lock = |inside: &str| {
        let key = inside.split('/').nth(2).unwrap();
        mirror.read(&format!("data/environments/v1/ready/{key}/lock"))
    };
    mirror.write("skill/go.py", "import upper; print(upper.__file__)");
    let first = mirror.run("go.py --yes").ok().to_owned();
    for name in ["plain", "upper"] {
        assert!(lock(&first).contains(&format!("{name}==1.0 \\\n    --hash=sha256:")));
    }
    assert_eq!(mirror.run("go.py --yes --with upper>=1").says("resolving").ok(), first);

    mirror.write("skill/go.cjs", "console.log(require.resolve('plain'))");
    let lock = lock(mirror.run("go.cjs --yes").ok());
    assert!(lock.contains("sha512-") && !lock.contains("localhost"), "{lock}");

    mirror.asked();
    assert_eq!(mirror.run("go.py").ok(), first);
    assert_eq!(mirror.asked(), "");
}

#[test]
fn concurrent_runs_build_once() {
    let mirror = Mirror::new();
    mirror.write("skill/go.py", PLAIN).write("internet/hold", "");
    // The download is held until the other two are known to be waiting.
    let script = r#"touch log; for _ in 1 2 3; do "$0" run ../skill go.py --yes 2>>log & done
        for _ in $(seq 600); do [ "$(grep -c waiting log)" = 2 ] && break; sleep 0.1; done
        rm ../internet/hold; wait"#;
    let ran = finish(mirror.around(&["sh", "-c", script]).arg(binary()), b"");
    let log = mirror.read("project/log");
    assert_eq!(ran.stdout.matches("plain").count(), 3, "{log}");
    assert_eq!(["waiting", "resolving"].map(|word| log.matches(word).count()), [2, 1], "{log}");
}

#[test]
fn a_failed_install_shows_its_reason_and_leaves_nothing() {
    let mirror = Mirror::new();
    let before = mirror.stored("ready");
    let cases = [
        ("go.py", "import absent", "absent was not found"),
        ("go.py", "import swapped", "Hash mismatch"),
        ("go.py", "import broken", "libwidget is absent"),
        ("go.cjs", "require('absent')", "404"),
        ("go.cjs", "require('swapped')", "EINTEGRITY"),
        ("go.cjs", "require('broken')", "libwidget is absent"),
    ];
    for (script, code, reason) in cases {
        mirror.write(&format!("skill/{script}"), code);
        let failed = mirror.run(&format!("{script} --yes"));
        failed.refuses("ENVIRONMENT_NOT_READY", reason);
        assert!(!failed.stderr.contains("s3cret"), "{failed:#?}");
        assert_eq!((mirror.stored("ready"), mirror.stored("staging")), (before.clone(), vec![]));
    }
    mirror.write("skill/go.py", PLAIN);
    for (limit, key) in [("size = '1K'", "size"), ("timeout_seconds = 0.001", "timeout_seconds")] {
        mirror.write("data/config.toml", format!("[environments]\n{limit}\n"));
        mirror.run("go.py --yes").refuses("LIMIT_EXCEEDED", &format!("environments.{key}"));
        assert_eq!((mirror.stored("ready"), mirror.stored("staging")), (before.clone(), vec![]));
    }
}

#[test]
fn a_listed_package_that_the_script_does_not_import_may_be_left_out() {
    let mirror = Mirror::new();
    mirror.write("skill/go.py", PLAIN).write("skill/requirements.txt", "plain\nabsent\n");
    assert_eq!(mirror.run("go.py --yes").says("absent could not be installed").ok(), "plain");
}

#[test]
fn npx_finds_its_package_with_no_network() {
    let mirror = Mirror::new();
    mirror.write("skill/go.sh", "npx -y tool").write("skill/odd.sh", "npx absent || echo went on");
    assert_eq!(mirror.run("go.sh --yes").says("runs it with npx) [GUESS").ok(), "ran");
    assert_eq!(mirror.run("odd.sh --yes").says("was left out").ok(), "went on");
}

#[test]
fn an_interrupted_install_leaves_nothing_half_built() {
    let mirror = Mirror::new();
    let before = mirror.stored("ready");
    mirror.write("skill/go.py", PLAIN).write("internet/hold", "");
    for (signal, is_tidy) in [(Signal::INT, true), (Signal::TERM, true), (Signal::KILL, false)] {
        mirror.write("internet/asked", "");
        let child = mirror.command("run ../skill go.py --yes").spawn().unwrap();
        let is_downloading = |_| {
            std::thread::sleep(Duration::from_millis(50));
            mirror.read("internet/asked").contains("/files/")
        };
        assert!((0..2400).any(is_downloading));
        assert_ne!(mirror.stored("staging").len(), 0);
        let pid = Pid::from_raw(mirror.read("internet/pid").parse().unwrap()).unwrap();
        kill_process(pid, signal).unwrap();
        assert!(!child.wait_with_output().unwrap().status.success());
        assert_eq!(
            (mirror.stored("ready"), mirror.stored("staging").is_empty()),
            (before.clone(), is_tidy)
        );
    }
    std::fs::remove_file(mirror.path("internet/hold")).unwrap();
    assert_eq!(mirror.run("go.py --yes").ok(), "plain");
    assert_eq!(mirror.stored("staging"), [""; 0]);
}

#[test]
fn gc_frees_what_no_skill_uses_and_nothing_that_is_running() {
    let mirror = Mirror::new();
    let freed = |flags: &str| -> Vec<_> {
        let report = mirror.skillpen(&format!("gc --json{flags}")).json();
        let labels = report["removed"].as_array().unwrap().iter().map(|it| it["label"].clone());
        labels.filter(|label| label == "Python: plain" || label == "Python: upper").collect()
    };
    mirror.write("skill/go.py", "import plain; print(plain.NAME); input()");
    mirror.add_skill("other", "go.py", "import upper");
    for skill in ["skill", "other"] {
        mirror.skillpen(&format!("prepare ../{skill} --yes")).ok();
    }
    assert!(freed("").is_empty());
    std::fs::remove_dir_all(mirror.path("other")).unwrap();
    assert_eq!(freed(""), [json!("Python: upper")]);

    let mut running = mirror.command("run ../skill go.py").spawn().unwrap();
    std::io::Read::read_exact(running.stdout.as_mut().unwrap(), &mut [0; 5]).unwrap();
    assert!(freed(" --all").is_empty());
    running.wait_with_output().unwrap();
    assert_eq!(freed(" --all"), [json!("Python: plain")]);
    assert_eq!(mirror.stored("ready"), [""; 0]);
    mirror.run("go.py").refuses("ENVIRONMENT_NOT_READY", "plain");
}
