//! The `skillpen` binary: reads the command line and the settings, and wires the parts together.

mod cli;
mod commands;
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
    let outcome = match &cli.command {
        Command::Run(arguments) => commands::run::run(&cli.common, arguments, early),
        Command::Prepare(arguments) => commands::prepare::prepare(&cli.common, arguments, early),
        Command::Secret(arguments) => commands::secret::secret(&cli.common, arguments, early),
        Command::Gc(arguments) => commands::gc::gc(&cli.common, arguments, early),
        Command::Check(arguments) => commands::check::check(&cli.common, arguments, early),
        Command::Doctor(arguments) => commands::doctor::doctor(&cli.common, arguments, early),
    };
    outcome.unwrap_or_else(|error| output::refuse(&error, cli.common.json))
}
