//! Runs one script of one skill in a sandbox of its own.

mod execution;
mod hint;
mod missing;
mod network;
mod performance;
mod recorder;
mod stage;

use std::ffi::OsString;
use std::path::PathBuf;
use std::pin::pin;

use skillpen_sandbox::Streams;
use skillpen_skill::format_size;

pub use self::execution::{Execution, Status};
use self::performance::Performance;
use crate::files::Handover;
use crate::install::{Order, Provided};
use crate::{Caller, Consent, Error, ErrorKind, Grant, HostFiles, Service, Variable, locate};

pub struct RunRequest {
    /// A folder, a zip, or a built-in skill's name.
    pub skill: PathBuf,
    pub script: String,
    pub args: Vec<OsString>,
    /// On top of the skill's own.
    pub grant: Grant,
    pub consent: Consent,
    pub files: HostFiles,
    pub driver: Option<String>,
    /// Sends stderr to stdout, in order, as a terminal would show them.
    pub merge_output: bool,
}

impl Service {
    /// An error means that the script did not start. `cancel` ends it, or stops it starting.
    pub async fn run(
        &self,
        request: RunRequest,
        streams: Streams<'_>,
        caller: &dyn Caller,
        cancel: impl Future<Output = ()> + Send,
    ) -> Result<Execution, Error> {
        self.check_arguments(&request.args)?;
        request.grant.check()?;
        let (mut skill, script) = self.locate(&request.skill, &request.script)?;
        skill.grant = skill.grant.with(request.grant);
        let (script, folder) = (locate::script(&skill, &script)?, skill.folder());
        let mut handover = Handover::new(&request.files, self.own_paths(), self.config.limits)?;
        let args = request
            .args
            .iter()
            .map(|argument| handover.argument(argument, skill.package(), &request.skill, &folder));
        let args = args.collect::<Result<_, _>>()?;

        let (driver, mut cancel) = (request.driver.as_deref(), pin!(cancel));
        let order =
            Order { skill: &skill, script: &script, consent: &request.consent, driver, caller };
        let Provided { provision, needs, mut notices, .. } = tokio::select! {
            biased;
            provided = self.provide(order) => provided?,
            () = &mut cancel => return Err(Error::new(ErrorKind::EnvironmentNotReady, "the install was cancelled", "Nothing of it was kept.")),
        };
        let mut stage = self.stage(&skill, &script, &provision);
        let network = self.connect(&skill, &mut stage, &mut notices).await?;
        for (name, value) in &skill.grant.env {
            if let Variable::Plain(text) = value {
                stage
                    .variables
                    .insert(name.clone(), skill.package().expand_placeholders(text, &folder));
            }
        }
        notices.append(&mut handover.notices);
        notices.iter().for_each(|notice| caller.notice(notice));

        let sandbox = self.start(driver, &stage.spec).await?;
        let performance = Performance {
            sandbox: sandbox.as_ref(),
            skill: &skill,
            script: &script,
            needs: &needs,
            network: &network,
            command: stage.command(args, request.merge_output),
            limits: stage.spec.limits,
            timeout: skill.grant.timeout().unwrap_or(self.config.limits.timeout),
            output_bytes: self.config.limits.output_bytes,
            notices,
        };
        let execution = performance.give(handover, streams, cancel).await;
        sandbox.stop().await;
        execution
    }

    fn check_arguments(&self, args: &[OsString]) -> Result<(), Error> {
        let limits = &self.config.limits;
        if args.len() > limits.arguments {
            return Err(Error::past_limit(
                format!("{} arguments are past the limit of {}", args.len(), limits.arguments),
                "arguments",
            ));
        }
        match args.iter().position(|argument| argument.len() > limits.argument_bytes) {
            Some(at) => {
                let message = format!(
                    "argument {} is past the limit of {}",
                    at + 1,
                    format_size(limits.argument_bytes as u64)
                );
                Err(Error::past_limit(message, "argument_size"))
            }
            None => Ok(()),
        }
    }
}
