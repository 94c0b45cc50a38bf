//! Finds the folders of a source that may be skills, without reading a file.

use super::gather::unreadable;
use super::tree::{Destination, Node, Tree, follow, is_virtual_environment};
use crate::Refusal;
use crate::package::skill_file;
use crate::path::{join, split};
use crate::text::excerpt;

const DEEPEST: usize = 64;

pub(super) struct Candidate {
    pub path: String,
    /// The folders with a SKILL.md of their own that are nearest below this one.
    pub nested: Vec<Candidate>,
}

#[derive(Default)]
pub(super) struct Discovery {
    pub candidates: Vec<Candidate>,
    /// What lies outside every skill, and may have hidden one.
    pub refused: Vec<(String, Refusal)>,
    /// Zips outside every skill. They are sources of their own.
    pub archives: Vec<String>,
}

pub(super) fn discover(tree: &dyn Tree) -> Discovery {
    let mut found = Discovery::default();
    search(tree, "", 0, &mut found);
    found
}

pub(super) fn is_skill(entries: &[(String, Node)]) -> bool {
    let files = entries.iter().filter(|(_, node)| !matches!(node, Node::Folder));
    skill_file(files.map(|(name, _)| name.as_str())).is_some()
}

fn search(tree: &dyn Tree, folder: &str, depth: usize, found: &mut Discovery) {
    let entries = match tree.list(folder) {
        Ok(_) if depth > DEEPEST => {
            let refusal = Refusal::new(
                format!("it lies deeper than {DEEPEST} folders"),
                "Give that folder as the source.",
            );
            return found.refused.push((folder.to_owned(), refusal));
        }
        Ok(entries) => entries,
        Err(error) => return found.refused.push((folder.to_owned(), unreadable(folder, &error))),
    };
    let is_skill = is_skill(&entries);
    if !is_skill && is_virtual_environment(&entries) {
        return;
    }
    // Faults inside a skill come up when its files are gathered.
    let mut inside = Discovery::default();
    let below = if is_skill { &mut inside } else { &mut *found };
    for (name, node) in entries {
        match node {
            Node::Folder => search(tree, &join(folder, &name), depth + 1, below),
            _ if is_skill => {}
            Node::File if name.ends_with(".skill") || name.ends_with(".zip") => {
                below.archives.push(join(folder, &name))
            }
            Node::Link(target) => {
                below.refused.extend(lost_skill(tree, join(folder, &name), &excerpt(&target)))
            }
            Node::Forbidden(refusal) => below.refused.push((folder.to_owned(), refusal)),
            Node::File | Node::Unusable(_) => {}
        }
    }
    if is_skill {
        found.candidates.push(Candidate { path: folder.to_owned(), nested: inside.candidates });
    }
}

/// A link to a skill elsewhere in the source needs no word: the skill is listed where it lies.
fn lost_skill(tree: &dyn Tree, link: String, target: &str) -> Option<(String, Refusal)> {
    let folder = split(&link).0;
    let (at_top, among_skills) = (folder.is_empty(), split(folder).1 == "skills");
    let is_dangling = match follow(tree, &link) {
        Destination::Inside(..) => return None,
        Destination::Nowhere => Some(true),
        Destination::Outside if target.ends_with("..") => Some(false),
        Destination::Outside => tree.is_dangling(&link),
    };
    let refusal = match is_dangling {
        Some(true) if at_top || among_skills => Refusal::new(
            format!("it is a link to `{target}`, which does not exist"),
            "Point the link at the skill, or remove it.",
        ),
        _ if among_skills
            || at_top && is_dangling.is_none()
            || tree.skill_behind(&link).is_some() =>
        {
            Refusal::new(
                format!("it is a link to `{target}`, outside the source"),
                "Give the link itself as the source, or put a copy in its place.",
            )
        }
        _ => return None,
    };
    Some((link, refusal))
}
