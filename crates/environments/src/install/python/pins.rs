//! Holds an install to the hashes that the skill gives, or else to the index's.

use std::collections::BTreeSet;

use super::pylock::{Download, Locked, Wheel};
use super::resolve::MOST_BUILDS;
use super::uv::{Mode, Uv};
use crate::InstallError;

impl<'a> Uv<'a> {
    pub fn is_pinned(&self, name: &str) -> bool {
        self.pins.iter().any(|pin| pin.name == name)
    }

    /// It is empty if the skill says nothing of this release.
    pub fn own_hashes(&self, name: &str, version: &str) -> BTreeSet<&'a str> {
        let fitting = self
            .pins
            .iter()
            .filter(|pin| pin.name == name && pin.version.as_ref().is_none_or(|it| it == version));
        fitting.flat_map(|pin| &pin.hashes).map(String::as_str).collect()
    }

    /// A lock from another kind of machine lacks this one's wheels. Its source archives then serve, as in pip.
    pub async fn build_unlisted_wheels(&mut self, lock: &[Locked]) -> Result<(), InstallError> {
        for locked @ Locked { name, version, wheels, .. } in lock {
            let own = self.own_hashes(name, version);
            let is_listed = |file: &Download| file.hash().is_none_or(|hash| own.contains(&*hash));
            let is_served =
                own.is_empty() || self.built.contains_key(name) || wheels.iter().any(is_listed);
            if is_served || self.builds >= MOST_BUILDS {
                continue;
            }
            // What cannot be located is left to the install, which checks every hash.
            let names = [name.clone()].into();
            let located = self.compile(&[locked.spec()], Mode::Sources(&names)).await?;
            let sdist = located.unwrap_or_default().pop().and_then(|it| it.sdist);
            if let Some(sdist) = sdist.filter(is_listed) {
                self.build_sdist(name, version, &sdist).await??;
            }
        }
        Ok(())
    }

    pub async fn wheels_of(&self, lock: &[Locked]) -> Result<Vec<Wheel>, InstallError> {
        let (mut wheels, mut unhashed) = (Vec::new(), Vec::new());
        for locked in lock {
            let (name, version) = (locked.name.clone(), locked.version.clone());
            match self.hashes_of(locked) {
                hashes if hashes.is_empty() => unhashed.push(locked.spec()),
                hashes => wheels.push(Wheel { name, version, hashes }),
            }
        }
        if !unhashed.is_empty() {
            wheels.extend(self.compute_hashes(&unhashed).await?);
        }
        wheels.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(wheels)
    }

    /// Only those of the files that fit this machine, so that a wheel has the same key whatever else a lock lists.
    fn hashes_of(&self, Locked { name, version, wheels, .. }: &Locked) -> BTreeSet<String> {
        // Its source was checked before the build.
        if let Some(hash) = self.built.get(name) {
            return [hash.clone()].into();
        }
        let own = self.own_hashes(name, version);
        let offered = wheels.iter().filter_map(Download::hash);
        let agreed =
            BTreeSet::from_iter(offered.filter(|it| own.is_empty() || own.contains(&**it)));
        if agreed.is_empty() { own.into_iter().map(str::to_owned).collect() } else { agreed }
    }
}
