use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use skillpen_gateway::{ImportOptions, Imported};
use skillpen_policy::{Error, Principal};
use skillpen_service::Service;

use crate::context::Context;

#[derive(Args)]
pub struct Import {
    /// Such as claude_desktop_config.json, .mcp.json, .vscode/mcp.json or .codex/config.toml
    file: PathBuf,
    /// Let the servers change the folders that their arguments name
    #[arg(long)]
    writable: bool,
    /// Overwrite imported servers of the same names
    #[arg(long)]
    replace: bool,
    /// Show what would be imported, and store nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) async fn import(
    service: &Service,
    who: &Principal,
    arguments: &Import,
    context: &Context,
) -> Result<ExitCode, Error> {
    let &Import { writable, replace, dry_run, .. } = arguments;
    let options = ImportOptions { dry_run, writable, replace };
    let report = service.servers.import_servers(who, &arguments.file, options).await?;
    let mut lines: Vec<_> = report.servers.iter().flat_map(describe).collect();
    for server in &report.skipped {
        lines.push(format!("{} was not imported: {}", server.name, server.reason));
    }
    if dry_run {
        lines.push("Nothing was stored.".into());
    } else if !report.servers.is_empty() {
        lines.push("Next, run `skillpen mcp update` to install them. In the client's config, put `skillpen mcp serve` in their place, and delete their keys.".into());
    }
    context.show(&report, lines);
    Ok(ExitCode::from(u8::from(report.servers.is_empty())))
}

fn describe(server: &Imported) -> Vec<String> {
    let mounts = server.mounts.iter().map(|mount| {
        let path = mount.path.display();
        match mount.writable {
            true => format!("It may change {path}."),
            false => format!(
                "It may read {path}. To let it write: skillpen mcp grant {} --mount '{path}:rw'",
                server.name
            ),
        }
    });
    let secrets = server.secrets.iter().map(|name| format!("A key is now the secret {name}."));
    let details =
        mounts.chain(secrets).chain(server.notes.iter().cloned()).map(|line| format!("  {line}"));
    [format!("{} ({})", server.name, server.isolation)].into_iter().chain(details).collect()
}
