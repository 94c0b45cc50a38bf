use std::process::ExitCode;

use clap::{Args, Command};
use clap_complete::Shell;
use serde_json::json;

use crate::context::Context;
use crate::output;

#[derive(Args)]
#[command(after_help = "Try: source <(skillpen completions bash)")]
pub struct Completions {
    /// The shell that will read it
    shell: Shell,
}

pub fn completions(
    context: &Context,
    &Completions { shell }: &Completions,
    mut cli: Command,
) -> ExitCode {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "skillpen", &mut script);
    let script = String::from_utf8_lossy(&script);
    if context.json {
        output::json(&json!({ "shell": shell.to_string(), "script": script }));
    } else {
        output::stream(&script);
    }
    ExitCode::SUCCESS
}
