//! From a script to all that it needs, by way of an approved install if something is missing.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use skillpen_environments::{
    Assessment, Environments, InstallContext, InstallError, Planned, Provision, Request, User,
    describe,
};
use skillpen_sandbox::{Sandbox, SandboxError, SandboxSpec};
use skillpen_skill::{Basis, Evidence, Needs, Requirement, Runtime, Script};

use crate::ground::Ground;
use crate::loaded::{Loaded, Origin, quoted};
use crate::locate::listed;
use crate::{Caller, Error, ErrorKind, Principal, Service};

const TO_APPROVE: &str = "To approve the plan, run: ";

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

pub(crate) struct Provided {
    pub ground: Arc<Ground>,
    pub provision: Provision,
    pub needs: Arc<Needs>,
    pub installed: Vec<Planned>,
    pub notices: Vec<String>,
}

/// One script, and the terms on which things may be installed for it.
#[derive(Clone, Copy)]
pub(crate) struct Order<'a> {
    pub who: &'a Principal,
    pub skill: &'a Loaded,
    pub script: &'a Script<'a>,
    pub consent: &'a Consent,
    pub driver: Option<&'a str>,
    pub caller: &'a dyn Caller,
}

impl Service {
    /// Without a ground, against the host.
    pub(crate) fn assess(
        &self,
        ground: Option<&Ground>,
        skill: &Loaded,
        script: &Script<'_>,
    ) -> Result<(Arc<Needs>, Assessment), Error> {
        let mut needs = skill.contents.needs(script);
        if let Some(own) = &skill.command_needs {
            let of_skill = Arc::unwrap_or_clone(std::mem::replace(&mut needs, own.clone()));
            crate::shell::merge(Arc::make_mut(&mut needs), of_skill);
        }
        let mut needs = with_packages(needs, &skill.grant.packages)?;
        if crate::shell::is_shell(script) {
            crate::shell::add_runtimes(self.environments_on(ground), Arc::make_mut(&mut needs));
        }
        let user = User { owner: &skill.owner(), script: script.path.as_str() };
        let request = Request {
            package: skill.package(),
            script,
            needs: &needs,
            programs: &skill.grant.programs,
            user: Some(user),
        };
        let assessment = self.assess_request(ground, &request);
        Ok((needs, assessment))
    }

    pub(crate) fn assess_request(
        &self,
        ground: Option<&Ground>,
        request: &Request<'_>,
    ) -> Assessment {
        let mut assessment = self.environments_on(ground).assess(request);
        if ground.is_some_and(Ground::is_emulated) {
            assessment.forgo_installs();
        }
        assessment
    }

    fn environments_on<'a>(&'a self, ground: Option<&'a Ground>) -> &'a Environments {
        ground.map_or(&self.environments, |ground| &ground.environments)
    }

    pub(crate) async fn provide(&self, order: Order<'_>) -> Result<Provided, Error> {
        let Order { skill, script, .. } = order;
        let (ground, choice) = self.ground_for(skill, order.driver).await?;
        if ground.is_emulated() && !script.runtime.is_shell() {
            return Err(Error::new(
                ErrorKind::SandboxUnavailable,
                format!(
                    "`{}` needs {}, and the virtual driver runs only bash",
                    script.path, script.runtime
                ),
                "Use a driver that runs processes.",
            ));
        }
        let (needs, mut found) = self.assess_with_depot(&ground, skill, script).await?;
        let (mut plan, mut held, mut turn) = (Vec::new(), None, None);
        let mut is_approved = self.is_approved(order, &found).await?;
        if is_approved {
            turn = self.turn_to_install(skill).await?;
        }
        if turn.is_some() {
            // Whoever had the turn before may have done it.
            found = self.assess_with_depot(&ground, skill, script).await?.1;
            is_approved = !found.plan.is_empty();
        }
        if is_approved {
            let bench = Bench { service: self, ground: &ground, order };
            let installed = ground.environments.install(&found, &bench).boxed();
            let details = serde_json::json!({ "skill_id": skill.id(), "script_path": script.path, "plan": found.plan.iter().map(ToString::to_string).collect::<Vec<_>>() });
            let installed = async { installed.await.map_err(|error| refusal(error, skill)) };
            held = Some(
                self.audited(order.who, "install", &skill.package().id, details, installed).await?,
            );
            plan = std::mem::replace(&mut found, self.assess(Some(&ground), skill, script)?.1).plan;
        }
        if found.provision.interpreter.is_none() {
            return Err(no_runtime(order, &needs, found));
        }
        // A read-only data folder must not stop a run that needs to write nothing there.
        let _ = self.environments.record_use(
            User { owner: &skill.owner(), script: script.path.as_str() },
            &found.provision,
        );
        let unshared =
            self.share_environments(&ground, (skill, script), &found.provision, is_approved).await;
        let lacks = found.lacks.iter().map(|lack| {
            format!(
                "{} is not on this machine, and skillpen cannot install it ({})",
                lack.name,
                describe(&lack.evidence)
            )
        });
        let notices = held
            .into_iter()
            .flat_map(|held| held.notices)
            .chain(lacks)
            .chain(choice)
            .chain(unshared)
            .collect();
        plan.retain(|planned| !found.plan.contains(planned));
        Ok(Provided { ground, provision: found.provision, needs, installed: plan, notices })
    }

    /// The refusal that [`Self::provide`] would give a caller who cannot be asked.
    pub(crate) async fn check_ready(&self, order: Order<'_>) -> Result<(), Error> {
        let ground = self.ground_for(order.skill, order.driver).await?.0;
        let (_, found) = self.assess_with_depot(&ground, order.skill, order.script).await?;
        if found.is_ready() || self.settings_approve(&found.plan) {
            Ok(())
        } else {
            Err(not_ready(order, &found.plan))
        }
    }

    fn settings_approve(&self, plan: &[Planned]) -> bool {
        self.config.approval == Approval::Declared && !plan.iter().any(|planned| planned.guess)
    }

    /// `false` where the script is to start without an install.
    async fn is_approved(&self, order: Order<'_>, found: &Assessment) -> Result<bool, Error> {
        let what = match &order.skill.origin {
            Origin::Internal(purpose) => purpose.clone(),
            _ => format!("{} of {}", order.script.path, order.skill.package().id),
        };
        let plan = &found.plan;
        let by_setting = self.settings_approve(plan);
        match order.consent {
            _ if plan.is_empty() => return Ok(false),
            Consent::Withheld => return Ok(false),
            Consent::Given => {}
            Consent::To(shown) if *shown == plan_fingerprint(plan) => {}
            _ if found.is_ready() => return Ok(false),
            _ if by_setting => {}
            _ if order.caller.approve(&what, plan).await => return Ok(true),
            _ => return Err(not_ready(order, plan)),
        }
        order.caller.progress(&format!("installing for {what}:"));
        plan.iter().for_each(|planned| order.caller.progress(&format!("  {planned}")));
        Ok(true)
    }
}

/// Puts the caller's packages before the script's own, in place of any of the same name.
fn with_packages(needs: Arc<Needs>, packages: &[String]) -> Result<Arc<Needs>, Error> {
    if packages.is_empty() {
        return Ok(needs);
    }
    let mut needs = Arc::unwrap_or_clone(needs);
    let runs_on_npm = matches!(needs.runtime.runtime, Runtime::Node | Runtime::Bun);
    for text in packages {
        let evidence =
            Evidence { file: String::new(), line: None, reason: "asked for by name".into() };
        let (is_npm, spec) = match text.split_once(':') {
            Some(("npm", spec)) => (true, spec),
            Some(("python", spec)) => (false, spec),
            _ => (runs_on_npm, text.as_str()),
        };
        let (added, list) = if is_npm {
            (
                Requirement::npm(spec, Basis::Declared, evidence),
                &mut needs.npm.get_or_insert_default().packages,
            )
        } else {
            (Requirement::python(spec, Basis::Declared, evidence), &mut needs.python)
        };
        let added = added.ok_or_else(|| {
            Error::invalid(
                format!("`{text}` is not a package"),
                "Write it as pip or npm takes it, such as 'pandas>=2' or npm:chalk@5.",
            )
        })?;
        list.retain(|own| own.name != added.name);
        list.insert(0, added);
    }
    Ok(Arc::new(needs))
}

fn not_ready(Order { skill, script, .. }: Order<'_>, plan: &[Planned]) -> Error {
    let names = plan
        .iter()
        .filter(|planned| !planned.optional && planned.evidence.is_some())
        .map(|planned| &planned.name);
    let extras = [("--with", &skill.grant.packages), ("--program", &skill.grant.programs)];
    let extras = extras.into_iter().flat_map(|(flag, values)| {
        values.iter().map(move |value| format!(" {flag} {}", quoted(value)))
    });
    let command = format!(
        "skillpen prepare {}{} --yes",
        skill.command_words(script.path.as_str()),
        extras.collect::<String>()
    );
    let message =
        format!("`{}` needs {}, and nobody has approved the install", script.path, listed(names));
    let hint = match skill.command_needs {
        Some(_) => "To approve the plan, add --yes.".to_owned(),
        None => format!("{TO_APPROVE}{command}"),
    };
    Error { plan: plan.to_vec(), ..Error::new(ErrorKind::EnvironmentNotReady, message, hint) }
}

impl Error {
    /// Has the command that approves a plan repeat a flag, so that it prepares for the same sandbox.
    pub fn repeat_flag(&mut self, flag: &str, value: Option<&str>) {
        if let Some(value) = value.filter(|_| self.hint.starts_with(TO_APPROVE)) {
            self.hint = format!("{} {flag} {}", self.hint, quoted(value));
        }
    }
}

fn no_runtime(order: Order<'_>, needs: &Needs, found: Assessment) -> Error {
    if !found.is_ready() {
        return not_ready(order, &found.plan);
    }
    let name = found
        .lacks
        .first()
        .map_or_else(|| needs.runtime.runtime.to_string(), |lack| lack.name.clone());
    let message = format!("`{}` needs {name}, which is not on this machine", order.script.path);
    Error::new(
        ErrorKind::EnvironmentNotReady,
        message,
        format!("Install {name} and put it on PATH."),
    )
}

fn refusal(error: InstallError, skill: &Loaded) -> Error {
    let (kind, hint) = match &error {
        InstallError::Sandbox(_) => (ErrorKind::SandboxUnavailable, String::new()),
        InstallError::Failed { .. } => (
            ErrorKind::EnvironmentNotReady,
            format!("Nothing was kept. Is the name or version wrong? {}. --no-install runs the script with what is here.", skill.remedy("--with PACKAGE")),
        ),
        InstallError::PastLimit { setting, .. } => (ErrorKind::LimitExceeded, format!("Raise environments.{setting} in the settings.")),
        InstallError::Settings(_) | InstallError::Egress(_) => (ErrorKind::EnvironmentNotReady, "Correct this machine's installer or proxy settings.".to_owned()),
        InstallError::Disk(_) => (ErrorKind::Internal, "Check the data folder's permissions and free space; `skillpen gc` frees what is unused.".to_owned()),
    };
    match error {
        InstallError::Sandbox(error) => error.into(),
        _ => Error::new(kind, error.to_string(), hint),
    }
}

struct Bench<'a> {
    service: &'a Service,
    ground: &'a Ground,
    order: Order<'a>,
}

#[async_trait]
impl InstallContext for Bench<'_> {
    async fn start(&self, mut spec: SandboxSpec) -> Result<Box<dyn Sandbox>, SandboxError> {
        spec.private_paths = self.service.private_paths();
        self.ground.start(&spec).await
    }

    fn progress(&self, line: &str) {
        self.order.caller.progress(line);
    }

    fn has_terminal(&self) -> bool {
        self.order.caller.has_terminal()
    }
}
