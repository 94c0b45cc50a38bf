//! The Python modules that a source holds, by the name that imports them.

use std::collections::{HashMap, VecDeque};

use super::super::tree::{Node, Tree, is_virtual_environment};
use super::boundary::is_hidden;
use crate::path::join;

const MOST_ENTRIES: usize = 50_000;
const NOT_LIBRARIES: [&str; 8] =
    ["assets", "docs", "evals", "examples", "fixtures", "samples", "templates", "tests"];

/// For each name, the folders that have a module or a package of that name, the shallowest first.
pub(in crate::source) struct Modules(HashMap<String, Vec<String>>);

impl Modules {
    pub(super) fn of(tree: &dyn Tree) -> Self {
        let mut found = HashMap::<_, Vec<_>>::new();
        let (mut ahead, mut visited) = (VecDeque::from([String::new()]), 0);
        while let Some(folder) = ahead.pop_front().filter(|_| visited < MOST_ENTRIES) {
            let entries = tree.list(&folder).unwrap_or_default();
            visited += entries.len();
            if is_virtual_environment(&entries) {
                continue;
            }
            for (name, node) in entries {
                let path = join(&folder, &name);
                let module = match node {
                    _ if is_hidden(&name) || NOT_LIBRARIES.contains(&&*name) => None,
                    Node::Folder if tree.node(&join(&path, "__init__.py")).is_none() => {
                        ahead.push_back(path);
                        None
                    }
                    Node::Folder => Some(&*name),
                    _ => name.strip_suffix(".py"),
                };
                if let Some(module) = module {
                    found.entry(module.to_owned()).or_default().push(folder.clone());
                }
            }
        }
        Self(found)
    }

    pub(super) fn folders_with(&self, name: &str) -> &[String] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }
}
