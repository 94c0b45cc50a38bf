//! `ps` and `stop`.

use std::process::ExitCode;

use clap::Args;
use serde_json::json;
use skillpen_policy::Error;
use skillpen_runs::{BackgroundRun, Review};

use super::changes::summary;
use crate::cli::Common;
use crate::output;
use crate::wiring::{self, Early};

#[derive(Args)]
pub struct Stop {
    /// A name from `skillpen ps`
    run: String,
}

pub fn ps(common: &Common, early: Early) -> Result<ExitCode, Error> {
    let runs = wiring::service(common, early)?.runs.background_runs();
    let row = |run: &BackgroundRun| {
        let ports: Vec<_> =
            run.ports.iter().map(|port| format!("127.0.0.1:{}", port.host)).collect();
        [
            run.run.clone(),
            format!("{:.0}", run.started_at),
            ports.join(","),
            run.folder.clone(),
            run.command.clone(),
        ]
    };
    Ok(output::show(common.json, &json!({ "runs": runs }), || {
        let notices = runs
            .iter()
            .flat_map(|run| run.notices.iter().map(|notice| format!("{}: {notice}", run.run)));
        let table =
            output::table(["RUN", "STARTED", "PORTS", "FOLDER", "COMMAND"], runs.iter().map(row));
        table.into_iter().chain(notices)
    }))
}

pub fn stop(common: &Common, Stop { run }: &Stop, early: Early) -> Result<ExitCode, Error> {
    let service = wiring::service(common, early)?;
    let stopped = wiring::block_on(service.runs.stop_background_run(run))?;
    let review = Review {
        current_folder: stopped.folder.clone().into(),
        run: Some(stopped.execution_id.clone()),
        paths: Vec::new(),
    };
    // A run that changed nothing has no record.
    let files = service
        .runs
        .projects
        .changes(&review, false)
        .ok()
        .flatten()
        .map(|changes| changes.files)
        .unwrap_or_default();
    let (held, applied): (Vec<_>, Vec<_>) = files.iter().partition(|file| file.reason.is_some());
    let name = &stopped.run;
    let lines = [
        Some(format!("Stopped {name}.")),
        summary(applied.into_iter()).map(|summary| format!("It {summary}.")),
        summary(held.into_iter()).map(|summary| {
            format!("These changes are held: it {summary}. See: skillpen changes {name}")
        }),
    ];
    let document = json!({ "run": name, "execution_id": stopped.execution_id, "files": files });
    Ok(output::show(common.json, &document, || lines.into_iter().flatten()))
}
