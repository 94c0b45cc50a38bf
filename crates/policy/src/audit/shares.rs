//! Bounds how much of the disk a caller's records may take in a day. None is skipped: the caller's
//! next change is refused instead.

use std::collections::HashMap;

use skillpen_store::today;

use crate::{Error, Policy, Principal, token_of};

/// A caller may always cause this much, so that it can still stop its work on a full disk.
const LEAST_SHARE: u64 = 256 << 10;

#[derive(Default)]
pub(super) struct Shares {
    day: i64,
    bytes: HashMap<String, u64>,
}

impl Shares {
    /// Returns the caller's total for the day.
    pub fn add(&mut self, actor: &str, bytes: u64) -> u64 {
        if self.day != today() {
            *self = Self { day: today(), bytes: HashMap::new() };
        }
        let total = self.bytes.entry(token_of(actor).to_owned()).or_default();
        *total += bytes;
        *total
    }
}

impl Policy {
    /// For a request that may change something, unless it deletes.
    pub fn check_audit_share(&self, who: &Principal) -> Result<(), Error> {
        let used = self.audit.shares.lock().add(&who.id, 0);
        if who.is_admin() || used <= LEAST_SHARE {
            return Ok(());
        }
        let (share, remedy) = match self.is_shared() {
            // PostgreSQL's disk cannot be seen from here.
            true => (self.limits().storage_bytes, "An admin can raise limits.storage."),
            false => (
                self.disk().space().room() / 4,
                "More free space on the server's disk raises the share.",
            ),
        };
        if used <= share {
            return Ok(());
        }
        Err(Error::too_much(
            "your requests have filled today's share of the audit log",
            format!("The count starts anew at midnight UTC. {remedy}"),
        ))
    }
}
