//! Makes a skill's lock from what its scripts run with.

use futures_util::FutureExt;
use skillpen_environments::{LockRequest, NewLock};
use skillpen_policy::Error;

use super::{Context, Dependencies, InstallRequest, Installer, refusal};
use crate::ResolvedSkill;

impl Installer {
    /// Installs for the lock's scripts first, since only a version that works here is worth locking.
    pub async fn lock(
        &self,
        skill: &ResolvedSkill,
        lock: &LockRequest,
        request: InstallRequest<'_>,
    ) -> Result<NewLock, Error> {
        let scripts = lock.scripts.iter().map(|path| skill.script(path));
        let scripts = scripts.collect::<Result<Vec<_>, _>>()?;
        let all = scripts.iter().map(|script| Dependencies::of_script(skill, script));
        let all = all.collect::<Result<Vec<_>, _>>()?;
        let Some(first) = all.first() else { return Ok(NewLock::default()) };
        let (mut provisions, mut notices) = (Vec::new(), Vec::new());
        for dependencies in &all {
            let installed = self.install(dependencies, request).await?;
            provisions.push(installed.provision);
            notices.extend(installed.notices);
        }
        request.caller.progress(&format!("locking {}", lock.path()));
        let host = Context { policy: &self.policy, request };
        let made = request.backend.environments.lock(lock, &provisions, &host).boxed().await;
        let made = made.map_err(|error| refusal(error, first))?;
        notices.extend(made.notices);
        notices.dedup();
        Ok(NewLock { notices, ..made })
    }
}
