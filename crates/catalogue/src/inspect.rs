//! Shows a skill: its revisions, its files, what changed, and a zip of it.

use std::collections::BTreeSet;
use std::io::{Cursor, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
use skillpen_policy::{Error, Principal, listed};
use skillpen_runner::{Backend, Dependencies, FileChange, Origin, ResolvedSkill, ScriptReport};
use skillpen_skill::{File, Finding, Package, PackagePath};
use skillpen_store::Manifest;
use utoipa::ToSchema;
use zip::write::SimpleFileOptions;

use crate::entry::Entry;
use crate::find::Found;
use crate::{Catalogue, GrantReport, SkillInfo};

/// The most bytes of text that are shown or compared.
const LONGEST_TEXT: usize = 1 << 20;

#[derive(Debug, Serialize, ToSchema)]
pub struct SkillDetails {
    #[serde(flatten)]
    pub info: SkillInfo,
    /// Of the revision that was asked for, as are the files, findings and scripts.
    #[schema(value_type = Object)]
    pub frontmatter: Map<String, Value>,
    pub files: Vec<FileInfo>,
    pub findings: Vec<Finding>,
    pub scripts: Vec<ScriptReport>,
    /// Newest first.
    pub revisions: Vec<RevisionInfo>,
    /// These two are shown to those who may change the skill.
    pub grant: Option<GrantReport>,
    #[schema(value_type = Option<Object>)]
    pub source: Option<Value>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct FileInfo {
    pub path: String,
    /// `instructions`, `script`, `reference` or `asset`. Only a script can be run.
    pub kind: &'static str,
    pub size: usize,
    pub sha256: String,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct RevisionInfo {
    pub revision_id: String,
    pub number: i64,
    pub published: bool,
    /// The reason.
    pub blocked: Option<String>,
    pub created_by: String,
    pub created_at: Timestamp,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct FileDifference {
    pub path: String,
    pub change: FileChange,
    /// A unified diff, for text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

/// A file as findings count its lines, whatever it was saved as.
#[derive(Debug, Serialize)]
pub struct SkillText {
    /// `None` if it is not text, or is too long to show.
    pub text: Option<String>,
    /// The instructions without their header, if it is the SKILL.md.
    pub body: Option<String>,
}

impl Catalogue {
    pub async fn show(
        self: &Arc<Self>,
        who: &Principal,
        reference: &str,
        revision: Option<&str>,
    ) -> Result<SkillDetails, Error> {
        let (found, pinned) = self.find_pinned(who, reference, revision).await?;
        let (mut revisions, mut grant, mut source) = (Vec::new(), None, None);
        let (entry, resolved) = match found {
            Found::Unstored(entry) => {
                ((*entry).clone(), self.open_unstored(who, &entry, pinned.as_deref())?)
            }
            Found::Stored(skill) => {
                let stored = self.policy.store().await?.revisions(&skill.id, "").await?;
                revisions.extend(stored.into_iter().map(|revision| RevisionInfo {
                    published: skill.published.last() == Some(&revision.digest),
                    revision_id: revision.digest,
                    number: revision.number,
                    blocked: revision.blocked,
                    created_by: revision.created_by,
                    created_at: revision.created_at,
                }));
                if who.owns(&skill.scope) {
                    (grant, source) = (
                        Some(self.grant_report(who, &skill, pinned.as_deref()).await?),
                        skill.source.clone(),
                    );
                }
                let revision = self.revision(&skill, pinned.as_deref()).await?;
                let resolved = self.open_stored(who, &skill, &revision).await?;
                (Entry::stored(*skill), resolved)
            }
        };
        let (package, backend) =
            (resolved.package(), self.runner.backends.likely(Some(&resolved)).await);
        if let Some(backend) = backend.as_ref().filter(|_| self.policy.is_shared()) {
            for script in package.scripts() {
                self.survey(who, &resolved, &script).await?;
                let dependencies = Dependencies::of_script(&resolved, &script)?;
                self.runner.installer.assess_shared(backend, &dependencies).await?;
            }
        }
        let (catalogue, skill) = (self.clone(), resolved.clone());
        let judging = self.read_for(who, move || {
            let report =
                catalogue.describe(backend.as_deref(), ".", skill.package(), &skill.owner(), false);
            (report.findings, catalogue.script_reports(backend.as_deref(), &skill))
        });
        let (findings, scripts) = judging.await?;
        Ok(SkillDetails {
            info: self.info(who, &entry).await?,
            frontmatter: package.header.fields.clone(),
            files: files_of(package),
            findings,
            scripts: scripts?,
            revisions,
            grant,
            source,
        })
    }

    /// The header and the files, without the work of judging them.
    pub async fn outline(
        &self,
        who: &Principal,
        reference: &str,
    ) -> Result<(Map<String, Value>, Vec<FileInfo>), Error> {
        let skill = self.open_skill(who, reference, None).await?;
        Ok((skill.package().header.fields.clone(), files_of(skill.package())))
    }

    pub async fn skill_info(&self, who: &Principal, reference: &str) -> Result<SkillInfo, Error> {
        self.info_of(who, self.find(who, reference).await?).await
    }

    pub async fn skill_file(
        &self,
        who: &Principal,
        reference: &str,
        revision: Option<&str>,
        path: &str,
    ) -> Result<Bytes, Error> {
        Ok(file_in(&self.open_to_review(who, reference, revision).await?, path)?.content.clone())
    }

    pub async fn skill_text(
        &self,
        who: &Principal,
        reference: &str,
        revision: Option<&str>,
        path: &str,
    ) -> Result<SkillText, Error> {
        let skill = self.open_to_review(who, reference, revision).await?;
        let (package, file) = (skill.package(), file_in(&skill, path)?);
        let text = (file.content.len() <= LONGEST_TEXT)
            .then(|| file.text().into_owned())
            .filter(|text| !text.contains('\0'));
        let has_body = text.is_some() && std::ptr::eq(file, &package.files[&package.skill_file]);
        Ok(SkillText { text, body: has_body.then(|| package.body()) })
    }

    /// Of a skill that is neither archived nor blocked, whoever asks.
    pub async fn usable_file(
        &self,
        who: &Principal,
        reference: &str,
        path: &str,
    ) -> Result<Bytes, Error> {
        Ok(file_in(&self.open_skill(who, reference, None).await?, path)?.content.clone())
    }

    /// A zip that `add` reads back as the same revision, and its file name.
    pub async fn export(
        &self,
        who: &Principal,
        reference: &str,
        revision: Option<&str>,
    ) -> Result<(String, Vec<u8>), Error> {
        let skill = self.open_to_review(who, reference, revision).await?;
        let name = format!("{}.zip", skill.package().id);
        let policy = self.policy.clone();
        let zipping = self.read_for(who, move || {
            let zip = |package: &Package| zipped(package, |_, file| file.content.clone());
            let Origin::Path(top, folder) = &skill.origin else { return zip(skill.package()) };
            let package = policy.for_storing(policy.open_own_source(top)?).skill_at(folder);
            zip(&package.ok_or_else(|| crate::find::not_found(folder))??)
        });
        Ok((name, zipping.await??))
    }

    /// By default to the latest revision, from the published one or else the one before.
    pub async fn diff(
        &self,
        who: &Principal,
        reference: &str,
        from: Option<&str>,
        to: Option<&str>,
    ) -> Result<Vec<FileDifference>, Error> {
        let (Found::Stored(skill), pinned) = self.find_pinned(who, reference, to).await? else {
            return Ok(Vec::new());
        };
        let new = self.revision(&skill, Some(pinned.as_deref().unwrap_or("latest"))).await?;
        let before = (new.number - 1).max(1).to_string();
        let from = from.or((new.digest == skill.current()).then_some(&before));
        let old = self.revision(&skill, from).await?;
        let store = self.policy.store().await?;
        let mut changes = differences(
            &store.manifest(&skill.id, &old.digest).await?,
            &store.manifest(&skill.id, &new.digest).await?,
        );
        let old = self.open_to_review(who, &skill.id, Some(&old.digest)).await?;
        let new = self.open_to_review(who, &skill.id, Some(&new.digest)).await?;
        let deadline = std::time::Instant::now() + Duration::from_secs(2);
        for FileDifference { path, diff, .. } in &mut changes {
            let texts = [&old, &new].map(|skill| text_to_compare(skill.package(), path));
            let [Some(old), Some(new)] = texts else { continue };
            *diff = Some(unified_diff(path, old, new, deadline));
        }
        Ok(changes)
    }

    /// How ready each script is, and whether any sandbox could run them.
    pub async fn readiness(
        &self,
        skill: &ResolvedSkill,
    ) -> Result<(Vec<ScriptReport>, bool), Error> {
        let backend = self.runner.backends.likely(Some(skill)).await;
        Ok((self.script_reports(backend.as_deref(), skill)?, backend.is_some()))
    }

    fn script_reports(
        &self,
        backend: Option<&Backend>,
        skill: &ResolvedSkill,
    ) -> Result<Vec<ScriptReport>, Error> {
        let reports =
            skill.package().scripts().take_while(|_| !skillpen_skill::is_budget_spent()).map(
                |script| {
                    let dependencies = Dependencies::of_script(skill, &script)?;
                    let found = self.runner.installer.assess(backend, &dependencies);
                    Ok(ScriptReport::new(&script, &dependencies.needs, found))
                },
            );
        reports.collect()
    }

    /// Its owner can still read a skill that is archived or blocked.
    pub(crate) async fn open_to_review(
        &self,
        who: &Principal,
        reference: &str,
        revision: Option<&str>,
    ) -> Result<ResolvedSkill, Error> {
        if let (Found::Stored(skill), pinned) = self.find_pinned(who, reference, revision).await?
            && (who.owns(&skill.scope) || skill.hidden_owner.is_some())
        {
            let revision = self.revision(&skill, pinned.as_deref()).await?;
            return self.open_stored(who, &skill, &revision).await;
        }
        self.open_skill(who, reference, revision).await
    }
}

pub fn file_in<'a>(skill: &'a ResolvedSkill, given: &str) -> Result<&'a File, Error> {
    let package = skill.package();
    let own_name = |path: PackagePath| {
        if path.as_str() == "SKILL.md" { package.skill_file.clone() } else { path }
    };
    let path = package.resolve(given).map(own_name);
    if path.as_ref().is_some_and(|path| skill.unreadable.contains(path.as_str())) {
        return Err(Error::withheld(given));
    }
    path.and_then(|path| package.files.get(&path)).ok_or_else(|| {
        let hint = format!("Its files are: {}.", listed(package.files.keys()));
        Error::not_found(format!("`{}` has no file `{given}`", package.id), hint)
    })
}

pub fn kind_of(package: &Package, path: &PackagePath) -> &'static str {
    match path.extension().map(str::to_ascii_lowercase).as_deref() {
        _ if *path == package.skill_file => "instructions",
        _ if package.script(path.as_str()).is_some() => "script",
        Some("md" | "txt" | "rst" | "mdx") => "reference",
        _ if path.as_str().starts_with("references/") => "reference",
        _ => "asset",
    }
}

fn files_of(package: &Package) -> Vec<FileInfo> {
    let files = package.files.iter().map(|(path, file)| FileInfo {
        path: path.to_string(),
        kind: kind_of(package, path),
        size: file.content.len(),
        sha256: hex::encode(Sha256::digest(&file.content)),
    });
    files.collect()
}

pub(crate) fn unified_diff(
    path: &str,
    old: &str,
    new: &str,
    deadline: std::time::Instant,
) -> String {
    let lines = similar::TextDiff::configure().deadline(deadline).diff_lines(old, new);
    lines.unified_diff().header(&format!("a/{path}"), &format!("b/{path}")).to_string()
}

pub(crate) fn text_to_compare<'a>(package: &'a Package, path: &str) -> Option<&'a str> {
    let content = package.files.get(path).map_or(&[][..], |file| &file.content);
    str::from_utf8(content).ok().filter(|text| text.len() <= LONGEST_TEXT && !text.contains('\0'))
}

pub(crate) fn zipped(
    package: &Package,
    content_of: impl Fn(&PackagePath, &File) -> Bytes,
) -> Result<Vec<u8>, Error> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (path, file) in &package.files {
        // Without a time, one revision always gives the same bytes.
        let options = SimpleFileOptions::default()
            .last_modified_time(zip::DateTime::DEFAULT)
            .unix_permissions(if file.executable { 0o755 } else { 0o644 });
        zip.start_file(format!("{}/{path}", package.id), options).map_err(Error::internal)?;
        zip.write_all(&content_of(path, file)).map_err(Error::internal)?;
    }
    Ok(zip.finish().map_err(Error::internal)?.into_inner())
}

pub(crate) fn differences(old: &Manifest, new: &Manifest) -> Vec<FileDifference> {
    let paths: BTreeSet<_> = old.files.keys().chain(new.files.keys()).collect();
    let changes = paths.into_iter().filter_map(|path| {
        let change = match (old.files.get(path), new.files.get(path)) {
            (None, _) => FileChange::Created,
            (_, None) => FileChange::Deleted,
            (Some(old), Some(new)) => (old.sha256 != new.sha256).then_some(FileChange::Modified)?,
        };
        Some(FileDifference { path: path.clone(), change, diff: None })
    });
    changes.collect()
}
