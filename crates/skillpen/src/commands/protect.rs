//! Installs the hooks in the coding agents of this machine, or takes them out.

use std::process::ExitCode;

use clap::Args;
use serde_json::json;
use skillpen_catalogue::PrepareRequest;
use skillpen_policy::{Error, Grant, listed};
use skillpen_protect::{
    Agent, AgentPlan, AgentStatus, Host, InstalledSkill, Request, Setup, Skills,
};
use skillpen_runner::Consent;
use skillpen_service::Service;

use super::changes::current_folder;
use crate::context::Context;
use crate::terminal::{self, Terminal};
use crate::{output, wiring};

#[derive(Args)]
pub struct Protect {
    /// claude, codex, gemini, copilot, opencode, pi or cursor [default: those on this machine]
    #[arg(value_name = "AGENT")]
    agents: Vec<Agent>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Take out all that `protect` put in
    #[arg(long, conflicts_with_all = ["servers", "prepare"])]
    remove: bool,
    /// Also confine the agents' local MCP servers, where they are
    #[arg(long)]
    servers: bool,
    /// Also install what the skills need
    #[arg(long)]
    prepare: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

pub fn protect(context: &Context, arguments: &Protect) -> Result<ExitCode, Error> {
    let (service, host, here) = (context.service()?, Host::current()?, current_folder()?);
    let (setup, agents) = (Setup::new(&host, &service), arguments.agents_on(&host)?);
    let plan = |request| agents.iter().map(|agent| setup.plan(*agent, request)).collect::<Vec<_>>();
    let request = match arguments {
        Protect { remove: true, .. } => Request::Removal,
        Protect { servers: true, .. } => Request::HooksAndServers,
        _ => Request::Hooks,
    };
    let mut plans = plan(request);
    if !context.json {
        output::lines(plans.iter().flat_map(|plan| describe(plan, request)));
    }
    if !arguments.dry_run {
        if !arguments.yes && plans.iter().any(|plan| !plan.changes.is_empty()) {
            terminal::require_consent("Go ahead?")?;
        }
        if arguments.remove {
            crate::handoff::dismiss(&service.policy.settings.home);
        } else {
            setup.launcher.write(&host, context.config.as_deref())?;
        }
        plans = apply(&setup, plan(request));
    }
    let is_protecting = !arguments.dry_run && !arguments.remove;
    let tested =
        agents.iter().filter(|_| is_protecting).map(|agent| AgentStatus::of(*agent, &setup, &here));
    let tested: Vec<_> = tested.collect();
    if !context.json {
        output::lines(arguments.outcome(&plans, &tested));
    }
    let mut errors = Vec::new();
    if is_protecting {
        errors.extend(arguments.offer_servers(&setup, plan(Request::HooksAndServers))?);
        let skills = Skills::new(&host, &here);
        let used = skills
            .installed()
            .iter()
            .filter(|skill| agents.iter().any(|it| skill.agents.contains(it)));
        errors.extend(arguments.offer_to_prepare(&service, used.collect())?);
    }
    context.show(&json!({ "agents": plans, "tested": tested, "errors": errors }), []);
    let is_done = errors.is_empty()
        && plans.iter().all(|it| it.error.is_none())
        && tested.iter().all(|it| it.state == "protected");
    Ok(if is_done { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Protect {
    fn agents_on(&self, host: &Host) -> Result<Vec<Agent>, Error> {
        let is_meant = |agent: &Agent| {
            self.agents.contains(agent) || self.agents.is_empty() && agent.is_on(host)
        };
        let agents: Vec<_> = Agent::ALL.into_iter().filter(is_meant).collect();
        match agents.is_empty() {
            true => Err(Error::not_found(
                "no coding agent was found on this machine",
                format!("Name yours: {}.", listed(Agent::ALL)),
            )),
            false => Ok(agents),
        }
    }

    fn outcome(&self, plans: &[AgentPlan], tested: &[AgentStatus]) -> Vec<String> {
        let failed = plans
            .iter()
            .filter(|_| !self.dry_run)
            .filter_map(|it| Some((it.agent, it.error.as_ref()?.in_full())));
        let broken = tested.iter().filter_map(|it| Some((it.agent, it.problem.clone()?)));
        let problems: std::collections::BTreeMap<_, _> = broken.chain(failed).collect();
        let sound: Vec<_> = plans
            .iter()
            .filter(|it| !problems.contains_key(&it.agent))
            .map(|it| it.agent.title())
            .collect();
        let done = match self {
            Self { dry_run: true, .. } => "Nothing was changed.".to_owned(),
            Self { remove: true, .. } => format!("skillpen was removed from {}.", listed(&sound)),
            _ => format!(
                "A test script ran confined through the hook of {}. Restart any agent that is running, since agents read their hooks as they start.",
                listed(&sound)
            ),
        };
        let problems =
            problems.iter().map(|(agent, problem)| format!("{} failed: {problem}", agent.title()));
        [String::new()]
            .into_iter()
            .chain((!sound.is_empty()).then_some(done))
            .chain(problems)
            .collect()
    }

    /// Where the person is not asked, they are told the flag.
    fn is_accepted(&self, offer: &str, flag: &str) -> Result<bool, Error> {
        if self.yes || terminal::keyboard().is_none() {
            output::say(&format!("To {offer}, run: skillpen protect {flag}"));
            return Ok(false);
        }
        wiring::block_on(async { Ok(terminal::confirm(&format!("Also {offer}?")).await) })
    }

    /// These two tell and return what failed.
    fn offer_servers(&self, setup: &Setup<'_>, plans: Vec<AgentPlan>) -> Result<Vec<Error>, Error> {
        let entries: Vec<_> =
            plans.iter().flat_map(|plan| &plan.changes).flat_map(|it| &it.entries).collect();
        entries.iter().for_each(|entry| output::say(&format!("It can also put {entry}.")));
        if entries.is_empty() || !self.is_accepted("confine these MCP servers", "--servers")? {
            return Ok(Vec::new());
        }
        let applied = apply(
            setup,
            plans.iter().map(|it| setup.plan(it.agent, Request::HooksAndServers)).collect(),
        );
        let errors = applied.into_iter().filter_map(|plan| plan.error);
        Ok(errors.inspect(output::explain).collect())
    }

    fn offer_to_prepare(
        &self,
        service: &Service,
        skills: Vec<&InstalledSkill>,
    ) -> Result<Vec<Error>, Error> {
        let offer = format!(
            "install now what the {} skill(s) need, and not at their first use",
            skills.len()
        );
        if skills.is_empty() || !self.prepare && !self.is_accepted(&offer, "--prepare")? {
            return Ok(Vec::new());
        }
        let (mut failures, who) = (Vec::new(), wiring::operator());
        for skill in skills {
            let consent = if self.yes { Consent::Given } else { Consent::Ask };
            let (scripts, grant) = (Vec::new(), Grant::default());
            let request = PrepareRequest {
                skill: skill.folder.clone(),
                scripts,
                grant,
                consent,
                driver: None,
            };
            let errors = match wiring::block_on(service.catalogue.prepare(
                &who,
                request,
                &Terminal::default(),
            )) {
                Ok(report) => {
                    report.scripts.into_iter().filter_map(|script| script.error).collect()
                }
                Err(error) => vec![error],
            };
            failures.extend(errors.into_iter().inspect(output::explain));
        }
        Ok(failures)
    }
}

fn apply(setup: &Setup<'_>, mut plans: Vec<AgentPlan>) -> Vec<AgentPlan> {
    for plan in &mut plans {
        plan.error = plan.error.take().or_else(|| setup.apply(plan).err());
    }
    plans
}

fn describe(plan: &AgentPlan, request: Request) -> Vec<String> {
    let (title, verb) =
        (plan.agent.title(), if request == Request::Removal { "loses" } else { "gets" });
    let mut lines = vec![match (&plan.error, plan.changes.is_empty()) {
        (Some(error), _) => format!("{title} is left as it is: {}", error.in_full()),
        (None, true) => format!("{title} needs no change."),
        (None, false) => title.to_owned(),
    }];
    for change in &plan.changes {
        lines.push(format!("  {} {verb}:", change.file.display()));
        lines.extend(change.entries.iter().map(|entry| format!("    {entry}")));
    }
    for server in plan.servers.iter().filter(|_| request == Request::HooksAndServers) {
        let left =
            |obstacle| format!("  The MCP server {} stays unconfined: {obstacle}", server.name);
        lines.extend(server.obstacle.as_ref().map(left));
    }
    lines
}
