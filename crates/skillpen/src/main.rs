//! The `skillpen` binary: reads the command line and the settings, and wires the parts together.

mod cli;
mod commands;
mod context;
#[cfg_attr(not(target_os = "linux"), path = "no_handoff.rs")]
mod handoff;
mod keyboard;
mod logs;
mod output;
mod settings;
mod startup;
mod terminal;
mod units;
mod wiring;

use std::process::ExitCode;

use clap::CommandFactory;

use crate::cli::{Cli, Command};
use crate::context::Context;
use crate::startup::Startup;

fn main() -> ExitCode {
    // First of all: what is read from here on must not end up in a sandbox's memory.
    let startup = Startup::run();
    let cli = match Cli::read() {
        Ok(cli) => cli,
        Err(status) => return status,
    };
    let context = &Context::new(cli.flags, startup);
    let outcome = match &cli.command {
        Command::Protect(arguments) => commands::protect::protect(context, arguments),
        Command::Status => commands::status::status(context),
        Command::Trust(arguments) => commands::grant::in_place::trust(context, arguments),
        Command::Hook { agent } => Ok(commands::hook::hook(context, *agent)),
        Command::Run(_) | Command::Exec(_) | Command::HookedExec(_) | Command::ExemptExec(_) => {
            cli.command.running().expect("these four run something").start(context)
        }
        Command::StandbyKeeper => context.settings().map(|it| handoff::keep_until_idle(&it)),
        Command::Changes(arguments) => commands::changes::changes(context, arguments),
        Command::Undo(arguments) => commands::changes::undo(context, arguments),
        Command::Apply(arguments) => commands::changes::apply(context, arguments),
        Command::Ps => commands::background::ps(context),
        Command::Logs(arguments) => commands::background::logs(context, arguments),
        Command::Stop(arguments) => commands::background::stop(context, arguments),
        Command::State(arguments) => commands::state::state(context, arguments),
        Command::Completions(arguments) => {
            Ok(commands::completions::completions(context, arguments, Cli::command()))
        }
        Command::Check(arguments) => commands::check::check(context, arguments),
        Command::New(arguments) => commands::new::new(context, arguments),
        Command::Test(arguments) => commands::run::test::test(context, arguments),
        Command::Doctor(arguments) => commands::doctor::doctor(context, arguments),
        Command::Prepare(arguments) => commands::prepare::prepare(context, arguments),
        Command::Lock(arguments) => commands::lock::lock(context, arguments),
        Command::Add(arguments) => commands::add::add(context, arguments),
        Command::Update(arguments) => commands::add::update(context, arguments),
        Command::List(arguments) => commands::skills::list(context, arguments),
        Command::Show(arguments) => commands::skills::show(context, arguments),
        Command::Export(arguments) => commands::skills::export(context, arguments),
        Command::Publish(arguments) => commands::revisions::publish(context, arguments),
        Command::Rollback(arguments) => commands::revisions::roll_back(context, arguments),
        Command::Block(arguments) => commands::revisions::block(context, arguments),
        Command::Remove(arguments) => commands::revisions::remove(context, arguments),
        Command::Grant(arguments) => commands::grant::grant(context, arguments),
        Command::Serve(arguments) => commands::serve::serve(context, arguments),
        Command::Mcp(arguments) => commands::mcp::mcp(context, arguments),
        Command::Session(arguments) => commands::session::session(context, arguments),
        Command::Chat(arguments) => commands::chat::chat(context, arguments),
        Command::Context(arguments) => commands::chat::context(context, arguments),
        Command::Conversation(arguments) => commands::chat::stored(context, arguments),
        Command::Token(arguments) => commands::token::token(context, arguments),
        Command::Audit(arguments) => commands::audit::audit(context, arguments),
        Command::Backup(arguments) => commands::backup::back_up(context, arguments),
        Command::Restore(arguments) => commands::backup::restore(context, arguments),
        Command::Secret(arguments) => commands::secret::secret(context, arguments),
        Command::Image(arguments) => commands::image::image(context, arguments),
        Command::Report(arguments) => commands::report::report(context, arguments),
        Command::Usage => commands::usage::usage(context),
        Command::Gc(arguments) => commands::gc::gc(context, arguments),
    };
    outcome.unwrap_or_else(|error| output::refuse(&error, context.json))
}
