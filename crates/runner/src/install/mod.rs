//! From a workload's needs to its environments, by way of an approved install if something is missing.

mod dependencies;
mod lock;
mod readiness;
mod shared;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};
use skillpen_environments::{
    Assessment, Environments, InstallContext, InstallError, Planned, Provision, describe,
};
use skillpen_policy::{Error, ErrorKind, Hint, Policy, Principal, listed, quoted};
use skillpen_sandbox::{Sandbox, SandboxError, SandboxSpec};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::dependencies::Dependencies;
pub use self::dependencies::check_package;
pub(crate) use self::dependencies::named_package;
pub use self::readiness::{Readiness, ScriptReport};

pub use self::shared::{SharedEnvironments, is_portable};
use crate::Caller;
use crate::backend::Backend;

/// What the caller said beforehand about installing.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Consent {
    #[default]
    Ask,
    /// To any plan, guesses included.
    Given,
    /// To the plan with this fingerprint.
    To(String),
    /// Run with what is here.
    Withheld,
}

/// What the settings approve.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Approval {
    #[default]
    Ask,
    /// Any plan without a guess.
    Declared,
}

/// Ties an approval to what the person was shown.
pub fn plan_fingerprint(plan: &[Planned]) -> String {
    hex::encode(Sha256::digest(serde_json::json!(plan).to_string()))
}

/// Where, and on what terms, things may be installed.
#[derive(Clone, Copy)]
pub struct InstallRequest<'a> {
    pub who: &'a Principal,
    pub backend: &'a Arc<Backend>,
    pub consent: &'a Consent,
    pub caller: &'a dyn Caller,
}

pub struct Installed {
    pub provision: Provision,
    /// What was not here before.
    pub added: Vec<Planned>,
    pub notices: Vec<String>,
}

pub struct Installer {
    policy: Arc<Policy>,
    /// With the host's programs.
    pub environments: Arc<Environments>,
    approval: Approval,
    /// The workloads for which this process and the store are known to have the same environments.
    synced: Mutex<HashSet<String>>,
    /// By owner. Each is cancelled when its install has ended.
    under_way: Mutex<HashMap<String, CancellationToken>>,
}

impl Installer {
    pub(crate) fn new(
        policy: &Arc<Policy>,
        environments: Arc<Environments>,
        approval: Approval,
    ) -> Self {
        let (synced, under_way) = Default::default();
        Self { policy: policy.clone(), environments, approval, synced, under_way }
    }

    pub async fn install(
        &self,
        dependencies: &Dependencies<'_>,
        request: InstallRequest<'_>,
    ) -> Result<Installed, Error> {
        let (backend, entry) = (&**request.backend, dependencies.user().script);
        let runtime = &dependencies.needs.runtime.runtime;
        if backend.is_emulated() && !runtime.is_shell() {
            return Err(Error::new(
                ErrorKind::SandboxUnavailable,
                format!("`{entry}` needs {runtime}, and the virtual driver runs only bash"),
                "Use a driver that runs processes.",
            ));
        }
        let mut found = self.assess_shared(backend, dependencies).await?;
        if !found.is_ready() && self.join_install(dependencies, request.caller).await {
            found = self.assess_shared(backend, dependencies).await?;
        }
        let (mut added, mut held, mut turn) = (Vec::new(), None, None);
        let mut is_approved = self.is_approved(dependencies, request, &found).await?;
        let _under_way = is_approved.then(|| self.begin_install(dependencies));
        if is_approved {
            turn = self.turn_to_install(dependencies).await?;
        }
        if turn.is_some() {
            // Whoever had the turn before may have done it.
            found = self.assess_shared(backend, dependencies).await?;
            is_approved = !found.plan.is_empty();
        }
        if is_approved {
            let (host, name) = (Context { policy: &self.policy, request }, &dependencies.name);
            let id = dependencies.script.map_or(&**name, |(skill, _)| skill.id());
            let plan: Vec<_> = found.plan.iter().map(ToString::to_string).collect();
            let details = json!({ "skill_id": id, "script_path": entry, "plan": plan });
            let installing = backend.environments.install(&found, &host).boxed();
            let installing =
                installing.map(|done| done.map_err(|error| refusal(error, dependencies)));
            held =
                Some(self.policy.audited(request.who, "install", name, details, installing).await?);
            added = std::mem::replace(&mut found, self.assess(Some(backend), dependencies)).plan;
        }
        if found.provision.interpreter.is_none() {
            return Err(no_runtime(dependencies, found));
        }
        // A read-only data folder must not stop a run that needs to write nothing there.
        let _ = self.environments.record_use(dependencies.user(), &found.provision);
        let unshared = self.share(backend, dependencies, &found.provision, is_approved).await;
        let lacks = found.lacks.iter().map(|lack| {
            let (name, evidence) = (&lack.name, describe(&lack.evidence));
            format!("{name} is not on this machine, and skillpen cannot install it ({evidence})")
        });
        let unread = dependencies.needs.unread_locks.iter().map(|evidence| {
            format!("other versions than the lock's may be installed ({})", describe(evidence))
        });
        let notices = held.into_iter().flat_map(|held| held.notices);
        let notices = notices.chain(unread).chain(lacks).chain(unshared).collect();
        added.retain(|planned| !found.plan.contains(planned));
        Ok(Installed { provision: found.provision, added, notices })
    }

    /// Waits for an install that a person has approved already. Returns whether there was one.
    async fn join_install(&self, dependencies: &Dependencies<'_>, caller: &dyn Caller) -> bool {
        let other = self.under_way.lock().get(dependencies.user().owner).cloned();
        let Some(other) = other.filter(|other| !other.is_cancelled()) else { return false };
        caller.progress("waiting for the install that is under way");
        other.cancelled().await;
        true
    }

    fn begin_install(&self, dependencies: &Dependencies<'_>) -> DropGuard {
        let (mut all, ended) = (self.under_way.lock(), CancellationToken::new());
        all.retain(|_, other| !other.is_cancelled());
        all.insert(dependencies.user().owner.to_owned(), ended.clone());
        ended.drop_guard()
    }

    /// The refusal that [`Self::install`] would give a caller who cannot be asked.
    pub async fn check_ready(
        &self,
        backend: &Backend,
        dependencies: &Dependencies<'_>,
    ) -> Result<(), Error> {
        let found = self.assess_shared(backend, dependencies).await?;
        let is_ready = found.is_ready() || self.settings_approve(&found.plan);
        if is_ready { Ok(()) } else { Err(not_ready(dependencies, &found.plan)) }
    }

    fn settings_approve(&self, plan: &[Planned]) -> bool {
        self.approval == Approval::Declared && !plan.iter().any(|planned| planned.guess)
    }

    /// `false` where the workload is to start without an install.
    async fn is_approved(
        &self,
        dependencies: &Dependencies<'_>,
        InstallRequest { consent, caller, .. }: InstallRequest<'_>,
        found: &Assessment,
    ) -> Result<bool, Error> {
        let (purpose, plan) = (&dependencies.purpose, &found.plan);
        match consent {
            _ if plan.is_empty() => return Ok(false),
            Consent::Withheld => return Ok(false),
            Consent::Given => {}
            Consent::To(shown) if *shown == plan_fingerprint(plan) => {}
            _ if found.is_ready() => return Ok(false),
            _ if self.settings_approve(plan) => {}
            _ if caller.approve(purpose, plan).await => return Ok(true),
            _ => return Err(not_ready(dependencies, plan)),
        }
        caller.progress(&format!("installing for {purpose}:"));
        plan.iter().for_each(|planned| caller.progress(&format!("  {planned}")));
        Ok(true)
    }
}

/// A command line has no path that a person would know it by.
fn subject(dependencies: &Dependencies<'_>) -> String {
    match dependencies.user().script {
        crate::skill::shell::PATH => dependencies.purpose.clone(),
        script => format!("`{script}`"),
    }
}

fn not_ready(dependencies: &Dependencies<'_>, plan: &[Planned]) -> Error {
    let (entry, grant) = (dependencies.user().script, dependencies.grant);
    let needed = plan.iter().filter(|planned| !planned.optional && planned.evidence.is_some());
    let names = listed(needed.map(|planned| &planned.name));
    let flags = [("--with", &grant.packages), ("--program", &grant.programs)].into_iter();
    let flags: String = flags
        .flat_map(|(flag, values)| values.iter().map(move |it| format!(" {flag} {}", quoted(it))))
        .collect();
    let hint = match dependencies.script {
        Some((skill, _)) if skill.command_needs.is_none() && skill.can_be_named() => {
            Hint::Approve { arguments: format!("{}{flags} --yes", skill.command_words(entry)) }
        }
        _ => "To approve the plan, add --yes.".into(),
    };
    let message =
        format!("{} needs {names}, and nobody has approved the install", subject(dependencies));
    Error { plan: plan.to_vec(), ..Error::new(ErrorKind::EnvironmentNotReady, message, hint) }
}

fn no_runtime(dependencies: &Dependencies<'_>, found: Assessment) -> Error {
    if !found.is_ready() {
        return not_ready(dependencies, &found.plan);
    }
    let runtime = dependencies.needs.runtime.runtime.to_string();
    let name = found.lacks.first().map_or(&runtime, |lack| &lack.name);
    let message = format!("{} needs {name}, which is not on this machine", subject(dependencies));
    Error::new(
        ErrorKind::EnvironmentNotReady,
        message,
        format!("Install {name} and put it on PATH."),
    )
}

fn refusal(error: InstallError, dependencies: &Dependencies<'_>) -> Error {
    use ErrorKind::{EnvironmentNotReady, Internal, LimitExceeded};
    let (kind, hint) = match error {
        InstallError::Sandbox(error) => return error.into(),
        InstallError::Failed { ref reason, .. } if reason.contains("Hash mismatch") => (EnvironmentNotReady, "Nothing was kept. A file is not the one that the skill's lock or the index promised. Find out which of them has changed.".into()),
        InstallError::Failed { .. } => match dependencies.script {
            Some((skill, _)) => (EnvironmentNotReady, format!("Nothing was kept. --no-install runs the script with what is here. Is the name or version wrong? {}", skill.remedy("--with PACKAGE"))),
            None => (EnvironmentNotReady, "Nothing was kept. Is the package's name or version wrong?".into()),
        },
        InstallError::Unlockable { .. } => (EnvironmentNotReady, "The file is as it was. Correct the cause, or lock with the ecosystem's own tool.".into()),
        InstallError::PastLimit { setting, .. } => (LimitExceeded, format!("Raise environments.{setting} in the settings.")),
        InstallError::Settings(_) | InstallError::Egress(_) => (EnvironmentNotReady, "Correct this machine's installer or proxy settings.".into()),
        InstallError::Disk(_) => (Internal, "Check the data folder's permissions and free space; `skillpen gc` frees what is unused.".into()),
    };
    Error::caused(kind, error, hint)
}

struct Context<'a> {
    policy: &'a Policy,
    request: InstallRequest<'a>,
}

#[async_trait]
impl InstallContext for Context<'_> {
    async fn start(&self, mut spec: SandboxSpec) -> Result<Box<dyn Sandbox>, SandboxError> {
        spec.private_paths = self.policy.private_paths();
        self.request.backend.start(&spec).await
    }

    fn progress(&self, line: &str) {
        self.request.caller.progress(line);
    }

    fn has_terminal(&self) -> bool {
        self.request.caller.has_terminal()
    }
}
