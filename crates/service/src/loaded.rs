//! A skill that is ready to be run, whatever it was read from.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use skillpen_skill::{Needs, Package, Script, Survey};

use crate::Grant;

/// A package, with what has been worked out from it so far.
pub(crate) struct Contents {
    pub package: Package,
    digest: OnceLock<String>,
    needs: Mutex<HashMap<String, Arc<Needs>>>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Origin {
    Builtin,
    /// A folder or a zip as the caller wrote it, and the skill's folder in it.
    Path(PathBuf, String),
}

#[derive(Clone)]
pub(crate) struct Loaded {
    pub contents: Arc<Contents>,
    pub origin: Origin,
    pub grant: Grant,
}

impl Contents {
    pub fn new(package: Package) -> Arc<Self> {
        Arc::new(Self { package, digest: OnceLock::new(), needs: Mutex::default() })
    }

    pub fn digest(&self) -> &str {
        self.digest.get_or_init(|| self.package.digest())
    }

    pub fn needs(&self, script: &Script<'_>) -> Arc<Needs> {
        let mut known = self.needs.lock().unwrap_or_else(PoisonError::into_inner);
        let survey = || Arc::new(Survey::new(&self.package).needs(script));
        known.entry(script.path.to_string()).or_insert_with(survey).clone()
    }
}

impl Loaded {
    pub fn new(package: Package, origin: Origin) -> Self {
        Self { contents: Contents::new(package), origin, grant: Grant::default() }
    }

    pub fn package(&self) -> &Package {
        &self.contents.package
    }

    /// Where a sandbox has it.
    pub fn folder(&self) -> String {
        format!("/skills/{}", self.package().id)
    }

    /// What its environments are kept for.
    pub fn owner(&self) -> String {
        self.origin.owner(self.package())
    }

    /// The skill and one of its scripts, as words of a command line.
    pub fn command_words(&self, script: &str) -> String {
        let (skill, script) = match &self.origin {
            Origin::Builtin => (self.package().id.clone(), script.to_owned()),
            Origin::Path(source, folder) if folder.is_empty() => {
                (source.display().to_string(), script.to_owned())
            }
            Origin::Path(source, folder) => {
                (source.display().to_string(), format!("{folder}/{script}"))
            }
        };
        format!("{} {}", quoted(&skill), quoted(&script))
    }

    /// How to give it what these flags of `run` give.
    pub fn remedy(&self, flags: &str) -> String {
        format!("Add {flags}")
    }
}

impl Origin {
    pub fn owner(&self, package: &Package) -> String {
        match self {
            Self::Builtin => format!("builtin:{}", package.id),
            Self::Path(source, folder) => {
                let source = source.canonicalize().unwrap_or_else(|_| source.clone());
                let path = if folder.is_empty() { source } else { source.join(folder) };
                format!("path:{}", path.display())
            }
        }
    }
}

/// For a command that the user may paste into a shell.
pub(crate) fn quoted(word: &str) -> String {
    let is_plain = word
        .chars()
        .all(|character| character.is_alphanumeric() || "+,-./:=@_".contains(character));
    if is_plain { word.to_owned() } else { shlex::try_quote(word).unwrap_or_default().into_owned() }
}
