//! One running copy of a server for each holder, started by whoever needs it first.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use skillpen_mcp::Upstream;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::news::Subscription;
use super::offer::Offer;
use super::status::Diary;
use super::{Server, lock};
use crate::{Error, ErrorKind, Principal, Service, Via};

/// A caller waits out a backoff of up to this, and is refused during a longer one.
const SHORT_WAIT: Duration = Duration::from_secs(2);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Pool {
    /// By the server's id and the holder.
    slots: Mutex<HashMap<(String, String), Arc<Slot>>>,
    lives: TaskTracker,
    stopping: CancellationToken,
}

/// What outlasts a restart.
#[derive(Default)]
pub(super) struct Slot {
    turn: Mutex<Turn>,
    pub diary: Diary,
    /// Counts the server's notices that a list has changed.
    pub changes: AtomicU64,
    pub subscriptions: Mutex<HashMap<String, Weak<Subscription>>>,
}

#[derive(Default)]
struct Turn {
    life: Option<Arc<Life>>,
    /// In a row, with no answered call between them.
    failures: u32,
    last_failure: Option<(Instant, Error)>,
}

/// One start of a server, until it ends.
pub(super) struct Life {
    pub server: Server,
    pub began: Instant,
    /// Whether the start before it failed.
    pub is_retry: bool,
    pub started: SetOnce<Result<Running, Error>>,
    /// No new call comes to it once this is set.
    pub retired: CancellationToken,
    pub gone: CancellationToken,
    leases: AtomicUsize,
    used: Mutex<Instant>,
}

pub(super) struct Running {
    pub upstream: Upstream,
    /// With the count of changes that it takes in.
    pub offer: Mutex<(u64, Arc<Offer>)>,
    pub level: String,
}

/// A server is not idle while one of these exists.
pub(super) struct Lease {
    pub slot: Arc<Slot>,
    pub life: Arc<Life>,
}

impl Service {
    /// Starts the server unless it is running or starting.
    pub(super) fn wake_server(
        self: &Arc<Self>,
        who: &Principal,
        server: &Server,
    ) -> Result<Lease, Error> {
        let pool = &self.servers.pool;
        let slot = lock(&pool.slots)
            .entry((server.id.clone(), server.holder.clone()))
            .or_default()
            .clone();
        if let Some(lease) = slot.lease(server) {
            return Ok(lease);
        }
        // Held from here on, so that two starts do not take the last place.
        let slots = lock(&pool.slots);
        if let Some(lease) = slot.lease(server) {
            return Ok(lease);
        }
        if pool.stopping.is_cancelled() {
            return Err(Error::new(ErrorKind::Busy, "skillpen is stopping", "Try again soon."));
        }
        let before = lock(&slot.turn).life.clone();
        if let Some(before) = &before {
            let has_died = before.running().is_some_and(|running| running.upstream.is_closed());
            slot.retire(before, has_died.then(|| super::unavailable(&server.name, "keeps ending")));
        }
        let is_same =
            before.as_ref().is_some_and(|life| life.server.fingerprint == server.fingerprint);
        let wait = if is_same { slot.backoff()? } else { Duration::ZERO };
        make_room(slots.values(), self.config.limits.servers)?;
        let mut turn = lock(&slot.turn);
        turn.failures *= u32::from(is_same);
        let life = Arc::new(Life {
            server: server.clone(),
            began: Instant::now(),
            is_retry: turn.failures > 0,
            started: SetOnce::new(),
            retired: pool.stopping.child_token(),
            gone: CancellationToken::new(),
            leases: AtomicUsize::new(1),
            used: Mutex::new(Instant::now()),
        });
        turn.life = Some(life.clone());
        drop(turn);
        let (service, who, kept) = (self.clone(), who.clone(), (slot.clone(), life.clone()));
        pool.lives.spawn(async move {
            if let Some(before) = before {
                before.gone.cancelled().await;
            }
            kept.1.retired.run_until_cancelled(tokio::time::sleep(wait)).await;
            Box::pin(service.live(&who, &kept.0, &kept.1)).await;
            kept.1.gone.cancel();
        });
        Ok(Lease { slot, life })
    }

    /// The caller's copy, if it is up. Looking does not count as use.
    pub(super) fn awake(&self, server: &Server) -> Option<(Arc<Slot>, Arc<Life>)> {
        let slot = lock(&self.servers.pool.slots)
            .get(&(server.id.clone(), server.holder.clone()))?
            .clone();
        let life = lock(&slot.turn).life.clone();
        Some((slot, life.filter(|life| life.serves(server) && life.running().is_some())?))
    }

    /// The last life of each slot.
    pub(super) fn lives(&self) -> Vec<(Arc<Slot>, Arc<Life>)> {
        let slots = lock(&self.servers.pool.slots);
        slots
            .values()
            .filter_map(|slot| Some((slot.clone(), lock(&slot.turn).life.clone()?)))
            .collect()
    }

    /// The `required` servers whose last start has not succeeded. Asking starts them.
    pub fn unready_servers(self: &Arc<Self>) -> Vec<String> {
        let operator = Principal::local(Via::Mcp);
        let mut names: Vec<_> = self.config.servers.keys().cloned().collect();
        names.extend(
            self.book()
                .declared
                .owned_by(crate::secrets::OPERATOR)
                .map(|server| server.name.clone()),
        );
        let servers = names.iter().filter_map(|name| self.declared(&operator, name));
        let lives = self.lives();
        let unready = servers.filter(|server| server.spec.required).filter(|server| {
            let own = lives.iter().map(|(_, life)| life).filter(|life| {
                life.server.id == server.id && life.server.fingerprint == server.fingerprint
            });
            let last = own.max_by_key(|life| (life.started.initialized(), life.began));
            last.is_none_or(|life| life.running().is_none())
        });
        unready
            .inspect(|server| drop(self.wake_server(&operator, server)))
            .map(|server| server.name)
            .collect()
    }

    /// Calls that are under way get `patience` to end.
    pub async fn stop_servers(&self, patience: Duration) {
        let (pool, began) = (&self.servers.pool, Instant::now());
        while began.elapsed() < patience && self.lives().iter().any(|(_, life)| life.is_in_use()) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        pool.stopping.cancel();
        pool.lives.close();
        pool.lives.wait().await;
    }

    pub(super) fn are_servers_stopping(&self) -> &CancellationToken {
        &self.servers.pool.stopping
    }
}

/// The server that has been idle longest gives way.
fn make_room<'a>(slots: impl Iterator<Item = &'a Arc<Slot>>, most: usize) -> Result<(), Error> {
    let lives = slots.filter_map(|slot| Some((slot, lock(&slot.turn).life.clone()?)));
    let mut lives: Vec<_> = lives.filter(|(_, life)| !life.retired.is_cancelled()).collect();
    lives.sort_by_cached_key(|(_, life)| *lock(&life.used));
    if lives.len() < most
        || lives.iter().any(|(slot, life)| slot.retire_if_idle(life, Duration::ZERO))
    {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Busy,
        format!("{most} servers are running, and all are in use"),
        "Try again, or raise limits.servers in the settings.",
    ))
}

impl Slot {
    fn lease(self: &Arc<Self>, server: &Server) -> Option<Lease> {
        let turn = lock(&self.turn);
        let life = turn.life.clone().filter(|life| life.serves(server))?;
        life.leases.fetch_add(1, SeqCst);
        Some(Lease { slot: self.clone(), life })
    }

    /// The first restart comes at once.
    fn backoff(&self) -> Result<Duration, Error> {
        let turn = lock(&self.turn);
        let (Some((at, error)), Some(doublings)) =
            (&turn.last_failure, turn.failures.checked_sub(2))
        else {
            return Ok(Duration::ZERO);
        };
        let wait = Duration::from_secs(1 << doublings.min(10))
            .min(LONGEST_BACKOFF)
            .saturating_sub(at.elapsed());
        if wait <= SHORT_WAIT {
            return Ok(wait);
        }
        let hint = format!("{} It is not started again for {} s.", error.hint, wait.as_secs() + 1);
        Err(Error { hint, ..error.clone() })
    }

    pub fn retire(&self, life: &Life, failure: Option<Error>) {
        let mut turn = lock(&self.turn);
        if let Some(error) = failure.filter(|_| !life.retired.is_cancelled()) {
            (turn.failures, turn.last_failure) = (turn.failures + 1, Some((Instant::now(), error)));
        }
        life.retired.cancel();
    }

    pub fn retire_if_idle(&self, life: &Life, idle: Duration) -> bool {
        let _turn = lock(&self.turn);
        let is_idle = !life.is_in_use()
            && !life.running().is_some_and(|running| running.upstream.has_parked_calls())
            && lock(&life.used).elapsed() >= idle;
        if is_idle {
            life.retired.cancel();
        }
        is_idle
    }

    pub fn has_answered(&self) {
        lock(&self.turn).failures = 0;
    }

    pub fn life(&self) -> Option<Arc<Life>> {
        lock(&self.turn).life.clone()
    }
}

impl Life {
    pub fn running(&self) -> Option<&Running> {
        self.started.get()?.as_ref().ok()
    }

    pub fn is_in_use(&self) -> bool {
        self.leases.load(SeqCst) > 0
    }

    pub fn touch(&self) {
        *lock(&self.used) = Instant::now();
    }

    fn serves(&self, server: &Server) -> bool {
        self.server.fingerprint == server.fingerprint
            && !self.retired.is_cancelled()
            && !self.running().is_some_and(|running| running.upstream.is_closed())
    }
}

impl Lease {
    pub async fn running(&self) -> Result<&Running, Error> {
        let started = self.life.started.wait().await.as_ref();
        started.map_err(|error| Error { is_recorded: false, ..error.clone() })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.life.touch();
        self.life.leases.fetch_sub(1, SeqCst);
    }
}
