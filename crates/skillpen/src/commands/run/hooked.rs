//! The subcommands that a hook puts into a command. They take no grants: all of their terms are in a ticket.

use std::ffi::OsString;

use clap::Args;
use skillpen_policy::{Error, ErrorKind};
use skillpen_protect::{Host, Ticket};
use skillpen_service::Service;

use super::Prepared;
use crate::commands::changes::current_folder;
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

impl Hooked {
    /// Its words, or else its line.
    #[cfg(target_os = "linux")]
    pub(super) fn command(&self) -> &[OsString] {
        if self.words.is_empty() { self.shown.as_slice() } else { &self.words }
    }

    pub(super) fn prepare<'a>(
        &'a self,
        context: &'a Context,
        service: &Service,
        is_exempt: bool,
    ) -> Result<Prepared<'a>, Error> {
        let refusal =
            || Error::denied("this subcommand is only for skillpen's hook", "Use `skillpen exec`.");
        if context.has_flags {
            return Err(refusal());
        }
        let (data, here) = (service.policy.settings.home.clone(), current_folder()?);
        let ticket = Ticket::open(&data, &self.ticket)?;
        if !ticket.has_line() && (is_exempt || self.words.is_empty()) {
            return Err(refusal());
        }
        let mut request = ticket.request(service, &Host::current()?, &here, &self.words)?;
        let own = std::mem::replace(&mut request.stdio, context.stdio());
        request.stdio.variables.extend(own.variables);
        request.stdio.merge_output |= own.merge_output;
        let amend = move |error: &mut Error| {
            ticket.add_approval(error, &data, &here, &self.words);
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
        Ok(Prepared { request, terminal: Terminal::of_a_model(), amend: Box::new(amend) })
    }
}
