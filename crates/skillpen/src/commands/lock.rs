use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use skillpen_catalogue::{LockPlan, LockReport};
use skillpen_policy::Error;
use skillpen_runner::Consent;
use skillpen_service::Service;

use super::grant::in_place::or_installed;
use crate::context::Context;
use crate::output::{self, REFUSED};
use crate::terminal::{self, Terminal};
use crate::wiring;

#[derive(Args)]
pub struct Lock {
    /// A skill's folder, or the name of an agent's skill
    skill: PathBuf,
    /// Write the locks, and install what they need, without asking
    #[arg(long, short)]
    yes: bool,
    /// The kind of sandbox that installers run in [default: auto]
    #[arg(long, value_name = "NAME")]
    driver: Option<String>,
}

pub fn lock(context: &Context, arguments: &Lock) -> Result<ExitCode, Error> {
    let service = context.service()?;
    wiring::block_on(wiring::then_leave(&service, carry_out(&service, arguments, context)))
}

async fn carry_out(
    service: &Service,
    arguments: &Lock,
    context: &Context,
) -> Result<ExitCode, Error> {
    let (terminal, who) = (Terminal::default(), wiring::operator());
    let source = or_installed(service, &arguments.skill).await?;
    let plan = service.catalogue.plan_locks(&who, &source).await?;
    show_plan(&plan);
    if !arguments.yes && !plan.locks.is_empty() {
        terminal::consent("Lock them?").await?;
    }
    let consent = if arguments.yes { Consent::Given } else { Consent::Ask };
    let terms = (&consent, arguments.driver.as_deref());
    let report = tokio::select! {
        report = service.catalogue.lock(&who, &plan, terms, &terminal) => report?,
        () = terminal.interrupted() => return Ok(terminal.status_after_signal().unwrap_or(REFUSED).into()),
    };
    if context.json {
        output::json(&report)
    } else {
        describe(&report)
    }
    let is_locked = report.locks.iter().all(|lock| lock.error.is_none());
    Ok(if is_locked { ExitCode::SUCCESS } else { REFUSED.into() })
}

fn show_plan(plan: &LockPlan) {
    if plan.locks.is_empty() {
        output::say("no script of this skill needs a package, so there is nothing to lock");
    }
    for (lock, packages) in &plan.locks {
        output::say(&format!("{} will pin:", plan.folder.join(lock.path()).display()));
        packages.iter().for_each(|planned| output::say(&format!("  {planned}")));
        if let Some(manifest) = lock.manifest() {
            output::say(&format!("  {manifest} gains any of these that it does not list"));
        }
    }
}

fn describe(report: &LockReport) {
    for lock in &report.locks {
        let others = lock.written.iter().filter(|path| **path != lock.path);
        output::lines(others.map(|path| format!("written      {path}")));
        let state = match lock.error {
            Some(_) => "not written",
            None if lock.written.contains(&lock.path) => "written",
            None => "unchanged",
        };
        let packages = lock.packages.iter().map(|package| format!("{:15}{package}", ""));
        output::lines([format!("{state:<11}  {}", lock.path)].into_iter().chain(packages));
        lock.notices.iter().for_each(|notice| output::say(notice));
        lock.error.iter().for_each(output::explain);
    }
}
