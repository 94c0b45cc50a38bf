use std::process::ExitCode;

use clap::Args;
use skillpen_catalogue::{CheckReport, RefusedSkill, SkillReport};
use skillpen_environments::describe as evidence;
use skillpen_policy::Error;
use skillpen_runner::ScriptReport;
use skillpen_skill::{Finding, Severity};

use super::grant::in_place::or_installed;
use super::source::SourceArguments;
use crate::context::Context;
use crate::terminal::Terminal;
use crate::wiring;

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    source: SourceArguments,
    /// Refuse every skill that departs from the Agent Skills spec, or whose packages have to be guessed
    #[arg(long)]
    strict: bool,
}

pub fn check(context: &Context, arguments: &Check) -> Result<ExitCode, Error> {
    let Check { source, strict } = arguments;
    let report = if source.is_read_in_place() {
        let service = context.service()?;
        wiring::block_on(async {
            let source = or_installed(&service, &source.source).await?;
            Ok(service.catalogue.check(&source, *strict).await)
        })?
    } else {
        context.as_operator(async |service, who| {
            let upload = source.upload(service.policy.limits().package.file_bytes)?;
            service.catalogue.check_upload(who, upload, *strict, &Terminal::default()).await
        })?
    };
    context.show(&report, describe(&report, &source.source.to_string_lossy()));
    Ok(if report.refused.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(report: &CheckReport, source: &str) -> Vec<String> {
    let place = |path: &str| if path == "." { source.to_owned() } else { path.to_owned() };
    let mut lines = Vec::new();
    for skill in &report.skills {
        lines.push(format!("{}  ({})", skill.name, place(&skill.path)));
        lines.extend(skill.findings.iter().flat_map(finding));
        lines.extend(skill.scripts.iter().flat_map(script));
        lines.extend(access(skill));
    }
    lines.extend(leftovers(&report.refused, &report.archives, source));
    let findings: usize = report.skills.iter().map(|skill| skill.findings.len()).sum();
    lines.push(String::new());
    let (loaded, refused) = (report.skills.len(), report.refused.len());
    lines.push(format!("{loaded} loaded, with {findings} finding(s); {refused} refused."));
    lines
}

fn access(SkillReport { asks, hosts, .. }: &SkillReport) -> Vec<String> {
    let workspace = asks.workspace.then(|| "the project as well as a network".to_owned());
    let asked: Vec<_> = asks.network.iter().chain(&asks.env).cloned().chain(workspace).collect();
    let lists = [("asks for", &asked), ("names", hosts)].into_iter().filter(|it| !it.1.is_empty());
    lists.map(|(verb, list)| format!("  {verb:<11} {}", list.join(", "))).collect()
}

/// What was in a source and was not taken.
pub(super) fn leftovers(
    refused: &[RefusedSkill],
    archives: &[String],
    source: &str,
) -> Vec<String> {
    let mut lines = Vec::new();
    for refused in refused {
        let place = if refused.path == "." { source } else { &refused.path };
        lines.push(format!("REFUSED {place}: {}", refused.message));
        lines.extend(refused.findings.iter().flat_map(finding));
        lines.push(format!("  {}", refused.hint));
    }
    for path in archives {
        lines.push(format!("not opened: {path}. Give it as the source to check it."));
    }
    lines
}

pub(super) fn script(script: &ScriptReport) -> Vec<String> {
    let evident = script.plan.iter().filter(|planned| planned.evidence.is_some());
    let planned = evident.map(|planned| format!("needs {planned}"));
    let lacks = script.unavailable.iter().map(|lack| match &*lack.name {
        ScriptReport::SOUND_SYNTAX => evidence(&lack.evidence),
        name => format!("needs {name}, which cannot be installed ({})", evidence(&lack.evidence)),
    });
    let names: Vec<_> = script.variables.iter().map(|need| need.name.as_str()).collect();
    let variables = (!names.is_empty()).then(|| format!("reads {}", names.join(", ")));
    let details =
        lacks.chain(planned).chain(variables).map(|line| format!("  {:<11}   {line}", ""));
    [format!("  {:<11} {}  ({})", script.readiness.to_string(), script.path, script.runtime)]
        .into_iter()
        .chain(details)
        .collect()
}

pub(super) fn finding(finding: &Finding) -> [String; 2] {
    let severity = match finding.severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Note => "note",
    };
    let line = finding.line.map(|line| format!(":{line}")).unwrap_or_default();
    [
        format!("  {severity:<11} {}{line}  {} [{}]", finding.file, finding.message, finding.rule),
        format!("  {:<11} {}", "", finding.fix),
    ]
}
