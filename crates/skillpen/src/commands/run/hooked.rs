//! The subcommands that a hook puts into a command. They take no grants: all of their terms are in a ticket.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Args;
use skillpen_policy::{Error, ErrorKind};
use skillpen_protect::{Host, Ticket};

use crate::commands::changes::current_folder;
use crate::commands::stdio;
use crate::context::Context;
use crate::terminal::Terminal;

#[derive(Args)]
pub struct Hooked {
    ticket: String,
    /// The ticket's line, for the person who reads the command. It is not run
    shown: Option<OsString>,
    #[arg(last = true)]
    words: Vec<OsString>,
}

/// `is_exempt` is for the subcommand that runs outside an agent's own sandbox.
pub fn hooked(context: &Context, arguments: &Hooked, is_exempt: bool) -> Result<ExitCode, Error> {
    let refusal =
        || Error::denied("this subcommand is only for skillpen's hook", "Use `skillpen exec`.");
    if context.has_flags {
        return Err(refusal());
    }
    let (service, here) = (context.service()?, current_folder()?);
    let data = &service.policy.settings.home;
    let ticket = Ticket::open(data, &arguments.ticket)?;
    if !ticket.has_line() && (is_exempt || arguments.words.is_empty()) {
        return Err(refusal());
    }
    let mut request = ticket.request(&service, &Host::current()?, &here, &arguments.words)?;
    let own = std::mem::replace(&mut request.stdio, stdio::describe(false));
    request.stdio.variables.extend(own.variables);
    request.stdio.merge_output |= own.merge_output;
    let amend = |error: &mut Error| {
        ticket.add_approval(error, data, &here, &arguments.words);
        context.repeat_in_hint(error, None);
        let advice = match error.kind {
            _ if !error.plan.is_empty() => {
                "Only the user may approve it, in a terminal of their own."
            }
            ErrorKind::SandboxUnavailable if !is_exempt => {
                "The script did not run. No sandbox can start inside an agent's own."
            }
            _ => return,
        };
        error.hint = format!("{advice} {}", error.hint).into();
    };
    super::carry_out(context, &service, request, (Terminal::of_a_model(), None), amend)
}
