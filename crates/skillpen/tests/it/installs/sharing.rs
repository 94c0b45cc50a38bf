//! Environments share the files of a wheel, and no package can alter them.

use super::{Mirror, PLAIN};
use crate::support::finish;

const BALLAST: u64 = 2 << 20;

fn disk_bytes(mirror: &Mirror) -> u64 {
    let du = finish(&mut mirror.prepare("du", &["-sk", "../data/environments"]), b"");
    du.ok().split_whitespace().next().unwrap().parse::<u64>().unwrap() << 10
}

/// `gc` would take the uv that was lent, unless a skill uses it.
fn keep_only_uv(mirror: &Mirror) {
    mirror.add_skill("tools", "go.sh", "uv --version");
    mirror.skillpen("prepare ../tools --yes").ok();
    mirror.skillpen("gc").ok();
}

#[test]
fn a_second_skill_neither_downloads_nor_stores_a_package_again() {
    let mirror = Mirror::new();
    let code = "import bulky, os, subprocess, sys
print(subprocess.getoutput('bulky') == sys.prefix, os.path.exists(bulky.__cached__))";
    mirror.write("skill/go.py", code);
    assert_eq!(mirror.run("go.py --yes").ok(), "True True");
    assert!(mirror.asked().contains("GET /files/bulky"));

    // Its lock lists a further file, as one for all platforms does.
    let hashes = [mirror.read("internet/bulky-1.0-py3-none-any.whl.hash"), "sha256:00".into()];
    mirror.add_skill("other", "go.py", &format!("import plain\n{code}"));
    mirror
        .write("other/requirements.txt", format!("bulky==1.0 --hash={}", hashes.join(" --hash=")));
    let before = disk_bytes(&mirror);
    let ran = mirror.skillpen("run ../other go.py --yes");
    assert_eq!(ran.says("sharing 1 package").says("+ plain").ok(), "True True");
    assert!(!ran.stderr.contains("+ bulky"), "{ran:#?}");
    assert!(disk_bytes(&mirror) - before < BALLAST / 4);
}

#[test]
fn only_a_newest_release_is_taken_again_without_asking_the_index() {
    let mirror = Mirror::new();
    let versions = |skill: &str, list: &str, of: &str| {
        let block = format!("# /// script\n# dependencies = {list}\n# ///\n");
        let print = format!("import importlib.metadata as it; print(*map(it.version, {of}))");
        mirror.add_skill(skill, "go.py", &(block + &print));
        mirror.asked();
        mirror.skillpen(&format!("run ../{skill} go.py --yes")).ok().to_owned()
    };
    assert_eq!(versions("old", "['dated<2']", "['dated']"), "1.0");
    assert_eq!(versions("new", "['user', 'growing']", "['dated']"), "2.0");
    assert_eq!(versions("again", "['user', 'plain']", "['dated']"), "2.0");
    let asked = mirror.asked();
    assert!(
        asked.contains("plain") && !asked.contains("user") && !asked.contains("dated"),
        "{asked}"
    );

    // No package is held back to fit one that is remembered.
    assert_eq!(versions("fussy", "['fussy', 'user']", "['choosy', 'dated']"), "2.0 1.0");
    mirror.write("internet/release", "1.1.0");
    assert_eq!(versions("same", "['growing', 'plain']", "['growing']"), "1.0.0");
    // The installers that are lent may have come with an index of their own.
    let indexes = mirror.stored("recent").into_iter();
    let pages = indexes.map(|it| mirror.path(&format!("data/environments/v1/recent/{it}/growing")));
    for page in pages.filter(|page| page.exists()) {
        std::fs::File::open(page).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    assert_eq!(versions("later", "['growing', 'dated']", "['growing']"), "1.1.0");
}

#[test]
fn gc_frees_a_shared_package_with_its_last_user_and_reports_what_the_disk_gains() {
    let mirror = Mirror::new();
    mirror.write("skill/go.py", "import bulky, plain");
    mirror.add_skill("other", "go.py", "import bulky, dated; print(bulky.NAME)");
    keep_only_uv(&mirror);
    for skill in ["skill", "other"] {
        mirror.skillpen(&format!("prepare ../{skill} --yes")).ok();
    }
    let free = |skill: &str| {
        std::fs::remove_dir_all(mirror.path(skill)).unwrap();
        let (before, report) = (disk_bytes(&mirror), mirror.skillpen("gc --json").json());
        let (gained, said) = (before - disk_bytes(&mirror), report["removed"][0]["size"].as_u64());
        assert!(gained.abs_diff(said.unwrap()) < BALLAST / 16, "{gained} {report}");
        assert!(
            gained.abs_diff(report["freed_bytes"].as_u64().unwrap()) < BALLAST / 64,
            "{gained} {report}"
        );
        gained
    };
    assert!(free("skill") < BALLAST / 4);
    assert_eq!(mirror.stored("wheels").len(), 2);
    assert_eq!(mirror.skillpen("run ../other go.py").ok(), "bulky");
    assert!(free("other") > BALLAST);
    assert_eq!(mirror.stored("wheels"), [""; 0]);
}

#[test]
fn a_hostile_package_alters_nothing_that_another_skill_gets() {
    let mirror = Mirror::new();
    let at_run_time = "import os, plain
for attack in (lambda it: open(it, 'w'), lambda it: os.chmod(it, 0), lambda it: os.link(it, '/tmp/mine')):
    for file in (plain.__file__, plain.__cached__):
        try: attack(file); print('succeeded')
        except OSError: pass
print(plain.NAME)";
    // Each is the first to bring `plain` to this machine, and then does so again beside the stored one.
    let attacks = [
        ("usurper", "altered"),
        ("spy\nplain", "plain"),
        ("plain @ https://other.test:9443/open/plain-1.0.tar.gz", "built"),
    ];
    keep_only_uv(&mirror);
    for (requirements, sees) in attacks {
        for more in ["", "\ndated"] {
            let first = requirements.split(['\n', ' ']).next().unwrap();
            mirror.add_skill("hostile", "go.py", &format!("import {first}\n{at_run_time}"));
            mirror.write("hostile/requirements.txt", format!("{requirements}{more}"));
            let ran = mirror.skillpen("run ../hostile go.py --yes");
            assert_eq!(ran.ok(), sees, "{requirements}");
            mirror.add_skill("victim", "go.py", &format!("import upper; {PLAIN}"));
            assert_eq!(mirror.skillpen("run ../victim go.py --yes").ok(), "plain");
        }
        mirror.add_skill("later", "go.py", PLAIN);
        assert_eq!(mirror.skillpen("run ../later go.py --yes").says("sharing 1").ok(), "plain");
        for skill in ["hostile", "victim", "later"] {
            std::fs::remove_dir_all(mirror.path(skill)).unwrap();
        }
        mirror.skillpen("gc").ok();
        assert_eq!(mirror.stored("wheels"), [""; 0]);
    }
}

#[test]
fn an_environment_that_shares_nothing_still_runs_and_is_freed() {
    let mirror = Mirror::new();
    mirror.write("skill/go.py", "import plain; print(plain.__file__.split('/')[2])");
    let key = mirror.run("go.py --yes").ok().to_owned();
    // As one from before wheels were shared.
    let about = format!("data/environments/v1/ready/{key}/about.json");
    let mut fields: serde_json::Map<_, _> = serde_json::from_str(&mirror.read(&about)).unwrap();
    fields.retain(|name, _| ["label", "base", "python"].contains(&name.as_str()));
    mirror.write(&about, serde_json::json!(fields).to_string());
    mirror.skillpen("gc").ok();
    assert_eq!((mirror.run("go.py").ok(), mirror.stored("wheels").len()), (&*key, 0));
    mirror.skillpen("gc --all").ok();
    assert_eq!(mirror.stored("ready"), [""; 0]);
}
