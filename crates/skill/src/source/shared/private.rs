//! The files in a folder of the user's that are the user's own, and never become shared or stored files.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use ignore::gitignore::Gitignore;

use crate::path::{ancestors, split};
use crate::{File, Finding, PackagePath};

/// Whether the second path, which lies below the first, is a secret file.
pub type IsSecret = dyn Fn(&Path, &Path) -> bool + Send + Sync;

pub(in crate::source) struct Private<'a> {
    /// The real path of the tree.
    top: PathBuf,
    is_secret: &'a IsSecret,
    rules: HashMap<String, Gitignore>,
}

impl<'a> Private<'a> {
    pub fn new(top: &Path, is_secret: &'a IsSecret) -> Self {
        Self { top: top.to_owned(), is_secret, rules: HashMap::new() }
    }

    pub(super) fn is_secret(&self, path: &str) -> bool {
        (self.is_secret)(&self.top, &self.top.join(path))
    }

    /// What git ignores was not published with the source.
    pub(super) fn is_ignored(&mut self, path: &str) -> bool {
        let file = self.top.join(path);
        let verdict = ancestors(split(path).0).find_map(|folder| {
            let read = || Gitignore::new(self.top.join(folder).join(".gitignore")).0;
            let rules = self.rules.entry(folder.to_owned()).or_insert_with(read);
            let found = rules.matched_path_or_any_parents(&file, false);
            (!found.is_none()).then(|| found.is_ignore())
        });
        verdict.unwrap_or(false)
    }
}

/// Drops a skill's own files that are both secret and ignored, and warns of its other secret files.
/// `skill` is the real path of its folder, which lies in `top`.
pub(in crate::source) fn drop_secrets(
    files: &mut BTreeMap<PackagePath, File>,
    skill: &Path,
    top: &Path,
    is_secret: &IsSecret,
) -> Vec<Finding> {
    let checkout = skill.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(top);
    let (mut private, mut findings) = (Private::new(checkout, is_secret), Vec::new());
    files.retain(|path, _| {
        let file = skill.join(path.as_str());
        // A link is also judged by what it leads to.
        let names = [file.canonicalize().unwrap_or_else(|_| file.clone()), file];
        if !names
            .iter()
            .any(|name| is_secret(if name.starts_with(skill) { skill } else { top }, name))
        {
            return true;
        }
        let mut inside = names.iter().filter_map(|name| name.strip_prefix(checkout).ok()?.to_str());
        let is_ignored = inside.any(|name| private.is_ignored(name));
        let finding = match is_ignored {
            true => Finding::warning(
                "secret-file",
                "this is left out of the stored skill, since it is secret and git ignores it",
                "If a script needs its values, grant them as secrets.",
            ),
            false => Finding::warning(
                "secret-file",
                "this looks secret, and everyone who can use the stored skill can read it",
                "To leave it out, list it in .gitignore.",
            ),
        };
        findings.push(finding.in_file(path));
        !is_ignored
    });
    findings
}
