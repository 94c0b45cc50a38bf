//! Holds an install to the hashes that the skill gives.

use std::collections::BTreeSet;

use super::build::Download;
use super::resolve::{Locked, MOST_BUILDS, PyLock};
use super::uv::{Mode, Uv};
use crate::InstallError;

impl<'a> Uv<'a> {
    /// It is empty if the skill says nothing of this release.
    pub fn own_hashes(&self, name: &str, version: &str) -> BTreeSet<&'a str> {
        let fitting = self
            .pins
            .iter()
            .filter(|pin| pin.name == name && pin.version.as_ref().is_none_or(|it| it == version));
        fitting.flat_map(|pin| &pin.hashes).map(String::as_str).collect()
    }

    /// A lock from another kind of machine lacks this one's wheels. Its source archives then serve, as in pip.
    pub async fn build_unlisted_wheels(&mut self, lock: &str) -> Result<(), InstallError> {
        let hashed = lock.lines().filter_map(release).filter(|(name, version)| {
            !self.built.contains_key(*name) && !self.own_hashes(name, version).is_empty()
        });
        let specs: Vec<_> = hashed.map(|(name, version)| format!("{name}=={version}")).collect();
        if specs.is_empty() {
            return Ok(());
        }
        for locked in self.locate(&specs, Mode::Files).await? {
            let Locked { name, version, wheels, .. } = locked;
            let own = self.own_hashes(&name, &version);
            let is_listed = |file: &Download| file.hash().is_none_or(|hash| own.contains(&*hash));
            if wheels.iter().any(is_listed) || self.builds >= MOST_BUILDS {
                continue;
            }
            let (spec, names) = (format!("{name}=={version}"), [name.clone()].into());
            let located = self.locate(&[spec], Mode::Sources(&names)).await?.pop();
            if let Some(sdist) = located.and_then(|it| it.sdist).filter(is_listed) {
                self.build_sdist(&name, &version, &sdist).await?;
            }
        }
        Ok(())
    }

    /// What cannot be located is left to the install, which checks every hash.
    async fn locate(&self, specs: &[String], mode: Mode<'_>) -> Result<Vec<Locked>, InstallError> {
        let text = self.compile(specs, mode).await?.unwrap_or_default();
        Ok(PyLock::parse(&text, "the Python packages")?.packages)
    }

    /// uv's lock, with the skill's hashes in place of the index's.
    pub fn with_hashes(&self, lock: &str) -> String {
        let (mut held, mut is_replaced) = (String::new(), false);
        for line in lock.split_inclusive('\n') {
            if !line.starts_with(' ') {
                let own = release(line).map(|(name, version)| match self.built.get(name) {
                    // Its source was checked before the build.
                    Some(hash) => [hash.as_str()].into(),
                    None => self.own_hashes(name, version),
                });
                let own = own.unwrap_or_default();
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
}

/// The name and the version, if this line of uv's lock begins an entry.
fn release(line: &str) -> Option<(&str, &str)> {
    line.split([' ', '\n']).next()?.split_once("==")
}
