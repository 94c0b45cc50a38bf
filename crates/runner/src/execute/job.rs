//! Every run takes two steps, whichever interface it came through: it is prepared, and then executed.

use std::ffi::OsString;
use std::path::Path;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_json::{Value, json};
use skillpen_policy::{Error, ErrorKind, Principal};
use skillpen_sandbox::{CpuWeight, Ending, Mount, SandboxSpec, Streams, Tenancy};
use skillpen_skill::Script;
use tokio_util::sync::CancellationToken;

use super::process::ScriptProcess;
use super::{Execution, OutputLog, Status, Workspace};
use crate::install::{Consent, InstallRequest};
use crate::launch::{NO_DEADLINE, RunningSandbox};
use crate::script::{self, ScriptPlan, Stdio};
use crate::skill::{Origin, ResolvedSkill, shell};
use crate::standby::{self, Learned, SharedSandbox, StandbyKey, Start};
use crate::{Caller, Runner, Unattended};

/// For so long a caller's only run goes first.
const HEAD_START: Duration = Duration::from_millis(100);
/// A run that lasts this long is recorded before its end too, in case its machine is lost.
const LONG_RUN: Duration = Duration::from_secs(2);

pub struct Job<'a> {
    pub who: &'a Principal,
    pub skill: &'a ResolvedSkill,
    pub script: &'a Script<'a>,
    pub execution: Execution,
    pub args: Vec<OsString>,
    pub mounts: Vec<Mount>,
    pub consent: &'a Consent,
    pub driver: Option<&'a str>,
    pub caller: &'a dyn Caller,
    pub stdio: Stdio,
    pub cpu_weight: CpuWeight,
    /// Where the user stands.
    pub folder_on_host: Option<&'a Path>,
    /// With this, an install ends only by it, and not by what cancels the run.
    pub cancel_install: Option<&'a CancellationToken>,
}

pub enum Place<'a> {
    /// In a sandbox of its own.
    Alone(&'a mut dyn Workspace),
    /// The same, and the sandbox is handed back if it still has processes.
    Background(&'a mut dyn Workspace, OutputLog, &'a mut Option<Arc<RunningSandbox>>),
    Shared(&'a mut dyn Workspace, Arc<dyn SharedSandbox>),
}

impl<'a> Job<'a> {
    pub fn new(who: &'a Principal, skill: &'a ResolvedSkill, script: &'a Script<'a>) -> Self {
        Self {
            who,
            skill,
            script,
            execution: Execution::queued(skill, script),
            args: Vec::new(),
            mounts: Vec::new(),
            consent: &Consent::Ask,
            driver: None,
            caller: &Unattended,
            stdio: Stdio::default(),
            cpu_weight: CpuWeight::USUAL,
            folder_on_host: None,
            cancel_install: None,
        }
    }
}

impl Runner {
    /// Prepares and executes it. An error means that the script did not start. `cancel` ends it, or
    /// stops it starting.
    pub async fn run(
        &self,
        job: Job<'_>,
        place: Place<'_>,
        streams: Streams<'_>,
        cancel: impl Future<Output = ()> + Send,
    ) -> Result<Execution, Error> {
        let mut cancel = pin!(cancel);
        let plan = self.prepare_job(&job, cancel.as_mut()).await?;
        self.execute(job, plan, place, streams, cancel).await
    }

    pub async fn prepare_job(
        &self,
        job: &Job<'_>,
        mut cancel: Pin<&mut (impl Future<Output = ()> + Send)>,
    ) -> Result<ScriptPlan, Error> {
        let Job { who, skill, script, consent, caller, .. } = *job;
        let preparing = async {
            let (backend, choice) = self.backends.for_skill(skill, job.driver).await?;
            let (mut workload, of_secrets) = script::workload(&self.policy, skill, script).await?;
            workload.mounts.clone_from(&job.mounts);
            workload.files.extend(self.has_standbys().then(standby::items).into_iter().flatten());
            if !self.policy.settings.serves_others && !matches!(skill.origin, Origin::Internal(_)) {
                let folder =
                    job.folder_on_host.or(self.policy.settings.workspace_folder.as_deref());
                script::add_user_settings(
                    &mut workload,
                    &backend.system,
                    folder,
                    &self.policy.settings.home,
                );
            }
            let (needs, words) =
                (workload.dependencies.needs.clone(), script::words(skill, script));
            let request = InstallRequest { who, backend: &backend, consent, caller };
            let (launch, of_install) = self.workloads.prepare(workload, request).await?;
            let notices =
                [skill.notices.clone(), of_install, Vec::from_iter(choice), of_secrets].concat();
            Ok(ScriptPlan { skill: skill.clone(), launch, needs, words, notices })
        };
        let (mut preparing, cancelled) = (Box::pin(preparing), |message, hint| {
            Err(Error::new(ErrorKind::EnvironmentNotReady, message, hint))
        });
        tokio::select! {
            biased;
            plan = &mut preparing => return plan,
            () = &mut cancel => {}
        }
        match job.cancel_install {
            Some(token) if let Some(plan) = token.run_until_cancelled(preparing).await => {
                plan.and(cancelled(
                    "the caller left before the script could start",
                    "What it needs is installed.",
                ))
            }
            _ => cancelled("the install was cancelled", "Nothing of it was kept."),
        }
    }

    pub async fn execute(
        &self,
        job: Job<'_>,
        mut plan: ScriptPlan,
        place: Place<'_>,
        streams: Streams<'_>,
        cancel: impl Future<Output = ()> + Send,
    ) -> Result<Execution, Error> {
        let Job { who, skill, script, .. } = job;
        let mut notices = std::mem::take(&mut plan.notices);
        let (workspace, tenancy, background, shared) = match place {
            Place::Alone(workspace) => (workspace, Tenancy::Sole, None, None),
            Place::Background(workspace, log, kept) => {
                (workspace, Tenancy::Background, Some((log, kept)), None)
            }
            Place::Shared(workspace, shared) => (workspace, Tenancy::Shared, None, Some(shared)),
        };
        let (background_log, kept) = background.unzip();
        let (mut key, mut arguments, mut of_workspace) = (None, Vec::new(), Vec::new());
        if kept.is_none()
            && let Some((start, own)) = self.start_of(&job, &plan, shared.is_some())
        {
            let mut spec = plan.launch.spec.clone();
            if shared.is_none() {
                of_workspace = workspace.add_to_spec(&mut spec, None)?;
            }
            let place = (spec, workspace.folder());
            key = Some(StandbyKey::new(&plan, (start, job.stdio.clone()), place, shared.as_ref()));
            arguments = own;
        }
        let standby = key.as_ref().and_then(|key| self.standbys.take(key));
        let ready = shared.as_ref().map(|shared| shared.running().clone());
        let sandbox = match ready.or_else(|| standby.as_ref()?.running()) {
            Some(sandbox) => sandbox,
            None => {
                let starting = self.workloads.start(&plan.launch, |spec, no_view| {
                    let Some(key) = key.as_ref().filter(|_| no_view.is_none()) else {
                        return workspace.add_to_spec(spec, no_view).map(|it| of_workspace = it);
                    };
                    // Scanning a large project again would take as long as the run.
                    let of_network = spec.items.split_off(plan.launch.spec.items.len());
                    *spec = SandboxSpec { network: spec.network.take(), ..key.spec.clone() };
                    spec.items.extend(of_network);
                    Ok(())
                });
                Arc::new(starting.await?)
            }
        };
        notices.append(&mut of_workspace);
        let has_head_start = self.policy.settings.serves_others
            && job.cpu_weight == CpuWeight::USUAL
            && shared.is_none();
        // So that a short run does not wait for others' long ones.
        let weight = if has_head_start { CpuWeight::URGENT } else { job.cpu_weight };
        if weight != CpuWeight::USUAL {
            sandbox.set_cpu_weight(weight);
        }
        notices.iter().for_each(|notice| job.caller.notice(notice));

        let mask = sandbox.network.mask();
        let details = json!({
            "execution_id": job.execution.execution_id,
            "skill_id": skill.id(),
            "session": job.execution.session,
            "script_path": script.path,
            "args": job.args.iter().map(|argument| mask.text(&argument.to_string_lossy()).to_string()).collect::<Vec<_>>(),
            "grant": skill.grant.outline(),
        });
        let mut command = plan.command(&sandbox, job.args, job.stdio);
        command.start_in(&workspace.folder());
        let timeout = skill.grant.timeout().unwrap_or(self.policy.limits().timeout);
        let process = ScriptProcess {
            sandbox: &sandbox,
            plan: &plan,
            tenancy,
            background_log,
            caller: job.caller,
            standby: standby.map(|standby| (standby, arguments)),
            execution: job.execution,
            command,
            timeout: if kept.is_some() { NO_DEADLINE } else { timeout },
            output_bytes: self.policy.limits().output_bytes,
            notices,
        };
        // A background run that goes on is recorded as `running` below.
        let (mut block, is_background) = (None, kept.is_some());
        let mut on_crash = self.policy.record_on_crash(who, &skill.package().id, details.clone());
        let ended = async {
            let long = async {
                tokio::time::sleep(LONG_RUN).await;
                self.policy.record(who, "run", &skill.package().id, "running", details.clone());
                on_crash = None;
                std::future::pending().await
            };
            tokio::select! {
                () = cancel => {}
                error = self.until_skill_is_blocked(who, skill) => block = Some(error),
                () = long, if !is_background => {}
                () = end_head_start(&sandbox), if has_head_start => {}
            }
        };
        let (mut execution, survivors) = Box::pin(process.run(workspace, streams, ended)).await?;
        let lives_on = survivors > 0 && matches!(execution.ending, Some(Ending::Exited(_)));
        if let Some(kept) = kept.filter(|_| lives_on) {
            *kept = Some(sandbox);
        }
        if let Some(error) = block {
            execution = Execution { status: Status::Cancelled, ..execution.refused(&error) };
        } else if let Some(key) = key.filter(|_| self.is_serving) {
            self.standbys.refill(key, plan);
        }
        self.record_run(who, skill, details, &mut execution);
        drop(on_crash);
        Ok(execution)
    }

    /// Has a standby wait for this job, which this process will then serve. Nothing is installed.
    pub async fn stand_by(
        &self,
        job: Job<'_>,
        workspace: &mut dyn Workspace,
        earlier: Learned,
    ) -> Option<Learned> {
        self.is_standing_by.store(true, Relaxed);
        let consent = if *job.consent == Consent::Withheld { job.consent } else { &Consent::Ask };
        let job = Job { consent, caller: &Unattended, ..job };
        let plan = self.prepare_job(&job, pin!(std::future::pending())).await.ok()?;
        let ((start, _), mut spec) = (self.start_of(&job, &plan, false)?, plan.launch.spec.clone());
        workspace.add_to_spec(&mut spec, None).ok()?;
        let key = StandbyKey::new(&plan, (start, job.stdio), (spec, workspace.folder()), None);
        self.standbys.make(key, &plan, earlier).await
    }

    fn has_standbys(&self) -> bool {
        (self.is_serving || self.is_standing_by.load(Relaxed))
            && self.policy.limits().standby_bytes > 0
    }

    fn start_of(
        &self,
        job: &Job<'_>,
        plan: &ScriptPlan,
        is_shared: bool,
    ) -> Option<(Start, Vec<OsString>)> {
        // A command may name a program that does not wait. In a sandbox of its own, that does no harm.
        let is_possible = self.has_standbys() && !(is_shared && shell::is_shell(job.script));
        is_possible.then(|| Start::of(plan, job.script, &job.args))?
    }

    pub async fn until_skill_is_blocked(&self, who: &Principal, skill: &ResolvedSkill) -> Error {
        if !skill.can_be_blocked() {
            return std::future::pending().await;
        }
        self.policy
            .until_blocked(who, &skill.package().id, skill.contents.digest(), skill.stored_id())
            .await
    }

    fn record_run(
        &self,
        who: &Principal,
        skill: &ResolvedSkill,
        mut details: Value,
        execution: &mut Execution,
    ) {
        details["revision_id"] = json!(execution.revision_id);
        details["exit_code"] = json!(execution.exit_code);
        details["error_kind"] = json!(execution.error_kind);
        details["duration_ms"] = json!(execution.duration_ms);
        details["isolation"] = json!(execution.isolation);
        self.metrics.runs.get_or_create(&[("status", execution.status.to_string())]).inc();
        self.metrics.warm_runs.inc_by(execution.warm.into());
        self.metrics.run_seconds.observe(execution.duration_ms as f64 / 1000.0);
        if !self.policy.record(
            who,
            "run",
            &skill.package().id,
            &execution.status.to_string(),
            details,
        ) {
            execution.notices.push("This run is not in the audit log, since the data folder is full or cannot be written.".into());
        }
    }
}

/// Never completes.
async fn end_head_start(sandbox: &RunningSandbox) {
    tokio::time::sleep(HEAD_START).await;
    sandbox.set_cpu_weight(CpuWeight::USUAL);
    std::future::pending().await
}
