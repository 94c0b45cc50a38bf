use std::path::PathBuf;
use std::process::ExitCode;

use clap::Subcommand;
use skillpen_chat::tools::ToolSet;
use skillpen_policy::Error;
use skillpen_service::Config;

use super::servers::{Servers, servers};
use crate::context::Context;
use crate::logs;
use crate::terminal::Terminal;
use crate::wiring;

#[derive(Subcommand)]
pub enum Mcp {
    /// Serve the MCP tools over stdio
    Serve {
        /// Serve the skills in this folder too, from where they lie
        #[arg(long, value_name = "DIR")]
        skills: Option<PathBuf>,
        /// Let the tools and scripts read and change this folder
        #[arg(long, value_name = "DIR")]
        workspace: Option<PathBuf>,
        /// Offer only these sets of tools, such as skills,files
        #[arg(long, value_name = "SETS", value_delimiter = ',')]
        tools: Vec<ToolSet>,
    },
    #[command(flatten)]
    Servers(Servers),
}

pub fn mcp(context: &Context, command: &Mcp) -> Result<ExitCode, Error> {
    let (skills, workspace, tools) = match command {
        Mcp::Serve { skills, workspace, tools } => (skills, workspace, tools),
        Mcp::Servers(command) => return servers(context, command),
    };
    let mut settings = context.settings()?;
    settings.service.catalogue.skills_folder =
        skills.as_deref().map(|folder| existing("--skills", folder)).transpose()?;
    settings.service.policy.workspace_folder =
        workspace.as_deref().map(|it| workspace_folder(it, &settings.service)).transpose()?;
    let service = context.long_lived_service(settings);
    let sets = if tools.is_empty() { ToolSet::USUAL.into() } else { tools.clone() };
    logs::start();
    wiring::serve_on_threads(async {
        super::serve::report_isolation(&service).await;
        let (stdin, stdout, terminal) =
            (tokio::io::stdin(), tokio::io::stdout(), Terminal::default());
        skillpen_server::serve_stdio(service, sets, stdin, stdout, terminal.interrupted()).await?;
        Ok(ExitCode::SUCCESS)
    })
}

pub(super) fn workspace_folder(given: &std::path::Path, config: &Config) -> Result<PathBuf, Error> {
    skillpen_runs::workspace_at(&config.policy, &existing("--workspace", given)?)
}

/// A client starts its servers without a shell, so nothing else expands `~`.
pub(super) fn existing(flag: &str, given: &std::path::Path) -> Result<PathBuf, Error> {
    let in_home = given.strip_prefix("~").ok().zip(std::env::home_dir());
    let path = in_home.map_or(given.to_owned(), |(rest, home)| home.join(rest));
    path.canonicalize().map_err(|error| {
        Error::invalid(
            format!("{flag} {}: {error}", given.display()),
            "Give the folder's full path.",
        )
    })
}
