//! The use cases. Every front door calls the same method here, so each rule exists once.

mod builtin;
mod caller;
mod check;
mod doctor;
mod error;
mod files;
mod grant;
mod install;
mod limits;
mod loaded;
mod locate;
mod prepare;
mod readiness;
mod run;
mod secrets;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

pub use caller::{Caller, Unattended};
pub use check::{CheckReport, RefusedSkill, SkillReport};
pub use doctor::{Check, DoctorReport, DriverReport};
pub use error::{Error, ErrorKind};
pub use files::{FileChange, FileReport, HostFiles};
pub use grant::{Grant, Variable};
pub use install::{Approval, Consent};
pub use limits::Limits;
pub use prepare::{PrepareReport, PrepareRequest, Prepared};
pub use readiness::{Readiness, ScriptReport};
pub use run::{Execution, RunRequest, Status};
pub use secrets::SECRET_BYTES;
use skillpen_egress::Outside;
use skillpen_environments::Environments;
use skillpen_sandbox::{Driver, Level, Sandbox, SandboxError, SandboxSpec};
use skillpen_store::Store;
use tokio::sync::OnceCell;

pub struct Config {
    /// skillpen's data folder.
    pub home: PathBuf,
    /// The settings file, which sandboxes must not see either.
    pub settings_file: PathBuf,
    /// In order of preference.
    pub drivers: Vec<Arc<dyn Driver>>,
    /// `None` takes the first driver that works.
    pub driver: Option<String>,
    pub min_level: Level,
    pub limits: Limits,
    pub environments: skillpen_environments::Settings,
    pub approval: Approval,
}

pub struct Service {
    config: Config,
    environments: Environments,
    store: OnceCell<Store>,
    outside: OnceLock<Arc<Outside>>,
}

impl Service {
    pub fn new(config: Config) -> Self {
        let environments = Environments::new(&config.home, config.environments.clone());
        Self { config, environments, store: OnceCell::new(), outside: OnceLock::new() }
    }

    /// Opened on first use, since running a folder needs no database.
    async fn store(&self) -> Result<&Store, Error> {
        Ok(self.store.get_or_try_init(|| Store::open(&self.config.home)).await?)
    }

    /// The drivers that a name stands for: that one, or all for `auto`.
    fn drivers(&self, name: Option<&str>) -> Result<Vec<&dyn Driver>, SandboxError> {
        let all = self.config.drivers.iter().map(Arc::as_ref);
        let Some(name) = name.filter(|name| *name != "auto") else { return Ok(all.collect()) };
        let names: Vec<_> = all.clone().map(Driver::name).chain(["auto"]).collect();
        let driver = all.into_iter().find(|driver| driver.name() == name).ok_or_else(|| {
            let hint = format!("Use one of: {}.", names.join(", "));
            SandboxError::Unavailable {
                reason: format!("there is no driver called `{name}` here"),
                hint,
            }
        })?;
        Ok(vec![driver])
    }

    /// Starts a sandbox on the first driver that can. There is no way to run without one.
    async fn start(
        &self,
        driver: Option<&str>,
        spec: &SandboxSpec,
    ) -> Result<Box<dyn Sandbox>, SandboxError> {
        let drivers = self.drivers(driver.or(self.config.driver.as_deref()))?;
        let mut first_refusal = None;
        for driver in drivers.iter().filter(|driver| driver.level() >= self.config.min_level) {
            match driver.start(spec).await {
                Ok(sandbox) => return Ok(sandbox),
                Err(refusal) => drop(first_refusal.get_or_insert(refusal)),
            }
        }
        Err(first_refusal.unwrap_or_else(|| self.no_driver(&drivers)))
    }

    fn no_driver(&self, drivers: &[&dyn Driver]) -> SandboxError {
        let (reason, hint) = match drivers.iter().map(|driver| driver.level()).max() {
            Some(best) => (
                format!(
                    "sandbox.min_level is `{}`, and the strongest driver here gives `{best}`",
                    self.config.min_level
                ),
                "Lower sandbox.min_level, if that boundary is enough for your skills.",
            ),
            None => (
                "skillpen has no sandbox driver for this operating system".to_owned(),
                "Run it on Linux, or in WSL 2.",
            ),
        };
        SandboxError::Unavailable { reason, hint: hint.to_owned() }
    }

    /// skillpen's own files, under the names that they really have.
    fn own_paths(&self) -> Vec<PathBuf> {
        [&self.config.home, &self.config.settings_file]
            .into_iter()
            .filter_map(|path| path.canonicalize().ok())
            .collect()
    }
}
