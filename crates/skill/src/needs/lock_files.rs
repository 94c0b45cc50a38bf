//! Where a script's locks are or would be, and what cannot be read of them.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::reachable::{self, Code, ReachableCode};
use super::{
    Evidence, NPM_LOCKS, NpmProject, OTHER_NPM_LOCKS, OTHER_PYTHON_LOCKS, Requirement, Survey,
};
use crate::facts::Kind;
use crate::path::{ancestors, join};
use crate::{PackagePath, Runtime, Script};

/// The lock that holds for a script's Python packages, or that would if it were there.
#[derive(Debug, Clone)]
pub struct PythonLockFile {
    pub path: String,
    /// The PEP 723 list that it is the lock of.
    pub own_list: Option<Vec<Requirement>>,
    /// As that list's block has it.
    pub requires_python: Option<String>,
}

#[derive(Deserialize)]
struct NpmLock {
    packages: Option<IgnoredAny>,
    dependencies: Option<IgnoredAny>,
}

impl NpmProject {
    pub fn manifest_path(&self) -> String {
        join(&self.folder, "package.json").to_string()
    }

    /// Its folder, unless the package.json is the plugin's.
    pub fn own_folder(&self) -> Option<&str> {
        Some(&*self.folder).filter(|folder| !folder.starts_with(crate::shared::FOLDER))
    }

    /// Of the lock that it has, or else of the usual one.
    pub fn lock_path(&self) -> String {
        let usual = || join(&self.folder, NPM_LOCKS[1]).to_string();
        self.lock.as_ref().map_or_else(usual, ToString::to_string)
    }
}

impl Survey<'_> {
    pub fn python_lock_file(&self, script: &Script<'_>) -> Option<PythonLockFile> {
        let reachable = reachable::from(self, script);
        let entry = first_python(&reachable)?;
        if let Some(block) = self.inline(entry).filter(|block| block.is_complete) {
            let (own_list, requires_python) =
                (block.general.clone(), block.requires_python.clone());
            let path = format!("{entry}.lock");
            return Some(PythonLockFile { path, own_list: Some(own_list), requires_python });
        }
        let beside_requirements = || {
            let files = self.python_files(entry);
            let mut folders = ancestors(entry.folder());
            let folder = folders.find(|folder| files.iter().any(|file| file.folder == *folder));
            join(folder.unwrap_or_default(), "pylock.toml").to_string()
        };
        let path = self.lock_path_for(entry).map_or_else(beside_requirements, ToString::to_string);
        Some(PythonLockFile { path, own_list: None, requires_python: None })
    }

    /// The first thing that is passed over in each lock that an install would follow, or else
    /// the lock of another tool. `is_pinned` says that hashes or pins cover all of `python`.
    pub(super) fn unread_locks(
        &self,
        reachable: &ReachableCode<'_>,
        python: &[Requirement],
        is_pinned: bool,
        npm: Option<&NpmProject>,
    ) -> Vec<Evidence> {
        let entry = first_python(reachable).filter(|_| !python.is_empty());
        let python = entry.and_then(|entry| match self.lock_for(entry) {
            Some(lock) => lock.unread.first().cloned(),
            // A project's lock does not apply to a PEP 723 list.
            None if is_pinned || self.inline(entry).is_some_and(|block| block.is_complete) => None,
            None => self.other_lock(entry.folder(), &OTHER_PYTHON_LOCKS),
        });
        let npm = npm.and_then(|project| match &project.lock {
            Some(lock) => self.unread_npm_lock(lock),
            None if project.packages.is_empty() => None,
            None => self.other_lock(&project.folder, &OTHER_NPM_LOCKS),
        });
        python.into_iter().chain(npm).collect()
    }

    fn other_lock(&self, folder: &str, names: &[&str]) -> Option<Evidence> {
        let in_folder = |folder: &str| names.iter().find_map(|name| self.file(folder, name));
        let reason = "this kind of lock is not read; `skillpen lock` writes one that is";
        Some(Evidence::at(ancestors(folder).find_map(in_folder)?, 1, reason))
    }

    pub(super) fn unread_npm_lock(&self, path: &PackagePath) -> Option<Evidence> {
        let (line, reason) = match serde_json::from_str(&self.package.files[path].text()) {
            Ok(NpmLock { packages: None, dependencies: Some(_) }) => {
                (1, "it is in the format of npm 6 or older".to_owned())
            }
            Ok(_) => return None,
            Err(error) => (error.line().max(1), format!("it is not a valid lock: {error}")),
        };
        Some(Evidence::at(path, line, reason))
    }
}

/// Its lock holds for all the Python code that a script reaches.
pub(super) fn first_python<'s>(reachable: &ReachableCode<'s>) -> Option<&'s PackagePath> {
    let launches = |code: &&Code<'_>| code.facts.all(Kind::PythonLaunch).next().is_some();
    let python = reachable.code.iter().find(|code| code.runtime == Runtime::Python);
    python.or_else(|| reachable.code.iter().find(launches)).map(|code| code.entry)
}
