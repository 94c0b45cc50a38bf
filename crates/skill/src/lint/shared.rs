//! What a skill takes from outside its own folder, so that whoever adds it can see that.

use std::collections::BTreeSet;

use crate::path::split;
use crate::shared::{LAYOUT_FILE, PLUGIN_FILES};
use crate::{Finding, Package};

const MOST: usize = 10;

pub(super) fn find(package: &Package) -> Option<Finding> {
    let paths = package.files.keys().map(|path| path.as_str()).filter(|path| *path != LAYOUT_FILE);
    let shared: Vec<_> = paths.filter_map(|path| package.shared_path(path)).collect();
    let used = shared.iter().filter(|path| !PLUGIN_FILES.iter().any(|it| path.ends_with(it)));
    let places: BTreeSet<_> =
        used.map(|path| Some(split(path).0).filter(|it| !it.is_empty()).unwrap_or(path)).collect();
    let more = if places.len() > MOST { " and more" } else { "" };
    let named = places.iter().take(MOST).copied().collect::<Vec<_>>().join(", ");
    let message = format!(
        "the skill includes {} file(s) from outside its folder: {named}{more}",
        shared.len()
    );
    let fix = "Check that they are its author's, and not yours.";
    (!places.is_empty())
        .then(|| Finding::note("shared-files", message, fix).in_file(&package.skill_file))
}
