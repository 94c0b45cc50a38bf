//! Builds environments. No package's code ever runs on the host, or in a sandbox that has the
//! host's registry credentials or can reach a private address.

mod conda;
mod npm;
mod python;
mod step;
mod transcript;

use std::fs::File;
use std::sync::Arc;

use async_trait::async_trait;
use skillpen_sandbox::{Sandbox, SandboxError, SandboxSpec};

use crate::local_store::{Entry, Environment};
use crate::request::InstallRequest;
use crate::{Assessment, Environments, InstallError};

/// Where installers run, and who is watching.
#[async_trait]
pub trait InstallContext: Sync {
    /// The spec has no private paths yet.
    async fn start(&self, spec: SandboxSpec) -> Result<Box<dyn Sandbox>, SandboxError>;

    fn progress(&self, line: &str);

    /// Whether progress bars may be drawn on stderr.
    fn has_terminal(&self) -> bool;
}

/// Keeps new environments from `gc` until their use is on record.
#[derive(Default)]
pub struct Installed {
    held: Vec<Arc<Environment>>,
    /// What could not be had and the script may do without, and what the plan could not show.
    pub notices: Vec<String>,
}

pub(crate) struct Job<'a> {
    environments: &'a Environments,
    context: &'a dyn InstallContext,
    networks: step::HostNetworks,
}

impl Environments {
    /// Carries out a plan, which the caller has had approved. Dropping the future stops the
    /// install and leaves nothing of it.
    pub async fn install(
        &self,
        assessment: &Assessment,
        context: &dyn InstallContext,
    ) -> Result<Installed, InstallError> {
        self.store.sweep();
        let (job, mut installed) = (Job::new(self, context), Installed::default());
        for request in &assessment.requests {
            let made: Option<(Entry, Arc<Environment>)> = match request {
                InstallRequest::Tool { source, optional } => match job.tool(source).await {
                    Err(error @ InstallError::Failed { .. }) if *optional => {
                        installed.notices.push(error.to_string());
                        None
                    }
                    tool => tool?.installed,
                },
                InstallRequest::Python(request) => {
                    Some(job.python(request, &mut installed.notices).await?)
                }
                InstallRequest::Npm(request) => {
                    Some(job.npm(request, &mut installed.notices).await?)
                }
            };
            let Some((entry, environment)) = made else { continue };
            installed.notices.extend(
                entry
                    .left_out
                    .iter()
                    .map(|spec| format!("{spec} could not be installed, and was left out")),
            );
            installed.held.push(environment);
        }
        Ok(installed)
    }
}

impl<'a> Job<'a> {
    pub(crate) fn new(environments: &'a Environments, context: &'a dyn InstallContext) -> Self {
        Self { environments, context, networks: Default::default() }
    }

    fn say(&self, line: &str) {
        self.context.progress(line);
    }

    async fn turn(&self, name: &str) -> Result<File, InstallError> {
        let on_wait = || self.say("waiting for another install of the same packages");
        Ok(self.environments.store.turn(name, on_wait).await?)
    }

    fn too_slow(&self) -> InstallError {
        let what =
            format!("its time limit of {} s", self.environments.settings.timeout.as_secs_f64());
        InstallError::PastLimit { what, setting: "timeout_seconds" }
    }
}
