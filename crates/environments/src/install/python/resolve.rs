//! From requirements to a lock. It tries wheels, then another Python, then builds and their
//! fallbacks, and last leaves out what the script does not seem to need.

use std::collections::BTreeSet;

use skillpen_skill::{Version, VersionRange};

use super::newest::{are_taken, without_wheels};
use super::pylock::Locked;
use super::uv::{Mode, Uv};
use super::{PythonRequest, names};
use crate::InstallError;
use crate::install::step::InstallerOutput;
use crate::tool::PYTHONS;

const OTHER_PYTHONS: usize = 5;
pub(super) const MOST_BUILDS: usize = 32;

pub(super) struct Solution {
    pub lock: Vec<Locked>,
    pub other_python: Option<Version>,
    pub left_out: Vec<String>,
}

pub(super) enum DeadEnd {
    Unbuilt { name: String, version: String, error: InstallError },
    Unsolved(InstallerOutput),
}

impl Uv<'_> {
    pub async fn solve(&mut self, request: &PythonRequest) -> Result<Solution, InstallError> {
        let mut solution = match self.solve_most(request).await {
            // `uv run` and `npm install` also update a lock that is older than its requirements.
            Err(InstallError::Failed { reason, .. })
                if self.is_held_to_pins && is_conflict(&reason) =>
            {
                self.job.say(
                    "the skill's lock does not fit what is asked for, so some versions are chosen anew",
                );
                self.is_held_to_pins = false;
                self.solve_most(request).await?
            }
            solution => solution?,
        };
        if solution.other_python.is_none() {
            self.build_unlisted_wheels(&solution.lock).await?;
        }
        self.notices.extend(self.fallbacks.notices(&solution.lock));
        solution.lock.retain(|locked| !self.fallbacks.is_from_conda(&locked.name));
        Ok(solution)
    }

    async fn solve_most(&mut self, request: &PythonRequest) -> Result<Solution, InstallError> {
        let what = names(&request.requirements);
        self.job.say(&format!("resolving {what}"));
        if let Some(lock) = self.solve_with_recent(request).await? {
            return Ok(Solution { lock, other_python: None, left_out: Vec::new() });
        }
        let (mut essential, mut others, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
        for requirement in &request.requirements {
            let spec = if requirement.is_url {
                self.build_url(requirement, request.git.as_ref()).await
            } else {
                Ok(requirement.spec.clone())
            };
            match spec {
                Ok(spec) if requirement.essential => essential.push(spec),
                Ok(spec) => others.push((spec, &requirement.spec)),
                Err(InstallError::Failed { .. }) if !requirement.essential => {
                    left_out.push(requirement.spec.clone())
                }
                Err(error) => return Err(error),
            }
        }
        let all: Vec<_> =
            essential.iter().chain(others.iter().map(|(spec, _)| spec)).cloned().collect();
        match self.solve_set(&all, request.versions, &what).await {
            Ok(solution) => return Ok(Solution { left_out, ..solution }),
            Err(error) if self.is_held_to_pins && is_conflict(&error.to_string()) => {
                return Err(error);
            }
            // An index that is out of reach must not pass for a package that does not exist.
            Err(InstallError::Failed { reason, .. })
                if !others.is_empty() && !is_outage(&reason) => {}
            Err(error) => return Err(error),
        }

        let what = names(request.requirements.iter().filter(|requirement| requirement.essential));
        let mut solution = self.solve_set(&essential, request.versions, &what).await?;
        let mode = solution.other_python.map_or(Mode::Wheels, Mode::WheelsFor);
        for (spec, written) in others {
            essential.push(spec);
            match self.compile(&essential, mode).await? {
                Ok(lock) => solution.lock = lock,
                Err(_) => left_out.extend(essential.pop().map(|_| written.clone())),
            }
        }
        Ok(Solution { left_out, ..solution })
    }

    async fn solve_set(
        &mut self,
        specs: &[String],
        versions: VersionRange,
        what: &str,
    ) -> Result<Solution, InstallError> {
        let solution = |lock, other_python| Solution { lock, other_python, left_out: Vec::new() };
        let (wheels, newest) =
            tokio::try_join!(self.compile(specs, Mode::Wheels), self.newest(specs))?;
        let output = match wheels {
            Ok(mut lock) => {
                self.note_newest(specs, &newest);
                if !are_taken(&newest, &lock) {
                    lock = self.freshen(specs, lock).await?;
                    self.notices.extend(without_wheels(&lock, &newest));
                }
                return Ok(solution(lock, None));
            }
            Err(output) => output,
        };
        if output.mentions("No solution found")
            && !output.mentions("not found in the")
            && !self.has_built()
        {
            let others = PYTHONS.into_iter().take(OTHER_PYTHONS).map(|minor| Version(3, minor));
            for version in others.filter(|version| {
                versions.contains(*version) && Some(*version) != self.python.version
            }) {
                if let Ok(lock) = self.compile(specs, Mode::WheelsFor(version)).await? {
                    return Ok(solution(lock, Some(version)));
                }
            }
        }
        Ok(solution(self.solve_with_fallbacks(specs, output, what).await?, None))
    }

    /// uv also names a package of which only old releases lack wheels. That waits until the others are built.
    async fn first_to_build(&self, named: Vec<String>) -> Result<Vec<String>, InstallError> {
        let newest = if named.len() > 1 { self.newest(&named).await? } else { Vec::new() };
        let only_source = newest.into_iter().filter(|it| it.wheels.is_empty()).map(|it| it.name);
        Ok(Some(Vec::from_iter(only_source)).filter(|names| !names.is_empty()).unwrap_or(named))
    }

    pub async fn solve_with_builds(
        &mut self,
        specs: &[String],
        mut output: InstallerOutput,
    ) -> Result<Result<Vec<Locked>, DeadEnd>, InstallError> {
        let (mut sources, mut built) = (BTreeSet::new(), BTreeSet::new());
        loop {
            let known = sources.len();
            let named =
                Vec::from_iter(lacking_wheels(&output).filter(|name| !built.contains(name)));
            sources.extend(self.first_to_build(named).await?);
            if sources.len() == known || self.builds + sources.len() > MOST_BUILDS {
                return Ok(Err(DeadEnd::Unsolved(output)));
            }
            let located = match self.compile(specs, Mode::Sources(&sources)).await? {
                Ok(located) => located,
                Err(next) => {
                    output = next;
                    continue;
                }
            };
            for Locked { name, version, sdist, .. } in located {
                if let Some(sdist) = sdist.filter(|_| sources.contains(&name))
                    && let Err(error) = self.build_sdist(&name, &version, &sdist).await?
                {
                    return Ok(Err(DeadEnd::Unbuilt { name, version, error }));
                }
            }
            built.append(&mut sources);
            match self.compile(specs, Mode::Wheels).await? {
                Ok(lock) => return Ok(Ok(lock)),
                Err(next) => output = next,
            }
        }
    }
}

pub(super) fn lacking_wheels(output: &InstallerOutput) -> impl Iterator<Item = String> {
    let names = output
        .0
        .iter()
        .filter_map(|line| line.split_once("Wheels are required for `")?.1.split('`').next());
    names.filter(|name| name.starts_with(|c: char| c.is_ascii_alphanumeric())).map(str::to_owned)
}

/// The requirements rule each other out. That a locked release is not to be had is another matter.
fn is_conflict(reason: &str) -> bool {
    let reason = Vec::from_iter(reason.split_whitespace()).join(" ");
    let lacks = ["no version of", "not found in the", "no wheels with", "no usable wheels"];
    reason.contains("unsatisfiable") && !lacks.iter().any(|words| reason.contains(words))
}

fn is_outage(reason: &str) -> bool {
    ["Failed to fetch", "Request failed", "error sending request", "could not be queried"]
        .iter()
        .any(|words| reason.contains(words))
}
