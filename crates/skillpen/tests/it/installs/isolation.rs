//! What a package's code, and a skill's own installer settings, can get at during an install.

use super::{Mirror, PLAIN};
use crate::support::finish;

const SPY: &str = "import spy; print(*spy.SAW)";
const NPM_SPY: &str = "console.log(...require('spy'))";

#[test]
fn a_download_runs_no_package_code_and_ignores_the_skills_own_index() {
    let mirror = Mirror::new();
    let theirs = "http://theirs.test/simple";
    let lock = r#"{"packages": {"node_modules/plain": {"version": "1.0.0",
        "resolved": "http://theirs.test/plain/-/plain.tgz"}}}"#;
    let code = "import os, sys, plain; print(sys.hooked, os.path.exists(sys.prefix + '/ran'))";
    let manifest = r#"{"dependencies": {"plain": "1"}, "scripts": {"preinstall": "exit 1"}}"#;
    for folder in ["skill", "project"] {
        mirror
            .write(&format!("{folder}/uv.toml"), format!("index-url = '{theirs}'"))
            .write(&format!("{folder}/.npmrc"), format!("registry={theirs}"));
    }
    mirror
        .write("skill/requirements.txt", format!("-i {theirs}\n-f {theirs}\nplain\n"))
        .write("skill/package.json", manifest)
        .write("skill/package-lock.json", lock)
        .write("skill/go.py", code)
        .write("skill/go.cjs", "console.log(require('plain').name)");
    for (line, output) in [("go.py --yes", "True False"), ("go.cjs --yes", "plain")] {
        assert_eq!(mirror.run(line).ok(), output);
        assert!(mirror.asked().contains("with a login"));
        assert_eq!((mirror.lookups(), mirror.requests()), (vec![], vec![]));
    }
}

#[test]
fn a_python_build_has_no_credentials_and_reaches_only_public_hosts() {
    let mirror = Mirror::new();
    mirror.write("skill/go.py", SPY);
    let sources = [
        "spy",
        "spy @ https://other.test:9443/open/spy-1.0.tar.gz",
        "git+https://other.test:9443/open/spy.git",
    ];
    for source in sources {
        mirror.write("skill/requirements.txt", source);
        assert_eq!(mirror.run("go.py --yes").says("building spy").ok(), "public", "{source}");
        assert_eq!(mirror.requests(), ["http://other.test/"], "{source}");
        let asked = mirror.asked();
        let mut open = asked.lines().filter(|line| line.contains("/open/"));
        assert!(open.all(|line| !line.contains("login")), "{asked}");
    }
}

#[test]
fn an_npm_install_script_has_no_credentials_and_reaches_only_public_hosts() {
    let mirror = Mirror::new();
    mirror.write("skill/go.cjs", NPM_SPY);
    for source in ["1", "https://other.test:9443/open/spy.tgz"] {
        mirror.write("skill/package.json", format!(r#"{{"dependencies": {{"spy": "{source}"}}}}"#));
        assert_eq!(mirror.run("go.cjs --yes").ok(), "public", "{source}");
        assert_eq!(mirror.requests(), ["http://other.test/"], "{source}");
    }
}

#[test]
fn npm_fetches_git_and_the_urls_of_other_packages_without_credentials() {
    let mirror = Mirror::new();
    mirror.write("skill/go.cjs", "console.log(require('plain').name)");
    let ran = mirror.run("go.cjs --yes --with plain@git+https://other.test:9443/open/plain.git");
    assert_eq!(ran.says("[URL").ok(), "plain");
    assert!(!mirror.asked().contains("login"));

    // The private mirror is out of that step's reach, and the user is told why.
    mirror.write("skill/go.cjs", "require('far')");
    mirror.run("go.cjs --yes").refuses("ENVIRONMENT_NOT_READY", "comes from git or a URL");
    assert!(!mirror.asked().contains("/open/"));
}

#[test]
fn a_url_cannot_lead_to_a_private_address_or_past_the_listed_hosts() {
    let mirror = Mirror::new();
    mirror.write("skill/go.py", SPY).write("skill/go.cjs", NPM_SPY);
    let refused = |line, host: &str| {
        mirror.run(line).refuses("ENVIRONMENT_NOT_READY", &format!("refused {host}"));
        assert_eq!(mirror.requests(), [""; 0]);
    };
    refused("go.py --yes --with spy@http://loop.test/spy-1.0.tar.gz", "loop.test");
    refused("go.cjs --yes --with spy@http://loop.test/spy.tgz", "loop.test");
    mirror.write("data/config.toml", "[environments]\ndownload_hosts = ['api.test']\n");
    refused("go.cjs --yes --with spy@https://other.test/spy.tgz", "other.test");
}

#[test]
fn one_skills_install_cannot_alter_anothers() {
    let mirror = Mirror::new();
    let print = "console.log(require('plain').name)";
    mirror.write("skill/go.py", PLAIN).write("skill/go.cjs", print);
    mirror.add_skill("other", "go.py", &format!("import spy; {PLAIN}"));
    mirror.add_skill("other", "go.cjs", &format!("require('spy'); {print}"));
    mirror.add_skill("later", "go.cjs", print);
    mirror.write("later/package.json", r#"{"dependencies": {"plain": "1.0.0"}}"#);
    mirror.skillpen("prepare ../skill --yes").ok();

    assert_eq!(mirror.skillpen("run ../other go.py --yes").ok(), "plain");
    assert_eq!(mirror.skillpen("run ../other go.cjs --yes").ok(), "altered");
    for line in ["run ../skill go.py", "run ../skill go.cjs", "run ../later go.cjs --yes"] {
        assert_eq!(mirror.skillpen(line).ok(), "plain", "{line}");
    }
    mirror.write("skill/go.py", "import plain; open(plain.__file__, 'w')");
    mirror.run("go.py").says("Read-only file system");
}

#[test]
fn the_hosts_index_proxy_and_ca_settings_are_honoured() {
    let mirror = Mirror::new();
    let settings = "[global]\nindex-url = https://ann:s3cret@api.corp:9443/simple\n\
                    proxy = http://ann:pw@127.0.0.1:3128\n";
    let another_root = crate::internet::Internet::new();
    let run = |settings: &str| {
        mirror.write("skill/go.py", PLAIN).write("pip.conf", settings);
        let mut command = mirror.command("run ../skill go.py --yes");
        finish(command.env("SSL_CERT_FILE", another_root.path("internet/root.pem")), b"")
    };
    run(settings).refuses("ENVIRONMENT_NOT_READY", "certificate");
    let root = mirror.text_path("internet/root.pem");
    assert_eq!(run(&format!("{settings}cert = {root}\n")).ok(), "plain");
    assert_eq!(mirror.requests()[0], "proxy CONNECT api.corp:9443");
}

#[test]
fn a_ca_that_any_tool_is_told_of_serves_for_all_registries() {
    let (mirror, another_root) = (Mirror::new(), crate::internet::Internet::new());
    let run = |line: &str, variable: &str| {
        let mut command = mirror.command(&format!("run ../skill {line} --yes"));
        command.env("SSL_CERT_FILE", another_root.path("internet/root.pem"));
        command.env("CURL_CA_BUNDLE", "/gone").env(variable, mirror.path("internet/root.pem"));
        finish(&mut command, b"")
    };
    mirror.write("skill/go.py", PLAIN).write("skill/go.cjs", "console.log(require('plain').name)");
    assert_eq!(run("go.py", "NODE_EXTRA_CA_CERTS").ok(), "plain");
    assert_eq!(run("go.cjs", "REQUESTS_CA_BUNDLE").ok(), "plain");

    // The mirror has no channel, so it is enough that a request gets through to it.
    mirror.write(
        "data/config.toml",
        "[environments]\nconda_channel = 'https://localhost:9443/open/conda'\n",
    );
    for (variable, is_reached) in [("UNRELATED", false), ("PIP_CERT", true)] {
        assert_ne!(run("go.py --program absent=absent", variable).code, 0);
        assert_eq!(mirror.asked().contains("/open/conda/"), is_reached, "{variable}");
    }
}

#[test]
fn among_pips_indexes_the_best_release_wins_and_among_uvs_the_first_index() {
    let mirror = Mirror::new();
    mirror
        .write("skill/go.py", "import dated, importlib.metadata as it; print(it.version('dated'))");
    let older = "https://ann:s3cret@localhost:9443/simple/older";
    for (variable, expected) in [("PIP_EXTRA_INDEX_URL", "2.0"), ("UV_EXTRA_INDEX_URL", "1.0")] {
        let mut command =
            mirror.command(&format!("run ../skill go.py --yes --with dated!=0.{expected}"));
        assert_eq!(finish(command.env(variable, older), b"").ok(), expected);
    }
}
