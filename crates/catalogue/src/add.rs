//! Stores the skills of a source, and remembers where they came from.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::Serialize;
use serde_json::json;
use sha2::{Digest, Sha256};
use skillpen_policy::{Ability, Error, Principal, hidden};
use skillpen_runner::Caller;
use skillpen_skill::Finding;
use skillpen_store::{Manifest, NewRevision, Scope, StoredSkill, Trust};
use utoipa::ToSchema;

use crate::check::Checked;
use crate::entry::{Entry, is_hidden_from, summary};
use crate::gaps::NOT_FETCHED;
use crate::inspect::{FileDifference, differences};
use crate::parts::Parts;
use crate::provenance::Provenance;
use crate::{Catalogue, RefusedSkill, SkillReport, Upload};

#[derive(Debug, Clone, Default)]
pub struct AddOptions {
    /// `global`, `personal` or `team:NAME`.
    pub scope: Option<String>,
    pub unpublished: bool,
    /// The revisions that a scan showed. A source that has another by now is refused whole.
    pub scanned: Option<Vec<String>>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct AddReport {
    pub skills: Vec<AddedSkill>,
    pub refused: Vec<RefusedSkill>,
    /// Zips that lie in the source and were not opened.
    pub archives: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct AddedSkill {
    #[serde(flatten)]
    pub report: SkillReport,
    pub skill_id: String,
    pub revision_id: String,
    /// The name to use it by.
    pub stored_as: String,
    pub published: bool,
    /// The revision that was current before.
    pub previous_revision_id: Option<String>,
    /// Since that revision.
    pub changes: Vec<FileDifference>,
}

/// Where the skills of a source are to go.
pub struct Destination {
    /// A revision that is not published again just because its source still has it.
    pub rolled_back: Option<String>,
    pub scope: Scope,
    /// The caller has named no scope.
    pub is_usual_scope: bool,
    pub publish: bool,
    /// Takes only the source's first skill, and stores it under this name.
    pub only_as: Option<String>,
    pub scanned: Option<HashSet<String>>,
}

impl Catalogue {
    pub async fn add(
        self: &Arc<Self>,
        who: &Principal,
        upload: Upload,
        options: AddOptions,
        caller: &dyn Caller,
    ) -> Result<AddReport, Error> {
        let added = async {
            self.policy.require(who, Ability::Upload)?;
            let destination = Destination {
                rolled_back: None,
                scope: scope_for(who, options.scope.as_deref())?,
                is_usual_scope: options.scope.is_none(),
                publish: !options.unpublished,
                scanned: options.scanned.map(HashSet::from_iter),
                only_as: None,
            };
            self.store_upload(who, upload, destination, caller).await
        };
        added.await.map_err(|error| self.policy.refused(who, "skill.add", "", json!({}), error))
    }

    /// Reads a skill again from where it came.
    pub async fn update(
        self: &Arc<Self>,
        who: &Principal,
        reference: &str,
        publish: bool,
        caller: &dyn Caller,
    ) -> Result<AddReport, Error> {
        let updated = async {
            let (skill, _) = self.find_owned(who, reference).await?;
            let was_published =
                self.revision(&skill, Some(&skill.latest)).await?.trust > Trust::Nobody;
            let rolled_back =
                (was_published && skill.current() != skill.latest).then(|| skill.latest.clone());
            let destination = Destination {
                scanned: None,
                scope: skill.scope,
                is_usual_scope: false,
                publish,
                only_as: Some(skill.name.clone()),
                rolled_back,
            };
            let provenance = skill.source.and_then(|source| serde_json::from_value(source).ok());
            let provenance: Provenance = provenance.ok_or_else(|| {
                Error::invalid(
                    format!("`{}` was uploaded, so there is no source to read again", skill.name),
                    "Add its new version in the same way.",
                )
            })?;
            let (updater, place) =
                (provenance.source.updater_for(who)?, provenance.source.to_string());
            let parts =
                Box::pin(self.receive_again(&updater, provenance, &skill.name, caller)).await?;
            let mut report = self.store_parts(&updater, parts, destination).await?;
            for refused in &mut report.refused {
                refused.message = format!("{place}: {}", refused.message);
            }
            Ok(report)
        };
        updated
            .await
            .map_err(|error| self.policy.refused(who, "skill.add", reference, json!({}), error))
    }

    pub async fn store_upload(
        self: &Arc<Self>,
        who: &Principal,
        upload: Upload,
        destination: Destination,
        caller: &dyn Caller,
    ) -> Result<AddReport, Error> {
        let parts = self.receive(who, upload, caller).await?;
        self.store_parts(who, parts, destination).await
    }

    async fn store_parts(
        self: &Arc<Self>,
        who: &Principal,
        parts: Parts,
        destination: Destination,
    ) -> Result<AddReport, Error> {
        let store = self.policy.store().await?;
        let room = Arc::new(self.policy.reserve(&who.id).await?);
        let shared = room.clone();
        let write = move |package: &skillpen_skill::Package| {
            let put =
                |content: &[u8]| shared.put(content, content.len() as u64).map(|(hash, _)| hash);
            Manifest::write(package, summary(package), put)
                .map(|manifest| (package.digest(), manifest))
        };
        let Checked { mut skills, refused, archives } =
            self.check_parts(who, parts, false, write).await?;
        if destination.only_as.is_some() {
            skills.truncate(1);
        }

        let (mut reports, mut revisions, mut digests) = (Vec::new(), Vec::new(), HashMap::new());
        let hidden_content = match who.is_admin() {
            true => Vec::new(),
            false => store.hidden_revisions(&who.id).await?,
        };
        for (mut report, (written, provenance)) in skills {
            let (digest, manifest) = written?;
            if destination.scanned.as_ref().is_some_and(|scanned| !scanned.contains(&digest)) {
                return Err(Error::conflict(
                    format!("`{}` has changed since the scan, so nothing was stored", report.id),
                    "Scan the source again.",
                ));
            }
            let mut name = destination.only_as.clone().unwrap_or_else(|| report.id.clone());
            if *digests.entry(name.clone()).or_insert_with(|| digest.clone()) != digest {
                name = name_for_duplicate(&name, &report.path);
                let message = format!(
                    "another skill of this source has the same name, so this one is stored as {name}"
                );
                let fix = "Give each skill a name of its own.";
                let finding = Finding::warning("name-conflict", message, fix);
                report.findings.push(finding.in_file("SKILL.md"));
            }
            // A server that fails for a moment must not cost a working skill its files.
            let is_update_with_gap = destination.only_as.is_some()
                && report.findings.iter().any(|finding| finding.rule == NOT_FETCHED);
            let is_published = destination.publish
                && !is_update_with_gap
                && destination.rolled_back.as_ref() != Some(&digest);
            let scope = match destination.is_usual_scope && who.is_admin() {
                true => self.usual_scope(who, &name, &destination.scope).await?,
                false => destination.scope.clone(),
            };
            // Nothing is hidden from an admin.
            if !who.is_admin()
                && store
                    .skills_called(&name)
                    .await?
                    .iter()
                    .any(|it| it.scope == scope && is_hidden_from(who, it.hidden_owner.as_deref()))
            {
                return Err(hidden(&name));
            }
            let mut originals = hidden_content.iter().filter(|it| it.revision_id == digest);
            if !originals.clone().any(|it| it.subject == scope.subject(&name))
                && let Some(original) = originals.next()
            {
                let hint = "This is a copy of it. Your notice has the reason, and you can appeal.";
                return Err(hidden(&original.name).with_hint(hint));
            }
            let executables = manifest.files.iter().filter(|(_, file)| file.executable);
            let executables: Vec<_> = executables.map(|(path, _)| path.clone()).collect();
            revisions.push(NewRevision {
                scope,
                name,
                digest,
                manifest,
                author: who.id.clone(),
                source: provenance.map(|provenance| json!(provenance)),
                published_by: is_published.then(|| who.trust()),
            });
            reports.push((report, executables));
        }
        let (stored, mut added) = (store.add_revisions(revisions).await?, Vec::new());
        drop(room);
        for ((mut report, executables), (skill, before)) in reports.into_iter().zip(stored) {
            if before.is_some() && !executables.is_empty() {
                let kept = store.manifest(&skill.id, &skill.latest).await?;
                report.findings.extend(lost_executable_bits(&executables, &kept));
            }
            let details = json!({ "skill_id": skill.id, "revision_id": skill.latest, "scope": skill.scope, "published": skill.published.last() == Some(&skill.latest), "source": skill.source });
            self.policy.record(who, "skill.add", &skill.name, "succeeded", details);
            let before =
                destination.rolled_back.clone().filter(|digest| *digest == skill.latest).or(before);
            added.push(self.added(who, report, skill, before).await?);
        }
        for skill in &refused {
            self.policy.refused(who, "skill.add", &skill.path, json!({}), skill.error());
        }
        Ok(AddReport { skills: added, refused, archives })
    }

    async fn added(
        &self,
        who: &Principal,
        report: SkillReport,
        skill: StoredSkill,
        before: Option<String>,
    ) -> Result<AddedSkill, Error> {
        let (store, mut changes) = (self.policy.store().await?, Vec::new());
        if let Some(before) = before.as_ref().filter(|before| **before != skill.latest) {
            changes = differences(
                &store.manifest(&skill.id, before).await?,
                &store.manifest(&skill.id, &skill.latest).await?,
            );
        }
        Ok(AddedSkill {
            report,
            skill_id: skill.id.clone(),
            revision_id: skill.latest.clone(),
            published: skill.published.last() == Some(&skill.latest),
            previous_revision_id: before,
            changes,
            stored_as: self.info(who, &Entry::stored(skill)).await?.name,
        })
    }
}

/// A revision never changes, and its digest leaves these bits out.
fn lost_executable_bits(executables: &[String], kept: &Manifest) -> Vec<Finding> {
    let message = "this is executable, but the same content was stored before without that bit";
    let fix = "Scripts and programs run all the same. To store the bit, change any file too.";
    let lost =
        executables.iter().filter(|path| kept.files.get(*path).is_some_and(|it| !it.executable));
    lost.map(|path| Finding::warning("executable-differs", message, fix).in_file(path)).collect()
}

fn scope_for(who: &Principal, given: Option<&str>) -> Result<Scope, Error> {
    let scope = match (given, &who.teams[..]) {
        (None, _) if who.is_admin() => Scope::Global,
        (Some("global"), _) => Scope::Global,
        (None | Some("personal"), _) => Scope::Personal(who.id.clone()),
        (Some("team"), [only]) => Scope::Team(only.clone()),
        (Some(other), _) => {
            let is_usable =
                |team: &&str| (1..=128).contains(&team.len()) && !team.contains(char::is_control);
            let Some(team) = other.strip_prefix("team:").filter(is_usable) else {
                let hint = "Write personal, team:NAME or global.";
                return Err(Error::invalid(format!("`{other}` is not a scope"), hint));
            };
            Scope::Team(team.to_owned())
        }
    };
    if !who.owns(&scope) {
        let hint = "Use personal, or a team of yours.";
        return Err(Error::denied("you may not add skills to that scope", hint));
    }
    Ok(scope)
}

/// It depends on the path alone, so that reading the source again gives the same name.
pub(crate) fn name_for_duplicate(name: &str, path: &str) -> String {
    format!("{}-{}", &name[..name.len().min(57)], hex::encode(&Sha256::digest(path)[..3]))
}
