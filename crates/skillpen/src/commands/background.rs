//! `ps`, `logs` and `stop`.

use std::process::ExitCode;

use clap::Args;
use serde_json::json;
use skillpen_policy::Error;
use skillpen_runner::FileReport;
use skillpen_runs::{BackgroundRun, Review};
use tokio::io::AsyncWriteExt;

use super::stdio;
use crate::context::Context;
use crate::output;
use crate::wiring;

#[derive(Args)]
pub struct Stop {
    /// A name from `skillpen ps`
    run: String,
}

#[derive(Args)]
pub struct Logs {
    /// A name from `skillpen ps` [default: the run that has written last]
    run: Option<String>,
}

pub fn ps(context: &Context) -> Result<ExitCode, Error> {
    let runs = context.service()?.runs.background_runs();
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
    let notices = runs
        .iter()
        .flat_map(|run| run.notices.iter().map(|notice| format!("{}: {notice}", run.run)));
    let table =
        output::table(["RUN", "STARTED", "PORTS", "FOLDER", "COMMAND"], runs.iter().map(row));
    Ok(context.show(&json!({ "runs": runs }), table.into_iter().chain(notices)))
}

pub fn logs(context: &Context, Logs { run }: &Logs) -> Result<ExitCode, Error> {
    let log = context.service()?.runs.background_log(run.as_deref())?;
    if context.json {
        output::json(&log);
        return Ok(ExitCode::SUCCESS);
    }
    let mut stdout = stdio::writer(std::io::stdout()).map_err(Error::internal)?;
    // The reader may stop early, as `head` does.
    let _ = wiring::block_on(async {
        Ok(stdout.write_all(log.output.as_bytes()).await.and(stdout.shutdown().await))
    })?;
    Ok(ExitCode::SUCCESS)
}

pub fn stop(context: &Context, Stop { run }: &Stop) -> Result<ExitCode, Error> {
    let service = context.service()?;
    let stopped = wiring::block_on(service.runs.stop_background_run(run))?;
    let review = Review {
        current_folder: stopped.folder.clone().into(),
        run: Some(stopped.execution_id.clone()),
        paths: Vec::new(),
    };
    // A run that changed nothing has no record.
    let changes = service.runs.projects.changes(&review, false).ok().flatten();
    let files = changes.map(|changes| changes.files).unwrap_or_default();
    let (held, applied): (Vec<_>, Vec<_>) = files.iter().partition(|file| file.reason.is_some());
    let name = &stopped.run;
    let lines = [
        Some(format!("Stopped {name}.")),
        FileReport::summary(applied.into_iter()).map(|summary| format!("It {summary}.")),
        FileReport::summary(held.into_iter()).map(|summary| {
            format!("These changes are held: it {summary}. See: skillpen changes {name}")
        }),
    ];
    let document = json!({ "run": name, "execution_id": stopped.execution_id, "files": files });
    Ok(context.show(&document, lines.into_iter().flatten()))
}
