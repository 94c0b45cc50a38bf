//! `changes`, `undo` and `apply`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use skillpen_policy::Error;
use skillpen_project::Action;
use skillpen_runner::{FileChange, FileKind, FileReport, FileState};
use skillpen_runs::{Review, RunChanges};
use skillpen_service::Service;

use crate::cli::Common;
use crate::wiring::{self, Early};
use crate::{output, terminal};

/// Of each kind of change, in a summary.
const MOST_NAMED: usize = 4;
const MOST_PLANNED: usize = 40;

#[derive(Args)]
pub struct Changes {
    /// The run's name or id [default: the last that changed something in this project]
    run: Option<String>,
    /// Show how each file differs
    #[arg(long)]
    diff: bool,
}

#[derive(Args)]
pub struct Undo {
    /// The run's name or id [default: the last in this project that can be undone]
    run: Option<String>,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

#[derive(Args)]
pub struct Apply {
    /// The run [default: the last in this project with held changes], and then the paths [default: all]
    #[arg(value_name = "[RUN] PATH")]
    words: Vec<PathBuf>,
    /// Throw the held changes away instead
    #[arg(long)]
    discard: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

pub fn changes(
    common: &Common,
    Changes { run, diff }: &Changes,
    early: Early,
) -> Result<ExitCode, Error> {
    let review = Review { current_folder: current_folder()?, run: run.clone(), paths: Vec::new() };
    let Some(report) = wiring::service(common, early)?.runs.projects.changes(&review, *diff)?
    else {
        let none = serde_json::json!({ "run": null, "files": [] });
        return Ok(output::show(common.json, &none, || {
            ["No run has changed anything in this project.".to_owned()]
        }));
    };
    let title = format!("Run {} at {:.0}: {}", report.run, report.time, report.command);
    let others = (!report.also_held.is_empty())
        .then(|| format!("Other runs here have held changes too: {}", report.also_held.join(", ")));
    output::show(common.json, &report, || {
        [title].into_iter().chain(report.files.iter().map(line)).chain(others)
    });
    report.diff.iter().filter(|_| !common.json).for_each(|diff| output::stream(diff));
    Ok(ExitCode::SUCCESS)
}

pub fn undo(common: &Common, Undo { run, yes }: &Undo, early: Early) -> Result<ExitCode, Error> {
    let review = Review { current_folder: current_folder()?, run: run.clone(), paths: Vec::new() };
    carry_out(common, &*wiring::service(common, early)?, review, Action::Undo, *yes)
}

pub fn apply(
    common: &Common,
    Apply { words, discard, yes }: &Apply,
    early: Early,
) -> Result<ExitCode, Error> {
    let service = wiring::service(common, early)?;
    let run = words
        .first()
        .and_then(|word| word.to_str())
        .filter(|word| service.runs.projects.has_run(word));
    let paths = words[usize::from(run.is_some())..].to_vec();
    let review = Review { current_folder: current_folder()?, run: run.map(str::to_owned), paths };
    carry_out(
        common,
        &service,
        review,
        if *discard { Action::Discard } else { Action::Apply },
        *yes,
    )
}

fn carry_out(
    common: &Common,
    service: &Service,
    review: Review,
    action: Action,
    yes: bool,
) -> Result<ExitCode, Error> {
    let (verb, done) = match action {
        Action::Undo => ("Take back", "Took back"),
        Action::Apply => ("Apply", "Applied"),
        Action::Discard => ("Discard", "Discarded"),
    };
    let plan = service.runs.projects.plan_review(&review, action)?;
    if !yes && !plan.files.is_empty() {
        output::say(&format!("{verb} these changes of the run {} ({}):", plan.run, plan.command));
        plan.files.iter().take(MOST_PLANNED).for_each(|file| output::say(&line(file)));
        if plan.files.len() > MOST_PLANNED {
            output::say(&format!(
                "  and {} more. See: skillpen changes {}",
                plan.files.len() - MOST_PLANNED,
                plan.run
            ));
        }
        terminal::require_consent("Go ahead?")?;
    }
    let review = Review { run: Some(plan.execution_id), ..review };
    let report = service.runs.projects.carry_out(&wiring::operator(), &review, action)?;
    output::show(common.json, &report, || outcome(&report, done, action));
    Ok(if report.skipped.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn outcome(report: &RunChanges, done: &str, action: Action) -> Vec<String> {
    let first = match summary(report.files.iter()) {
        Some(summary) => format!("{done} what the run {} did: it {summary}.", report.run),
        None => "Nothing was changed.".to_owned(),
    };
    let skipped = report
        .skipped
        .iter()
        .map(|it| format!("{} was left as it is, because {}.", it.path, it.reason));
    let advice = (action == Action::Apply && !report.skipped.is_empty()).then(|| {
        format!(
            "To apply such a change all the same, name its path: skillpen apply {} PATH",
            report.run
        )
    });
    [first].into_iter().chain(skipped).chain(advice).collect()
}

fn line(file: &FileReport) -> String {
    let state = match (file.state, &file.reason) {
        (FileState::Undone, _) => " (undone)".to_owned(),
        (_, Some(reason)) => format!(" (held, because {reason})"),
        _ => String::new(),
    };
    format!("  {:<8} {}{state}", file.change.to_string(), name(file))
}

fn name(file: &FileReport) -> String {
    let path = if file.host_path.is_empty() { &file.path } else { &file.host_path };
    format!("{path}{}", if file.kind == FileKind::Folder { "/" } else { "" })
}

/// Such as "created a, b and 9 more; deleted c".
pub(super) fn summary<'a>(files: impl Iterator<Item = &'a FileReport> + Clone) -> Option<String> {
    let parts = [FileChange::Created, FileChange::Modified, FileChange::Deleted]
        .into_iter()
        .filter_map(|change| {
            let mut files =
                files.clone().filter(|file| file.change == change && file.kind != FileKind::Git);
            let names: Vec<_> = files.by_ref().take(MOST_NAMED).map(name).collect();
            let more = Some(files.count())
                .filter(|more| *more > 0)
                .map(|more| format!(" and {more} more"));
            (!names.is_empty())
                .then(|| format!("{change} {}{}", names.join(", "), more.unwrap_or_default()))
        });
    let git = files
        .clone()
        .any(|file| file.kind == FileKind::Git)
        .then(|| "changed git's history or index".to_owned());
    Some(parts.chain(git).collect::<Vec<_>>().join("; ")).filter(|summary| !summary.is_empty())
}

pub(super) fn current_folder() -> Result<PathBuf, Error> {
    std::env::current_dir().map_err(|error| {
        Error::invalid(
            format!("the current folder cannot be used: {error}"),
            "Change to one that exists.",
        )
    })
}
