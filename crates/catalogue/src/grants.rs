//! A grant belongs to one stored skill, and holds for the revisions that were published by someone
//! who could have made it.

use serde::Serialize;
use serde_json::json;
use skillpen_policy::{Error, Grant, OPERATOR, Principal, Variable, quoted};
use skillpen_runner::{ResolvedSkill, check_package};
use skillpen_skill::{Asks, Package, format_size};
use skillpen_store::{Revision, Scope, StoreError, StoredGrant, StoredSkill, Trust};
use utoipa::ToSchema;

use crate::Catalogue;
use crate::find::operator_name;

#[derive(Debug, Serialize, ToSchema)]
pub struct GrantReport {
    /// What is stored, on top of what the settings give.
    #[serde(flatten)]
    pub grant: Grant,
    /// Whether it holds for the revision that is shown, which is the current one by default.
    pub in_force: bool,
    /// Secrets that it names and that do not exist. The skill cannot run until they do.
    pub missing_secrets: Vec<String>,
    /// Rises with each change. Send it back with a change, which is then refused if it is stale.
    pub version: u64,
}

impl Catalogue {
    pub async fn grant_of(&self, who: &Principal, reference: &str) -> Result<GrantReport, Error> {
        self.grant_report(who, &self.find_owned(who, reference).await?.0, None).await
    }

    /// `revise` is given the stored grant, and returns the one to store.
    pub async fn set_grant(
        &self,
        who: &Principal,
        reference: &str,
        version: Option<u64>,
        revise: impl FnOnce(Grant) -> Grant,
    ) -> Result<GrantReport, Error> {
        let granted = async {
            let (skill, pinned) = self.find_owned(who, reference).await?;
            if pinned.is_some() {
                return Err(Error::invalid(
                    "a grant is made to a skill, not to a revision",
                    "Leave out the revision.",
                ));
            }
            let mut details = json!({ "skill_id": skill.id });
            // An admin's grant is held to neither the ceiling nor a quota.
            let room =
                if who.is_admin() { None } else { Some(self.policy.reserve(&who.id).await?) };
            let regrant = |skill: &mut StoredSkill| {
                if version.is_some_and(|version| version != skill.grant_version) {
                    return Err(Error::conflict(
                        "the grant was changed after you read it, so nothing was stored",
                        "Load it again, and repeat your change.",
                    ));
                }
                skill.grant_version += 1;
                // An owner must not get at an admin's values by building on them.
                let is_theirs =
                    skill.grant.as_ref().is_none_or(|grant| grant.made_by <= who.trust());
                let grant = revise(if is_theirs { stored_terms(skill)? } else { Grant::default() });
                grant.check()?;
                grant.packages.iter().try_for_each(|text| check_package(text))?;
                if let Some(room) = &room {
                    self.check_ceiling(&grant, &skill.scope)?;
                    let before = skill.grant.as_ref().map_or(0, |old| old.terms.to_string().len());
                    room.take(json!(grant).to_string().len().saturating_sub(before) as u64)?;
                }
                (details["grant"], details["revision_id"]) =
                    (grant.outline(), json!(skill.current()));
                skill.grant = (grant != Grant::default())
                    .then(|| StoredGrant { terms: json!(grant), made_by: who.trust() });
                Ok(())
            };
            let skill = self.rewrite(&skill, who.trust(), regrant).await?;
            self.policy.record(who, "skill.grant", &skill.name, "succeeded", details);
            self.grant_report(who, &skill, None).await
        };
        granted
            .await
            .map_err(|error| self.policy.refused(who, "skill.grant", reference, json!({}), error))
    }

    pub(crate) fn apply_grant(
        &self,
        who: &Principal,
        skill: &StoredSkill,
        revision: &Revision,
        resolved: &mut ResolvedSkill,
    ) -> Result<(), Error> {
        let (mut grant, needs) = self.whole_grant(skill)?;
        if revision.trust < needs {
            let (name, number) = (operator_name(skill), revision.number);
            resolved.notices.push(format!(
                "This revision runs without the skill's grant, until someone who could have made the grant publishes it: skillpen publish {name}@{number}"
            ));
            return Ok(());
        }
        for package in grant.packages.extract_if(.., |text| check_package(text).is_err()) {
            resolved
                .notices
                .push(format!("The grant's `{package}` is left out, since it is not a package."));
        }
        if let Some(owner) = personal_grantor(skill) {
            resolved.secrets_of = owner.to_owned();
            // An admin may run a user's skill, but not as that user.
            grant.env.retain(|_, value| owner == who.id || matches!(value, Variable::Plain(_)));
        }
        resolved.grant = grant;
        Ok(())
    }

    pub(crate) async fn grant_report(
        &self,
        who: &Principal,
        skill: &StoredSkill,
        revision: Option<&str>,
    ) -> Result<GrantReport, Error> {
        let (mut grant, needs) = self.whole_grant(skill)?;
        if !who.is_admin() && needs == Trust::Admin {
            let values = grant.env.values_mut().filter(|value| matches!(value, Variable::Plain(_)));
            values.for_each(|value| *value = Variable::Plain("(set by an admin)".into()));
        }
        let in_force = self.revision(skill, revision).await?.trust >= needs;
        let stored =
            self.policy.store().await?.secrets(personal_grantor(skill).unwrap_or(OPERATOR)).await?;
        let missing = grant.env.values().filter_map(|value| match value {
            Variable::Secret { secret } if stored.iter().all(|it| it.name != *secret) => {
                Some(secret.clone())
            }
            _ => None,
        });
        Ok(GrantReport {
            missing_secrets: missing.collect(),
            grant,
            in_force,
            version: skill.grant_version,
        })
    }

    /// With the trust that a revision needs in order to have it.
    fn whole_grant(&self, skill: &StoredSkill) -> Result<(Grant, Trust), Error> {
        let mut stored = stored_terms(skill)?;
        let needs = match skill.grant.as_ref().map(|grant| grant.made_by) {
            None => Trust::Nobody,
            Some(Trust::Admin) if !self.could_be_an_owners(&stored, &skill.scope) => Trust::Admin,
            Some(Trust::Admin) => Trust::Owner,
            Some(_) => {
                // The ceiling may have been lowered since.
                stored = self.under_ceiling(stored);
                Trust::Owner
            }
        };
        Ok(match self.settings.grants.get(&skill.name).filter(|_| skill.scope == Scope::Global) {
            Some(written) => (written.clone().with(stored), Trust::Admin),
            None => (stored, needs),
        })
    }

    fn could_be_an_owners(&self, grant: &Grant, scope: &Scope) -> bool {
        *scope != Scope::Global
            && grant.env.is_empty()
            && !grant.workspace
            && self.under_ceiling(grant.clone()) == *grant
    }

    fn under_ceiling(&self, grant: Grant) -> Grant {
        let (timeout, memory) = self.ceiling_on_limits();
        let ceiling = &self.policy.settings.ceiling.network;
        Grant {
            network: grant.network.map(|network| network.under(ceiling)),
            timeout_seconds: grant.timeout_seconds.map(|seconds| seconds.min(timeout)),
            memory_bytes: grant.memory_bytes.map(|bytes| bytes.min(memory)),
            ..grant
        }
    }

    fn check_ceiling(&self, grant: &Grant, scope: &Scope) -> Result<(), Error> {
        let ceiling = &self.policy.settings.ceiling.network;
        let beyond =
            grant.network.as_ref().map(|network| network.beyond(ceiling)).unwrap_or_default();
        let (timeout, memory) = self.ceiling_on_limits();
        let (what, setting) = match () {
            () if !beyond.is_empty() => (beyond.join(", "), "network"),
            () if grant.timeout_seconds > Some(timeout) => {
                (format!("more than {timeout} s"), "timeout_seconds")
            }
            () if grant.memory_bytes > Some(memory) => {
                (format!("more than {}", format_size(memory)), "memory")
            }
            () if grant.workspace => {
                return Err(Error::denied(
                    "only an admin may grant the workspace",
                    "Ask an admin.",
                ));
            }
            () if !matches!(scope, Scope::Personal(_))
                && grant.env.values().any(|value| matches!(value, Variable::Secret { .. })) =>
            {
                return Err(Error::denied(
                    "only an admin may give a secret to a team's skill",
                    "Ask an admin, or use a personal skill.",
                ));
            }
            () => return Ok(()),
        };
        Err(Error::denied(
            format!("only an admin may grant {what}"),
            format!("Ask an admin to grant it, or to raise ceiling.{setting} in the settings."),
        ))
    }

    fn ceiling_on_limits(&self) -> (f64, u64) {
        let (ceiling, limits) = (&self.policy.settings.ceiling, self.policy.limits());
        (
            ceiling.timeout.unwrap_or(limits.timeout).as_secs_f64(),
            ceiling.memory_bytes.unwrap_or(limits.sandbox.memory_bytes),
        )
    }
}

/// For a skill that has no grant. `name` is what `skillpen grant` calls it.
pub(crate) fn asks_notice(package: &Package, name: &str) -> Option<String> {
    (package.asks() != Asks::default()).then(|| {
        format!(
            "The skill asks for access that it does not have. The user can review and grant it with: skillpen grant {} --asked",
            quoted(name)
        )
    })
}

/// The user whose secrets the grant names, if they are not the operator's.
fn personal_grantor(skill: &StoredSkill) -> Option<&str> {
    match (skill.grant.as_ref()?.made_by, &skill.scope) {
        (Trust::Owner, Scope::Personal(owner)) => Some(owner),
        _ => None,
    }
}

fn stored_terms(skill: &StoredSkill) -> Result<Grant, Error> {
    let terms = skill.grant.as_ref().map(|grant| serde_json::from_value(grant.terms.clone()));
    Ok(terms.transpose().map_err(StoreError::from)?.unwrap_or_default())
}
