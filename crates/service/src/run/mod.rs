//! Runs one script of one skill in a sandbox of its own.

mod execution;
mod hint;
pub(crate) mod interpreter;
mod recorder;
mod stage;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use skillpen_sandbox::{Ending, Sandbox, SandboxError, Streams, supervise};
use skillpen_skill::{Package, Script, format_size};

pub use self::execution::{Execution, Status};
use self::recorder::Recorder;
use self::stage::Stage;
use crate::files::Handover;
use crate::{Error, ErrorKind, HostFiles, Service, locate};

pub struct RunRequest {
    /// A folder, a zip, or a built-in skill's name.
    pub skill: PathBuf,
    pub script: String,
    pub args: Vec<OsString>,
    pub env: Vec<(String, String)>,
    pub files: HostFiles,
    pub timeout: Option<Duration>,
    pub memory_bytes: Option<u64>,
    pub driver: Option<String>,
    /// Sends stderr to stdout, in order, as a terminal would show them.
    pub merge_output: bool,
}

/// Whoever is waiting for a run.
pub trait Caller: Sync {
    /// Something to know before the script starts.
    fn notice(&self, text: &str);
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
        let (package, script) = self.locate(&request.skill, &request.script)?;
        let script = locate::script(&package, &request.skill, &script)?;
        let mut limits = self.config.limits.sandbox;
        limits.memory_bytes = request.memory_bytes.unwrap_or(limits.memory_bytes);
        let mut stage = self.stage(&package, &script, limits)?;

        let mut handover = Handover::new(&request.files, self.own_paths(), self.config.limits)?;
        let folder = stage::folder_of(&package);
        for argument in &request.args {
            stage.command.args.push(handover.argument(
                argument,
                &package,
                &request.skill,
                &folder,
            )?);
        }
        stage.command.env.extend(
            request
                .env
                .iter()
                .map(|(name, value)| (name.clone(), package.expand_placeholders(value, &folder))),
        );
        stage.command.merge_output = request.merge_output;
        handover.notices.iter().for_each(|notice| caller.notice(notice));

        let sandbox = self.start(request.driver.as_deref(), &stage.spec).await?;
        let run = Run {
            sandbox: sandbox.as_ref(),
            package: &package,
            script: &script,
            stage,
            timeout: request.timeout.unwrap_or(self.config.limits.timeout),
        };
        let execution =
            run.execute(handover, streams, self.config.limits.output_bytes, cancel).await;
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

struct Run<'a> {
    sandbox: &'a dyn Sandbox,
    package: &'a Package,
    script: &'a Script<'a>,
    stage: Stage,
    timeout: Duration,
}

impl Run<'_> {
    async fn execute(
        self,
        handover: Handover,
        streams: Streams<'_>,
        output_bytes: usize,
        cancel: impl Future<Output = ()> + Send,
    ) -> Result<Execution, Error> {
        let Stage { spec, command } = &self.stage;
        let baseline =
            handover.copy_in(self.sandbox).await.map_err(|error| self.did_not_start(error))?;
        let (mut stdout, mut stderr) = (
            Recorder::new(streams.stdout, output_bytes),
            Recorder::new(streams.stderr, output_bytes),
        );
        let recorded = Streams { stdin: streams.stdin, stdout: &mut stdout, stderr: &mut stderr };
        let started_at = Timestamp::now();
        // The digest is worked out while the script runs.
        let digest = async {
            tokio::task::yield_now().await;
            self.package.digest()
        };
        let (outcome, revision_id) =
            tokio::join!(supervise(self.sandbox, command, recorded, self.timeout, cancel), digest);
        let outcome = outcome.map_err(|error| self.did_not_start(error))?;
        let finished_at = Timestamp::now();
        let returned = handover.copy_out(self.sandbox, &baseline).await;

        let status = Status::of(&outcome.ending);
        let last_words =
            if command.merge_output { stdout.last_words() } else { stderr.last_words() };
        let hint = hint::for_ending(&outcome.ending, spec.limits, self.timeout, &last_words);
        let text = stdout.text();
        Ok(Execution {
            execution_id: uuid::Uuid::now_v7().to_string(),
            skill_id: self.package.id.clone(),
            revision_id,
            script_path: self.script.path.to_string(),
            runtime: self.script.runtime.to_string(),
            status,
            exit_code: match outcome.ending {
                Ending::Exited(code) | Ending::Exhausted(_, Some(code)) => Some(code),
                _ => None,
            },
            error_kind: status.error_kind(),
            hint: hint.or(handover.file_hint.filter(|_| status == Status::Failed)),
            output_data: serde_json::from_str(&text).ok().filter(|_| !stdout.truncated),
            stdout: text,
            stderr: stderr.text(),
            stdout_truncated: stdout.truncated,
            stderr_truncated: stderr.truncated,
            files: returned.files,
            notices: [handover.notices, returned.notices].concat(),
            duration_ms: outcome.duration.as_millis() as u64,
            cpu_time_ms: outcome.usage.cpu_time.map(|time| time.as_millis() as u64),
            memory_peak_bytes: outcome.usage.memory_peak_bytes,
            started_at,
            finished_at,
            isolation: self.sandbox.receipt(),
            ending: outcome.ending,
            lost_files: returned.lost_files,
        })
    }

    fn did_not_start(&self, error: SandboxError) -> Error {
        match (error, self.sandbox.usage().reached) {
            (_, Some(skillpen_sandbox::Resource::Memory)) => {
                let message = format!(
                    "the skill and its input files do not fit in {} of memory",
                    format_size(self.stage.spec.limits.memory_bytes)
                );
                Error::new(ErrorKind::LimitExceeded, message, "Allow more with --memory.")
            }
            (SandboxError::Failed(reason), _) => Error::new(
                ErrorKind::EnvironmentNotReady,
                format!("the script could not be started: {reason}"),
                "An interpreter must work from its own prefix and the system's folders alone. Put another first on PATH.",
            ),
            (SandboxError::Host(error), _) => {
                Error::invalid(error.to_string(), "Make the file readable, or leave it out.")
            }
            (error, _) => error.into(),
        }
    }
}
