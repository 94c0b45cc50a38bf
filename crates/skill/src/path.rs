use std::borrow::Borrow;
use std::fmt;

use serde::Serialize;

/// A relative path, with `/` between its parts, that names something inside its package.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct PackagePath(String);

impl PackagePath {
    pub fn parse(raw: &str) -> Option<Self> {
        raw.split('/').all(is_plain_name).then(|| Self(raw.to_owned()))
    }

    /// Reads a path as people type it: with `./`, doubled slashes, backslashes, or a `..` that
    /// stays inside.
    pub fn normalize(raw: &str) -> Option<Self> {
        let mut parts = Vec::new();
        for part in raw.split(['/', '\\']) {
            match part {
                "" | "." => {}
                ".." => drop(parts.pop()?),
                name => parts.push(name),
            }
        }
        Self::parse(&parts.join("/"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn name(&self) -> &str {
        split(&self.0).1
    }

    /// Empty for a file at the top of the package.
    pub fn folder(&self) -> &str {
        split(&self.0).0
    }

    pub fn extension(&self) -> Option<&str> {
        self.name().rsplit_once('.').map(|(_, extension)| extension)
    }
}

pub(crate) fn is_plain_name(name: &str) -> bool {
    const LONGEST_NAME: usize = 255;
    !matches!(name, "" | "." | "..")
        && name.len() <= LONGEST_NAME
        && !name.contains(|c: char| c == '\\' || c.is_control())
}

/// A path's folder and last part. The top folder is the empty string.
pub(crate) fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// A folder and those above it, up to the top.
pub(crate) fn ancestors(folder: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(folder), |folder| (!folder.is_empty()).then(|| split(folder).0))
}

pub(crate) fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

impl Borrow<str> for PackagePath {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for PackagePath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
