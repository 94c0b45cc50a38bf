//! What a person has given a skill that stays in its folder. It holds for the content that they saw.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use skillpen_policy::{Ability, Error, Grant, Principal, Via, quoted, replace_file};
use skillpen_runner::{Contents, FileChange, Origin, ResolvedSkill};
use skillpen_skill::{Asks, Refusal};

use crate::grants::asks_notice;
use crate::inspect::{text_to_compare, unified_diff};
use crate::{Catalogue, FileDifference};

#[derive(Debug, Serialize)]
pub struct InPlaceTerms {
    pub folder: PathBuf,
    #[serde(flatten)]
    pub grant: Grant,
    /// Whether code that a model wrote gets the grant too.
    pub any_code: bool,
    /// Whether an agent runs it unconfined.
    pub trusted: bool,
    /// Whether the skill is still as it was when these were given.
    pub in_force: bool,
    /// How it differs from then.
    pub changes: Vec<FileDifference>,
    pub asks: Asks,
    #[serde(skip)]
    digest: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Record {
    /// For a person who looks into the data folder.
    folder: PathBuf,
    digest: String,
    grant: Grant,
    any_code: bool,
    trusted: bool,
    /// Of a trusted skill, which runs them although its digest leaves them out.
    #[serde(default)]
    dependencies: Snapshot,
}

impl Record {
    fn holds_for(&self, skill: &ResolvedSkill, folder: &Path) -> bool {
        self.digest == skill.contents.digest()
            && (!self.trusted || self.dependencies == dependency_folders(folder))
    }
}

/// By path: each file's hash, and its text unless it is binary or secret.
type Snapshot = BTreeMap<String, (String, Option<String>)>;

impl Catalogue {
    /// With its grant, if that is in force. A folder without a SKILL.md is taken as a whole.
    pub fn open_in_place(&self, folder: &Path, via: Via) -> Result<ResolvedSkill, Error> {
        let mut skill = self.open_without_terms(folder, via)?;
        self.apply_terms(&mut skill)?;
        Ok(skill)
    }

    fn open_without_terms(&self, folder: &Path, via: Via) -> Result<ResolvedSkill, Error> {
        let refused = |refusal: Refusal| Error::from(refusal).context(folder.display());
        let source = self.policy.open_own_source(folder).map_err(refused)?;
        let name = without_version(folder).file_name().unwrap_or_default().to_string_lossy();
        let package = source.runnable_at("").unwrap_or_else(|| source.as_one_skill(&name));
        let origin = Origin::Path(folder.to_owned(), String::new());
        Ok(ResolvedSkill::new(Contents::new(package.map_err(refused)?), origin, via))
    }

    pub(crate) fn apply_terms(&self, skill: &mut ResolvedSkill) -> Result<(), Error> {
        skill.in_place = skill.folder_on_host().filter(|_| !self.policy.settings.serves_others);
        let Some(folder) = &skill.in_place else { return Ok(()) };
        match self.read::<Record>(folder, "json")? {
            Some(record) if record.holds_for(skill, folder) => {
                (skill.grant, skill.grants_any_code) = (record.grant, record.any_code);
            }
            Some(record) => skill.notices.push(format!(
                "The skill has changed, so it {}. The user can see the difference and renew that with: skillpen grant {} --renew",
                if record.trusted { "is no longer trusted" } else { "runs without its grant" },
                quoted(&folder.to_string_lossy())
            )),
            None => {
                skill.notices.extend(asks_notice(&skill.contents.package, &folder.to_string_lossy()))
            }
        }
        Ok(())
    }

    /// `folder` is a real path, here and below.
    pub fn has_terms(&self, folder: &Path) -> bool {
        self.file_for(folder, "json").exists()
    }

    pub fn is_trusted(&self, folder: &Path) -> bool {
        let record = self.read::<Record>(folder, "json").ok().flatten().filter(|it| it.trusted);
        record.is_some_and(|record| {
            let skill = self.open_without_terms(folder, Via::Hook);
            skill.is_ok_and(|skill| record.holds_for(&skill, folder))
        })
    }

    pub fn terms_of(&self, folder: &Path) -> Result<InPlaceTerms, Error> {
        let (skill, record) =
            (self.open_without_terms(folder, Via::Cli)?, self.read::<Record>(folder, "json")?);
        let digest = skill.contents.digest().to_owned();
        let in_force = record.as_ref().is_none_or(|record| record.holds_for(&skill, folder));
        let mut changes = match in_force {
            true => Vec::new(),
            false => differences(
                &self.read(folder, "files")?.unwrap_or_default(),
                &self.snapshot(&skill, folder),
            ),
        };
        let Record { grant, any_code, trusted, dependencies, .. } = record.unwrap_or_default();
        if trusted && !in_force {
            changes.extend(differences(&dependencies, &dependency_folders(folder)));
        }
        let (folder, asks) = (folder.to_owned(), skill.package().asks());
        Ok(InPlaceTerms { folder, grant, any_code, trusted, in_force, changes, asks, digest })
    }

    /// Stores them for the content that [`Self::terms_of`] found.
    pub fn set_terms(&self, who: &Principal, terms: InPlaceTerms) -> Result<InPlaceTerms, Error> {
        let InPlaceTerms { folder, grant, any_code, trusted, digest, .. } = terms;
        self.policy.require(who, Ability::Administer)?;
        grant.check()?;
        let skill = self.open_without_terms(&folder, who.via)?;
        if skill.contents.digest() != digest {
            return Err(Error::conflict("the skill changed meanwhile", "Look at it again."));
        }
        let details = json!({
            "folder": folder, "revision_id": digest, "grant": grant.outline(), "any_code": any_code, "trusted": trusted,
        });
        let files = ["json", "files"].map(|ending| self.file_for(&folder, ending));
        if grant == Grant::default() && !any_code && !trusted {
            for file in files.iter().filter(|file| file.exists()) {
                std::fs::remove_file(file).map_err(Error::internal)?;
            }
        } else {
            replace_file(
                &files[1],
                json!(self.snapshot(&skill, &folder)).to_string().as_bytes(),
                0o600,
            )?;
            let dependencies = if trusted { dependency_folders(&folder) } else { Snapshot::new() };
            let record =
                Record { folder: folder.clone(), digest, grant, any_code, trusted, dependencies };
            replace_file(&files[0], json!(record).to_string().as_bytes(), 0o600)?;
        }
        self.policy.record(who, "skill.grant", &skill.package().id, "succeeded", details);
        self.terms_of(&folder)
    }

    /// It leaves the grant as it is, also one that has lapsed.
    pub fn withdraw_trust(&self, who: &Principal, folder: &Path) -> Result<InPlaceTerms, Error> {
        let terms = self.terms_of(folder)?;
        match self.read::<Record>(folder, "json")? {
            Some(record) if !terms.in_force && record.grant != Grant::default() => {
                let record = json!(Record { trusted: false, ..record }).to_string();
                replace_file(&self.file_for(folder, "json"), record.as_bytes(), 0o600)?;
                self.terms_of(folder)
            }
            _ => self.set_terms(who, InPlaceTerms { trusted: false, ..terms }),
        }
    }

    fn snapshot(&self, skill: &ResolvedSkill, folder: &Path) -> Snapshot {
        let (package, secrets) = (skill.package(), self.policy.secret_files());
        let files = package.files.iter().map(|(path, file)| {
            let is_secret = secrets.withholds(folder, &folder.join(path.as_str()));
            let text = text_to_compare(package, path.as_str()).filter(|_| !is_secret);
            (
                path.to_string(),
                (hex::encode(Sha256::digest(&file.content)), text.map(str::to_owned)),
            )
        });
        files.collect()
    }

    fn read<T: DeserializeOwned>(&self, folder: &Path, ending: &str) -> Result<Option<T>, Error> {
        let file = self.file_for(folder, ending);
        let read =
            std::fs::read(&file).ok().map(|bytes| serde_json::from_slice(&bytes)).transpose();
        read.map_err(|error| {
            Error::internal(error)
                .context(file.display())
                .with_hint("Delete that file, and grant anew.")
        })
    }

    fn file_for(&self, folder: &Path, ending: &str) -> PathBuf {
        let mut key = Sha256::new();
        for above in folder.ancestors().filter(|above| without_version(above) == *above) {
            key.update([above.file_name().unwrap_or_default().as_encoded_bytes(), b"/"].concat());
        }
        self.policy
            .settings
            .home
            .join("in-place")
            .join(hex::encode(key.finalize()))
            .with_extension(ending)
    }
}

/// A plugin lies in `plugins/cache/MARKETPLACE/PLUGIN/VERSION`, and an update must find its grant.
fn without_version(folder: &Path) -> &Path {
    let is_version =
        folder.ancestors().nth(3).is_some_and(|cache| cache.ends_with("plugins/cache"));
    folder.parent().filter(|_| is_version).unwrap_or(folder)
}

/// A fingerprint of each `node_modules` and virtual environment in a skill.
fn dependency_folders(skill: &Path) -> Snapshot {
    let (mut found, mut pending) = (Snapshot::new(), vec![skill.to_owned()]);
    while let Some(folder) = pending.pop() {
        for entry in entries_of(&folder) {
            let (name, path) = (entry.file_name(), entry.path());
            if name.eq_ignore_ascii_case("node_modules") || path.join("pyvenv.cfg").exists() {
                let shown = path.strip_prefix(skill).unwrap_or(&path).display().to_string();
                found.extend(fingerprint(&path).map(|hash| (shown, (hash, None))));
            } else if name != ".git" && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(path);
            }
        }
    }
    found
}

/// From the files' names, sizes and times, since reading them would slow each command. It leaves
/// out the caches that a run rewrites, and is `None` if there is nothing else.
fn fingerprint(top: &Path) -> Option<String> {
    let (mut hash, mut pending) = (None::<Sha256>, vec![top.to_owned()]);
    while let Some(folder) = pending.pop() {
        for entry in entries_of(&folder) {
            let (path, Ok(file)) = (entry.path(), entry.metadata()) else { continue };
            if !file.is_dir() {
                let name = path.strip_prefix(top).unwrap_or(&path).as_os_str().as_encoded_bytes();
                let facts = format!("\0{} {} {}\0", file.len(), file.mtime(), file.mtime_nsec());
                hash.get_or_insert_default().update([name, facts.as_bytes()].concat());
            } else if !path.ends_with("__pycache__") && !path.ends_with("node_modules/.cache") {
                pending.push(path);
            }
        }
    }
    hash.map(|hash| hex::encode(hash.finalize()))
}

fn entries_of(folder: &Path) -> Vec<std::fs::DirEntry> {
    let mut entries: Vec<_> = std::fs::read_dir(folder).into_iter().flatten().flatten().collect();
    entries.sort_by_cached_key(std::fs::DirEntry::file_name);
    entries
}

fn differences(old: &Snapshot, new: &Snapshot) -> Vec<FileDifference> {
    let deadline = Instant::now() + Duration::from_secs(2);
    let paths: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let changes = paths.into_iter().filter_map(|path| {
        let (old, new) = (old.get(path), new.get(path));
        let change = match (old, new) {
            (None, _) => FileChange::Created,
            (_, None) => FileChange::Deleted,
            (Some(old), Some(new)) => (old.0 != new.0).then_some(FileChange::Modified)?,
        };
        let [old, new] = [old, new].map(|file| file.map_or(Some(""), |(_, text)| text.as_deref()));
        let diff = old.zip(new).map(|(old, new)| unified_diff(path, old, new, deadline));
        Some(FileDifference { path: path.clone(), change, diff })
    });
    changes.collect()
}
