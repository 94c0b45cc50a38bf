//! A skill that is ready to be run, whatever it was read from.

mod remedy;
mod scripts;
pub mod shell;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use skillpen_policy::{Error, ErrorKind, Grant, OPERATOR, Policy, Via, quoted};
use skillpen_sandbox::Level;
use skillpen_skill::{Needs, Package, Script, Survey};

pub use self::scripts::is_test;

/// A package, with what has been worked out from it so far.
pub struct Contents {
    pub package: Package,
    digest: OnceLock<String>,
    needs: Mutex<HashMap<String, Arc<Needs>>>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Origin {
    Builtin,
    /// A folder or a zip as the caller wrote it, and the skill's folder in it.
    Path(PathBuf, String),
    /// With what the command line calls it, and the revision's number unless that is the current one.
    Stored {
        id: String,
        name: String,
        revision: Option<i64>,
    },
    /// It came with the request.
    Sent,
    /// A job of skillpen's own, and what it is for, such as "fetching with git".
    Internal(String),
    /// Commands that name no skill.
    Shell,
}

#[derive(Clone)]
pub struct ResolvedSkill {
    pub contents: Arc<Contents>,
    pub origin: Origin,
    pub grant: Grant,
    /// Whose secrets the grant names.
    pub secrets_of: String,
    pub notices: Vec<String>,
    /// The request set a timeout below the grant's.
    pub has_short_timeout: bool,
    /// Where a sandbox has it, if not below `/skills`.
    pub place: Option<String>,
    /// Its secret files that scripts are kept from, with their paths on the host.
    pub withheld: HashMap<String, PathBuf>,
    /// Its secret files that a model or a client may not read, even where its scripts may.
    pub unreadable: HashSet<String>,
    /// What a command line needs besides the skill's own packages.
    pub command_needs: Option<Arc<Needs>>,
    /// The folder that `skillpen grant` takes for it, if it is given a grant where it lies.
    pub in_place: Option<PathBuf>,
    /// Whether code that a model wrote gets its grant too.
    pub grants_any_code: bool,
    /// It is run with such code, and so without its network and variables.
    pub runs_other_code: bool,
    /// Further links in the sandbox, with their targets. One without a target leads to the skill.
    pub links: Vec<(String, Option<String>)>,
    pub via: Via,
}

impl Contents {
    pub fn new(package: Package) -> Arc<Self> {
        Arc::new(Self { package, digest: OnceLock::new(), needs: Mutex::default() })
    }

    pub fn digest(&self) -> &str {
        self.digest.get_or_init(|| self.package.digest())
    }

    pub fn needs(&self, script: &Script<'_>) -> Arc<Needs> {
        if let Some(known) = self.needs.lock().get(script.path.as_str()) {
            return known.clone();
        }
        let needs = Arc::new(match shell::is_shell(script) {
            true => shell::needs(&self.package),
            false => Survey::new(&self.package).needs(script),
        });
        if !skillpen_skill::is_budget_spent() {
            self.needs.lock().insert(script.path.to_string(), needs.clone());
        }
        needs
    }

    pub fn knows_needs(&self, script: &Script<'_>) -> bool {
        self.needs.lock().contains_key(script.path.as_str())
    }
}

impl ResolvedSkill {
    pub fn new(contents: Arc<Contents>, origin: Origin, via: Via) -> Self {
        Self {
            contents,
            origin,
            grant: Grant::default(),
            secrets_of: OPERATOR.to_owned(),
            notices: Vec::new(),
            has_short_timeout: false,
            place: None,
            withheld: HashMap::new(),
            unreadable: HashSet::new(),
            command_needs: None,
            in_place: None,
            grants_any_code: false,
            runs_other_code: false,
            links: Vec::new(),
            via,
        }
    }

    pub fn id(&self) -> &str {
        if let Origin::Stored { id, .. } = &self.origin { id } else { &self.package().id }
    }

    /// Whether an admin's block can reach it.
    pub fn can_be_blocked(&self) -> bool {
        matches!(self.origin, Origin::Stored { .. } | Origin::Sent)
    }

    pub fn stored_id(&self) -> Option<&str> {
        if let Origin::Stored { id, .. } = &self.origin { Some(id) } else { None }
    }

    pub fn package(&self) -> &Package {
        &self.contents.package
    }

    /// Where a sandbox has it.
    pub fn folder(&self) -> String {
        match (&self.place, self.package().place_among_shared()) {
            (Some(place), _) => place.clone(),
            (None, Some(below)) => format!("{}.source/{below}", self.usual_folder()),
            (None, None) => self.usual_folder(),
        }
    }

    /// It leads there in any case.
    pub fn usual_folder(&self) -> String {
        format!("/skills/{}", self.package().id)
    }

    /// The real path of a skill that is run from a folder.
    pub fn folder_on_host(&self) -> Option<PathBuf> {
        let Origin::Path(source, folder) = &self.origin else { return None };
        let is_skill_file =
            source.is_file() && source.ends_with(self.package().skill_file.as_str());
        let top = if is_skill_file { &source.with_file_name(".") } else { source };
        top.join(folder).canonicalize().ok().filter(|real| real.is_dir())
    }

    /// A skill that lies in the project, or that the user stands in, may have the user's secrets in
    /// its folder. Elsewhere they are the skill's own.
    pub fn withhold_secrets(&mut self, policy: &Policy, project: Option<&Path>, workspace: &Path) {
        let is_users = |real: &PathBuf| {
            let top = real.to_str().and_then(|real| self.package().top_above(real));
            workspace.starts_with(top.map_or(&**real, Path::new))
                || project.is_some_and(|it| real.starts_with(it))
        };
        if self.folder_on_host().as_ref().is_some_and(is_users) {
            self.withheld = self.secret_files(policy);
        }
    }

    /// Of a skill that is run from a folder, with their paths on the host.
    pub fn secret_files(&self, policy: &Policy) -> HashMap<String, PathBuf> {
        let Some(real) = self.folder_on_host() else { return HashMap::new() };
        let (secrets, folder) = (policy.secret_files(), real.to_string_lossy());
        let top = self.package().top_above(&folder).unwrap_or(&folder);
        let files = self
            .package()
            .files_in(&folder)
            .map(|(host, path, _)| (path.to_string(), PathBuf::from(host)));
        files.filter(|(_, host)| secrets.withholds(top.as_ref(), host)).collect()
    }

    /// What its environments are kept for.
    pub fn owner(&self) -> String {
        self.origin.owner(self.package())
    }

    /// What its sandbox and its HOME in a session belong to. A package that was sent has no
    /// identity but its content.
    pub fn tenant(&self) -> String {
        if self.origin == Origin::Sent { self.contents.digest().to_owned() } else { self.owner() }
    }

    /// Whether a command line can name it. A plugin's shared code has no SKILL.md to be found by.
    pub fn can_be_named(&self) -> bool {
        self.in_place
            .as_ref()
            .is_none_or(|folder| folder.join(self.package().skill_file.as_str()).exists())
    }

    /// The skill and one of its scripts, as words of a command line.
    pub fn command_words(&self, script: &str) -> String {
        let (skill, script) = match &self.origin {
            Origin::Builtin | Origin::Internal(_) | Origin::Shell => {
                (self.package().id.clone(), script.to_owned())
            }
            Origin::Sent => ("FOLDER".to_owned(), script.to_owned()),
            Origin::Stored { name, revision: Some(number), .. } => {
                (format!("{name}@{number}"), script.to_owned())
            }
            Origin::Stored { name, .. } => (name.clone(), script.to_owned()),
            Origin::Path(source, folder) if folder.is_empty() => {
                (source.display().to_string(), script.to_owned())
            }
            Origin::Path(source, folder) => {
                (source.display().to_string(), format!("{folder}/{script}"))
            }
        };
        format!("{} {}", quoted(&skill), quoted(&script))
    }

    /// The higher of what its grant and its own header demand.
    pub fn min_level(&self) -> Result<Option<Level>, Error> {
        const KEY: &str = "skillpen-min-level";
        let written =
            self.package().header.fields.get("metadata").and_then(|metadata| metadata.get(KEY));
        let own = written
            .map(|level| level.as_str().unwrap_or_default().trim().parse::<Level>())
            .transpose()
            .map_err(|error| {
                Error::new(
                    ErrorKind::InvalidPackage,
                    format!("metadata.{KEY} in the skill's header: {error}"),
                    "Correct it.",
                )
            })?;
        Ok(own.max(self.grant.min_level))
    }

    pub fn is_shell(&self) -> bool {
        matches!(self.origin, Origin::Shell)
    }
}

impl Origin {
    pub fn owner(&self, package: &Package) -> String {
        match self {
            Self::Builtin | Self::Internal(_) => format!("builtin:{}", package.id),
            Self::Stored { id, .. } => format!("skill:{id}"),
            Self::Shell => "shell:shell".to_owned(),
            Self::Sent => format!("sent:{}", package.id),
            Self::Path(source, folder) => {
                let source = source.canonicalize().unwrap_or_else(|_| source.clone());
                let path = if folder.is_empty() { source } else { source.join(folder) };
                format!("path:{}", path.display())
            }
        }
    }
}
