//! The one way of every run, whichever door it came through: provide, confine, run, record.

use std::ffi::OsString;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use skillpen_sandbox::{Ending, Mount, Streams, Tenancy};
use skillpen_skill::Script;

use super::performance::Performance;
use super::{Execution, Scene, Stdio, Venue};
use crate::install::{Order, Provided};
use crate::loaded::{Loaded, Origin};
use crate::sessions::Session;
use crate::workspace::Workspace;
use crate::{Caller, Consent, Error, ErrorKind, Principal, Service, Status, Unattended, skills};

/// How soon a block that another process stored ends a run.
const BLOCK_POLL: Duration = Duration::from_millis(250);
/// A run that lasts this long is recorded before its end too, in case skillpen is killed.
const LONG_RUN: Duration = Duration::from_secs(2);

pub(crate) struct Job<'a> {
    pub who: &'a Principal,
    pub skill: &'a Loaded,
    pub script: &'a Script<'a>,
    pub execution: Execution,
    pub args: Vec<OsString>,
    pub mounts: Vec<Mount>,
    pub consent: &'a Consent,
    pub driver: Option<&'a str>,
    pub caller: &'a dyn Caller,
    pub stdio: Stdio,
    /// Where the user stands.
    pub folder_on_host: Option<&'a Path>,
}

pub(crate) enum Place<'a> {
    /// In a sandbox of its own.
    Alone(&'a mut dyn Workspace),
    /// The same, and the sandbox is handed back if it still has processes.
    Staying(&'a mut dyn Workspace, &'a mut Option<Arc<Venue>>),
    In(&'a Session),
}

impl<'a> Job<'a> {
    pub fn new(who: &'a Principal, skill: &'a Loaded, script: &'a Script<'a>) -> Self {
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
            folder_on_host: None,
        }
    }

    pub fn order(&self) -> Order<'a> {
        let Self { who, skill, script, consent, driver, caller, .. } = *self;
        Order { who, skill, script, consent, driver, caller }
    }
}

impl Service {
    /// An error means that the script did not start. `cancel` ends it, or stops it starting.
    pub(crate) async fn perform(
        &self,
        job: Job<'_>,
        place: Place<'_>,
        streams: Streams<'_>,
        cancel: impl Future<Output = ()> + Send,
    ) -> Result<Execution, Error> {
        let Job { who, skill, script, .. } = job;
        let mut cancel = pin!(cancel);
        let Provided { ground, provision, needs, notices, .. } = tokio::select! {
            biased;
            provided = self.provide(job.order()) => provided?,
            () = &mut cancel => return Err(Error::new(ErrorKind::EnvironmentNotReady, "the install was cancelled", "Nothing of it was kept.")),
        };
        let mut notices = [skill.notices.clone(), notices].concat();
        let mut stage = self.stage(skill, script, &provision);
        stage.spec.mounts.extend(job.mounts);
        if !self.config.serves_others && !matches!(skill.origin, Origin::Internal(_)) {
            let folder = job.folder_on_host.or(self.config.workspace_folder.as_deref());
            crate::user::add_to(&mut stage, &ground.system, folder);
        }
        let reach = self.reach(skill, &mut notices).await?;
        let scene = Arc::new(Scene {
            skill: skill.clone(),
            stage,
            reach,
            provision: provision.into(),
            ground,
        });

        let session =
            if let Place::In(session) = &place { Some(session.name.clone()) } else { None };
        let (mut stay, mut kept) = (None, None);
        let (workspace, venue, room): (&mut dyn Workspace, _, _) = match place {
            Place::Alone(workspace) => (workspace, None, None),
            Place::Staying(workspace, venue) => {
                kept = Some(venue);
                (workspace, None, None)
            }
            Place::In(session) => {
                let stay = stay.insert(Box::pin(self.enter(who, session, &scene)).await?);
                let room = stay.room();
                (stay, Some(room.venue.clone()), Some(room))
            }
        };
        let post =
            self.standby_post(&scene, script, room.as_ref()).filter(|_| !job.stdio.merge_output);
        let standby = post.as_ref().and_then(|post| self.standbys.take(post));
        let venue = match venue.or_else(|| standby.as_ref()?.venue()) {
            Some(venue) => venue,
            None => {
                let mut latest = Vec::new();
                let opening = self.open_venue(&scene, Vec::new(), |spec, no_view| {
                    workspace.furnish(spec, no_view).map(|notices| latest = notices)
                });
                let venue = Arc::new(opening.await?);
                notices.append(&mut latest);
                venue
            }
        };
        notices.iter().for_each(|notice| job.caller.notice(notice));
        let mut command = venue.command(&scene, job.args.clone(), job.stdio);
        workspace.adjust(&mut command);
        let mask = venue.network.mask();
        let details = json!({
            "execution_id": job.execution.execution_id,
            "skill_id": skill.id(),
            "session": session,
            "script_path": script.path,
            "args": job.args.iter().map(|argument| mask.text(&argument.to_string_lossy()).to_string()).collect::<Vec<_>>(),
            "grant": skill.grant.outline(),
        });

        let performance = Performance {
            sandbox: venue.sandbox(),
            tenancy: if room.is_some() || kept.is_some() { Tenancy::Shared } else { Tenancy::Sole },
            stays: kept.is_some(),
            caller: job.caller,
            standby,
            skill,
            execution: Execution { session, ..job.execution },
            needs: &needs,
            network: &venue.network,
            command,
            limits: scene.stage.spec.limits,
            timeout: match kept {
                Some(_) => crate::background::LIFETIME,
                None => skill.grant.timeout().unwrap_or(self.config.limits.timeout),
            },
            output_bytes: self.config.limits.output_bytes,
            notices,
        };
        let mut block = None;
        let ended = async {
            tokio::select! {
                () = cancel => {}
                error = self.until_blocked(skill) => block = Some(error),
                () = self.record_if_long(who, skill, &details) => {}
            }
        };
        let (mut execution, survivors) = performance.give(workspace, streams, ended).await?;
        if let Some(kept) =
            kept.filter(|_| survivors > 0 && matches!(execution.ending, Some(Ending::Exited(_))))
        {
            *kept = Some(venue.clone());
        }
        drop(stay);
        if let Some(error) = block {
            execution = Execution { status: Status::Cancelled, ..execution.refused(&error) };
        } else if let Some(post) = post {
            self.refill(post, scene);
        }
        self.record_run(who, skill, details, &mut execution);
        Ok(execution)
    }

    pub(crate) async fn until_blocked(&self, skill: &Loaded) -> Error {
        while skill.can_be_blocked() {
            let _ = tokio::time::timeout(BLOCK_POLL, self.blocks.notified()).await;
            if let Err(error) = self.check_not_blocked(skill).await
                && error.kind == ErrorKind::SkillBlocked
            {
                return error;
            }
        }
        std::future::pending().await
    }

    pub(crate) async fn check_not_blocked(&self, skill: &Loaded) -> Result<(), Error> {
        let reason = self.store().await?.block(skill.contents.digest()).await?;
        reason.map_or(Ok(()), |reason| Err(skills::blocked(&skill.package().id, &reason)))
    }

    /// Never completes.
    async fn record_if_long(&self, who: &Principal, skill: &Loaded, details: &Value) {
        tokio::time::sleep(LONG_RUN).await;
        self.record(who, "run", &skill.package().id, "running", details.clone());
        std::future::pending().await
    }

    fn record_run(
        &self,
        who: &Principal,
        skill: &Loaded,
        mut details: Value,
        execution: &mut Execution,
    ) {
        details["revision_id"] = json!(execution.revision_id);
        details["exit_code"] = json!(execution.exit_code);
        details["error_kind"] = json!(execution.error_kind);
        details["duration_ms"] = json!(execution.duration_ms);
        details["isolation"] = execution.isolation.clone();
        self.metrics.count_run(execution);
        if !self.record(who, "run", &skill.package().id, &execution.status.to_string(), details) {
            execution.notices.push("This run is not in the audit log, since the data folder is full or cannot be written.".into());
        }
    }
}
