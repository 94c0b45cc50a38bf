//! `changes`, `undo` and `apply`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use skillpen_policy::Error;
use skillpen_project::Action;
use skillpen_runner::{FileReport, FileState};
use skillpen_runs::{Review, RunChanges};
use skillpen_service::Service;

use crate::context::Context;
use crate::wiring;
use crate::{output, terminal};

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

pub fn changes(context: &Context, Changes { run, diff }: &Changes) -> Result<ExitCode, Error> {
    let review = Review { current_folder: current_folder()?, run: run.clone(), paths: Vec::new() };
    let Some(report) = context.service()?.runs.projects.changes(&review, *diff)? else {
        let none = serde_json::json!({ "run": null, "files": [] });
        return Ok(context.show(&none, ["No run has changed anything in this project.".to_owned()]));
    };
    let title = format!("Run {} at {:.0}: {}", report.run, report.time, report.command);
    let others = (!report.also_held.is_empty())
        .then(|| format!("Other runs here have held changes too: {}", report.also_held.join(", ")));
    context.show(&report, [title].into_iter().chain(report.files.iter().map(line)).chain(others));
    report.diff.iter().filter(|_| !context.json).for_each(|diff| output::stream(diff));
    Ok(ExitCode::SUCCESS)
}

pub fn undo(context: &Context, Undo { run, yes }: &Undo) -> Result<ExitCode, Error> {
    let review = Review { current_folder: current_folder()?, run: run.clone(), paths: Vec::new() };
    carry_out(context, &*context.service()?, review, Action::Undo, *yes)
}

pub fn apply(context: &Context, Apply { words, discard, yes }: &Apply) -> Result<ExitCode, Error> {
    let service = context.service()?;
    let first = words.first().and_then(|word| word.to_str());
    let run = first.filter(|word| service.runs.projects.has_run(word));
    let paths = words[usize::from(run.is_some())..].to_vec();
    let review = Review { current_folder: current_folder()?, run: run.map(str::to_owned), paths };
    let action = if *discard { Action::Discard } else { Action::Apply };
    carry_out(context, &service, review, action, *yes)
}

fn carry_out(
    context: &Context,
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
            let more = plan.files.len() - MOST_PLANNED;
            output::say(&format!("  and {more} more. See: skillpen changes {}", plan.run));
        }
        terminal::require_consent("Go ahead?")?;
    }
    let review = Review { run: Some(plan.execution_id), ..review };
    let report = service.runs.projects.carry_out(&wiring::operator(), &review, action)?;
    context.show(&report, outcome(&report, done, action));
    Ok(if report.skipped.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn outcome(report: &RunChanges, done: &str, action: Action) -> Vec<String> {
    let run = &report.run;
    let mut lines = vec![match FileReport::summary(report.files.iter()) {
        Some(summary) => format!("{done} what the run {run} did: it {summary}."),
        None => "Nothing was changed.".to_owned(),
    }];
    for file in &report.skipped {
        lines.push(format!("{} was left as it is, because {}.", file.path, file.reason));
    }
    if action == Action::Apply && !report.skipped.is_empty() {
        lines.push(format!(
            "To apply such a change all the same, name its path: skillpen apply {run} PATH"
        ));
    }
    lines
}

fn line(file: &FileReport) -> String {
    let state = match (file.state, &file.reason) {
        (FileState::Undone, _) => " (undone)".to_owned(),
        (_, Some(reason)) => format!(" (held, because {reason})"),
        _ => String::new(),
    };
    format!("  {:<8} {}{state}", file.change.to_string(), file.name())
}

pub(super) fn current_folder() -> Result<PathBuf, Error> {
    std::env::current_dir().map_err(|error| {
        Error::invalid(
            format!("the current folder cannot be used: {error}"),
            "Change to one that exists.",
        )
    })
}
