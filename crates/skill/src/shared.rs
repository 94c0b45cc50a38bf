//! Files that a skill takes from its plugin or collection. They are files of the package like any
//! other, below one reserved folder, so they are stored, compared and hashed with the rest.

use serde::{Deserialize, Serialize};

use crate::path::{ancestors, join};
use crate::{File, Package, PackagePath};

pub(crate) const FOLDER: &str = ".skillpen-shared";
pub(crate) const LAYOUT_FILE: &str = ".skillpen-shared/.layout.json";
pub(crate) const PLUGIN_FILES: [&str; 2] =
    [".claude-plugin/plugin.json", ".codex-plugin/plugin.json"];

/// Its paths start at the top, which is a folder that holds both the skill and its shared files.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// The skill's own folder.
    pub skill: String,
    /// Where Python finds the modules that no script makes a path for.
    pub import_path: Vec<String>,
}

impl Layout {
    /// A package may bring the file along, so its paths are checked like any others.
    pub fn read(files: &std::collections::BTreeMap<PackagePath, File>) -> Option<Self> {
        let layout: Self = serde_json::from_slice(&files.get(LAYOUT_FILE)?.content).ok()?;
        let is_path = |path: &String| PackagePath::parse(path).is_some();
        let are_folders = layout.import_path.iter().all(|it| it.is_empty() || is_path(it));
        (is_path(&layout.skill) && are_folders).then_some(layout)
    }

    pub fn to_file(&self) -> Option<(PackagePath, File)> {
        let content = serde_json::to_vec(self).ok()?.into();
        Some((PackagePath::parse(LAYOUT_FILE)?, File { content, executable: false }))
    }
}

impl Package {
    /// Where the skill lies among its shared files, such as `skills/pdf`, if it has any.
    pub fn place_among_shared(&self) -> Option<&str> {
        Some(&self.layout.as_ref()?.skill)
    }

    /// The folder that holds the shared files too, where the skill itself lies at `folder`.
    pub fn top_above<'a>(&self, folder: &'a str) -> Option<&'a str> {
        folder.strip_suffix(self.place_among_shared()?)?.strip_suffix('/')
    }

    /// Where one of its files belongs, where the skill lies at `folder`.
    pub fn path_in(&self, folder: &str, path: &PackagePath) -> String {
        match self.top_above(folder).zip(self.shared_path(path.as_str())) {
            Some((top, path)) => format!("{top}/{path}"),
            None => format!("{folder}/{path}"),
        }
    }

    /// Each file that a script sees, with its path there.
    pub fn files_in<'a>(
        &'a self,
        folder: &'a str,
    ) -> impl Iterator<Item = (String, &'a PackagePath, &'a File)> {
        let files = self.files.iter().filter(|(path, _)| path.as_str() != LAYOUT_FILE);
        files.map(move |(path, file)| (self.path_in(folder, path), path, file))
    }

    /// The folders for Python's import path, besides the skill's own.
    pub fn import_path_in(&self, folder: &str) -> Vec<String> {
        let Some((top, layout)) = self.top_above(folder).zip(self.layout.as_ref()) else {
            return Vec::new();
        };
        layout.import_path.iter().map(|below| in_folder(top, below)).collect()
    }

    /// Its plugin's folder, if it has files of that plugin.
    pub fn plugin_in(&self, folder: &str) -> Option<String> {
        Some(in_folder(self.top_above(folder)?, self.plugin()?))
    }

    pub(crate) fn plugin(&self) -> Option<&str> {
        let has = |folder: &str, file| self.files.contains_key(&*join(FOLDER, &join(folder, file)));
        let mut above = ancestors(self.place_among_shared()?);
        above.find(|folder| PLUGIN_FILES.iter().any(|file| has(folder, file)))
    }

    /// A shared file's path from the top.
    pub(crate) fn shared_path<'a>(&self, path: &'a str) -> Option<&'a str> {
        self.layout.as_ref().and(path.strip_prefix(FOLDER)?.strip_prefix('/'))
    }

    /// The path in the package for one from the top.
    pub(crate) fn path_from_top(&self, path: &str) -> Option<PackagePath> {
        let (path, skill) = (PackagePath::normalize(path)?, self.place_among_shared()?);
        match path.as_str().strip_prefix(skill).and_then(|rest| rest.strip_prefix('/')) {
            Some(own) => PackagePath::parse(own),
            None => PackagePath::parse(&join(FOLDER, path.as_str())),
        }
    }

    /// The folders that hold a file, the nearest first. Those around the skill follow its own.
    pub(crate) fn folders_above<'a>(
        &'a self,
        path: &'a PackagePath,
    ) -> impl Iterator<Item = String> + 'a {
        let around =
            self.place_among_shared().into_iter().flat_map(|skill| ancestors(skill).skip(1));
        let around = around.map(|folder| in_folder(FOLDER, folder));
        ancestors(path.folder()).map(str::to_owned).chain(around)
    }

    /// As [`PackagePath::normalize`], but a `..` may lead between the skill and its shared files.
    pub(crate) fn normalize(&self, path: &str) -> Option<PackagePath> {
        match (self.place_among_shared(), self.shared_path(path)) {
            (None, _) => PackagePath::normalize(path),
            (_, Some(shared)) => self.path_from_top(shared),
            (Some(skill), None) => self.path_from_top(&join(skill, path)),
        }
    }
}

fn in_folder(top: &str, below: &str) -> String {
    if below.is_empty() { top.to_owned() } else { format!("{top}/{below}") }
}
