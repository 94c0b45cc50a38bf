//! Builds a skill's environments ahead of its first run.

use std::cmp::Reverse;
use std::path::PathBuf;

use serde::Serialize;
use skillpen_environments::Planned;
use skillpen_skill::{PackagePath, Script};
use utoipa::ToSchema;

use crate::install::Order;
use crate::loaded::Loaded;
use crate::{Ability, Caller, Consent, Error, ErrorKind, Grant, Principal, Service, locate};

pub struct PrepareRequest {
    pub skill: PathBuf,
    /// None means all but the skill's tests.
    pub scripts: Vec<String>,
    pub grant: Grant,
    pub consent: Consent,
    pub driver: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct PrepareReport {
    pub scripts: Vec<Prepared>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Prepared {
    pub path: String,
    #[schema(value_type = Vec<Object>)]
    pub installed: Vec<Planned>,
    pub notices: Vec<String>,
    /// Why the script is still not ready.
    pub error: Option<Error>,
}

impl Service {
    pub async fn prepare(
        &self,
        who: &Principal,
        request: PrepareRequest,
        caller: &dyn Caller,
    ) -> Result<PrepareReport, Error> {
        self.require(
            who,
            if request.consent == Consent::Ask { Ability::Run } else { Ability::Install },
        )?;
        request.grant.check()?;
        let (mut skill, first) = self
            .locate(who, &request.skill, request.scripts.first().map_or("", String::as_str))
            .await?;
        skill.grant = skill.grant.with(request.grant);
        // In a collection, each script's path starts with the skill's folder.
        let folder = request
            .scripts
            .first()
            .and_then(|given| given.strip_suffix(&first))
            .unwrap_or_default();
        let named =
            request.scripts.iter().map(|given| match given.strip_prefix(folder).unwrap_or(given) {
                crate::shell::PATH => Ok(crate::shell::script()),
                path => locate::script(&skill, path),
            });
        let mut scripts = named.collect::<Result<Vec<_>, _>>()?;
        if scripts.is_empty() {
            scripts.extend(skill.package().scripts().filter(|script| !is_test(script.path)));
        }
        // The environment of a script that needs much often serves the others too.
        scripts.sort_by_cached_key(|script| Reverse(appetite(&skill, script)));

        let _slot = self.queue.join(who)?.await;
        let mut report = PrepareReport { scripts: Vec::new() };
        for script in &scripts {
            let order = Order {
                who,
                skill: &skill,
                script,
                consent: &request.consent,
                driver: request.driver.as_deref(),
                caller,
            };
            let path = script.path.to_string();
            report.scripts.push(match self.provide(order).await {
                Ok(provided) => Prepared {
                    path,
                    installed: provided.installed,
                    notices: provided.notices,
                    error: None,
                },
                Err(error) if error.kind == ErrorKind::SandboxUnavailable => return Err(error),
                Err(error) => Prepared {
                    path,
                    installed: Vec::new(),
                    notices: Vec::new(),
                    error: Some(self.refused(
                        who,
                        "prepare",
                        &skill.package().id,
                        serde_json::json!({ "script_path": script.path }),
                        error,
                    )),
                },
            });
        }
        report.scripts.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(report)
    }
}

fn appetite(skill: &Loaded, script: &Script<'_>) -> usize {
    let needs = skill.contents.needs(script);
    needs.python.len() + needs.npm.as_ref().map_or(0, |project| project.packages.len())
}

pub(crate) fn is_test(path: &PackagePath) -> bool {
    let name = path.name();
    path.folder().split('/').any(|folder| matches!(folder, "test" | "tests" | "__tests__"))
        || name.starts_with("test_")
        || name == "conftest.py"
        || [".test.", ".spec.", "_test."].iter().any(|mark| name.contains(mark))
}
