//! `grant` and `trust`.

mod asked;
pub mod in_place;

use std::process::ExitCode;

use clap::Args;
use skillpen_catalogue::GrantReport;
use skillpen_policy::{Error, Grant, Principal, Variable};
use skillpen_service::Service;
use skillpen_skill::format_size;

use crate::commands::flags::GrantFlags;
use crate::context::Context;

#[derive(Args)]
#[command(
    after_help = "Each flag changes its own part of the grant. Without any, the grant is shown."
)]
pub struct Arguments {
    /// A stored skill's name, the name of a skill that an agent has, or a skill's folder
    skill: String,
    #[command(flatten)]
    flags: GrantFlags,
    /// Show the skill your project even though it has a network
    #[arg(long)]
    workspace: bool,
    /// Take that back
    #[arg(long, conflicts_with = "workspace")]
    no_workspace: bool,
    /// Take away a variable, a secret's variable, a package or a program
    #[arg(long, value_name = "NAME")]
    unset: Vec<String>,
    /// Start from an empty grant
    #[arg(long)]
    clear: bool,
    /// Grant what the skill's header asks for
    #[arg(long)]
    asked: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    in_place: in_place::Flags,
}

pub fn grant(context: &Context, arguments: &Arguments) -> Result<ExitCode, Error> {
    let (added, name) =
        (Grant { workspace: arguments.workspace, ..arguments.flags.grant()? }, &arguments.skill);
    let is_change = added != Grant::default()
        || !arguments.unset.is_empty()
        || arguments.clear
        || arguments.no_workspace;
    context.as_operator(async |service, who| {
        let stored = match in_place::is_path(name) {
            true => None,
            false => Some(service.catalogue.grant_of(who, name).await),
        };
        let report = match stored {
            Some(Ok(report)) => report,
            Some(Err(error)) if !in_place::is_installed(name)? => return Err(error),
            _ => {
                return in_place::grant(
                    context,
                    service,
                    who,
                    arguments,
                    is_change.then_some(added),
                )
                .await;
            }
        };
        arguments.in_place.refuse_any()?;
        check_granted(&report.grant, &arguments.unset)?;
        let report = match is_change {
            _ if arguments.asked => grant_asked(service, who, arguments, report, added).await?,
            true => {
                service
                    .catalogue
                    .set_grant(who, name, None, |stored| arguments.revise(stored, added))
                    .await?
            }
            false => report,
        };
        Ok(context.show(&report, describe(&report)))
    })
}

/// For a stored skill, whose current revision does the asking.
async fn grant_asked(
    service: &Service,
    who: &Principal,
    arguments: &Arguments,
    before: GrantReport,
    added: Grant,
) -> Result<GrantReport, Error> {
    let asks = service.catalogue.open_skill(who, &arguments.skill, None).await?.package().asks();
    let (asked, secrets) = asked::grant_for(&asks, service, who).await?;
    let added = asked.with(added);
    if !arguments.yes {
        asked::confirm(&parts_of(&arguments.revise(before.grant, added.clone()))).await?;
    }
    secrets.store(service, who).await?;
    let revise = |stored| arguments.revise(stored, added);
    service.catalogue.set_grant(who, &arguments.skill, Some(before.version), revise).await
}

impl Arguments {
    fn revise(&self, stored: Grant, added: Grant) -> Grant {
        let mut grant = if self.clear { Grant::default() } else { stored };
        grant.env.retain(|name, _| !self.unset.contains(name));
        grant.packages.retain(|package| !self.unset.contains(package));
        grant.programs.retain(|program| !self.unset.contains(program));
        grant.workspace &= !self.no_workspace;
        grant.with(added)
    }
}

/// A misspelt name would leave in place what the user believes to be gone.
fn check_granted(grant: &Grant, names: &[String]) -> Result<(), Error> {
    let granted: Vec<_> = grant.env.keys().chain(&grant.packages).chain(&grant.programs).collect();
    match names.iter().find(|name| !granted.contains(name)) {
        None => Ok(()),
        Some(name) => Err(Error::invalid(
            format!("the grant has no variable, package or program called `{name}`"),
            "Leave out the flags to see what it has.",
        )),
    }
}

pub(super) fn describe(GrantReport { grant, in_force, .. }: &GrantReport) -> Vec<String> {
    let withheld = (!in_force).then(|| {
        "The current revision does not have this grant until an admin publishes it.".to_owned()
    });
    parts_of(grant).into_iter().chain(withheld).collect()
}

fn parts_of(grant: &Grant) -> Vec<String> {
    let mut parts = vec![("network", grant.network.clone().unwrap_or_default().to_string())];
    parts.extend(grant.env.iter().map(|(name, value)| match value {
        Variable::Plain(text) => ("env", format!("{name}={text}")),
        Variable::Secret { secret } => ("secret", format!("{name}={secret}")),
    }));
    parts.extend(grant.packages.iter().map(|package| ("with", package.clone())));
    parts.extend(grant.programs.iter().map(|program| ("program", program.clone())));
    parts.extend(grant.timeout_seconds.map(|seconds| ("timeout", format!("{seconds} s"))));
    parts.extend(grant.memory_bytes.map(|bytes| ("memory", format_size(bytes))));
    parts.extend(grant.min_level.map(|level| ("level", format!("{level} or higher"))));
    parts.extend(grant.workspace.then(|| ("project", "shown even with a network".to_owned())));
    parts.into_iter().map(|(part, value)| format!("{part:<8} {value}")).collect()
}
