//! A scene is all that a script is to run with. A venue is a started sandbox that has it.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use secrecy::ExposeSecret;
use serde_json::json;
use sha2::{Digest, Sha256};
use skillpen_environments::Provision;
use skillpen_sandbox::{Command, Sandbox, SandboxError, SandboxSpec, WORKSPACE};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::network::{Network, Reach};
use super::stage::Stage;
use crate::ground::Ground;
use crate::loaded::Loaded;
use crate::{Error, Grant, Service, Stdio, Variable};

pub(crate) type Fingerprint = [u8; 32];

pub(crate) struct Scene {
    pub skill: Loaded,
    pub stage: Stage,
    pub reach: Reach,
    pub provision: Arc<Provision>,
    pub ground: Arc<Ground>,
}

/// Dropping it stops the sandbox, in a task of its own so that no answer waits for that.
pub(crate) struct Venue {
    sandbox: Option<Box<dyn Sandbox>>,
    pub network: Network,
    variables: Vec<(String, String)>,
    /// Kept from `gc` for as long as they are mounted.
    provisions: Vec<Arc<Provision>>,
    tasks: TaskTracker,
}

impl Scene {
    /// Scripts with the same fingerprint are trusted alike: one revision, one grant, one set of
    /// secrets.
    pub fn trust(&self) -> Fingerprint {
        let skill = &self.skill;
        let grant = Grant { timeout_seconds: None, ..skill.grant.clone() };
        let secrets: Vec<_> = self
            .reach
            .secrets
            .iter()
            .map(|secret| (secret.value.expose_secret(), format!("{:?}", secret.binding)))
            .collect();
        Sha256::digest(
            json!([
                skill.owner(),
                skill.contents.digest(),
                grant,
                skill.secrets_of,
                secrets,
                self.ground.driver.name()
            ])
            .to_string(),
        )
        .into()
    }
}

impl Service {
    /// `adjust` has the last word on the spec. If a view cannot be mounted, it is asked again with
    /// the reason.
    pub(crate) async fn open_venue(
        &self,
        scene: &Scene,
        more: Vec<Arc<Provision>>,
        mut adjust: impl FnMut(&mut SandboxSpec, Option<&str>) -> Result<(), Error> + Send,
    ) -> Result<Venue, Error> {
        let mut no_view = None;
        let (sandbox, network, variables) = loop {
            let mut spec = scene.stage.spec.clone();
            let (network, variables) = self.equip(&scene.reach, &mut spec)?;
            adjust(&mut spec, no_view.as_deref())?;
            match scene.ground.start(&spec).await {
                Err(SandboxError::NoView(reason)) if no_view.is_none() => no_view = Some(reason),
                started => break (Some(started?), network, variables),
            }
        };
        let provisions = more.into_iter().chain([scene.provision.clone()]).collect();
        Ok(Venue { sandbox, network, variables, provisions, tasks: self.executions.tasks.clone() })
    }
}

impl Venue {
    pub fn sandbox(&self) -> &dyn Sandbox {
        self.sandbox.as_deref().expect("it is taken only when the venue ends")
    }

    pub fn command(&self, scene: &Scene, args: Vec<OsString>, stdio: Stdio) -> Command {
        let (Scene { skill, stage, .. }, mut variables) = (scene, scene.stage.variables.clone());
        variables.extend(self.variables.iter().cloned().chain(stdio.variables));
        for (name, value) in &skill.grant.env {
            if let Variable::Plain(text) = value {
                variables.insert(
                    name.clone(),
                    skill.package().expand_placeholders(text, &skill.folder()),
                );
            }
        }
        Command {
            program: stage.words[0].clone(),
            args: stage.words[1..].iter().map(OsString::from).chain(args).collect(),
            env: variables.into_iter().collect(),
            folder: WORKSPACE.into(),
            merge_output: stdio.merge_output,
            screen: stdio.screen,
            umask: stdio.umask,
        }
    }

    /// Holds the processes to their limits while no run does, where the kernel does not.
    pub fn watch(self: &Arc<Self>, span: Duration) -> AbortOnDropHandle<()> {
        let venue = self.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            venue.sandbox().exceeded(span).await;
            let _ = venue.sandbox().end_processes().await;
        }))
    }
}

impl Drop for Venue {
    fn drop(&mut self) {
        let (sandbox, provisions) = (self.sandbox.take(), std::mem::take(&mut self.provisions));
        // Without a runtime, dropping the sandbox ends it just as well.
        if let (Some(sandbox), Ok(runtime)) = (sandbox, tokio::runtime::Handle::try_current()) {
            runtime.spawn(self.tasks.track_future(async move {
                // A task that was spawned last runs first on its thread, ahead of the answer.
                tokio::task::yield_now().await;
                sandbox.stop().await;
                drop(provisions);
            }));
        }
    }
}
