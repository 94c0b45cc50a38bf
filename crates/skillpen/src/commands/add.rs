use std::process::ExitCode;
use std::sync::Arc;

use clap::Args;
use skillpen_catalogue::{
    AddOptions, AddReport, AddedSkill, PrepareRequest, RefusedSkill, SkillQuery,
};
use skillpen_policy::{Error, ErrorKind, Grant, Principal};
use skillpen_runner::{Consent, Readiness};
use skillpen_service::Service;
use skillpen_skill::Finding;

use super::check;
use super::skills::{all_pages, short};
use super::source::SourceArguments;
use crate::commands::flags::Approval;
use crate::context::Context;
use crate::output;
use crate::terminal::{self, Terminal};

#[derive(Args)]
pub struct Add {
    #[command(flatten)]
    source: SourceArguments,
    /// global, personal or team:NAME [default: global]
    #[arg(long)]
    scope: Option<String>,
    #[command(flatten)]
    flags: PublishFlags,
}

#[derive(Args)]
pub struct Update {
    /// The skills' names [default: every skill that has a source]
    skills: Vec<String>,
    #[command(flatten)]
    flags: PublishFlags,
}

#[derive(Args)]
struct PublishFlags {
    /// Store the revision, and leave the published one as it is
    #[arg(long)]
    no_publish: bool,
    #[command(flatten)]
    approval: Approval,
}

pub fn add(context: &Context, arguments: &Add) -> Result<ExitCode, Error> {
    context.as_operator(async |service, who| {
        let upload = arguments.source.upload(service.policy.limits().package.file_bytes)?;
        let options = AddOptions {
            scope: arguments.scope.clone(),
            unpublished: arguments.flags.no_publish,
            scanned: None,
        };
        let report = service.catalogue.add(who, upload, options, &Terminal::default()).await?;
        Ok(conclude(service, who, &report, &arguments.flags, context).await)
    })
}

pub fn update(context: &Context, arguments: &Update) -> Result<ExitCode, Error> {
    context.as_operator(async |service, who| {
        let names = if arguments.skills.is_empty() {
            let skills = all_pages(service, who, SkillQuery::default()).await?;
            skills.into_iter().filter(|skill| skill.has_source).map(|skill| skill.name).collect()
        } else {
            arguments.skills.clone()
        };
        let mut whole = AddReport { skills: Vec::new(), refused: Vec::new(), archives: Vec::new() };
        let publishes = !arguments.flags.no_publish;
        for name in &names {
            match service.catalogue.update(who, name, publishes, &Terminal::default()).await {
                Ok(report) => {
                    whole.skills.extend(report.skills);
                    let named = |refused| RefusedSkill { path: name.clone(), ..refused };
                    whole.refused.extend(report.refused.into_iter().map(named));
                }
                Err(error) if arguments.skills.len() == 1 || error.kind == ErrorKind::Internal => {
                    return Err(error);
                }
                Err(error) => whole.refused.push(RefusedSkill::because(name.clone(), error)),
            }
        }
        Ok(conclude(service, who, &whole, &arguments.flags, context).await)
    })
}

async fn conclude(
    service: &Arc<Service>,
    who: &Principal,
    report: &AddReport,
    flags: &PublishFlags,
    context: &Context,
) -> ExitCode {
    let leftovers = check::leftovers(&report.refused, &report.archives, ".");
    context.show(report, report.skills.iter().flat_map(describe).chain(leftovers));
    let terminal = Terminal::default();
    let is_prepared = tokio::select! {
        is_prepared = offer_to_prepare(service, who, report, flags.approval.consent(), &terminal) => is_prepared,
        () = terminal.interrupted() => false,
    };
    match terminal.status_after_signal() {
        Some(status) => status.into(),
        None if report.refused.is_empty() && is_prepared => ExitCode::SUCCESS,
        None => ExitCode::FAILURE,
    }
}

/// `false` if an install that was approved beforehand failed.
async fn offer_to_prepare(
    service: &Service,
    who: &Principal,
    report: &AddReport,
    consent: Consent,
    terminal: &Terminal,
) -> bool {
    let needs_install = |skill: &&AddedSkill| {
        skill.report.scripts.iter().any(|script| script.readiness == Readiness::Installable)
    };
    let unready: Vec<_> = report.skills.iter().filter(needs_install).collect();
    let Some(first) = unready.first() else { return true };
    let (count, name) = (unready.len(), &first.stored_as);
    let question = format!("Prepare {count} skill(s) now? You will see each plan first.");
    if consent == Consent::Ask && !terminal::confirm(&question).await {
        output::say(&format!(
            "{count} skill(s) need an install before they run, as with: skillpen prepare {name}"
        ));
        return true;
    }
    let mut errors = Vec::new();
    for skill in unready {
        let skill = format!("{}@{}", skill.stored_as, short(&skill.revision_id)).into();
        let request = PrepareRequest {
            skill,
            scripts: Vec::new(),
            grant: Grant::default(),
            consent: consent.clone(),
            driver: None,
        };
        match service.catalogue.prepare(who, request, terminal).await {
            Ok(prepared) => {
                errors.extend(prepared.scripts.into_iter().filter_map(|script| script.error))
            }
            Err(error) => errors.push(error),
        }
    }
    // A plan in an error is one that the user has just declined.
    errors.iter().filter(|error| error.plan.is_empty()).for_each(output::explain);
    errors.is_empty() || consent == Consent::Ask
}

fn describe(skill: &AddedSkill) -> Vec<String> {
    let verb = match &skill.previous_revision_id {
        None => "added",
        Some(previous) if *previous == skill.revision_id => "unchanged",
        Some(_) => "updated",
    };
    let mark = if skill.published { "" } else { "  unpublished" };
    let mut lines =
        vec![format!("{verb} {}  {}{mark}", skill.stored_as, short(&skill.revision_id))];
    if verb != "unchanged" {
        for file in &skill.changes {
            lines.push(format!("  {:<11} {}", file.change.to_string(), file.path));
        }
        lines.extend(skill.report.findings.iter().flat_map(check::finding));
        lines.extend(skill.report.scripts.iter().flat_map(check::script));
    } else {
        // These are news about the source, even if the files are the same.
        let is_of_source = |finding: &&Finding| {
            matches!(
                finding.rule,
                "not-fetched" | "lock-differs" | "secret-file" | "executable-differs"
            )
        };
        lines.extend(skill.report.findings.iter().filter(is_of_source).flat_map(check::finding));
    }
    lines
}
