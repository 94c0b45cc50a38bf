//! Runs one script of one skill in a sandbox of its own.

mod execution;
mod hint;
mod job;
mod missing;
mod network;
mod performance;
mod recorder;
pub(crate) mod stage;
mod strays;
mod venue;

use std::ffi::OsString;
use std::path::PathBuf;

use skillpen_sandbox::Streams;
use skillpen_skill::format_size;

pub use self::execution::{Execution, Status};
pub(crate) use self::job::{Job, Place};
pub(crate) use self::venue::{Fingerprint, Scene, Venue};
use crate::files::Handover;

use crate::{Caller, Consent, Error, Grant, HostFiles, Principal, Service, Via, locate};

pub struct RunRequest {
    /// A folder, a zip, or the name of a built-in or stored skill.
    pub skill: PathBuf,
    pub script: String,
    pub args: Vec<OsString>,
    /// On top of the skill's own.
    pub grant: Grant,
    pub consent: Consent,
    pub files: HostFiles,
    /// The files then go into this session, and what the script writes stays there.
    pub session: Option<String>,
    pub driver: Option<String>,
    /// Sends stderr to stdout, in order, as a terminal would show them.
    pub merge_output: bool,
}

impl Service {
    /// For the command line. An error means that the script did not start.
    /// `cancel` ends it, or stops it starting.
    pub async fn run(
        &self,
        request: RunRequest,
        streams: Streams<'_>,
        caller: &dyn Caller,
        cancel: impl Future<Output = ()> + Send,
    ) -> Result<Execution, Error> {
        let (who, target) =
            (Principal::local(Via::Cli), request.skill.to_string_lossy().into_owned());
        let details = serde_json::json!({ "script_path": request.script });
        let ran = async {
            self.check_arguments(&request.args)?;
            request.grant.check()?;
            let (mut skill, script) = self.locate(&who, &request.skill, &request.script).await?;
            skill.grant = skill.grant.with(request.grant);
            let mut handover = Handover::new(&request.files, self.own_paths(), self.config.limits)?;
            let folder = skill.folder();
            let args = request.args.iter().map(|argument| {
                handover.argument(argument, skill.package(), &request.skill, &folder)
            });
            let args = args.collect::<Result<_, _>>()?;
            handover.check_absent()?;
            skill.notices.append(&mut handover.notices);
            let mut session = None;
            if let Some(name) = &request.session {
                locate::script(&skill, &script)?;
                let session = session.insert(self.open_session(&who, name).await?);
                skill.notices.extend(session.take_from_host(&handover).await?);
            }
            let script = locate::script(&skill, &script)?;
            let job = Job {
                args,
                consent: &request.consent,
                driver: request.driver.as_deref(),
                caller,
                merge_output: request.merge_output,
                ..Job::new(&who, &skill, &script)
            };
            let place = session.as_ref().map_or(Place::Alone(&mut handover), Place::In);
            self.perform(job, place, streams, cancel).await
        };
        let ran = ran.await;
        self.drain(std::time::Duration::MAX).await;
        ran.map_err(|error| self.refused(&who, "run", &target, details, error))
    }

    pub(crate) fn check_arguments(&self, args: &[OsString]) -> Result<(), Error> {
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
