//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use skillpen_service::Error;

use crate::{output, units};

/// Runs Agent Skills that nobody has vetted, in a sandbox that fails closed.
#[derive(Parser)]
#[command(
    name = "skillpen",
    version,
    after_help = "Try: skillpen run sandbox-smoke scripts/smoke.py"
)]
pub struct Cli {
    #[command(flatten)]
    pub common: Common,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args)]
pub struct Common {
    /// Print one JSON document on stdout
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
    /// Read settings from this file, in place of SKILLPEN_HOME/config.toml
    #[arg(long, global = true, value_name = "FILE", display_order = 100)]
    pub config: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a skill's script in a sandbox
    Run(Run),
    /// List the skills in a source, their findings, and whether each script can run here
    Check(Check),
    /// Start real sandboxes and report what held
    Doctor(Doctor),
}

#[derive(Args)]
#[command(
    after_help = "The exit status is the script's own, or 124 on a timeout, 137 at the memory limit, \
                        and 125 when skillpen refuses or fails."
)]
pub struct Run {
    /// A skill's folder, a zip of it, or a built-in skill: sandbox-smoke, csv-report
    pub skill: PathBuf,
    /// The script's path in the skill
    pub script: String,
    /// The script's arguments. Files in the current folder that they name are handed over
    #[arg(last = true, value_name = "ARG")]
    pub args: Vec<OsString>,
    /// Hand over this whole folder, and take back all changes, deletions too
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// Hand over this file or folder too
    #[arg(long, value_name = "PATH")]
    pub file: Vec<PathBuf>,
    /// Set a variable. The script sees none of yours
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    pub env: Vec<(String, String)>,
    /// The network that the script may reach
    #[arg(long, value_parser = ["none"])]
    pub network: Option<String>,
    /// Stop the script after this long [default: 120]
    #[arg(long, value_name = "SECONDS", value_parser = units::seconds)]
    pub timeout: Option<Duration>,
    /// The most memory, such as 256M [default: 2G]
    #[arg(long, value_name = "SIZE", value_parser = units::memory)]
    pub memory: Option<u64>,
    /// The kind of sandbox [default: auto]
    #[arg(long, value_name = "NAME")]
    pub driver: Option<String>,
}

#[derive(Args)]
pub struct Check {
    /// A folder or a zip that holds one skill or many
    pub source: PathBuf,
    /// Refuse every skill that departs from the Agent Skills spec
    #[arg(long)]
    pub strict: bool,
}

#[derive(Args)]
pub struct Doctor {
    /// Test only this driver
    #[arg(long, value_name = "NAME")]
    pub driver: Option<String>,
    /// Print the AppArmor profile that lets this binary make sandboxes on Ubuntu 24.04
    #[cfg(target_os = "linux")]
    #[arg(long)]
    pub apparmor_profile: bool,
}

impl Cli {
    /// On failure, says why and returns the exit status.
    pub fn read() -> Result<Self, ExitCode> {
        Self::try_parse().map_err(|error| {
            let own_words: Vec<_> = std::env::args_os().take_while(|word| word != "--").collect();
            let has = |word: &str| own_words.iter().any(|own| own == word);
            if !error.use_stderr() || own_words.len() == 1 {
                error.exit();
            }
            let text = error.render().to_string();
            let message: Vec<_> = text
                .trim_start_matches("error: ")
                .lines()
                .take_while(|line| !line.is_empty())
                .map(str::trim)
                .collect();
            let hint = match text.lines().find_map(|line| line.trim().strip_prefix("tip: ")) {
                Some(tip) if tip.contains("similar") => format!("See --help; {tip}."),
                _ if has("run") && error.kind() == clap::error::ErrorKind::UnknownArgument => {
                    "Put the script's own arguments after `--`: skillpen run SKILL SCRIPT -- ARG..."
                        .to_owned()
                }
                _ => "See --help.".to_owned(),
            };
            output::refuse(&Error::invalid(message.join(" "), hint), has("--json"))
        })
    }
}

fn variable(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => Err(format!("write NAME=VALUE; to pass on one of yours, {text}=\"${text}\"")),
    }
}
