//! The command line.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use skillpen_egress::NetworkPolicy;
use skillpen_policy::{Error, Grant, Hint, Variable, quoted};
use skillpen_runner::Consent;

use crate::commands::{
    add, audit, background, backup, changes, chat, grant, mcp, revisions, run, serve, session,
    skills, state, token,
};
use crate::{output, units};

/// Runs Agent Skills and MCP servers that nobody has vetted, in a sandbox that fails closed.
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
    Run(run::Run),
    /// Run any command in a sandbox, with a skill's packages and modules
    Exec(run::Exec),
    /// Show what a run changed in this project, and what is held
    Changes(changes::Changes),
    /// Take a run's changes back
    Undo(changes::Undo),
    /// Release a run's held changes
    Apply(changes::Apply),
    /// List the background runs
    Ps,
    /// End a background run
    Stop(background::Stop),
    /// List or clear what skills keep between runs
    #[command(subcommand)]
    State(state::State),
    /// List the skills in a source, their findings, and whether each script can run here
    Check(Check),
    /// Start real sandboxes and report what held
    Doctor(Doctor),
    /// Install what a skill's scripts need, ahead of their first run
    Prepare(Prepare),
    /// Store the skills of a folder, a zip, a git repository or a pasted SKILL.md
    Add(add::Add),
    /// Read stored skills again from where they came, and show what changed
    Update(add::Update),
    /// List or search the skills
    List(skills::List),
    /// Show a skill's files, findings, scripts, revisions and grant
    Show(skills::Show),
    /// Write a skill's revision to a zip
    Export(skills::Export),
    /// Make a revision the one that runs
    Publish(revisions::Publish),
    /// Go back to the revision that was published before
    Rollback(revisions::Rollback),
    /// Stop a revision at once, under any stored name
    Block(revisions::Block),
    /// Archive a stored skill, or delete it
    Remove(revisions::Remove),
    /// Show or set a stored skill's network, variables and limits
    Grant(grant::Arguments),
    /// Serve the skills over REST and MCP
    Serve(serve::Serve),
    /// Confine and manage MCP servers, and serve them and the skills to a desktop client
    #[command(subcommand)]
    Mcp(mcp::Mcp),
    /// List sessions, and move files in and out of them
    #[command(subcommand)]
    Session(session::Session),
    /// Talk to a model that has skills, servers, subagents and a sandbox
    Chat(chat::Chat),
    /// Show what each skill, subagent, server and set of tools adds to every request
    Context(chat::Choices),
    /// List, read and delete stored conversations
    #[command(subcommand)]
    Conversation(chat::Stored),
    /// Make, list and revoke the server's tokens
    #[command(subcommand)]
    Token(token::Token),
    /// Read, export or verify the audit log
    Audit(audit::Audit),
    /// Write all stored data to one file, also while servers run
    Backup(backup::Backup),
    /// Put a backup's data into this installation, be it on SQLite or PostgreSQL
    Restore(backup::Restore),
    /// Store values that scripts may use without seeing them
    #[command(subcommand)]
    Secret(Secret),
    /// Free the environments and downloads that nothing uses
    Gc(Gc),
    /// Build the image of the docker and kubernetes drivers, or the guest that the e2b driver uploads
    #[command(subcommand)]
    Image(crate::commands::image::Image),
    /// Print the script that completes these commands in a shell
    Completions(crate::commands::completions::Completions),
}

#[derive(Args)]
pub struct GrantFlags {
    /// Set a variable. The script sees none of yours
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(String, String)>,
    /// Give a stored secret, in a variable of its own name or of another
    #[arg(long, value_name = "[VARIABLE=]NAME")]
    secret: Vec<String>,
    /// What the script may reach: none, public, or HOST[:PORT],... [default: none]
    #[arg(long, value_name = "HOSTS")]
    network: Vec<String>,
    /// Stop the script after this long [default: 120]
    #[arg(long, value_name = "SECONDS", value_parser = units::seconds)]
    timeout: Option<Duration>,
    /// The most memory, such as 256M [default: 2G]
    #[arg(long, value_name = "SIZE", value_parser = units::memory)]
    memory: Option<u64>,
    /// Demand at least this boundary: shared-kernel, user-kernel or vm
    #[arg(long, value_name = "LEVEL")]
    min_level: Option<skillpen_sandbox::Level>,
    #[command(flatten)]
    extras: Extras,
}

#[derive(Args)]
pub struct Extras {
    /// Install this Python or npm package too
    #[arg(long, value_name = "PACKAGE")]
    with: Vec<String>,
    /// Provide this program too, from this machine or from conda-forge
    #[arg(long, value_name = "NAME[=PACKAGE]")]
    program: Vec<String>,
}

#[derive(Args)]
pub struct Approval {
    /// Approve the install plan, guessed names included
    #[arg(long, short)]
    yes: bool,
}

#[derive(Args)]
pub struct Prepare {
    /// A skill's folder, a zip of it, or a stored NAME[@REVISION]
    pub skill: PathBuf,
    /// Only these scripts [default: all but tests]
    #[arg(value_name = "SCRIPT")]
    pub scripts: Vec<String>,
    #[command(flatten)]
    pub extras: Extras,
    #[command(flatten)]
    pub approval: Approval,
    /// The kind of sandbox that installers run in [default: auto]
    #[arg(long, value_name = "NAME")]
    pub driver: Option<String>,
}

#[derive(Subcommand)]
pub enum Secret {
    /// Read a value from stdin, and store it sealed
    Set {
        name: String,
        /// Send it only to this host. Scripts then see a placeholder
        #[arg(long, value_delimiter = ',')]
        host: Vec<String>,
        /// The header that carries it [default: Authorization]
        #[arg(long, value_name = "NAME")]
        header: Option<String>,
        /// The query parameter that carries it
        #[arg(long, value_name = "NAME")]
        query: Option<String>,
    },
    /// List the secrets and their hosts, never their values
    List,
    /// Delete a secret
    Remove { name: String },
}

#[derive(Args)]
pub struct Gc {
    /// Free environments that no script has used for this long
    #[arg(long, value_name = "DAYS", default_value_t = 30)]
    pub unused_for: u32,
    /// Free every environment that is not running now
    #[arg(long, conflicts_with = "unused_for")]
    pub all: bool,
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

impl Common {
    /// So that the command that approves a plan prepares for the same sandbox.
    pub fn repeat_in_hint(&self, error: &mut Error, driver: Option<&str>) {
        let Hint::Approve { arguments } = &mut error.hint else { return };
        let flags =
            [("--config", self.config.as_deref().and_then(Path::to_str)), ("--driver", driver)];
        arguments.extend(
            flags.iter().filter_map(|(flag, value)| Some(format!(" {flag} {}", quoted((*value)?)))),
        );
    }
}

impl GrantFlags {
    pub fn grant(&self) -> Result<Grant, Error> {
        let network = (!self.network.is_empty())
            .then(|| self.network.join(",").parse::<NetworkPolicy>())
            .transpose();
        let plain =
            self.env.iter().map(|(name, value)| (name.clone(), Variable::Plain(value.clone())));
        let secrets = self.secret.iter().map(|text| {
            let (variable, secret) = text.split_once('=').unwrap_or((text, text));
            (variable.to_owned(), Variable::Secret { secret: secret.to_owned() })
        });
        Ok(Grant {
            network: network.map_err(|error| {
                Error::invalid(
                    format!("--network: {error}"),
                    "Write none, public, or hosts such as api.example.com,localhost:5432.",
                )
            })?,
            env: plain.chain(secrets).collect(),
            timeout_seconds: self.timeout.map(|timeout| timeout.as_secs_f64()),
            memory_bytes: self.memory,
            min_level: self.min_level,
            ..self.extras.grant()
        })
    }
}

impl Extras {
    pub fn grant(&self) -> Grant {
        Grant { packages: self.with.clone(), programs: self.program.clone(), ..Grant::default() }
    }
}

impl Approval {
    pub fn consent(&self) -> Consent {
        if self.yes { Consent::Given } else { Consent::Ask }
    }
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
                _ if has("exec") && error.kind() == clap::error::ErrorKind::UnknownArgument => {
                    "Put the command after `--`: skillpen exec -- COMMAND...".to_owned()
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
