//! What an agent calls before each shell command.

use std::io::Read;
use std::process::ExitCode;

use skillpen_policy::Error;
use skillpen_protect::{Agent, Hook, Host, Reply};

use crate::context::Context;
use crate::{output, wiring};

/// Any error is a refusal in the agent's own form, since most agents run the command when a hook fails.
pub fn hook(context: &Context, agent: Agent) -> ExitCode {
    let reply = answer(context, agent).unwrap_or_else(|error| Reply::refusing(agent, &error));
    reply.document().iter().for_each(output::json);
    ExitCode::SUCCESS
}

fn answer(context: &Context, agent: Agent) -> Result<Reply, Error> {
    let (host, mut input) = (Host::current()?, Vec::new());
    std::io::stdin().read_to_end(&mut input).map_err(Error::internal)?;
    let hook = Hook::read(agent, &host, &input)?;
    let decide = || {
        let service = context.service()?;
        wiring::block_on(hook.decide(&service))
    };
    Ok(hook.quick_reply().unwrap_or_else(|| decide().unwrap_or_else(|error| hook.refuse(&error))))
}
