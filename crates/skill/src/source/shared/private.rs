//! The files in a folder of the user's that are the user's own, and never become shared or stored files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ignore::gitignore::Gitignore;

use crate::path::{ancestors, split};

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
    pub fn is_ignored(&mut self, path: &str) -> bool {
        let read = |folder: &str| Gitignore::new(self.top.join(folder).join(".gitignore")).0;
        is_ignored(&self.top, path, &mut self.rules, read)
    }
}

/// `read` gives the rules of one folder below `top`, which are then kept in `rules`.
pub(in crate::source) fn is_ignored(
    top: &Path,
    path: &str,
    rules: &mut HashMap<String, Gitignore>,
    mut read: impl FnMut(&str) -> Gitignore,
) -> bool {
    let file = top.join(path);
    let verdict = ancestors(split(path).0).find_map(|folder| {
        let rules = rules.entry(folder.to_owned()).or_insert_with(|| read(folder));
        let found = rules.matched_path_or_any_parents(&file, false);
        (!found.is_none()).then(|| found.is_ignore())
    });
    verdict.unwrap_or(false)
}
