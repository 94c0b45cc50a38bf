//! `test`: a skill's tests, as one command line in a sandbox.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use skillpen_policy::{Error, quoted};
use skillpen_runner::is_test;
use skillpen_runs::{HostFiles, RunRequest, SkillChoice, WorkspaceChoice};
use skillpen_skill::{Package, Runtime, Script};

use super::super::changes::current_folder;
use super::super::flags::{Approval, GrantFlags};
use super::super::grant::in_place::or_installed;
use super::super::stdio;
use crate::context::Context;
use crate::wiring;

/// Tests may write beside themselves, so they run in a copy of the skill and its shared files.
const IN_A_COPY: &str = r#"cp -R /skills "$HOME" && chmod -R u+w "$HOME/skills" || exit
export SKILL_DIR=$HOME$SKILL_DIR CLAUDE_SKILL_DIR=$HOME$SKILL_DIR PYTHONPATH=$HOME${PYTHONPATH//:/:$HOME}
cd "$SKILL_DIR" || exit
status=0
"#;

#[derive(Args)]
#[command(
    after_help = "The exit status is 0 if all tests pass, 1 if one fails, and 125 when skillpen refuses or fails."
)]
pub struct Test {
    /// A skill's folder, a zip of it, a stored NAME[@REVISION], or the name of an agent's skill
    skill: PathBuf,
    /// Further arguments for the test runner
    #[arg(last = true, value_name = "ARG")]
    args: Vec<String>,
    #[command(flatten)]
    grant: GrantFlags,
    #[command(flatten)]
    approval: Approval,
    /// The kind of sandbox [default: auto]
    #[arg(long, value_name = "NAME")]
    driver: Option<String>,
}

pub fn test(context: &Context, arguments: &Test) -> Result<ExitCode, Error> {
    let (service, operator) = (context.service()?, wiring::operator());
    let (skill, _) = wiring::block_on(async {
        let source = or_installed(&service, &arguments.skill).await?;
        service.catalogue.locate(&operator, &source, "").await
    })?;
    let (package, mut grant) = (skill.package(), arguments.grant.grant()?);
    let line = command_line(package, &arguments.args).ok_or_else(|| {
        let hint = "Name them as in tests/test_main.py, tests/main.test.js or tests/test_main.sh.";
        Error::invalid(format!("`{}` has no tests", package.id), hint)
    })?;
    let is_given = grant.packages.iter().any(|it| it.starts_with("pytest"));
    if line.contains(PYTEST) && !is_given && !declares_pytest(package) {
        grant.packages.push("python:pytest".into());
    }
    let request = RunRequest {
        skill: SkillChoice::Resolved(skill.into()),
        script: None,
        args: vec![line.into()],
        grant,
        consent: arguments.approval.consent(),
        files: HostFiles {
            current_folder: current_folder()?,
            workspace: WorkspaceChoice::None,
            is_for_tests: true,
            ..HostFiles::default()
        },
        session: None,
        background: false,
        driver: arguments.driver.clone(),
        stdio: stdio::describe(context.json),
    };
    super::Prepared::new(context, request)
        .carry_out_here(&service, context, None)
        .map(ExitCode::from)
}

const PYTEST: &str = "python3 -m pytest";

fn command_line(package: &Package, arguments: &[String]) -> Option<String> {
    let mut commands = BTreeMap::<String, Vec<String>>::new();
    for script in
        package.scripts().filter(|script| is_test(script.path) && is_named_as_test(script))
    {
        let path = quoted(&format!("./{}", script.path));
        let runner = match script.runtime {
            Runtime::Python => PYTEST,
            Runtime::Node if script.is_typescript() => "node --experimental-strip-types --test",
            Runtime::Node => "node --test",
            Runtime::Bun => "bun test",
            Runtime::Deno => "deno test --allow-all",
            // It has no runner, so each file is a test.
            other => {
                commands.insert(format!("{other} {path}"), Vec::new());
                continue;
            }
        };
        let own = || arguments.iter().map(|word| quoted(word)).collect();
        commands.entry(runner.to_owned()).or_insert_with(own).push(path);
    }
    let lines = commands
        .iter()
        .map(|(runner, words)| format!("{runner} {} || status=1\n", words.join(" ")));
    (!commands.is_empty()).then(|| format!("{IN_A_COPY}{}exit $status", lines.collect::<String>()))
}

/// A folder of tests also holds their helpers and samples.
fn is_named_as_test(script: &Script<'_>) -> bool {
    let mut words = script.path.name().split(['.', '_', '-']);
    words.any(|word| ["test", "tests", "spec"].iter().any(|it| word.eq_ignore_ascii_case(it)))
}

fn declares_pytest(package: &Package) -> bool {
    let is_list = |name: &str| name == "pyproject.toml" || name.starts_with("requirements");
    let mut lists = package.files.iter().filter(|(path, _)| is_list(path.name()));
    lists.any(|(_, file)| {
        file.text().lines().any(|line| line.trim_start_matches([' ', '"']).starts_with("pytest"))
    })
}
