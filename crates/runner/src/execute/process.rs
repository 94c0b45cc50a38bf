//! A script's time in a sandbox that is ready: files in, the script itself, files out.

use std::ffi::OsString;
use std::time::Duration;

use jiff::Timestamp;
use skillpen_egress::MaskedWriter;
use skillpen_policy::{Error, ErrorKind};
use skillpen_sandbox::{
    Command, Ending, Outcome, Resource, SandboxError, Streams, Tenancy, oversee,
};
use skillpen_skill::format_size;

use super::controls::Controls;
use super::missing::FailedRun;
use super::output_data::output_data;
use super::recorder::Recorder;
use super::{Ended, Execution, OutputLog, Status, Workspace, background, hint};
use crate::Caller;
use crate::launch::RunningSandbox;
use crate::script::ScriptPlan;
use crate::standby::Standby;

pub(super) struct ScriptProcess<'a> {
    pub sandbox: &'a RunningSandbox,
    pub plan: &'a ScriptPlan,
    pub tenancy: Tenancy,
    /// With this, the script need not end.
    pub background_log: Option<OutputLog>,
    pub caller: &'a dyn Caller,
    /// With the script's own arguments.
    pub standby: Option<(Standby, Vec<OsString>)>,
    /// What is known of it beforehand.
    pub execution: Execution,
    pub command: Command,
    pub timeout: Duration,
    pub output_bytes: usize,
    pub notices: Vec<String>,
}

impl ScriptProcess<'_> {
    /// Also returns how many processes outlived the script.
    pub async fn run(
        mut self,
        workspace: &mut dyn Workspace,
        streams: Streams<'_>,
        cancel: impl Future<Output = ()> + Send,
    ) -> Result<(Execution, u32), Error> {
        workspace
            .copy_in(self.sandbox.inner())
            .await
            .map_err(|error| self.short_of_memory().unwrap_or(error))?;
        let mask = self.sandbox.network.mask();
        let mut stdout = Recorder::new(streams.stdout, self.output_bytes);
        let mut stderr = Recorder::new(streams.stderr, self.output_bytes);
        let started_at = Timestamp::now();
        let is_fresh = self.standby.is_none() && matches!(self.tenancy, Tenancy::Sole);
        if !is_fresh {
            self.sandbox.measure().await;
        }
        let (before, presence) = ((!is_fresh).then(|| self.sandbox.usage()), self.sandbox.enter());
        let claimed = match self.standby.take() {
            Some((standby, arguments)) => standby.claim(self.sandbox.inner(), &arguments).await,
            None => None,
        };
        let (process, is_warm) = match claimed {
            Some(claimed) => claimed,
            None => (
                self.sandbox
                    .spawn(&self.command)
                    .await
                    .map_err(|error| self.did_not_start(error))?,
                false,
            ),
        };
        let (id, mut was_left) = (process.id, false);
        let (process, leave) = match self.background_log.take() {
            Some(log) => {
                let (process, leave) = background::leavable(process, log, &mask);
                (process, Some(leave))
            }
            None => (process, None),
        };
        let leaving = async {
            if let Some(leave) = leave {
                background::started(self.sandbox).await;
                was_left = true;
                drop(leave);
            }
            std::future::pending().await
        };
        let (sandbox, has_keyboard) = (self.sandbox, self.command.has_keyboard);
        let controls = Controls { sandbox, process: id, has_keyboard, caller: self.caller };
        let running = async {
            let (stdout, stderr) = (
                &mut controls.before_prompts(MaskedWriter::new(&mut stdout, &mask)),
                &mut controls.before_prompts(MaskedWriter::new(&mut stderr, &mask)),
            );
            oversee(
                self.sandbox.inner(),
                process,
                self.tenancy,
                Streams { stdin: streams.stdin, stdout, stderr },
                self.timeout,
                cancel,
            )
            .await
        };
        // The digest is worked out while the script runs.
        let digest = async {
            tokio::task::yield_now().await;
            self.plan.skill.contents.digest().to_owned()
        };
        let (mut outcome, revision_id) = tokio::select! {
            biased;
            ended = async { tokio::join!(running, digest) } => ended,
            never = leaving => never,
            never = controls.follow() => match never {},
        };
        if let Some(before) = before.and_then(|usage| usage.cpu_time) {
            outcome.usage.cpu_time =
                self.sandbox.usage().cpu_time.map(|time| time.saturating_sub(before));
        }
        if matches!(self.tenancy, Tenancy::Shared) && !presence.is_first_and_only() {
            // A sandbox has one peak, which is a run's own only if the run raised it, alone.
            let earlier =
                before.and_then(|usage| usage.memory_peak_bytes).filter(|_| presence.is_alone());
            outcome
                .usage
                .memory_peak_bytes
                .take_if(|peak| earlier.is_none_or(|earlier| *peak <= earlier));
        }
        drop(presence);
        let finished_at = Timestamp::now();
        let (text, errors) = (stdout.text(), stderr.text());
        let output_tail = format!("{}\n{}", stdout.output_tail(), stderr.output_tail());
        let ended = Ended {
            id: &self.execution.execution_id,
            command: &mask.text(&self.execution.command),
            ending: &outcome.ending,
            survivors: outcome.survivors,
            output: &format!("{text}\n{errors}\n{output_tail}"),
            mask: mask.clone(),
        };
        let mut returned = workspace.copy_out(self.sandbox.inner(), &ended).await;
        returned.notices.extend(self.survivors_notice(&outcome));
        for file in &mut returned.files {
            (file.path, file.host_path) = (mask.text(&file.path), mask.text(&file.host_path));
        }

        let was_left = was_left && outcome.ending == Ending::Exited(0);
        let status = if was_left { Status::Running } else { Status::of(&outcome.ending) };
        let masked =
            |texts: Vec<String>| texts.iter().map(|text| mask.text(text).to_string()).collect();
        let mut isolation = self.sandbox.receipt();
        isolation.refused_hosts = masked(isolation.refused_hosts);
        let failure = FailedRun {
            skill: &self.plan.skill,
            needs: &self.plan.needs,
            refused_hosts: &isolation.refused_hosts,
            output_tail,
        };
        let hint =
            hint::for_ending(&outcome.ending, self.plan.launch.spec.limits, self.timeout, &failure);
        let execution = Execution {
            revision_id,
            runtime: self.plan.needs.runtime.runtime.to_string(),
            status,
            warm: is_warm,
            exit_code: match outcome.ending {
                _ if was_left => None,
                Ending::Exited(code) | Ending::Exhausted(_, Some(code)) => Some(code),
                _ => None,
            },
            error_kind: status.error_kind(),
            hint: hint.or(returned.hint.filter(|_| status == Status::Failed)),
            output_data: output_data(&text).filter(|_| !stdout.truncated),
            stdout: text,
            stderr: errors,
            stdout_truncated: stdout.truncated,
            stderr_truncated: stderr.truncated,
            files: returned.files,
            withheld: returned.withheld,
            notices: masked(
                [self.notices, self.sandbox.network.problems(), returned.notices].concat(),
            ),
            duration_ms: outcome.duration.as_millis() as u64,
            cpu_time_ms: outcome.usage.cpu_time.map(|time| time.as_millis() as u64),
            memory_peak_bytes: outcome.usage.memory_peak_bytes,
            started_at: Some(started_at),
            finished_at: Some(finished_at),
            isolation: Some(isolation),
            ending: Some(outcome.ending),
            lost_files: returned.lost_files,
            ..self.execution
        };
        Ok((execution, outcome.survivors))
    }

    fn survivors_notice(&self, outcome: &Outcome) -> Option<String> {
        let were_ended =
            matches!((self.tenancy, &outcome.ending), (Tenancy::Sole, Ending::Exited(_)));
        let count = match outcome.survivors {
            1 if were_ended => "A process that the script left running was".to_owned(),
            count @ 2.. if were_ended => {
                format!("{count} processes that the script left running were")
            }
            _ => return None,
        };
        Some(format!(
            "{count} ended. To keep such processes, {}",
            self.plan.skill.way_to_keep_processes()
        ))
    }

    fn short_of_memory(&self) -> Option<Error> {
        let message = format!(
            "the skill and its input files do not fit in {} of memory",
            format_size(self.plan.launch.spec.limits.memory_bytes)
        );
        (self.sandbox.usage().reached == Some(Resource::Memory))
            .then(|| Error::too_much(message, self.plan.skill.remedy("--memory SIZE")))
    }

    fn did_not_start(&self, error: SandboxError) -> Error {
        self.short_of_memory().unwrap_or_else(|| match error {
            SandboxError::Failed(reason) if reason.contains("Argument list too long") => Error::too_much(
                "the arguments and the variables together are past what Linux takes, which is about 2 MiB",
                "Send the data on stdin or as a file.",
            ),
            SandboxError::Failed(reason) => Error::new(
                ErrorKind::EnvironmentNotReady,
                format!("the script could not be started: {reason}"),
                "An interpreter must work from its own prefix and the system's folders alone. Put another first on PATH.",
            ),
            error => error.into(),
        })
    }
}
