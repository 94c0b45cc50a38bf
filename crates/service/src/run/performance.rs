//! A script's time in a sandbox that is ready: files in, the script itself, files out.

use std::time::Duration;

use jiff::Timestamp;
use skillpen_egress::MaskedWriter;
use skillpen_sandbox::{
    Command, Ending, Limits, Resource, Sandbox, SandboxError, Streams, Tenancy, oversee,
};
use skillpen_skill::{Needs, format_size};

use super::missing::Failure;
use super::network::Network;
use super::recorder::Recorder;
use super::{Execution, Status, hint, strays};
use crate::loaded::Loaded;
use crate::standby::Standby;
use crate::workspace::Workspace;
use crate::{Error, ErrorKind};

pub(super) struct Performance<'a> {
    pub sandbox: &'a dyn Sandbox,
    pub tenancy: Tenancy,
    pub standby: Option<Standby>,
    pub skill: &'a Loaded,
    /// What is known of it beforehand.
    pub execution: Execution,
    pub needs: &'a Needs,
    pub network: &'a Network,
    pub command: Command,
    pub limits: Limits,
    pub timeout: Duration,
    pub output_bytes: usize,
    pub notices: Vec<String>,
}

impl Performance<'_> {
    pub async fn give(
        mut self,
        workspace: &mut dyn Workspace,
        streams: Streams<'_>,
        cancel: impl Future<Output = ()> + Send,
    ) -> Result<Execution, Error> {
        let baseline =
            workspace.copy_in(self.sandbox).await.map_err(|error| self.did_not_start(error))?;
        let mask = self.network.mask();
        let mut stdout = Recorder::new(streams.stdout, self.output_bytes);
        let mut stderr = Recorder::new(streams.stderr, self.output_bytes);
        let started_at = Timestamp::now();
        let is_fresh = self.standby.is_none() && matches!(self.tenancy, Tenancy::Sole);
        let cpu_before = if is_fresh {
            None
        } else {
            self.sandbox.measure().await;
            self.sandbox.usage().cpu_time
        };
        let claimed = match self.standby.take() {
            Some(standby) => standby.claim(self.sandbox, &self.command).await,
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
        let running = async {
            let (stdout, stderr) = (
                &mut MaskedWriter::new(&mut stdout, &mask),
                &mut MaskedWriter::new(&mut stderr, &mask),
            );
            oversee(
                self.sandbox,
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
            self.skill.contents.digest().to_owned()
        };
        let (mut outcome, revision_id) = tokio::join!(running, digest);
        if let Some(before) = cpu_before {
            outcome.usage.cpu_time =
                self.sandbox.usage().cpu_time.map(|time| time.saturating_sub(before));
        }
        workspace.note(&outcome);
        let finished_at = Timestamp::now();
        let mut returned = workspace.copy_out(self.sandbox, &baseline).await;
        for file in &mut returned.files {
            (file.path, file.host_path) = (mask.text(&file.path), mask.text(&file.host_path));
        }

        let status = Status::of(&outcome.ending);
        let masked =
            |texts: Vec<String>| texts.iter().map(|text| mask.text(text).to_string()).collect();
        let mut isolation = self.sandbox.receipt();
        isolation.refused_hosts = masked(isolation.refused_hosts);
        let failure = Failure {
            skill: self.skill,
            needs: self.needs,
            refused_hosts: &isolation.refused_hosts,
            last_words: format!("{}\n{}", stdout.last_words(), stderr.last_words()),
        };
        let hint = hint::for_ending(&outcome.ending, self.limits, self.timeout, &failure);
        if status == Status::Succeeded && !self.skill.is_shell() {
            returned.notices.extend(strays::notices(self.sandbox, &failure.last_words).await);
        }
        let text = stdout.text();
        Ok(Execution {
            revision_id,
            runtime: self.needs.runtime.runtime.to_string(),
            status,
            warm: is_warm,
            exit_code: match outcome.ending {
                Ending::Exited(code) | Ending::Exhausted(_, Some(code)) => Some(code),
                _ => None,
            },
            error_kind: status.error_kind().map(str::to_owned),
            hint: hint.or(returned.hint.filter(|_| status == Status::Failed)),
            output_data: serde_json::from_str(&text).ok().filter(|_| !stdout.truncated),
            stdout: text,
            stderr: stderr.text(),
            stdout_truncated: stdout.truncated,
            stderr_truncated: stderr.truncated,
            files: returned.files,
            notices: masked([self.notices, self.network.problems(), returned.notices].concat()),
            duration_ms: outcome.duration.as_millis() as u64,
            cpu_time_ms: outcome.usage.cpu_time.map(|time| time.as_millis() as u64),
            memory_peak_bytes: outcome.usage.memory_peak_bytes,
            started_at: Some(started_at),
            finished_at: Some(finished_at),
            isolation: serde_json::json!(isolation),
            ending: Some(outcome.ending),
            lost_files: returned.lost_files,
            ..self.execution
        })
    }

    fn did_not_start(&self, error: SandboxError) -> Error {
        match (error, self.sandbox.usage().reached) {
            (_, Some(Resource::Memory)) => {
                let message = format!(
                    "the skill and its input files do not fit in {} of memory",
                    format_size(self.limits.memory_bytes)
                );
                Error::new(ErrorKind::LimitExceeded, message, self.skill.remedy("--memory SIZE"))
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
