use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use skillpen_catalogue::{PrepareReport, PrepareRequest, Prepared};
use skillpen_policy::Error;
use skillpen_protect::{Host, Ticket};
use skillpen_service::Service;

use super::flags::{Approval, Extras};
use super::grant::in_place::or_installed;
use crate::context::Context;
use crate::output::{self, REFUSED};
use crate::terminal::Terminal;
use crate::wiring;

#[derive(Args)]
pub struct Prepare {
    /// A skill's folder, a zip of it, a stored NAME[@REVISION], or the name of an agent's skill
    #[arg(required_unless_present = "ticket")]
    skill: Option<PathBuf>,
    /// Prepare for the command that a hook was refused, by the name that the refusal gave
    #[arg(long, value_name = "NAME", conflicts_with = "skill")]
    ticket: Option<String>,
    /// Only these scripts [default: all but tests]
    #[arg(value_name = "SCRIPT")]
    scripts: Vec<String>,
    #[command(flatten)]
    extras: Extras,
    #[command(flatten)]
    approval: Approval,
    /// The kind of sandbox that installers run in [default: auto]
    #[arg(long, value_name = "NAME")]
    driver: Option<String>,
}

pub fn prepare(context: &Context, arguments: &Prepare) -> Result<ExitCode, Error> {
    let service = context.service()?;
    if let Some(name) = &arguments.ticket {
        return for_ticket(&service, name, arguments, context);
    }
    let request = PrepareRequest {
        skill: arguments.skill.clone().unwrap_or_default(),
        scripts: arguments.scripts.clone(),
        grant: arguments.extras.grant(),
        consent: arguments.approval.consent(),
        driver: arguments.driver.clone(),
    };
    wiring::block_on(wiring::then_leave(&service, carry_out(&service, request, context)))
}

fn for_ticket(
    service: &Service,
    name: &str,
    arguments: &Prepare,
    context: &Context,
) -> Result<ExitCode, Error> {
    let ticket = Ticket::open(&service.policy.settings.home, name)?;
    let mut request = ticket.request(service, &Host::current()?, "/".as_ref(), &[])?;
    (request.consent, request.grant) =
        (arguments.approval.consent(), request.grant.with(arguments.extras.grant()));
    let installed = wiring::block_on(service.runs.install_for(&request, &Terminal::default()))?;
    let (path, notices) = (request.script.unwrap_or("the command".into()), installed.notices);
    let scripts = vec![Prepared { path, installed: installed.added, notices, error: None }];
    Ok(show(&PrepareReport { scripts }, context))
}

async fn carry_out(
    service: &Service,
    mut request: PrepareRequest,
    context: &Context,
) -> Result<ExitCode, Error> {
    let (terminal, who) = (Terminal::default(), wiring::operator());
    request.skill = or_installed(service, &request.skill).await?;
    let driver = request.driver.clone();
    let mut report = tokio::select! {
        report = service.catalogue.prepare(&who, request, &terminal) => report?,
        () = terminal.interrupted() => return Ok(terminal.status_after_signal().unwrap_or(REFUSED).into()),
    };
    for error in report.scripts.iter_mut().filter_map(|script| script.error.as_mut()) {
        context.repeat_in_hint(error, driver.as_deref());
    }
    Ok(show(&report, context))
}

fn show(report: &PrepareReport, context: &Context) -> ExitCode {
    if context.json {
        output::json(report)
    } else {
        describe(report)
    }
    let is_ready = report.scripts.iter().all(|script| script.error.is_none());
    if is_ready { ExitCode::SUCCESS } else { REFUSED.into() }
}

fn describe(report: &PrepareReport) {
    if report.scripts.is_empty() {
        output::say("this skill has no scripts, so there is nothing to prepare");
    }
    for script in &report.scripts {
        let state = if script.error.is_none() { "ready" } else { "not ready" };
        output::lines([format!("{state:<9}  {}", script.path)]);
        script.notices.iter().for_each(|notice| output::say(notice));
        script.error.iter().for_each(output::explain);
    }
}
