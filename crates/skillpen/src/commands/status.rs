//! What is confined on this machine, and what is not.

use std::process::ExitCode;

use skillpen_policy::{Error, quoted};
use skillpen_protect::{Agent, Host, SkillStatus, Status};

use super::changes::current_folder;
use crate::context::Context;
use crate::output;

/// It fails if a hook that is installed does not work.
pub fn status(context: &Context) -> Result<ExitCode, Error> {
    let status = Status::of(&Host::current()?, &*context.service()?, &current_folder()?);
    let agents = status.agents.iter().map(|it| {
        let note = match it.state {
            "unprotected" => format!("Run: skillpen protect {}", it.agent),
            "protected" if it.agent == Agent::Cursor => {
                "The hook has never been tried with Cursor itself.".into()
            }
            _ => {
                it.problem.clone().unwrap_or("A test script ran confined through its hook.".into())
            }
        };
        [it.agent.title().to_owned(), it.state.to_owned(), note]
    });
    let skills = status.skills.iter().map(|it| {
        let agents: Vec<_> = it.agents.iter().map(ToString::to_string).collect();
        [it.name.clone(), it.state.to_owned(), agents.join(","), note_on(it)]
    });
    let servers = status.agents.iter().flat_map(|agent| {
        agent.servers.iter().map(|it| {
            let remedy =
                (it.state == "unconfined").then(|| "Run: skillpen protect --servers".to_owned());
            let note = it.obstacle.clone().or(remedy).unwrap_or_default();
            [it.name.clone(), it.state.to_owned(), agent.agent.to_string(), note]
        })
    });
    let tables = [
        output::table(["AGENT", "STATE", ""], agents),
        output::table(["SKILL", "STATE", "AGENTS", ""], skills),
        output::table(["MCP SERVER", "STATE", "AGENT", ""], servers),
    ];
    let tables: Vec<_> = tables.into_iter().filter(|table| table.len() > 1).collect();
    let none =
        status.agents.is_empty().then(|| "No coding agent was found on this machine.".to_owned());
    context.show(&status, tables.join(&String::new()).into_iter().chain(none));
    Ok(u8::from(status.agents.iter().any(|agent| agent.state == "broken")).into())
}

fn note_on(skill: &SkillStatus) -> String {
    let folder = quoted(&skill.folder.to_string_lossy());
    let network = skill.grant.as_ref().and_then(|grant| grant.network.as_ref());
    match network {
        _ if skill.lapsed => format!("It has changed. Run: skillpen grant {folder} --renew"),
        _ if skill.has_hooks
            && skill.state == "confined"
            && skill.agents.contains(&Agent::Claude) =>
        {
            format!(
                "Its header has hooks, so Claude Code loads it only after: skillpen trust {folder}"
            )
        }
        Some(network) => format!("{folder}, which may reach {network}"),
        None => folder,
    }
}
