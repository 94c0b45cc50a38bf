//! The parts of an interpreter's prefix that a sandbox shows.

use std::path::{Path, PathBuf};

use skillpen_skill::{Runtime, Version};

/// Not `etc`, nor the prefix itself: version managers keep registry tokens and other projects there.
const PARTS: [&str; 5] = ["bin", "lib", "lib64", "libexec", "share"];

pub(super) fn parts(
    runtime: &Runtime,
    program: &Path,
    version: Version,
    home: Option<&Path>,
) -> Vec<PathBuf> {
    let Some(prefix) = program.ancestors().nth(2) else { return vec![program.to_owned()] };
    let library = match runtime {
        Runtime::Python => format!("lib/python{version}"),
        Runtime::Node => "lib/node_modules/npm".to_owned(),
        _ => "lib/ruby".to_owned(),
    };
    let home = home.and_then(|home| home.canonicalize().ok());
    let holds_other_things =
        home.is_some_and(|home| home.starts_with(prefix)) || prefix.ends_with(".local");
    let parts = if holds_other_things || !prefix.join(&library).exists() {
        &[library.as_str()][..]
    } else {
        &PARTS
    };
    parts
        .iter()
        .map(|part| prefix.join(part))
        .filter(|path| path.exists())
        .chain([program.to_owned()])
        .collect()
}
