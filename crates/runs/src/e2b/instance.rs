//! The live part of an E2B sandbox. A pause outlasts it only as files.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use skillpen_policy::{Error, Principal};
use skillpen_runner::{LimitWatcher, RunningSandbox, computing_variables};
use skillpen_sandbox::{Interactive, Limits};
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::network::{Switch, with_moved_proxy};
use super::terms::LONGEST_TIMEOUT;
use super::{E2bSandboxes, Record, Running};

const SIGNAL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct E2bInstance {
    pub id: String,
    /// Cancelled when it ends. Whoever holds the instance must then let go of it.
    pub closed: CancellationToken,
    pub(super) owner: Principal,
    pub(super) sandbox: Arc<RunningSandbox>,
    pub(super) variables: BTreeMap<String, String>,
    pub(super) switch: Option<Arc<Switch>>,
    pub(super) processes: Mutex<BTreeMap<u32, Arc<Running>>>,
    pub(super) interpreter_start: tokio::sync::Mutex<()>,
    is_frozen: watch::Sender<bool>,
    _watcher: LimitWatcher,
    _place: OwnedSemaphorePermit,
}

impl E2bSandboxes {
    pub(super) async fn boot(
        &self,
        who: &Principal,
        record: &Record,
    ) -> Result<Arc<E2bInstance>, Error> {
        let mut plan = self.template(who, &record.template).await?;
        let place = self.places.clone().try_acquire_owned().map_err(|_| {
            Error::busy(
                "this server has as many live sandboxes as it may",
                "Kill one, or raise limits.sandboxes in the settings.",
            )
        })?;
        let Record { cpus, memory_bytes, .. } = *record;
        plan.spec.limits = Limits { cpus, memory_bytes, ..plan.spec.limits };
        plan.variables =
            computing_variables(plan.spec.limits).into_iter().chain(plan.variables).collect();
        let ceiling = &self.policy.settings.ceiling.network;
        let policy = record.network.policy(ceiling)?;
        let egress = (!ceiling.is_none())
            .then(|| self.runner.workloads.egress(policy, Vec::new()))
            .transpose()?;
        let mut switch = None;
        let sandbox = self.runner.workloads.start(&plan, |spec, _| {
            switch = spec
                .network
                .as_deref()
                .zip(egress.clone())
                .map(|(most, now)| Switch::new(most, now));
            spec.network = switch.clone().map(|switch| switch as _);
            Ok(())
        });
        let sandbox = Arc::new(sandbox.await?);

        let names = [("E2B_SANDBOX_ID", &record.id), ("E2B_TEMPLATE_ID", &record.template)];
        let names = names.map(|(name, value)| (name.to_owned(), value.clone()));
        let variables = sandbox.variables(&plan).into_iter().map(with_moved_proxy);
        Ok(Arc::new(E2bInstance {
            id: record.id.clone(),
            closed: CancellationToken::new(),
            _watcher: sandbox.watch(LONGEST_TIMEOUT),
            owner: Principal { request_id: None, ..who.clone() },
            sandbox,
            variables: variables.chain(names).chain(record.env.clone()).collect(),
            switch,
            processes: Mutex::default(),
            interpreter_start: Default::default(),
            is_frozen: watch::Sender::new(false),
            _place: place,
        }))
    }
}

impl E2bInstance {
    pub fn inside(&self) -> &dyn Interactive {
        self.sandbox.inner()
    }

    pub(super) async fn freeze(&self, frozen: bool) -> Result<(), Error> {
        self.is_frozen.send_replace(frozen);
        Ok(self.sandbox.freeze(frozen).await?)
    }

    /// Time in a pause does not count.
    pub(super) async fn run_for(&self, mut left: Duration) {
        let mut state = self.is_frozen.subscribe();
        while state.wait_for(|is_frozen| !is_frozen).await.is_ok() {
            let since = Instant::now();
            if timeout(left, state.wait_for(|is_frozen| *is_frozen)).await.is_err() {
                return;
            }
            left = left.saturating_sub(since.elapsed());
        }
    }

    /// Its processes are dead when this returns. The rest goes with its last holder.
    pub(super) async fn close(&self) {
        self.closed.cancel();
        let _ = timeout(SIGNAL_TIMEOUT, self.sandbox.end_processes()).await;
    }
}

impl Drop for E2bInstance {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}
