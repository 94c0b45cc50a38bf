//! What stands in for a release that cannot be had: an older one, or conda-forge's. A package that
//! the skill's lock holds has no stand-in, and uv still judges every one against the requirements.

use std::collections::BTreeMap;
use std::path::PathBuf;

use skillpen_skill::Version;

use super::metadata::{installed_in, write_placeholder};
use super::pylock::Locked;
use super::resolve::DeadEnd;
use super::uv::{Mode, Uv, WHEELS};
use crate::InstallError;
use crate::install::step::InstallerOutput;
use crate::local_store::open_to_all;
use crate::tool::{CondaRequest, Tool};

/// How many releases of one package are built before conda-forge is asked.
const MOST_RELEASES: usize = 4;

#[derive(Clone, Default)]
pub(super) struct Fallbacks {
    /// The releases that did not build, the newest first.
    unbuilt: BTreeMap<String, Vec<String>>,
    from_conda: BTreeMap<String, FromConda>,
    /// The Python that has conda-forge's packages.
    pub python: Option<Tool>,
}

#[derive(Clone)]
struct FromConda {
    version: String,
    /// The newest release that the requirements allow.
    wanted: String,
    placeholder: PathBuf,
}

impl Fallbacks {
    pub fn constraints(&self) -> impl Iterator<Item = String> {
        let unbuilt = self.unbuilt.iter().filter(|(name, _)| !self.is_from_conda(name));
        let unbuilt =
            unbuilt.flat_map(|(name, all)| all.iter().map(move |it| format!("{name}!={it}\n")));
        unbuilt.chain(self.from_conda.iter().map(|(name, it)| format!("{name}=={}\n", it.version)))
    }

    pub fn is_from_conda(&self, name: &str) -> bool {
        self.from_conda.contains_key(name)
    }

    pub fn names_from_conda(&self) -> Vec<String> {
        self.from_conda.keys().cloned().collect()
    }

    pub fn notices(&self, lock: &[Locked]) -> Vec<String> {
        let older = self.unbuilt.iter().filter(|(name, _)| !self.is_from_conda(name));
        let older = older.map(|(name, versions)| {
            let taken = match lock.iter().find(|locked| locked.name == *name) {
                Some(locked) => format!("{name} {}", locked.version),
                None => format!("releases that do without {name}"),
            };
            format!("took {taken}, since {name} {} did not build", versions.join(", "))
        });
        let from_conda = self.from_conda.iter().map(|(name, FromConda { version, wanted, .. })| {
            let why = match self.unbuilt.get(name) {
                Some(versions) => format!("{} did not build", versions.join(", ")),
                None => format!("{wanted} has no wheel for this machine"),
            };
            format!("took {name} {version} from conda-forge, since {name} {why}")
        });
        older.chain(from_conda).collect()
    }
}

impl Uv<'_> {
    /// `output` says why wheels alone did not do. A failure leaves no stand-in behind.
    pub async fn solve_with_fallbacks(
        &mut self,
        specs: &[String],
        output: InstallerOutput,
        what: &str,
    ) -> Result<Vec<Locked>, InstallError> {
        let before = self.fallbacks.clone();
        let solved = self.try_fallbacks(specs, output, what).await;
        if solved.is_err() {
            for (name, taken) in std::mem::replace(&mut self.fallbacks, before).from_conda {
                if !self.fallbacks.is_from_conda(&name) {
                    std::fs::remove_file(taken.placeholder)?;
                }
            }
        }
        solved
    }

    async fn try_fallbacks(
        &mut self,
        specs: &[String],
        mut output: InstallerOutput,
        what: &str,
    ) -> Result<Vec<Locked>, InstallError> {
        // The first failure of the package that was last in the way. It says more than its consequences do.
        let mut obstacle: Option<(String, String, InstallError)> = None;
        loop {
            let has_older = match self.solve_with_builds(specs, output).await? {
                Ok(lock) => return Ok(lock),
                Err(DeadEnd::Unbuilt { name, error, .. }) if self.is_pinned(&name) => {
                    return Err(error);
                }
                Err(DeadEnd::Unbuilt { name, version, error }) => {
                    let tried = self.fallbacks.unbuilt.entry(name.clone()).or_default();
                    tried.push(version.clone());
                    if obstacle.as_ref().is_none_or(|(last, ..)| *last != name) {
                        obstacle = Some((name, tried[0].clone(), error));
                    }
                    tried.len() < MOST_RELEASES
                }
                Err(DeadEnd::Unsolved(output)) => {
                    let is_open = |name: &str| {
                        !self.is_pinned(name) && !self.fallbacks.unbuilt.contains_key(name)
                    };
                    match only_for_other_machines(&output).filter(|(name, _)| is_open(name)) {
                        Some((name, version)) => {
                            obstacle = Some((name, version, output.about(what)))
                        }
                        None if obstacle
                            .as_ref()
                            .is_some_and(|(name, ..)| output.mentions(name)) => {}
                        None => return Err(output.about(what)),
                    }
                    false
                }
            };
            if let Some((name, version, error)) = obstacle.take_if(|_| !has_older) {
                if self.fallbacks.is_from_conda(&name) || !self.ask_conda(&name, &version).await? {
                    return Err(error);
                }
                obstacle = Some((name, version, error));
            }
            match self.compile(specs, Mode::Wheels).await? {
                Ok(lock) => return Ok(lock),
                Err(next) => output = next,
            }
        }
    }

    /// `false` if conda-forge has no such Python package, at this release or an older one.
    async fn ask_conda(&mut self, name: &str, wanted: &str) -> Result<bool, InstallError> {
        let Some(python @ Version(major, minor)) = self.python.version else { return Ok(false) };
        let taken = self.fallbacks.from_conda.iter();
        let taken: String = taken.map(|(name, it)| format!("{name} =={}, ", it.version)).collect();
        let spec = format!("{name} <={wanted}, {taken}python {major}.{minor}.*");
        let source =
            self.job.environments.conda(CondaRequest { spec, ..CondaRequest::python(python) });
        let tool = match self.job.tool(&source).await {
            Err(InstallError::Failed { .. }) => return Ok(false),
            tool => tool?,
        };
        // There, the same name may be that of a C library.
        let installed =
            tool.installed.as_ref().and_then(|(_, it)| installed_in(&it.root, python, name));
        let Some(version) = installed.map(|metadata| metadata.version) else { return Ok(false) };
        // It needs nothing of the index, since conda-forge has brought its dependencies too.
        let metadata = format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n");
        let folder = self.staging.work().join(WHEELS);
        let placeholder = folder.join(write_placeholder(&folder, (name, &version, 0), &metadata)?);
        open_to_all(&placeholder);
        let taken = FromConda { version, wanted: wanted.into(), placeholder };
        self.fallbacks.from_conda.insert(name.into(), taken);
        self.fallbacks.python = Some(tool);
        Ok(true)
    }
}

/// The release that uv's hint names, as in "Wheels are available for `name` (v1.0) on the following platforms".
fn only_for_other_machines(output: &InstallerOutput) -> Option<(String, String)> {
    let text = Vec::from_iter(output.0.iter().flat_map(|line| line.split_whitespace())).join(" ");
    let (before, after) = text.split_once("` (v")?;
    let (words, name) = before.rsplit_once('`')?;
    let is_hint = ["are available for ", "found wheels for "].iter().any(|it| words.ends_with(it));
    is_hint.then_some((name.to_owned(), after.split_once(')')?.0.to_owned()))
}
