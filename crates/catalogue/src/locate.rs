//! From what a caller typed to one package and one script in it.

use std::path::Path;

use skillpen_policy::{Error, ErrorKind, Grant, Principal, Via, listed, quoted};
use skillpen_runner::{Contents, Origin, ResolvedSkill, shell};
use skillpen_skill::{Package, PackagePath, Refusal};

use crate::find::Found;
use crate::grants::asks_notice;
use crate::provenance::{NamedSource, Provenance};
use crate::{Catalogue, builtin};

/// A built-in skill wins a conflict of names; `./name` means the folder.
pub(crate) fn builtin_named(source: &Path) -> Option<Package> {
    builtin::load(source.to_str()?)
}

impl Catalogue {
    /// Returns the package and the script's path in it. In a collection, that path says which
    /// skill is meant.
    pub async fn locate(
        &self,
        who: &Principal,
        source: &Path,
        script: &str,
    ) -> Result<(ResolvedSkill, String), Error> {
        let name = source.to_string_lossy();
        if who.via != Via::Cli {
            return Ok((self.open_skill(who, &name, None).await?, script.to_owned()));
        }
        if let Some(skill) = self.open_builtin(who.via, &name) {
            return Ok((skill, script.to_owned()));
        }
        if script == shell::PATH && name == "shell" && !source.exists() {
            return Ok((self.plain_shell(who), script.to_owned()));
        }
        if source.exists() {
            let (mut skill, script) = self.locate_on_host(source, script)?;
            self.apply_terms(&mut skill)?;
            skill.notices.extend(self.hidden_grant(who, &name).await);
            return Ok((skill, script));
        }
        if self.policy.has_store() {
            match self.open_skill(who, &name, None).await {
                Err(error) if error.kind == ErrorKind::SkillNotFound => {}
                found => {
                    let mut skill = found?;
                    if let Origin::Stored { name, revision: None, .. } = &skill.origin
                        && skill.grant == Grant::default()
                    {
                        skill.notices.extend(asks_notice(&skill.contents.package, name));
                    }
                    skill.notices.extend(self.changed_source(who, &skill).await);
                    return Ok((skill, script.to_owned()));
                }
            }
        }
        let hint = format!(
            "Give a skill's folder or zip, a name from `skillpen list`, or a built-in skill: {}.",
            listed(builtin::names())
        );
        Err(Error::new(ErrorKind::SkillNotFound, format!("there is no skill at `{name}`"), hint))
    }

    /// An author who edits a folder may forget that its name runs the stored copy.
    async fn changed_source(&self, who: &Principal, skill: &ResolvedSkill) -> Option<String> {
        let Origin::Stored { id, name, revision: None } = &skill.origin else { return None };
        let Found::Stored(stored) = self.find(who, id).await.ok()? else { return None };
        let provenance = serde_json::from_value(stored.source?).ok()?;
        let Provenance { source: NamedSource::Host { path, folder, .. }, entry: None } = provenance
        else {
            return None;
        };
        let source = self.policy.for_storing(self.policy.open_own_source(&path).ok()?);
        (source.skill_at(&folder)?.ok()?.digest() != stored.latest).then(|| {
            format!(
                "This is the stored copy, and {} has changed since. To store the change, run: skillpen update {}",
                path.join(folder).components().as_path().display(),
                quoted(name)
            )
        })
    }

    /// After `add ./name`, the folder still answers to the bare name.
    async fn hidden_grant(&self, who: &Principal, name: &str) -> Option<String> {
        if name.contains(['/', '.']) || !self.policy.has_store() {
            return None;
        }
        let stored = self.open_skill(who, &format!("global.{name}"), None).await.ok()?;
        (stored.grant != Grant::default()).then(|| {
            format!(
                "this is the folder ./{name}, which has no grant; the stored skill is global.{name}"
            )
        })
    }

    fn locate_on_host(
        &self,
        source: &Path,
        script: &str,
    ) -> Result<(ResolvedSkill, String), Error> {
        let refused = |refusal: Refusal| Error::from(refusal).context(source.display());
        let opened = self.policy.open_own_source(source).map_err(refused)?;
        let path =
            PackagePath::normalize(script).map_or(script.to_owned(), |path| path.to_string());
        let load = |package: Result<Package, Refusal>, folder: &str| {
            let contents = Contents::new(package.map_err(refused)?);
            let origin = Origin::Path(source.to_owned(), folder.to_owned());
            Ok::<_, Error>(ResolvedSkill::new(contents, origin, Via::Cli))
        };
        let mut top = opened.skill_at("");
        if let Some(package) = top.take_if(|top| top.is_ok()) {
            return Ok((load(package, "")?, script.to_owned()));
        }
        for (end, _) in path.match_indices('/') {
            if let Some(package) = opened.runnable_at(&path[..end]) {
                return Ok((load(package, &path[..end])?, path[end + 1..].to_owned()));
            }
        }
        let (folders, shown) = (opened.skill_folders(), source.display());
        match (top, folders.as_slice()) {
            (Some(Err(_)), _) if let Some(package) = opened.runnable_at("") => {
                Ok((load(package, "")?, script.to_owned()))
            }
            (_, [only]) if let Some(package) = opened.runnable_at(only) => {
                Ok((load(package, only)?, script.to_owned()))
            }
            (_, []) => Err(Error::new(
                ErrorKind::SkillNotFound,
                format!("`{shown}` holds no SKILL.md"),
                "Give the folder that has the skill's SKILL.md.",
            )),
            (_, folders) => Err(Error::invalid(
                format!("`{shown}` holds {} skills: {}", folders.len(), listed(folders)),
                format!(
                    "Give one skill's folder, or start the script's path with it, as in `{}/{path}`.",
                    folders[0]
                ),
            )),
        }
    }
}
