use std::process::ExitCode;

use skillpen_service::{CheckReport, Error, Readiness};
use skillpen_skill::{Finding, Severity};

use crate::cli::{Check, Common};
use crate::output;
use crate::wiring::{self, Early};

pub fn check(common: &Common, arguments: &Check, early: Early) -> Result<ExitCode, Error> {
    let report = wiring::service(common, early)?.check(&arguments.source, arguments.strict);
    if common.json {
        output::json(&report);
    } else {
        output::lines(describe(&report, &arguments.source.to_string_lossy()));
    }
    Ok(if report.refused.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(report: &CheckReport, source: &str) -> Vec<String> {
    let place = |path: &str| if path == "." { source.to_owned() } else { path.to_owned() };
    let mut lines = Vec::new();
    for skill in &report.skills {
        lines.push(format!("{}  ({})", skill.name, place(&skill.path)));
        lines.extend(skill.findings.iter().flat_map(finding));
        lines.extend(skill.scripts.iter().map(|script| {
            let readiness = match script.readiness {
                Readiness::Ready => "ready",
                Readiness::Unsupported => "unsupported",
            };
            let missing = if script.missing.is_empty() {
                String::new()
            } else {
                format!(", missing {}", script.missing.join(", "))
            };
            format!("  {readiness:<11} {}  ({}{missing})", script.path, script.runtime)
        }));
    }
    for refused in &report.refused {
        lines.push(format!("REFUSED {}: {}", place(&refused.path), refused.message));
        lines.extend(refused.findings.iter().flat_map(finding));
        lines.push(format!("  {}", refused.hint));
    }
    lines.extend(
        report
            .archives
            .iter()
            .map(|path| format!("not opened: {path}. Give it as the source to check it.")),
    );
    let findings: usize = report.skills.iter().map(|skill| skill.findings.len()).sum();
    lines.push(String::new());
    lines.push(format!(
        "{} loaded, with {findings} finding(s); {} refused.",
        report.skills.len(),
        report.refused.len()
    ));
    lines
}

fn finding(finding: &Finding) -> [String; 2] {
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
