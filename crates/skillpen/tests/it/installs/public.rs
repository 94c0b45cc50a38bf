//! Real packages, from the registries that this machine is set to use. Each script then runs again
//! in a network that has no way out.

use super::lend_installers;
use crate::internet::Internet;
use crate::support::{World, finish};

fn install_and_run_offline(world: &Internet, cases: &[(&str, &str, &str)]) {
    for (script, code, output) in cases {
        world.write(&format!("skill/{script}"), code);
        assert_eq!(World::run(world, &[script, "--yes"]).ok(), *output, "{script}");
        let again = world.run(&[script, "--", "."]);
        assert_eq!((again.ok(), again.stderr.as_str()), (*output, ""), "{script}");
        assert_eq!(world.lookups(), [""; 0]);
    }
}

#[test]
fn python_gets_a_compiled_wheel_and_a_package_that_has_only_source() {
    let world = Internet::new();
    world.write("skill/requirements.txt", "docopt==0.6.2\n");
    let code = "import docopt, yaml; print(docopt.__version__, yaml.load('[1]', yaml.CLoader))";
    install_and_run_offline(&world, &[("go.py", code, "0.6.2 [1]")]);
}

#[test]
fn conda_forge_stands_in_for_a_package_that_does_not_build_or_has_no_wheel_for_this_machine() {
    let world = World::new();
    let index = lend_installers(&world);
    world.write("six-1.17.0/setup.py", "exit('libwidget is absent')");
    let pack = ["-C", "..", "-czf", "../wheels/six-1.17.0.tar.gz", "six-1.17.0"];
    finish(&mut world.prepare("tar", &pack), b"").ok();
    world.write("wheels/pyyaml-6.0.3-py3-none-win_amd64.whl", "");
    let code = "import six, yaml; print(six.__version__, yaml.load('[1]', yaml.CLoader))";
    world.write("skill/go.py", code);
    let run = |flags: &[&str]| {
        let mut command = world.command(&[&["run", "../skill", "go.py"], flags].concat());
        finish(command.env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", &index), b"")
    };
    run(&["--yes"])
        .says("took six 1.17.0 from conda-forge, since six 1.17.0 did not build")
        .says("from conda-forge, since pyyaml 6.0.3 has no wheel for this machine");
    world.skillpen(&["gc"]).ok();
    assert_eq!(run(&[]).ok(), "1.17.0 [1]");
}

#[test]
fn conda_forge_does_not_stand_in_with_another_version_than_the_authors() {
    let world = World::new();
    world.write("wheels/six-99.0-py3-none-win_amd64.whl", "").write("skill/go.py", "import six");
    let mut command = world.command(&["run", "../skill", "go.py", "--yes", "--with", "six==99.0"]);
    command.env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", world.path("wheels"));
    finish(&mut command, b"")
        .says("installing six 1.")
        .refuses("ENVIRONMENT_NOT_READY", "six==99.0");
}

#[test]
fn a_package_that_has_a_wheel_is_not_built_because_its_dependency_has_none() {
    let world = World::new();
    lend_installers(&world);
    let ran = world.write("skill/go.py", "import telethon").run(&["go.py", "--yes"]);
    assert!(!ran.says("building pyaes").stderr.contains("building telethon"), "{ran:#?}");
    ran.ok();
}

#[test]
fn node_and_bun_get_packages_in_each_kind_of_module() {
    let world = Internet::new();
    lend_installers(&world);
    world.write("skill/package.json", r#"{"dependencies": {"ms": "2.1.3"}}"#);
    world.write("skill/lib/unit.ts", "export enum Unit { Second = '1s' }");
    let by_node = "import ms from 'ms'; const n: number = ms('1s'); console.log(n, typeof Bun)";
    let by_bun = "import ms from 'ms'; import {Unit} from './lib/unit';
                  console.log(ms(Unit.Second), await Bun.$`echo bun`.text())";
    install_and_run_offline(
        &world,
        &[
            ("deep/go.mjs", "import ms from 'ms'; console.log(ms('1s'))", "1000"),
            ("go.cjs", "console.log(require('ms')('1s'))", "1000"),
            ("node.ts", by_node, "1000 undefined"),
            ("enum.ts", "import {Unit} from './lib/unit'; console.log(Unit.Second)", "1s"),
            ("bun.ts", by_bun, "1000 bun"),
        ],
    );
}

#[test]
fn ruby_runs_with_its_standard_library() {
    let code = "require 'json'; puts [1].to_json";
    install_and_run_offline(&Internet::new(), &[("go.rb", code, "[1]")]);
}

#[test]
fn a_program_comes_from_conda_forge_by_the_table_or_by_name() {
    let world = Internet::new();
    install_and_run_offline(&world, &[("go.sh", "echo a | pigz | pigz -d", "a")]);
    let run = |package| World::run(&world, &["other.sh", "--yes", "--program", package]);
    world.write("skill/other.sh", "name=unpigz; echo b | gzip | $name");
    assert_eq!(run("unpigz=pigz").ok(), "b");
    run("no-such-tool=no-such-package")
        .refuses("ENVIRONMENT_NOT_READY", "no-such-package from conda-forge");
}

#[test]
fn powershell_runs_as_windows_saves_it() {
    let world = Internet::new();
    world.write("skill/lib/words.ps1", "function Get-Word { 'é' }");
    let code = "\u{feff}param($Path)\r\n. \"$PSScriptRoot\\lib\\words.ps1\"\r\nGet-Word\r\n";
    let by_shell = r#"pwsh "$SKILL_DIR/go.ps1""#;
    install_and_run_offline(&world, &[("go.ps1", code, "é"), ("go.sh", by_shell, "é")]);
}

#[test]
fn r_gets_its_packages_from_conda_forge() {
    let world = Internet::new();
    install_and_run_offline(&world, &[("go.R", "library(jsonlite)\r\ncat(toJSON(1))\r\n", "[1]")]);
    world.write("skill/other.R", "library(nowhere.to.be.had)");
    World::run(&world, &["other.R", "--yes"])
        .refuses("ENVIRONMENT_NOT_READY", "has no r-nowhere.to.be.had");
}

#[test]
fn deno_gets_its_npm_imports() {
    let world = Internet::new();
    lend_installers(&world);
    world.write("project/package.json", "{}");
    let code = "import ms from 'npm:ms@2.1.3'; console.log(ms('1s'), Deno.build.os)";
    let with_shebang = format!("#!/usr/bin/env -S deno run --allow-read\n{code}");
    install_and_run_offline(
        &world,
        &[("a.ts", code, "1000 linux"), ("b.ts", &with_shebang, "1000 linux")],
    );
}

#[test]
fn what_uvx_pipx_and_uv_run_would_fetch_is_installed_ahead() {
    let world = Internet::new();
    lend_installers(&world);
    let from_python = "import subprocess; subprocess.run(['uvx', '--from', 'pyflakes==3.2.0', 'pyflakes', '--version'])";
    world.write("project/pyproject.toml", "[project]\nname = 'mine'\nversion = '1'");
    let version = "--version | cut -d ' ' -f 1";
    install_and_run_offline(
        &world,
        &[
            ("a.sh", &format!("V=3.2.0; uvx pyflakes@$V {version}"), "3.2.0"),
            ("b.sh", &format!("pipx run --spec pyflakes==3.2.0 pyflakes {version}"), "3.2.0"),
            (
                "c.sh",
                "uv run --with 'six==1.16.0' python -c 'import six; print(six.__version__)'",
                "1.16.0",
            ),
        ],
    );
    world.write("skill/d.py", from_python);
    assert!(world.run(&["d.py"]).ok().starts_with("3.2.0"));
}

#[test]
fn a_program_comes_from_the_package_that_the_skill_says_to_install() {
    let world = Internet::new();
    lend_installers(&world);
    world.write("skill/README.md", "First run `uv tool install pycodestyle==2.12.1`.");
    install_and_run_offline(&world, &[("go.sh", "pycodestyle --version", "2.12.1")]);
}
