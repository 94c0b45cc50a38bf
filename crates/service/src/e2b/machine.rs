//! The live part of a hosted sandbox. A pause outlasts it only as files.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skillpen_sandbox::{Interactive, Limits};
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::network::{Switch, with_moved_proxy};
use super::terms::LONGEST_TIMEOUT;
use super::{Record, Running};
use crate::run::{Scene, Venue};
use crate::{Error, ErrorKind, Principal, Service};

const SIGNAL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Machine {
    pub id: String,
    /// Cancelled when it ends. Whoever holds the machine must then let go of it.
    pub closed: CancellationToken,
    pub(super) owner: Principal,
    pub(super) venue: Arc<Venue>,
    pub(super) variables: BTreeMap<String, String>,
    pub(super) switch: Option<Arc<Switch>>,
    pub(super) processes: Mutex<BTreeMap<u32, Arc<Running>>>,
    pub(super) interpreter_start: tokio::sync::Mutex<()>,
    is_frozen: watch::Sender<bool>,
    _place: OwnedSemaphorePermit,
}

impl Service {
    pub(super) async fn boot(
        &self,
        who: &Principal,
        record: &Record,
    ) -> Result<Arc<Machine>, Error> {
        let template = self.template(who, &record.template).await?;
        let place = self.fleet.room.clone().try_acquire_owned().map_err(|_| {
            Error::new(
                ErrorKind::Busy,
                "this server has as many live sandboxes as it may",
                "Kill one, or raise limits.sandboxes in the settings.",
            )
        })?;
        let Record { cpus, memory_bytes, .. } = *record;
        let scene = Scene {
            skill: template.shell.clone(),
            stage: template.stage(Limits { cpus, memory_bytes, ..self.config.limits.sandbox }),
            reach: self.reach(&template.shell, &mut Vec::new()).await?,
            provision: template.provision.clone(),
            ground: template.ground.clone(),
        };
        let ceiling = &self.config.ceiling.network;
        let policy = record.network.policy(ceiling)?;
        let egress = (!ceiling.is_none()).then(|| self.egress(policy, Vec::new())).transpose()?;
        let mut switch = None;
        let venue = self.open_venue(&scene, Vec::new(), |spec, _| {
            switch = spec
                .network
                .as_deref()
                .zip(egress.clone())
                .map(|(most, now)| Switch::new(most, now));
            spec.network = switch.clone().map(|switch| switch as _);
            Ok(())
        });
        let venue = Arc::new(venue.await?);

        let names = [("E2B_SANDBOX_ID", &record.id), ("E2B_TEMPLATE_ID", &record.template)];
        let names = names.map(|(name, value)| (name.to_owned(), value.clone()));
        let variables = venue
            .command(&scene, Vec::new(), Default::default())
            .env
            .into_iter()
            .map(with_moved_proxy);
        let closed = CancellationToken::new();
        tokio::spawn(closed.clone().run_until_cancelled_owned(hold_to_limits(venue.clone())));
        Ok(Arc::new(Machine {
            id: record.id.clone(),
            closed,
            owner: Principal { request_id: None, ..who.clone() },
            venue,
            variables: variables.chain(names).chain(record.env.clone()).collect(),
            switch,
            processes: Mutex::default(),
            interpreter_start: Default::default(),
            is_frozen: watch::Sender::new(false),
            _place: place,
        }))
    }
}

/// For the limits that the kernel does not enforce here.
async fn hold_to_limits(venue: Arc<Venue>) {
    loop {
        venue.sandbox().exceeded(LONGEST_TIMEOUT).await;
        if venue.sandbox().end_processes().await.is_err() {
            return;
        }
    }
}

impl Machine {
    pub fn inside(&self) -> &dyn Interactive {
        self.venue.sandbox()
    }

    pub(super) async fn freeze(&self, frozen: bool) -> Result<(), Error> {
        self.is_frozen.send_replace(frozen);
        Ok(self.venue.sandbox().freeze(frozen).await?)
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
        let _ = timeout(SIGNAL_TIMEOUT, self.venue.sandbox().end_processes()).await;
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}
