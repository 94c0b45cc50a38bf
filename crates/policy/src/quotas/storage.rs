//! What a caller may still store: within its quota, and within its share of the disk.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use skillpen_skill::format_size;
use skillpen_store::{BlobWriter, Disk, HeldBlob, Store, StoreError, bytes_of_file};

use super::share;
use crate::access::chatbot_of;
use crate::{Error, LOCAL, Policy};

/// A caller with this much room is not counted again for a while.
const PLENTY: u64 = 4 << 30;
const FRESH_FOR: Duration = Duration::from_secs(10);
/// All chatbots' users leave this much, or a tenth of a small disk, to the other callers.
const KEPT_FROM_CHATBOTS: u64 = 1 << 30;
/// A count that takes longer is not repeated at once, even near the limit.
const SLOW_COUNT: Duration = Duration::from_millis(20);

/// By owner.
#[derive(Clone, Default)]
pub(super) struct Accounts(Arc<Mutex<HashMap<String, Account>>>);

#[derive(Default)]
struct Account {
    stored: u64,
    /// When that was counted, and how long the count took.
    counted: Option<(Instant, Duration)>,
    /// A count that began before the caller's last deletion is too high.
    deleted_at: Option<Instant>,
    /// Being written, or waiting in temporary files.
    reserved: u64,
}

/// Room for what one piece of work writes. Keep it until the rows that name its blobs are stored.
pub struct Reservation {
    accounts: Accounts,
    store: Arc<Store>,
    disk: Disk,
    owner: String,
    quota: u64,
    taken: Mutex<(u64, Vec<HeldBlob>)>,
}

impl Policy {
    /// It is empty at first.
    pub async fn reserve(&self, owner: &str) -> Result<Reservation, Error> {
        let reservation = Reservation {
            accounts: self.quotas.accounts.clone(),
            store: self.store().await?.clone(),
            disk: self.disk(),
            owner: owner.to_owned(),
            quota: self.limits().storage_bytes,
            taken: Mutex::default(),
        };
        if owner != LOCAL && !reservation.is_count_fresh() {
            let began = Instant::now();
            let stored =
                reservation.store.stored(Some(owner)).await?.remove(owner).unwrap_or_default();
            let mut accounts = reservation.accounts.0.lock();
            let account = accounts.entry(owner.to_owned()).or_default();
            (account.stored, account.counted) = (stored.total(), Some((began, began.elapsed())));
        }
        Ok(reservation)
    }

    /// Refuses a change that adds about so many bytes to the database.
    pub async fn check_room(&self, owner: &str, bytes: u64) -> Result<(), Error> {
        self.reserve(owner).await?.take(bytes)
    }

    /// So that what a caller has just deleted makes room for its next request.
    pub fn note_deletion(&self, owner: &str) {
        if let Some(account) = self.quotas.accounts.0.lock().get_mut(owner) {
            account.deleted_at = Some(Instant::now());
        }
    }

    pub fn disk(&self) -> Disk {
        Disk::at(&self.settings.home)
    }
}

impl Accounts {
    /// Those of callers who have left.
    pub fn forget_idle(&self) {
        let is_recent = |(at, _): (Instant, Duration)| at.elapsed() < Duration::from_hours(1);
        self.0
            .lock()
            .retain(|_, account| account.reserved > 0 || account.counted.is_some_and(is_recent));
    }
}

/// The most that one caller may store, if it has so much already. It may fill three quarters of
/// the room that the others have left.
pub(super) fn limit_for(owner: &str, stored: u64, quota: u64, store: &Store, disk: &Disk) -> u64 {
    let space = disk.space();
    let kept = chatbot_of(owner).map_or(0, |_| KEPT_FROM_CHATBOTS.min(space.total / 10));
    let room = space.room().saturating_sub(kept);
    quota.min(if store.blobs().are_in_a_bucket() { stored + room } else { share(stored + room) })
}

impl Reservation {
    pub fn take(&self, bytes: u64) -> Result<(), Error> {
        let mut accounts = self.accounts.0.lock();
        let account = accounts.entry(self.owner.clone()).or_default();
        if bytes > self.room_of(account) {
            return Err(self.refusal(account));
        }
        account.reserved += bytes;
        self.taken.lock().0 += bytes;
        Ok(())
    }

    /// For a blob of this size, which is then given to [`Self::finish`].
    pub fn writer(&self, size: u64) -> Result<BlobWriter, Error> {
        self.take(bytes_of_file(size))?;
        Ok(self.store.blobs().writer()?)
    }

    /// Returns the hash.
    pub fn finish(&self, blob: BlobWriter) -> Result<String, StoreError> {
        let held = blob.finish_held()?;
        let hash = held.hash.clone();
        self.taken.lock().1.push(held);
        Ok(hash)
    }

    /// Stores a blob of at most this size, and returns its hash and its real size.
    pub fn put(&self, content: impl Read, size: u64) -> Result<(String, u64), Error> {
        let mut blob = self.writer(size)?;
        let size = io::copy(&mut content.take(size), &mut blob).map_err(StoreError::from)?;
        Ok((self.finish(blob)?, size))
    }

    fn room_of(&self, account: &Account) -> u64 {
        if self.owner == LOCAL {
            return self.disk.space().free;
        }
        let limit = limit_for(&self.owner, account.stored, self.quota, &self.store, &self.disk);
        limit.saturating_sub(account.stored + account.reserved)
    }

    fn is_count_fresh(&self) -> bool {
        let accounts = self.accounts.0.lock();
        let Some((account, (at, took))) =
            accounts.get(&self.owner).and_then(|it| Some((it, it.counted?)))
        else {
            return false;
        };
        took > SLOW_COUNT && at.elapsed() < 10 * took && account.deleted_at < Some(at)
            || at.elapsed() < FRESH_FOR && self.room_of(account) > PLENTY
    }

    fn refusal(&self, account: &Account) -> Error {
        if self.owner == LOCAL || self.disk.space().room() == 0 {
            return StoreError::Full.into();
        }
        let limit = limit_for(&self.owner, account.stored, self.quota, &self.store, &self.disk);
        let bound = if limit == self.quota {
            "your quota (limits.storage)"
        } else {
            "your share of the server's disk"
        };
        let (used, limit) = (format_size(account.stored + account.reserved), format_size(limit));
        Error::too_much(
            format!("that does not fit in {bound}, which is {limit} with {used} in use"),
            "Delete results, sessions, conversations or skills of yours. GET /api/v1/usage shows what takes the room.",
        )
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let (bytes, blobs) = self.taken.get_mut();
        if let Some(account) = self.accounts.0.lock().get_mut(&self.owner) {
            account.reserved = account.reserved.saturating_sub(*bytes);
            account.stored += if blobs.is_empty() { 0 } else { *bytes };
        }
    }
}
