//! The files in a folder of the user's that are the user's own, and never become shared files.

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
