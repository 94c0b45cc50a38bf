use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use serde_json::json;
use skillpen_gateway::{ImportOptions, ImportReport, Imported};
use skillpen_policy::{Error, Principal, listed, quoted};
use skillpen_protect::{Host, Setup};
use skillpen_service::Service;

use crate::commands::flags::variable;
use crate::context::Context;
use crate::output;
use crate::terminal::confirm;

#[derive(Args)]
pub struct Import {
    /// A client's config such as .mcp.json or .codex/config.toml, a server.json, or a .mcpb bundle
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
    /// Give a value that the file asks its user for
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    set: Vec<(String, String)>,
    /// Put skillpen in the client's config, in place of the imported servers and their keys
    #[arg(long)]
    rewrite: bool,
    /// Put back what --rewrite took out, and import nothing
    #[arg(long, conflicts_with_all = ["rewrite", "writable", "replace", "set"])]
    restore: bool,
    /// Do not ask before the config is changed
    #[arg(long, short)]
    yes: bool,
}

pub(super) async fn import(
    service: &Service,
    who: &Principal,
    arguments: &Import,
    context: &Context,
) -> Result<ExitCode, Error> {
    let &Import { writable, replace, dry_run, ref file, .. } = arguments;
    if arguments.restore {
        return arguments.restore(service, context).await;
    }
    let (takes_earlier, inputs) = (arguments.rewrite, arguments.set.clone());
    let options = ImportOptions { dry_run, writable, replace, takes_earlier, inputs };
    if arguments.rewrite && !dry_run {
        let trial = ImportOptions { dry_run: true, ..options.clone() };
        let (host, planned) =
            (Host::current()?, service.servers.import_servers(who, file, &trial).await?);
        let names = Setup::new(&host, service).plan_rewrite(file, &places(&planned))?.names;
        if !names.is_empty() {
            arguments
                .ask(&format!(
                    "In {}, skillpen will take the place of {}.",
                    file.display(),
                    listed(names)
                ))
                .await?;
        }
    }
    let report = service.servers.import_servers(who, file, &options).await?;
    let mut lines: Vec<_> = report.servers.iter().flat_map(describe).collect();
    for server in &report.skipped {
        lines.push(format!("{} was not imported: {}", server.name, server.reason));
    }
    if dry_run {
        lines.push("Nothing was stored.".into());
    } else if !report.servers.is_empty() {
        lines.push("Next, run `skillpen mcp update` to install them.".into());
        lines.push(arguments.finish(service, &report, context)?);
    }
    context.show(&report, lines);
    Ok(ExitCode::from(u8::from(report.servers.is_empty())))
}

impl Import {
    /// Returns what is left to do in the client.
    fn finish(
        &self,
        service: &Service,
        report: &ImportReport,
        context: &Context,
    ) -> Result<String, Error> {
        if !self.rewrite {
            return Ok("In the client's config, put `skillpen mcp serve` in their place, and delete their keys.".into());
        }
        let host = Host::current()?;
        let setup = Setup::new(&host, service);
        setup.launcher.write(&host, context.config.as_deref())?;
        setup.rewrite(&setup.plan_rewrite(&self.file, &places(report))?)?;
        let file = quoted(&self.file.to_string_lossy());
        Ok(format!(
            "Then restart the client, whose config now starts skillpen. To put it back, run: skillpen mcp import {file} --restore"
        ))
    }

    async fn restore(&self, service: &Service, context: &Context) -> Result<ExitCode, Error> {
        let host = Host::current()?;
        let setup = Setup::new(&host, service);
        let names = setup.plan_restore(&self.file)?.names;
        let plan =
            format!("In {}, {} will run unconfined again.", self.file.display(), listed(&names));
        if self.dry_run {
            return Ok(
                context.show(&json!({ "restored": names }), [plan, "Nothing was changed.".into()])
            );
        }
        self.ask(&plan).await?;
        // The client may have written its file meanwhile.
        setup.rewrite(&setup.plan_restore(&self.file)?)?;
        let done =
            "The config is put back. The imported copies stay until `skillpen mcp remove NAME`.";
        Ok(context.show(&json!({ "restored": names }), [done.into()]))
    }

    async fn ask(&self, plan: &str) -> Result<(), Error> {
        output::say(plan);
        match self.yes || confirm("Go ahead?").await {
            true => Ok(()),
            false => Err(Error::denied(
                "nothing was changed",
                "Add --yes to go ahead without being asked.",
            )),
        }
    }
}

fn places(report: &ImportReport) -> Vec<Vec<String>> {
    report.servers.iter().map(|server| server.place.clone()).collect()
}

fn describe(server: &Imported) -> Vec<String> {
    let mounts = server.mounts.iter().map(|mount| {
        let (path, shown) = (mount.path.display(), mount.in_words());
        match mount.writable {
            true if !mount.path.is_dir() => {
                format!("It may change {path}, and make files beside it.")
            }
            true => format!("It may change {shown}."),
            false => format!(
                "It may read {shown}. To let it write: skillpen mcp grant {} --mount {}",
                server.name,
                quoted(&format!("{path}:rw"))
            ),
        }
    });
    let secrets = server.secrets.iter().map(|name| format!("A key is now the secret {name}."));
    let details =
        mounts.chain(secrets).chain(server.notes.iter().cloned()).map(|line| format!("  {line}"));
    [format!("{} ({})", server.name, server.isolation)].into_iter().chain(details).collect()
}
