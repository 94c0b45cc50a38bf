//! Where the newest release cannot be had, the newest that works is taken, and the user is told.

use super::Mirror;

fn print_version(mirror: &Mirror, import: &str, of: &str) {
    let code = format!("import {import}, importlib.metadata as it; print(it.version('{of}'))");
    mirror.write("skill/go.py", code);
}

#[test]
fn an_older_release_stands_in_and_a_notice_says_why() {
    let mirror = Mirror::new();
    let no_wheel = "took lagging 1.0, since lagging 2.0 has no wheel for this machine";
    let cases = [
        ("aging", "aging", "took aging 1.0, since aging 3.0, 2.0 did not build"),
        ("lagging", "lagging", no_wheel),
        ("leaning", "lagging", no_wheel),
        ("hopeful", "hopeful", "took hopeful 1.0, since hopeful 2.0 needs a package that did not"),
    ];
    for (import, older, notice) in cases {
        print_version(&mirror, import, older);
        assert_eq!(mirror.run("go.py --yes").says(notice).ok(), "1.0");
    }
    print_version(&mirror, "user", "dated");
    let ran = mirror.run("go.py --yes");
    assert!(ran.ok() == "2.0" && !ran.stderr.contains("took"), "{ran:#?}");
}

#[test]
fn nothing_stands_in_for_a_version_that_the_author_or_a_lock_chose() {
    let mirror = Mirror::new();
    print_version(&mirror, "aging", "aging");
    let lock = |name| format!("[[packages]]\nname = '{name}'\nversion = '2.0'\nsdist = {{}}\n");
    let cases = [
        ("aging==3.0", String::new()),
        ("aging>=2", String::new()),
        ("aging", lock("aging")),
        ("aging\nlagging", lock("aging") + &lock("lagging")),
    ];
    for (requirements, lock) in cases {
        mirror.write("skill/requirements.txt", requirements).write("skill/pylock.toml", lock);
        mirror.run("go.py --yes").refuses("ENVIRONMENT_NOT_READY", "libwidget is absent");
    }
    mirror.write("skill/go.py", "import foreign").write("skill/requirements.txt", "foreign");
    mirror.write("skill/pylock.toml", lock("foreign"));
    mirror.run("go.py --yes").refuses("ENVIRONMENT_NOT_READY", "foreign==2.0");
}
