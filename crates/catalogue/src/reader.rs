//! Reads a stranger's files in a thread apart, within the caller's share and a budget of time.

use std::sync::Arc;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use skillpen_policy::{Error, LOCAL, Principal, Priority, in_own_thread};
use skillpen_runner::{ResolvedSkill, shell};
use skillpen_skill::{Script, within_budget};

use crate::Catalogue;

/// Of processor time. Admins have no such limit.
const BUDGET: Duration = Duration::from_secs(20);
/// A reading that goes on for longer yields to all other work.
const BRIEF: Duration = Duration::from_millis(100);

impl Catalogue {
    /// It stops soon after its caller has left.
    pub(crate) async fn read_for<T: Send + 'static>(
        &self,
        who: &Principal,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        if who.id == LOCAL {
            return tokio::task::spawn_blocking(work).await.map_err(Error::internal);
        }
        // Many brief readings in a row are as much work as a long one.
        let readers = &self.policy.quotas.readers;
        let (permit, priority) = match readers.try_take(&who.id, 1) {
            Some(permit) => (permit, Priority::Low),
            None => (readers.take(&who.id, 1).await, Priority::Lowest),
        };
        let waiting = Arc::new(());
        let (caller, is_limited) = (Arc::downgrade(&waiting), !who.is_admin());
        let is_spent = move || {
            let spent =
                Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
            if spent > BRIEF {
                Priority::Lowest.give_to_this_thread();
            }
            caller.strong_count() == 0 || is_limited && spent > BUDGET
        };
        in_own_thread(permit, priority, move || within_budget(is_spent, work)).await?.ok_or_else(
            || {
                Error::too_much(
                    format!(
                        "reading those files takes more than {} s of processor time",
                        BUDGET.as_secs()
                    ),
                    "Send fewer skills at a time, or leave out generated code.",
                )
            },
        )
    }

    /// Works out a script's needs beforehand, so that no thread of the server's is held by that.
    pub async fn survey(
        &self,
        who: &Principal,
        skill: &ResolvedSkill,
        script: &Script<'_>,
    ) -> Result<(), Error> {
        if shell::is_shell(script) || skill.contents.knows_needs(script) {
            return Ok(());
        }
        let (contents, path) = (skill.contents.clone(), script.path.to_string());
        self.read_for(who, move || {
            drop(contents.package.script(&path).map(|it| contents.needs(&it)))
        })
        .await
    }
}
