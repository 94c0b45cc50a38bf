//! Skills that are known by name: built in, in a served folder, or stored.

mod add;
mod attest;
mod cache;
mod catalogue;
mod change;
mod declared;
mod entry;
mod git;
mod grants;
mod inspect;
mod search;
mod upload;

use std::sync::Arc;

use skillpen_store::{Revision, Scope, StoredSkill};

pub(crate) use self::add::Destination;
pub use self::add::{AddOptions, AddReport, AddedSkill};
pub use self::attest::ScanReport;
pub(crate) use self::cache::Cache;
pub(crate) use self::catalogue::Catalogue;
pub use self::catalogue::{SkillPage, SkillQuery};
pub(crate) use self::declared::{DeclaredTool, declared_tools, entry_script};
pub use self::entry::SkillInfo;
pub(crate) use self::entry::is_for_models;
use self::entry::{Entry, Place};
pub use self::git::GitSource;
pub use self::grants::GrantReport;
pub use self::inspect::{FileDifference, FileInfo, RevisionInfo, SkillDetails, SkillText};
pub(crate) use self::inspect::{file_in, kind_of};
pub(crate) use self::upload::Landed;
pub use self::upload::{SentFile, SentFiles, Upload};
use crate::loaded::{Contents, Loaded, Origin};
use crate::{Ability, Error, ErrorKind, Principal, Service};

/// What a name stands for.
enum Found {
    Unstored(Arc<Entry>),
    Stored(Box<StoredSkill>),
}

impl Service {
    /// `reference` is a name or an id, perhaps followed by `@REVISION`.
    pub(crate) async fn open_skill(
        &self,
        who: &Principal,
        reference: &str,
        revision: Option<&str>,
    ) -> Result<Loaded, Error> {
        let (found, revision) = self.find_pinned(who, reference, revision).await?;
        let skill = match found {
            Found::Stored(skill) => skill,
            Found::Unstored(entry) => return self.open_unstored(who, &entry, revision.as_deref()),
        };
        if skill.archived {
            let hint =
                format!("Its owner can bring it back: skillpen publish {}", operator_name(&skill));
            return Err(Error::new(
                ErrorKind::SkillArchived,
                format!("`{}` is archived", skill.name),
                hint,
            ));
        }
        let revision = self.revision(&skill, revision.as_deref()).await?;
        if let Some(reason) = &revision.blocked {
            return Err(blocked(&skill.name, reason));
        }
        self.open_stored(who, &skill, &revision).await
    }

    /// Its line in a list, without reading its files.
    pub(crate) async fn skill_called(
        &self,
        who: &Principal,
        reference: &str,
    ) -> Result<SkillInfo, Error> {
        self.info_of(who, self.find_pinned(who, reference, None).await?.0).await
    }

    async fn info_of(&self, who: &Principal, found: Found) -> Result<SkillInfo, Error> {
        match found {
            Found::Unstored(entry) => self.info(who, &entry).await,
            Found::Stored(skill) => self.info(who, &Entry::stored(*skill)).await,
        }
    }

    /// Whether or not it is archived or blocked.
    async fn open_stored(
        &self,
        who: &Principal,
        skill: &StoredSkill,
        revision: &Revision,
    ) -> Result<Loaded, Error> {
        let origin = Origin::Stored {
            id: skill.id.clone(),
            name: operator_name(skill),
            revision: (revision.digest != skill.current()).then_some(revision.number),
        };
        let mut loaded =
            Loaded::new(self.contents(&skill.id, &revision.digest).await?, origin, who.via);
        self.apply_grant(who, skill, revision, &mut loaded)?;
        Ok(loaded)
    }

    fn open_unstored(
        &self,
        who: &Principal,
        entry: &Entry,
        revision: Option<&str>,
    ) -> Result<Loaded, Error> {
        let loaded = match &entry.place {
            Place::Folder(folder) => self.open_in_folder(who, folder)?,
            _ => self.open_builtin(who.via, &entry.name).ok_or_else(|| not_found(&entry.name))?,
        };
        match revision {
            Some(given)
                if given != "latest"
                    && !loaded.contents.digest().starts_with(&digest_prefix(given)) =>
            {
                Err(no_revision(&entry.name, given))
            }
            _ => Ok(loaded),
        }
    }

    pub(crate) fn open_builtin(&self, via: crate::Via, name: &str) -> Option<Loaded> {
        let contents = self
            .cache
            .get(name)
            .or_else(|| Some(self.cache.keep(name, Contents::new(crate::builtin::load(name)?))))?;
        Some(Loaded::new(contents, Origin::Builtin, via))
    }

    async fn contents(&self, id: &str, digest: &str) -> Result<Arc<Contents>, Error> {
        let key = format!("{id}@{digest}");
        match self.cache.get(&key) {
            Some(contents) => Ok(contents),
            None => Ok(self
                .cache
                .keep(&key, Contents::new(self.store().await?.package(id, digest).await?))),
        }
    }

    async fn find_pinned(
        &self,
        who: &Principal,
        reference: &str,
        revision: Option<&str>,
    ) -> Result<(Found, Option<String>), Error> {
        let (name, pinned) = reference
            .rsplit_once('@')
            .filter(|(_, pinned)| !pinned.contains('.'))
            .map_or((reference, None), |(name, pinned)| (name, Some(pinned)));
        Ok((self.find(who, name).await?, revision.or(pinned).map(str::to_owned)))
    }

    /// A skill that the caller may not see is one that does not exist.
    async fn find(&self, who: &Principal, reference: &str) -> Result<Found, Error> {
        self.require(who, Ability::Read)?;
        if let Some(entry) = self.unstored_called(reference).await? {
            return Ok(Found::Unstored(entry));
        }
        let store = self.store().await?;
        let bare = reference.rsplit('.').next().unwrap_or(reference);
        let mut skills = store.skills_called(bare).await?;
        if bare != reference {
            skills.retain(|skill| entry::qualified(&skill.scope, &skill.name) == reference);
            skills.extend(store.skills_called(reference).await?);
        }
        let ranked = skills.into_iter().filter_map(|skill| {
            let rank = entry::rank(who, &skill.scope)
                .or((skill.id == reference && who.is_admin()).then_some(0))?;
            Some(((skill.archived, skill.name != bare, rank, skill.id.clone()), skill))
        });
        let best = ranked.min_by(|one, other| one.0.cmp(&other.0));
        best.map(|(_, skill)| Found::Stored(Box::new(skill))).ok_or_else(|| not_found(reference))
    }

    /// A stored skill that the caller may change, and the revision that was named with it.
    pub(crate) async fn find_owned(
        &self,
        who: &Principal,
        reference: &str,
    ) -> Result<(StoredSkill, Option<String>), Error> {
        self.require(who, Ability::Upload)?;
        match self.find_pinned(who, reference, None).await? {
            (Found::Stored(skill), revision) if who.owns(&skill.scope) => Ok((*skill, revision)),
            (Found::Stored(skill), _) => Err(Error::denied(
                format!("`{}` is a global skill, which only an admin may change", skill.name),
                "Add a copy of your own, and change that.",
            )),
            (Found::Unstored(entry), _) => Err(Error::invalid(
                format!("`{}` is not a stored skill, so it cannot be changed", entry.name),
                format!(
                    "A stored skill of the same name is called global.{0} or personal.{0}.",
                    entry.name
                ),
            )),
        }
    }

    /// `given` is a number, `latest`, or the start of a digest.
    async fn revision(&self, skill: &StoredSkill, given: Option<&str>) -> Result<Revision, Error> {
        let number =
            given.filter(|given| given.len() < 6).and_then(|given| given.parse::<i64>().ok());
        let prefix = match given {
            None => skill.current().to_owned(),
            Some("latest") => skill.latest.clone(),
            Some(_) if number.is_some() => String::new(),
            Some(given) => digest_prefix(given),
        };
        let mut revisions = self.store().await?.revisions(&skill.id, &prefix).await?;
        revisions.retain(|revision| number.is_none_or(|number| revision.number == number));
        revisions
            .pop()
            .filter(|_| revisions.is_empty())
            .ok_or_else(|| no_revision(&skill.name, given.unwrap_or_default()))
    }
}

/// What the command line on this machine calls it.
fn operator_name(skill: &StoredSkill) -> String {
    match &skill.scope {
        Scope::Global if crate::builtin::names().all(|name| name != skill.name) => {
            skill.name.clone()
        }
        Scope::Personal(_) => skill.id.clone(),
        scope => entry::qualified(scope, &skill.name),
    }
}

fn digest_prefix(given: &str) -> String {
    let digits = given.trim_start_matches("sha256:").to_ascii_lowercase();
    let is_usable = digits.len() >= 6 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    format!("sha256:{}", if is_usable { &digits } else { "-" })
}

fn not_found(name: &str) -> Error {
    let name = &name[..name.floor_char_boundary(200)];
    Error::new(
        ErrorKind::SkillNotFound,
        format!("there is no skill called `{name}`"),
        "List or search the skills for its name.",
    )
}

fn no_revision(name: &str, given: &str) -> Error {
    let hint = "Give a revision's number, or at least six digits of its digest. Showing the skill lists them.";
    Error::new(ErrorKind::RevisionNotFound, format!("`{name}` has no revision `{given}`"), hint)
}

pub(crate) fn blocked(name: &str, reason: &str) -> Error {
    Error::new(
        ErrorKind::SkillBlocked,
        format!("an admin has blocked this revision of `{name}`: {reason}"),
        "Use another revision, or ask an admin.",
    )
}
