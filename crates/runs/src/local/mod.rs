//! A run from the command line, on the user's own files.

mod command_line;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use skillpen_policy::{Error, ErrorKind, Grant, Principal, Via};
use skillpen_runner::{
    Caller, Consent, Dependencies, Execution, InstallRequest, Installed, Job, Learned, Place,
    ResolvedSkill, Stdio, is_test, shell,
};
use skillpen_sandbox::Streams;
use skillpen_skill::Script;

use self::command_line::CommandLine;
use crate::files::{Handover, Mode};
use crate::{Background, HostFiles, Runs};

pub enum SkillChoice {
    /// Only a command needs none.
    None,
    Named {
        /// A folder, a zip, or the name of a built-in or stored skill.
        source: PathBuf,
        /// Finds the folder for a name that is none of those.
        fallback: fn(&Path) -> Result<Option<PathBuf>, Error>,
    },
    Resolved(Box<ResolvedSkill>),
}

pub struct RunRequest {
    pub skill: SkillChoice,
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

impl RunRequest {
    fn principal(&self) -> Principal {
        Principal::local(if let SkillChoice::Resolved(skill) = &self.skill {
            skill.via
        } else {
            Via::Cli
        })
    }

    fn job<'a>(&'a self, job: Job<'a>, start: &'a Path) -> Job<'a> {
        let (consent, driver, stdio) = (&self.consent, self.driver.as_deref(), self.stdio.clone());
        Job { consent, driver, stdio, folder_on_host: Some(start), ..job }
    }

    fn script_in<'a>(&self, skill: &'a ResolvedSkill, path: &str) -> Result<Script<'a>, Error> {
        self.script.as_ref().map_or(Ok(shell::script()), |_| skill.script(path))
    }
}

impl Runs {
    /// For the command line. An error means that the script did not start. `cancel` ends it, or
    /// stops it starting. The caller drains the service afterwards.
    pub async fn run(
        &self,
        request: RunRequest,
        streams: Streams<'_>,
        caller: &dyn Caller,
        cancel: impl Future<Output = ()> + Send,
    ) -> Result<(Execution, Option<Background>), Error> {
        let (who, target) = (
            request.principal(),
            match &request.skill {
                SkillChoice::None => "shell".into(),
                SkillChoice::Named { source, .. } => source.to_string_lossy().into_owned(),
                SkillChoice::Resolved(skill) => skill.id().to_owned(),
            },
        );
        let details =
            serde_json::json!({ "script_path": request.script.as_deref().unwrap_or(shell::PATH) });
        let ran = self.run_as(&who, request, streams, caller, cancel).await;
        ran.map_err(|error| self.policy.refused(&who, "run", &target, details, error))
    }

    /// Has a standby wait for a run like this one. `None` if there can be none.
    pub async fn stand_by(&self, request: &RunRequest, earlier: Learned) -> Option<Learned> {
        let who = &request.principal();
        let (skill, path, mut handover, args) = self.hand_over(who, request).await.ok()?;
        let (script, start) =
            (request.script_in(&skill, &path).ok()?, handover.exchange.start.clone());
        let job = request.job(Job { args, ..Job::new(who, &skill, &script) }, &start);
        self.runner.stand_by(job, &mut handover, earlier).await
    }

    /// The refusal that the run would get for want of an approved install. Nothing is started.
    pub async fn unapproved_install(&self, request: &RunRequest) -> Result<Option<Error>, Error> {
        let (skill, path, ..) = self.hand_over(&Principal::local(Via::Cli), request).await?;
        let (backend, _) =
            self.runner.backends.for_skill(&skill, request.driver.as_deref()).await?;
        let script = request.script_in(&skill, &path)?;
        let ready = self
            .runner
            .installer
            .check_ready(&backend, &Dependencies::of_script(&skill, &script)?)
            .await;
        Ok(ready.err().filter(|error| !error.plan.is_empty()))
    }

    /// Installs what the run needs, and does not start it.
    pub async fn install_for(
        &self,
        request: &RunRequest,
        caller: &dyn Caller,
    ) -> Result<Installed, Error> {
        let who = &Principal::local(Via::Cli);
        let (skill, path, ..) = self.hand_over(who, request).await?;
        let (backend, _) =
            self.runner.backends.for_skill(&skill, request.driver.as_deref()).await?;
        let (script, consent) = (request.script_in(&skill, &path)?, &request.consent);
        let dependencies = Dependencies::of_script(&skill, &script)?;
        self.runner
            .installer
            .install(&dependencies, InstallRequest { who, backend: &backend, consent, caller })
            .await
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
        let script = request.script_in(&skill, &path)?;
        let (mut skill, mut session) = (skill.clone(), None);
        if let Some(name) = &request.session {
            let session = session.insert(self.sessions.open_session(who, name).await?);
            skill.notices.extend(session.take_from_host(&mut handover).await?);
        }
        let start = handover.exchange.start.clone();
        let mut job = request.job(Job { args, caller, ..Job::new(who, &skill, &script) }, &start);
        if request.script.is_none() {
            job.execution.command = CommandLine(&request.args).text().chars().take(200).collect();
        }
        if let Some(session) = &session {
            return Ok((self.sessions.run(job, session, streams, cancel).await?, None));
        }
        let mut kept = None;
        let place = match request.background {
            true => {
                let log = self.new_background_log(&job.execution.execution_id);
                Place::Background(&mut handover, log.map_err(Error::internal)?, &mut kept)
            }
            false => Place::Alone(&mut handover),
        };
        let mut execution = self.runner.run(job, place, streams, cancel).await?;
        let Some(sandbox) = kept else { return Ok((execution, None)) };
        let background =
            Background::new(self, (who.clone(), skill), handover, sandbox, &mut execution).await?;
        Ok((execution, Some(background)))
    }

    /// The skill, the script's path in it, its files, and the arguments as it must see them.
    async fn hand_over(
        &self,
        who: &Principal,
        request: &RunRequest,
    ) -> Result<(ResolvedSkill, String, Handover, Vec<OsString>), Error> {
        self.policy.limits().check_arguments(&request.args)?;
        let (mut skill, path) = match &request.skill {
            SkillChoice::Named { source, fallback } => {
                let script = request.script.as_deref().unwrap_or_default();
                match self.catalogue.locate(who, source, script).await {
                    Err(error) if error.kind == ErrorKind::SkillNotFound && !source.exists() => {
                        let folder = fallback(source)?.ok_or(error)?;
                        self.catalogue.locate(who, &folder, script).await?
                    }
                    found => found?,
                }
            }
            SkillChoice::Resolved(skill) => {
                ((**skill).clone(), request.script.clone().unwrap_or_default())
            }
            SkillChoice::None => (self.catalogue.plain_shell(who), String::new()),
        };
        skill.grant = skill.grant.with(request.grant.clone());
        let (handed_on, only_defines_tests) = match &request.script {
            Some(_) => {
                let script = skill.script(&path)?;
                (Some(CommandLine::handed_to(&script, &request.args)), has_only_tests(&script))
            }
            None => (None, false),
        };
        let (backend, _) =
            self.runner.backends.for_skill(&skill, request.driver.as_deref()).await?;
        let placement = backend.driver.placement();
        let mode = match (&request.session, request.background) {
            (Some(_), _) => Mode::Session,
            (None, true) => Mode::Background,
            (None, false) => Mode::Plain,
        };
        let mut handover =
            Handover::new(&self.projects, who, &request.files, &mut skill, placement, mode)?;
        let mut args =
            request.args.iter().map(|argument| handover.argument(argument, &skill)).collect();
        if request.script.is_none() {
            args = CommandLine(&request.args).arguments(args);
        }
        let commands = handed_on.unwrap_or_else(|| vec![CommandLine(&request.args)]);
        let needs = commands.iter().filter_map(|line| {
            line.inner_words()
                .iter()
                .for_each(|word| drop(handover.argument(word.as_ref(), &skill)));
            let exchange = &handover.exchange;
            line.needs(skill.package(), &exchange.shares.selection.root, &exchange.start)
        });
        let needs = needs.reduce(|mut all, more| {
            shell::merge(&mut all, more);
            all
        });
        skill.command_needs = needs.map(Into::into);
        if only_defines_tests {
            skill.notices.push(
                "This file only defines tests, and none of them runs. `skillpen test` runs them."
                    .into(),
            );
        }
        skill.notices.extend(handover.finish()?);
        Ok((skill, path, handover, args))
    }
}

fn has_only_tests(script: &Script<'_>) -> bool {
    let text = || script.file.text();
    is_test(script.path) && text().contains("def test") && !text().contains("__main__")
}
