//! The `skills-lock.json` that `npx skills` keeps in a project.

use serde_json::Value;
use sha2::{Digest, Sha256};
use skillpen_policy::Error;
use skillpen_skill::{Finding, Package};

use super::{Base, EntryKind, Location, Target, field, repository};
use crate::RemoteSource;
use crate::paths::join;
use crate::remote::{Address, Kind, folder_in_source};

/// The order of JavaScript's `localeCompare`, by which the hash takes files.
const COLLATION: &str = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$0123456789abcdefghijklmnopqrstuvwxyz";

pub(super) fn target(skill: &Value, base: Base<'_>) -> Result<Target, Error> {
    let source = field(skill, "sourceUrl").or_else(|_| field(skill, "source"))?;
    let inside = folder_in_source(skill["skillPath"].as_str().unwrap_or_default())?;
    let (location, folder) = match skill["sourceType"].as_str().unwrap_or_default() {
        "local" => base.beside(source)?,
        "node_modules" => base.beside(&format!("node_modules/{source}"))?,
        "well-known" => {
            let address = RemoteSource::at(source).address()?;
            let is_site = address.kinds[0] != Kind::File;
            let address = if is_site { Address::of(address.url, &[Kind::Site]) } else { address };
            (Location::Address(address), String::new())
        }
        _ => repository(source, skill["ref"].as_str())?,
    };
    let is_beside = matches!(location, Location::Beside(_));
    let folder = if is_beside || inside.is_empty() { join(&folder, &inside) } else { inside };
    let hash = skill["computedHash"].as_str().map(str::to_owned);
    Ok(Target { location, folder, kind: EntryKind::Skill { hash } })
}

/// The lock names no commit, so a source that has moved on can only be pointed out.
pub(crate) fn differs_from_lock(package: &Package, locked: &str) -> Option<Finding> {
    let mut files = Vec::new();
    for (path, file) in package.own_files() {
        let place = |c: char| COLLATION.find(c.to_ascii_lowercase());
        // The order of other characters is not known here, and so neither is the hash.
        let letters: Vec<_> = path.as_str().chars().map(place).collect::<Option<_>>()?;
        let cases: Vec<_> = path.as_str().chars().map(char::is_uppercase).collect();
        files.push((letters, cases, path.as_str(), &file.content));
    }
    files.sort();
    let hash = files.iter().fold(Sha256::new(), |hash, (_, _, path, content)| {
        hash.chain_update(path).chain_update(content)
    });
    let message = "its files do not have the hash that the lock recorded, so the source may have changed since";
    let fix = "Review the skill. To hold it still, give its entry a commit as `ref`.";
    (hex::encode(hash.finalize()) != locked)
        .then(|| Finding::warning("lock-differs", message, fix).in_file(&package.skill_file))
}
