//! The `skillpen` binary: reads the command line and the settings, and wires the parts together.

mod cli;
mod commands;
mod logs;
mod output;
mod settings;
mod terminal;
mod units;
mod wiring;

use std::process::ExitCode;

use crate::cli::{Cli, Command};
use crate::wiring::Early;

fn main() -> ExitCode {
    // First of all: what is read from here on must not end up in a sandbox's memory.
    let early = Early::start();
    let cli = match Cli::read() {
        Ok(cli) => cli,
        Err(status) => return status,
    };
    let common = &cli.common;
    let outcome = match &cli.command {
        Command::Run(arguments) => commands::run::run(common, arguments, early),
        Command::Exec(arguments) => commands::run::exec(common, arguments, early),
        Command::Changes(arguments) => commands::changes::changes(common, arguments, early),
        Command::Undo(arguments) => commands::changes::undo(common, arguments, early),
        Command::Apply(arguments) => commands::changes::apply(common, arguments, early),
        Command::Ps => commands::background::ps(common, early),
        Command::Stop(arguments) => commands::background::stop(common, arguments, early),
        Command::State(arguments) => commands::state::state(common, arguments, early),
        Command::Completions(arguments) => {
            Ok(commands::completions::completions(common, arguments))
        }
        Command::Check(arguments) => commands::check::check(common, arguments, early),
        Command::Doctor(arguments) => commands::doctor::doctor(common, arguments, early),
        Command::Prepare(arguments) => commands::prepare::prepare(common, arguments, early),
        Command::Add(arguments) => commands::add::add(common, arguments, early),
        Command::Update(arguments) => commands::add::update(common, arguments, early),
        Command::List(arguments) => commands::skills::list(common, arguments, early),
        Command::Show(arguments) => commands::skills::show(common, arguments, early),
        Command::Export(arguments) => commands::skills::export(common, arguments, early),
        Command::Publish(arguments) => commands::revisions::publish(common, arguments, early),
        Command::Rollback(arguments) => commands::revisions::roll_back(common, arguments, early),
        Command::Block(arguments) => commands::revisions::block(common, arguments, early),
        Command::Remove(arguments) => commands::revisions::remove(common, arguments, early),
        Command::Grant(arguments) => commands::grant::grant(common, arguments, early),
        Command::Serve(arguments) => commands::serve::serve(common, arguments, early),
        Command::Mcp(arguments) => commands::mcp::mcp(common, arguments, early),
        Command::Session(arguments) => commands::session::session(common, arguments, early),
        Command::Chat(arguments) => commands::chat::chat(common, arguments, early),
        Command::Context(arguments) => commands::chat::context(common, arguments, early),
        Command::Conversation(arguments) => commands::chat::stored(common, arguments, early),
        Command::Token(arguments) => commands::token::token(common, arguments, early),
        Command::Audit(arguments) => commands::audit::audit(common, arguments, early),
        Command::Backup(arguments) => commands::backup::back_up(common, arguments, early),
        Command::Restore(arguments) => commands::backup::restore(common, arguments, early),
        Command::Secret(arguments) => commands::secret::secret(common, arguments, early),
        Command::Image(arguments) => commands::image::image(common, arguments),
        Command::Gc(arguments) => commands::gc::gc(common, arguments, early),
    };
    outcome.unwrap_or_else(|error| output::refuse(&error, cli.common.json))
}
