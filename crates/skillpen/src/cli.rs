//! The command line.

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use skillpen_policy::Error;
use skillpen_protect::{Agent, EXEMPT_EXEC, HOOKED_EXEC};

use crate::commands::{
    add, audit, background, backup, changes, chat, check, completions, doctor, gc, grant, image,
    lock, mcp, new, prepare, protect, revisions, run, secret, serve, session, skills, state, token,
};
use crate::context::GlobalFlags;
use crate::output;

/// Runs Agent Skills and MCP servers that nobody has vetted, in a sandbox that fails closed.
#[derive(Parser)]
#[command(
    name = "skillpen",
    version,
    after_help = "Try: skillpen run sandbox-smoke scripts/smoke.py"
)]
pub struct Cli {
    #[command(flatten)]
    pub flags: GlobalFlags,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Make the coding agents on this machine run their skills confined
    Protect(protect::Protect),
    /// Show each agent, skill and MCP server on this machine, and whether it is confined
    Status,
    /// Let one skill, at its present content, run unconfined under `protect`
    Trust(grant::in_place::Trust),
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
    /// Show what a background run has printed
    Logs(background::Logs),
    /// End a background run
    Stop(background::Stop),
    /// List or clear what skills keep between runs
    #[command(subcommand)]
    State(state::State),
    /// List the skills in a source, their findings, and whether each script can run here
    Check(check::Check),
    /// Make a small working skill to start from
    New(new::New),
    /// Run a skill's tests in a sandbox
    Test(run::test::Test),
    /// Start real sandboxes and report what held
    Doctor(doctor::Doctor),
    /// Install what a skill's scripts need, ahead of their first run
    Prepare(prepare::Prepare),
    /// Write the versions that a skill runs with into its folder, as uv's and npm's locks
    Lock(lock::Lock),
    /// Store the skills of a folder, a zip, a repository, a URL, a lock or a pasted SKILL.md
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
    /// Report a shared skill to the moderators
    Report(crate::commands::report::Report),
    /// Archive a stored skill, or delete it
    Remove(revisions::Remove),
    /// Show or set a skill's network, variables and limits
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
    /// Make, list, rotate and revoke the server's tokens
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
    Secret(secret::Secret),
    /// Show what each caller stores, and the model tokens that it has used today
    Usage,
    /// Free the environments and downloads that nothing uses
    Gc(gc::Gc),
    /// Build the image of the docker and kubernetes drivers, or the guest that the e2b driver uploads
    #[command(subcommand)]
    Image(image::Image),
    /// Print the script that completes these commands in a shell
    Completions(completions::Completions),
    /// What an agent calls before each shell command, once it is protected
    Hook {
        /// The agent that is calling, such as claude or codex
        agent: Agent,
    },
    #[command(name = HOOKED_EXEC, hide = true)]
    HookedExec(run::hooked::Hooked),
    #[command(name = EXEMPT_EXEC, hide = true)]
    ExemptExec(run::hooked::Hooked),
    #[command(name = crate::handoff::KEEPER_ARGUMENT, hide = true)]
    StandbyKeeper,
}

impl Command {
    pub fn running(&self) -> Option<run::Running<'_>> {
        Some(match self {
            Self::Run(arguments) => run::Running::Script(arguments),
            Self::Exec(arguments) => run::Running::Command(arguments),
            Self::HookedExec(arguments) => run::Running::Hooked { arguments, is_exempt: false },
            Self::ExemptExec(arguments) => run::Running::Hooked { arguments, is_exempt: true },
            _ => return None,
        })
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
            let lines = text.trim_start_matches("error: ").lines();
            let message: Vec<_> =
                lines.take_while(|line| !line.is_empty()).map(str::trim).collect();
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
