//! Runs one script of one skill in a sandbox of its own.

mod command_line;
mod execution;
mod hint;
mod job;
mod missing;
mod network;
mod performance;
mod recorder;
pub(crate) mod stage;
mod venue;

use std::ffi::OsString;
use std::path::PathBuf;

use skillpen_sandbox::{Screen, Streams};
use skillpen_skill::format_size;

use self::command_line::CommandLine;
pub use self::execution::{Execution, Status};
pub(crate) use self::job::{Job, Place};
pub(crate) use self::network::Network;
pub(crate) use self::venue::{Fingerprint, Scene, Venue};
use crate::files::{Handover, Mode};
use crate::loaded::Loaded;
use crate::{
    Background, Caller, Consent, Error, Grant, HostFiles, Principal, Service, Via, locate, shell,
};

pub struct RunRequest {
    /// A folder, a zip, or the name of a built-in or stored skill. Only a command needs none.
    pub skill: Option<PathBuf>,
    /// Without one, the arguments are a command line.
    pub script: Option<String>,
    pub args: Vec<OsString>,
    /// On top of the skill's own.
    pub grant: Grant,
    pub consent: Consent,
    pub files: HostFiles,
    /// The files then go into this session, and what the script writes stays there.
    pub session: Option<String>,
    /// Keeps the sandbox for as long as it has processes.
    pub background: bool,
    pub driver: Option<String>,
    pub stdio: Stdio,
}

/// What a script's standard streams and new files are like.
#[derive(Debug, Clone, Default)]
pub struct Stdio {
    /// Sends stderr to stdout, in order, as a terminal would show them.
    pub merge_output: bool,
    pub screen: Option<Screen>,
    /// Those that describe the terminal.
    pub variables: Vec<(String, String)>,
    pub umask: Option<u32>,
}

impl Service {
    /// For the command line. An error means that the script did not start. `cancel` ends it, or
    /// stops it starting. The caller drains the service afterwards.
    pub async fn run(
        &self,
        request: RunRequest,
        streams: Streams<'_>,
        caller: &dyn Caller,
        cancel: impl Future<Output = ()> + Send,
    ) -> Result<(Execution, Option<Background>), Error> {
        let who = Principal::local(Via::Cli);
        let target =
            request.skill.as_ref().map_or("shell".into(), |it| it.to_string_lossy().into_owned());
        let details =
            serde_json::json!({ "script_path": request.script.as_deref().unwrap_or(shell::PATH) });
        let ran = self.run_as(&who, request, streams, caller, cancel).await;
        ran.map_err(|error| self.refused(&who, "run", &target, details, error))
    }

    async fn run_as(
        &self,
        who: &Principal,
        request: RunRequest,
        streams: Streams<'_>,
        caller: &dyn Caller,
        cancel: impl Future<Output = ()> + Send,
    ) -> Result<(Execution, Option<Background>), Error> {
        request.grant.check()?;
        let (skill, path, mut handover, args) = self.hand_over(who, &request).await?;
        let script = match request.script {
            Some(_) => locate::script(&skill, &path)?,
            None => shell::script(),
        };
        let (mut skill, mut session) = (skill.clone(), None);
        if let Some(name) = &request.session {
            let session = session.insert(self.open_session(who, name).await?);
            skill.notices.extend(session.take_from_host(&mut handover).await?);
        }
        let start = handover.exchange.start.clone();
        let mut job = Job {
            args,
            consent: &request.consent,
            driver: request.driver.as_deref(),
            caller,
            stdio: request.stdio,
            folder_on_host: Some(&start),
            ..Job::new(who, &skill, &script)
        };
        if request.script.is_none() {
            job.execution.command = CommandLine(&request.args).text().chars().take(200).collect();
        }
        let mut venue = None;
        let place = match &session {
            Some(session) => Place::In(session),
            None if request.background => Place::Staying(&mut handover, &mut venue),
            None => Place::Alone(&mut handover),
        };
        let mut execution = self.perform(job, place, streams, cancel).await?;
        let background = match venue {
            Some(venue) => Some(
                Background::new(self, (who.clone(), skill), handover, venue, &mut execution)
                    .await?,
            ),
            None => None,
        };
        Ok((execution, background))
    }

    /// The skill, the script's path in it, its files, and the arguments as it must see them.
    async fn hand_over(
        &self,
        who: &Principal,
        request: &RunRequest,
    ) -> Result<(Loaded, String, Handover, Vec<OsString>), Error> {
        self.check_arguments(&request.args)?;
        let (mut skill, path) = match &request.skill {
            Some(skill) => {
                self.locate(who, skill, request.script.as_deref().unwrap_or_default()).await?
            }
            None => (self.plain_shell(who), String::new()),
        };
        skill.grant = skill.grant.with(request.grant.clone());
        if request.script.is_some() {
            locate::script(&skill, &path)?;
        }
        let placement =
            self.ground_for(&skill, request.driver.as_deref()).await?.0.driver.placement();
        let mode = match (&request.session, request.background) {
            (Some(_), _) => Mode::Session,
            (None, true) => Mode::Background,
            (None, false) => Mode::Plain,
        };
        let mut handover = Handover::new(self, who, &request.files, &mut skill, placement, mode)?;
        let mut args =
            request.args.iter().map(|argument| handover.argument(argument, &skill)).collect();
        if request.script.is_none() {
            let line = CommandLine(&request.args);
            line.inner_words()
                .iter()
                .for_each(|word| drop(handover.argument(word.as_ref(), &skill)));
            let exchange = &handover.exchange;
            let needs =
                line.needs(skill.package(), &exchange.shares.selection.root, &exchange.start);
            (args, skill.command_needs) = (line.arguments(args), needs.map(Into::into));
        }
        skill.notices.extend(handover.finish()?);
        Ok((skill, path, handover, args))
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
