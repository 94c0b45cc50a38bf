//! Notices where uv has gone back to an older release, as it does in silence to find a wheel.

use std::collections::BTreeSet;

use super::pylock::Locked;
use super::resolve::lacking_wheels;
use super::uv::{Mode, Uv};
use crate::InstallError;

impl Uv<'_> {
    /// To avoid a dependency that has no wheel, uv goes back to any release, however old. Building
    /// that dependency is better.
    pub async fn freshen(
        &mut self,
        specs: &[String],
        lock: Vec<Locked>,
    ) -> Result<Vec<Locked>, InstallError> {
        let locked: BTreeSet<_> = lock.iter().map(Locked::spec).collect();
        let mut held_back = Vec::new();
        for newest in self.compile(specs, Mode::NewestWheels).await?.unwrap_or_default() {
            if !locked.contains(&newest.spec()) {
                let alone = self.compile(&[newest.spec()], Mode::Wheels).await?;
                if alone.is_err_and(|output| lacking_wheels(&output).next().is_some()) {
                    held_back.push(newest);
                }
            }
        }
        if held_back.is_empty() {
            return Ok(lock);
        }
        let wanted =
            Vec::from_iter(specs.iter().cloned().chain(held_back.iter().map(Locked::spec)));
        let Err(output) = self.compile(&wanted, Mode::Wheels).await? else { return Ok(lock) };
        match self.solve_with_fallbacks(&wanted, output, "").await {
            Err(InstallError::Failed { .. }) => {
                let lock = self.compile(specs, Mode::Wheels).await?.unwrap_or(lock);
                let why = "needs a package that did not build";
                self.notices.extend(passed_over(&lock, held_back.iter(), why));
                Ok(lock)
            }
            fresh => fresh,
        }
    }

    /// Asks for the newest release of each package that has not been asked about. Returns their
    /// names and the answer.
    pub async fn survey_rest(
        &self,
        lock: &[Locked],
    ) -> Result<(Vec<String>, Vec<Locked>), InstallError> {
        let names = self.unsurveyed(lock);
        let newest = self.newest(&names).await?;
        Ok((names, newest))
    }

    pub fn unsurveyed(&self, lock: &[Locked]) -> Vec<String> {
        let is_open = |locked: &&Locked| {
            let name = &locked.name;
            !self.is_pinned(name) && !self.known_newest.contains_key(name) && !locked.is_recent()
        };
        lock.iter().filter(is_open).map(|locked| locked.name.clone()).collect()
    }

    /// `newest` is the answer for `specs`. Only a bare name gives the newest release of all.
    pub fn note_newest(&mut self, specs: &[String], newest: &[Locked]) {
        for locked @ Locked { name, version, .. } in newest {
            let is_limited = |spec: &String| {
                let rest = spec.strip_prefix(name.as_str()).unwrap_or_default();
                rest.starts_with(|next: char| next != '-' && !next.is_ascii_alphanumeric())
            };
            if !specs.iter().any(is_limited) && !self.is_pinned(name) && !locked.is_recent() {
                self.known_newest.insert(name.clone(), version.clone());
            }
        }
    }
}

pub(super) fn are_taken(releases: &[Locked], lock: &[Locked]) -> bool {
    releases.iter().all(|release| lock.iter().any(|taken| taken.spec() == release.spec()))
}

/// `newest` is from [`Uv::newest`].
pub(super) fn without_wheels(lock: &[Locked], newest: &[Locked]) -> Vec<String> {
    let sources = newest.iter().filter(|newest| newest.wheels.is_empty());
    passed_over(lock, sources, "has no wheel for this machine")
}

fn passed_over<'a>(
    lock: &[Locked],
    newest: impl Iterator<Item = &'a Locked>,
    why: &str,
) -> Vec<String> {
    let notice = |Locked { name, version, .. }: &Locked| {
        let taken = lock.iter().find(|it| it.name == *name && it.version != *version)?;
        Some(format!("took {name} {}, since {name} {version} {why}", taken.version))
    };
    newest.filter_map(notice).collect()
}
