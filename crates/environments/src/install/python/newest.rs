//! Notices where uv has gone back to an older release, as it does in silence to find a wheel.

use std::collections::BTreeSet;

use super::pylock::Locked;
use super::resolve::{Solution, lacking_wheels};
use super::uv::{Mode, Uv};
use crate::InstallError;
use crate::request::PythonRequest;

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

    /// Notices for the packages that only other packages ask for.
    pub async fn indirect_without_wheels(
        &self,
        request: &PythonRequest,
        Solution { lock, .. }: &Solution,
    ) -> Result<Vec<String>, InstallError> {
        let is_indirect = |name: &String| {
            !self.is_pinned(name)
                && !self.built.contains_key(name)
                && request.requirements.iter().all(|wanted| wanted.name != *name)
        };
        let names = Vec::from_iter(lock.iter().map(|it| it.name.clone()).filter(is_indirect));
        Ok(without_wheels(lock, &self.newest(&names).await?))
    }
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
