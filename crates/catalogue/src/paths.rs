//! Paths within a source. Its top is the empty string, which a report shows as `.`.

use std::path::Path;

pub(crate) fn join(folder: &str, path: &str) -> String {
    [folder, path].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/")
}

/// A folder contains itself.
pub(crate) fn contains(folder: &str, path: &str) -> bool {
    Path::new(path).starts_with(folder)
}

pub(crate) fn overlap(one: &str, other: &str) -> bool {
    contains(one, other) || contains(other, one)
}

pub(crate) fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// The folder that a report's path stands for.
pub(crate) fn folder_of(shown: &str) -> &str {
    if shown == "." { "" } else { shown }
}
