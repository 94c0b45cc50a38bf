//! Writes the versions that a skill runs with into its folder.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use skillpen_environments::{LockFile, LockRequest, Planned};
use skillpen_policy::{Ability, Error, ErrorKind, Principal, replace_file};
use skillpen_runner::{Caller, Consent, InstallRequest, ResolvedSkill, is_test};

use crate::Catalogue;
use crate::prepare::largest_first;

pub struct LockPlan {
    pub folder: PathBuf,
    skill: ResolvedSkill,
    pub locks: Vec<(LockRequest, Vec<Planned>)>,
}

#[derive(Debug, Serialize)]
pub struct LockReport {
    pub locks: Vec<Locked>,
}

#[derive(Debug, Default, Serialize)]
pub struct Locked {
    pub path: String,
    pub scripts: Vec<String>,
    /// The files that have changed, which may include a package.json.
    pub written: Vec<String>,
    pub packages: BTreeSet<String>,
    pub notices: Vec<String>,
    /// Why it was not written.
    pub error: Option<Error>,
}

impl Catalogue {
    pub async fn plan_locks(&self, who: &Principal, source: &Path) -> Result<LockPlan, Error> {
        self.policy.require(who, Ability::Install)?;
        let (skill, _) = self.locate(who, source, "").await?;
        let folder = skill.folder_on_host().ok_or_else(|| {
            Error::invalid(
                format!(
                    "`{}` is not a folder, so there is nowhere to put a lock",
                    source.display()
                ),
                "Give the folder that has the skill's SKILL.md.",
            )
        })?;
        let mut scripts = Vec::from_iter(skill.package().scripts().filter(|it| !is_test(it.path)));
        largest_first(&skill, &mut scripts);
        let locks = LockRequest::for_scripts(skill.package(), &scripts).into_iter().map(|lock| {
            let packages = lock.packages(&self.runner.installer.environments);
            (lock, packages)
        });
        let locks = locks.collect();
        Ok(LockPlan { folder, skill, locks })
    }

    /// `consent` is to what has to be installed first.
    pub async fn lock(
        &self,
        who: &Principal,
        plan: &LockPlan,
        (consent, driver): (&Consent, Option<&str>),
        caller: &dyn Caller,
    ) -> Result<LockReport, Error> {
        let _slot = self.runner.queue.join(who)?.await;
        let mut report = LockReport { locks: Vec::new() };
        for (lock, _) in &plan.locks {
            let (path, scripts) = (lock.path().to_owned(), lock.scripts.clone());
            let mut locked = Locked { path, scripts, ..Locked::default() };
            let locking = async {
                let (backend, choice) = self.runner.backends.for_skill(&plan.skill, driver).await?;
                let request = InstallRequest { who, backend: &backend, consent, caller };
                let made = self.runner.installer.lock(&plan.skill, lock, request).await?;
                (locked.packages, locked.notices) = (made.packages, made.notices);
                locked.notices.extend(choice);
                for file in made.files {
                    if !plan.skill.package().is_own(&file.path) {
                        let message = "the lock belongs to the skill's plugin, and does not cover the skill's packages";
                        return Err(Error::invalid(message, "Update it there with uv or npm."));
                    }
                    locked.written.extend(write(&plan.folder, &file)?.then_some(file.path));
                }
                Ok::<_, Error>(())
            };
            match locking.await {
                Err(error) if error.kind == ErrorKind::SandboxUnavailable => return Err(error),
                outcome => locked.error = outcome.err(),
            }
            report.locks.push(locked);
        }
        Ok(report)
    }
}

/// Returns whether the file has changed. A link in its place is replaced, and not followed.
fn write(folder: &Path, LockFile { path, text }: &LockFile) -> Result<bool, Error> {
    let file = folder.join(path);
    let real_parent = file.parent().and_then(|parent| parent.canonicalize().ok());
    if !real_parent.is_some_and(|parent| parent.starts_with(folder)) {
        let message = format!("`{path}` would lie outside the skill's folder");
        return Err(Error::invalid(message, "Replace the link that leads there with a folder."));
    }
    let old = file.symlink_metadata().ok().filter(|old| old.is_file());
    if old.is_some() && std::fs::read(&file).is_ok_and(|bytes| bytes == text.as_bytes()) {
        return Ok(false);
    }
    let mode = old.map_or(0o644, |old| old.permissions().mode() & 0o777);
    replace_file(&file, text.as_bytes(), mode).map(|()| true)
}
