//! What every command is given: the global flags, and a way to build the service.

use std::cell::{Cell, OnceCell};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use clap::Args;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Serialize;
use skillpen_policy::{Error, Hint, Principal, quoted};
use skillpen_runner::Stdio;
use skillpen_service::Service;

use crate::settings::Settings;
use crate::startup::Startup;
use crate::{output, wiring};

#[derive(Args)]
pub struct GlobalFlags {
    /// Print one JSON document on stdout
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    /// Read settings from this file, in place of SKILLPEN_HOME/config.toml
    #[arg(long, global = true, value_name = "FILE", display_order = 100)]
    config: Option<PathBuf>,
}

pub struct Context {
    pub json: bool,
    pub config: Option<PathBuf>,
    /// Whether the command line itself has any global flag.
    pub has_flags: bool,
    startup: Cell<Startup>,
    stdio: OnceCell<Stdio>,
}

impl Context {
    pub fn new(GlobalFlags { json, config }: GlobalFlags, startup: Startup) -> Self {
        let has_flags = json || config.is_some();
        let of_variable = std::env::var_os("SKILLPEN_CONFIG").filter(|file| !file.is_empty());
        Self {
            json,
            config: config.or(of_variable.map(Into::into)),
            has_flags,
            startup: Cell::new(startup),
            stdio: OnceCell::new(),
        }
    }

    pub fn settings(&self) -> Result<Settings, Error> {
        Settings::load(self.config.as_deref())
    }

    /// What a script's streams are to be like.
    pub fn stdio(&self) -> Stdio {
        self.stdio.get_or_init(|| crate::commands::stdio::describe(self.json)).clone()
    }

    /// For a process whose streams come later.
    #[cfg(target_os = "linux")]
    pub fn set_stdio(&self, stdio: Stdio) {
        self.stdio.get_or_init(|| stdio);
    }

    pub fn service(&self) -> Result<Arc<Service>, Error> {
        Ok(wiring::service(self.settings()?, self.startup.take()))
    }

    pub fn long_lived_service(&self, mut settings: Settings) -> Arc<Service> {
        // Each live sandbox and each connection holds descriptors, and the usual soft limit is 1024.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let current = maximum.map(|hard| hard.min(1 << 16));
        let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
        settings.service.runner.is_serving = true;
        wiring::service(settings, self.startup.take())
    }

    /// For a command that starts itself again, and so will not use the jail.
    pub fn discard_spare_jail(&self) {
        self.startup.take();
    }

    /// Runs a command that uses the store, and chains what it recorded into the audit log.
    pub fn as_operator<T>(
        &self,
        command: impl AsyncFnOnce(&Arc<Service>, &Principal) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let service = self.service()?;
        wiring::block_on(async {
            let outcome = command(&service, &wiring::operator()).await;
            // The records are safe in the journal if this fails.
            let _ = service.policy.chain_audit().await;
            service.policy.leave().await;
            outcome
        })
    }

    /// The document with `--json`, and otherwise the lines.
    pub fn show(
        &self,
        document: &impl Serialize,
        lines: impl IntoIterator<Item = String>,
    ) -> ExitCode {
        if self.json {
            output::json(document)
        } else {
            output::lines(lines)
        }
        ExitCode::SUCCESS
    }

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
