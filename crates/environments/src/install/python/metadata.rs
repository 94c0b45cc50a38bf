//! What an installed package says of itself. A stranger wrote it.

use std::path::Path;

use skillpen_skill::Version;

use super::build::from_registry;
use crate::local_store::Staging;

pub(super) struct Metadata {
    pub version: String,
    /// Only those that come from an index.
    pub requires: Vec<String>,
    pub extras: Vec<String>,
}

/// `root` is an environment's, and `name` is normalised.
pub(super) fn installed_in(root: &Path, python: Version, name: &str) -> Option<Metadata> {
    let packages = root.join(format!("lib/python{python}/site-packages")).canonicalize().ok()?;
    let folders = packages
        .read_dir()
        .ok()
        .filter(|_| root.canonicalize().is_ok_and(|it| packages.starts_with(it)))?;
    let text = folders.flatten().find_map(|folder| {
        let file_name = folder.file_name().into_string().ok()?;
        let file = match file_name.rsplit_once('.')?.1 {
            "dist-info" => "METADATA",
            "egg-info" => "PKG-INFO",
            _ => return None,
        };
        let is_it = from_registry(file_name.split('-').next()?)? == name;
        let is_folder = folder.file_type().ok()?.is_dir();
        (is_it && is_folder).then(|| Staging::read(&folder.path().join(file)).ok())?
    })?;
    let field = |key: &'static str| {
        let head = text.lines().take_while(|line| !line.is_empty());
        head.filter_map(move |line| Some(line.strip_prefix(key)?.trim()))
    };
    let is_plain = |it: &&str| it.chars().all(|c| c.is_ascii_alphanumeric() || ".+!".contains(c));
    Some(Metadata {
        version: field("Version:").next().filter(is_plain)?.to_owned(),
        requires: field("Requires-Dist:").filter_map(from_registry).collect(),
        extras: field("Provides-Extra:").filter_map(from_registry).collect(),
    })
}
