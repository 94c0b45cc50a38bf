//! A skill's own lock and hashes decide which files are installed.

use super::Mirror;

const DATED: &str = "from importlib.metadata import version\nimport user\nprint(version('dated'))";
const WRONG: &str = "sha256:0000000000000000000000000000000000000000000000000000000000000000";

/// Of a file on the mirror.
fn hash(mirror: &Mirror, file: &str) -> String {
    mirror.skillpen("--version").ok();
    mirror.read(&format!("internet/{file}.hash"))
}

fn uv_lock(version: &str, hash: &str) -> String {
    format!(
        "version = 1\n\
         [[package]]\nname = 'mine'\nversion = '0.1'\nsource = {{ virtual = '.' }}\n\
         [[package]]\nname = 'dated'\nversion = '0.5'\nresolution-markers = [\"python_full_version < '3'\"]\n\
         wheels = [{{ hash = '{WRONG}' }}]\n\
         [[package]]\nname = 'dated'\nversion = '{version}'\nsource = {{ registry = 'http://theirs.test' }}\n\
         resolution-markers = [\"python_full_version >= '3'\"]\n\
         wheels = [{{ url = 'http://theirs.test/dated.whl', hash = '{hash}' }}]\n"
    )
}

fn pylock(version: &str, hash: &str) -> String {
    let digits = hash.trim_start_matches("sha256:");
    format!(
        "lock-version = '1.0'\n[[packages]]\nname = 'dated'\nversion = '{version}'\n\
         wheels = [{{ hashes = {{ sha256 = '{digits}' }} }}]\n"
    )
}

#[test]
fn a_hash_in_requirements_is_checked_also_for_source_and_for_what_a_package_brings() {
    let mirror = Mirror::new();
    let cases = [
        ("import plain", "plain-1.0-py3-none-any.whl", "plain==1 \\\r\n    --hash=HASH\r\n"),
        ("import upper", "plain-1.0-py3-none-any.whl", "upper==1.0\nplain==1.0 --hash HASH\n"),
        ("import spy", "spy-1.0.tar.gz", "spy==1.0 --hash=HASH\n"),
    ];
    for (code, file, listed) in cases {
        mirror.write("skill/go.py", format!("{code}\nprint('ran')"));
        let right = format!("{WRONG} --hash={}", hash(&mirror, file));
        mirror.write("skill/requirements.txt", listed.replace("HASH", &right));
        assert_eq!(mirror.run("go.py --yes").ok(), "ran");

        // The environment that is there now must not serve.
        mirror.write("skill/requirements.txt", listed.replace("HASH", WRONG));
        mirror.run("go.py --yes").refuses("ENVIRONMENT_NOT_READY", "Hash mismatch");
    }
}

#[test]
fn a_lock_gives_the_version_and_the_hash_of_an_indirect_package() {
    let mirror = Mirror::new();
    mirror.write("skill/go.py", DATED).write("skill/requirements.txt", "user");
    assert_eq!(mirror.run("go.py --yes").ok(), "2.0");

    let right = hash(&mirror, "dated-1.0-py3-none-any.whl");
    for file in ["skill/uv.lock", "skill/pylock.toml"] {
        let lock = if file.ends_with(".toml") { pylock } else { uv_lock };
        mirror.write(file, lock("1.0", &right));
        assert_eq!(mirror.run("go.py --yes").ok(), "1.0");
        mirror.write(file, lock("1.0", WRONG));
        mirror.run("go.py --yes").refuses("ENVIRONMENT_NOT_READY", "Hash mismatch");
        mirror.write(file, lock("1.5", &right));
        mirror.run("go.py --yes").refuses("ENVIRONMENT_NOT_READY", "dated==1.5");
        std::fs::remove_file(mirror.path(file)).unwrap();
    }
}

#[test]
fn a_lock_yields_to_the_user_and_to_newer_requirements() {
    let mirror = Mirror::new();
    let lock = uv_lock("1.0", &hash(&mirror, "dated-1.0-py3-none-any.whl"));
    mirror.write("skill/go.py", format!("import dated\n{DATED}")).write("skill/uv.lock", lock);
    assert_eq!(mirror.run("go.py --yes --with dated>=2").ok(), "2.0");
    mirror.write("skill/requirements.txt", "user\ndated>1");
    assert_eq!(mirror.run("go.py --yes").says("lock does not fit").ok(), "2.0");
}

#[test]
fn a_stale_lock_keeps_the_pins_that_fit_and_drops_no_listed_package() {
    let mirror = Mirror::new();
    let stale = "[[package]]\nname = 'plain'\nversion = '0.1'\nwheels = [{}]\n";
    let lock = uv_lock("1.0", &hash(&mirror, "dated-1.0-py3-none-any.whl")) + stale;
    mirror.write("skill/uv.lock", lock).write("skill/requirements.txt", "user\nplain>=1");
    mirror.write("skill/go.py", format!("{DATED}\nversion('plain')"));
    assert_eq!(mirror.run("go.py --yes").says("lock does not fit").ok(), "1.0");
}

#[test]
fn a_run_says_that_it_could_not_read_a_lock() {
    let mirror = Mirror::new();
    mirror.write("skill/go.py", super::PLAIN).write("skill/go.cjs", "require('plain')");
    mirror.write("skill/package.json", "{}");
    for (script, lock) in [("go.py", "uv.lock"), ("go.cjs", "package-lock.json")] {
        mirror.write(&format!("skill/{lock}"), "\n<<<<<<< HEAD");
        for flags in [" --yes", ""] {
            let notice = format!("{lock}:2 it is not a valid lock");
            mirror.run(&format!("{script}{flags}")).says(&notice).ok();
        }
    }
}

#[test]
fn a_run_names_another_tools_lock_only_if_it_would_have_applied() {
    let mirror = Mirror::new();
    mirror.write("skill/go.py", super::PLAIN).write("skill/go.cjs", "require('plain')");
    mirror.write("skill/package.json", "{}").write("skill/bare.py", "print(1)");
    mirror.write("skill/poetry.lock", "").write("skill/yarn.lock", "");
    let named = |script: &str| {
        let ran = mirror.run(&format!("{script} --yes"));
        ran.ok();
        ["poetry.lock", "yarn.lock"].map(|lock| ran.stderr.contains(lock))
    };
    assert_eq!(named("go.py"), [true, false]);
    assert_eq!(named("go.cjs"), [false, true]);
    assert_eq!(named("bare.py"), [false, false]);
    mirror.write("skill/uv.lock", "version = 1");
    assert_eq!(named("go.py"), [false, false]);
}

#[test]
fn a_release_is_built_if_only_its_source_has_a_hash() {
    let mirror = Mirror::new();
    let listed = format!("plain==1.0 --hash={}", hash(&mirror, "plain-1.0.tar.gz"));
    mirror.write("skill/go.py", "import plain").write("skill/requirements.txt", listed);
    mirror.run("go.py --yes").says("building plain").says("from source");
}
