//! Holds an install to the hashes that the skill gives.

use std::collections::BTreeSet;

use skillpen_skill::Pins;

/// None means that the skill says nothing of this release.
pub(super) fn hashes<'a>(pins: &'a Pins, name: &str, version: &str) -> BTreeSet<&'a str> {
    let fitting = pins
        .iter()
        .filter(|pin| pin.name == name && pin.version.as_ref().is_none_or(|it| it == version));
    fitting.flat_map(|pin| &pin.hashes).map(String::as_str).collect()
}

/// uv's lock, with the skill's hashes in place of the index's. A wheel that was `built` here has
/// a hash of its own, and its source was checked before the build.
pub(super) fn with_hashes(lock: &str, pins: &Pins, built: &BTreeSet<String>) -> String {
    let mut is_replaced = false;
    let mut held = String::new();
    for line in lock.split_inclusive('\n') {
        if !line.starts_with(' ') {
            let release = line.split_whitespace().next().and_then(|word| word.split_once("=="));
            let release = release.filter(|(name, _)| !built.contains(*name));
            let own =
                release.map(|(name, version)| hashes(pins, name, version)).unwrap_or_default();
            is_replaced = !own.is_empty();
            if is_replaced {
                held += line.trim_end_matches([' ', '\\', '\n']);
                own.iter().for_each(|hash| held.extend([" \\\n    --hash=", hash]));
                held.push('\n');
            }
        }
        if !is_replaced {
            held += line;
        }
    }
    held
}
