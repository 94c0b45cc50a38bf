//! A folder and a zip, seen alike. Paths are relative to the top, which is the empty string.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::path::PathBuf;

use super::Source;
use crate::Refusal;

#[derive(Debug, Clone)]
pub(super) enum Node {
    File,
    Folder,
    Link(String),
    /// Left out with a warning, for this reason.
    Unusable(&'static str),
    /// Refuses the skill that holds it.
    Forbidden(Refusal),
}

pub(super) struct FileInfo {
    /// Only a claim, good for refusing early.
    pub size: u64,
    pub executable: bool,
}

pub(super) trait Tree: Send + Sync {
    /// In order of name, without what [`is_skipped`].
    fn list(&self, folder: &str) -> io::Result<Vec<(String, Node)>>;

    fn node(&self, path: &str) -> Option<Node>;

    fn info(&self, path: &str) -> io::Result<FileInfo>;

    /// Reads no more than `most` bytes.
    fn read(&self, path: &str, most: u64) -> io::Result<Vec<u8>>;

    /// Where a link leads, if it comes back in by way of the outside.
    fn reenter(&self, _link: &str) -> Option<String> {
        None
    }

    /// Whether a link that leads outside ends at nothing, where that can be known.
    fn is_dangling(&self, _link: &str) -> Option<bool> {
        None
    }

    /// The real path of the skill at which a link that leads outside ends.
    fn skill_behind(&self, _link: &str) -> Option<PathBuf> {
        None
    }
}

/// For the files that describe a source and belong to none of its skills.
impl Source {
    /// `None` if there is no such file in the source.
    pub fn file(&self, path: &str, most: u64) -> Option<io::Result<Vec<u8>>> {
        let Destination::Inside(real, Node::File) = follow(self.tree.as_ref(), path) else {
            return None;
        };
        Some(self.tree.info(&real).and_then(|info| match info.size {
            size if size > most => Err(io::ErrorKind::FileTooLarge.into()),
            size => self.tree.read(&real, size),
        }))
    }

    /// `None` if there is no such folder in the source.
    pub fn names_in(&self, folder: &str) -> Option<Vec<String>> {
        let Destination::Inside(real, Node::Folder) = follow(self.tree.as_ref(), folder) else {
            return None;
        };
        Some(self.tree.list(&real).ok()?.into_iter().map(|(name, _)| name).collect())
    }
}

pub(super) fn read_at_most(reader: impl Read, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(most as usize);
    reader.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// What tools and archivers leave in a folder, and no skill needs.
pub(super) fn is_skipped(name: &str) -> bool {
    const NAMES: [&str; 9] = [
        ".git",
        "node_modules",
        "__pycache__",
        "skillpen-out",
        "__MACOSX",
        ".DS_Store",
        "Thumbs.db",
        "desktop.ini",
        "Icon\r",
    ];
    NAMES.iter().any(|skipped| skipped.eq_ignore_ascii_case(name))
        || name.starts_with("._")
        || name.ends_with("Zone.Identifier")
}

pub(super) fn is_virtual_environment(entries: &[(String, Node)]) -> bool {
    entries.iter().any(|(name, _)| name == "pyvenv.cfg")
}

pub(super) enum Destination {
    Inside(String, Node),
    Outside,
    Nowhere,
}

/// Follows a link, and every link on its way, without leaving the tree.
pub(super) fn follow(tree: &dyn Tree, link: &str) -> Destination {
    match walk(tree, link) {
        Destination::Outside => {
            tree.reenter(link).map_or(Destination::Outside, |path| walk(tree, &path))
        }
        destination => destination,
    }
}

fn walk(tree: &dyn Tree, path: &str) -> Destination {
    const MOST_LINKS: usize = 40;
    let mut ahead: VecDeque<String> = path.split('/').map(str::to_owned).collect();
    let (mut behind, mut last, mut links) = (Vec::new(), Node::Folder, 0);
    while let Some(part) = ahead.pop_front() {
        match part.as_str() {
            _ if !matches!(last, Node::Folder) => return Destination::Nowhere,
            "" | "." => continue,
            ".." if behind.pop().is_some() => continue,
            // A repository's own folder holds credentials, and is no part of the source.
            name if name == ".." || name.eq_ignore_ascii_case(".git") => {
                return Destination::Outside;
            }
            _ => behind.push(part),
        }
        match tree.node(&behind.join("/")) {
            Some(Node::Link(target)) if target.starts_with('/') => return Destination::Outside,
            Some(Node::Link(target)) if links < MOST_LINKS => {
                links += 1;
                behind.pop();
                target.rsplit('/').for_each(|part| ahead.push_front(part.to_owned()));
            }
            Some(Node::Link(_)) | None => return Destination::Nowhere,
            Some(node) => last = node,
        }
    }
    Destination::Inside(behind.join("/"), last)
}
