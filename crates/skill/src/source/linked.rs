//! What links copy into all the skills of one source. Without a bound, a small zip could have
//! thousands of skills that each link to the same large folder.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{PackageLimits, Refusal};

/// In skills of the largest size.
const MOST_COPIES: u64 = 20;

pub(super) struct Linked {
    entries: Budget,
    bytes: Budget,
}

struct Budget {
    used: AtomicU64,
    most: u64,
}

impl Budget {
    fn of(most: u64) -> Self {
        Self { used: AtomicU64::new(0), most }
    }

    fn is_spent(&self) -> bool {
        self.used.load(Relaxed) > self.most
    }
}

impl Linked {
    pub fn within(limits: PackageLimits) -> Self {
        let budget = |each: u64| Budget::of(each.saturating_mul(MOST_COPIES));
        Self { entries: budget(limits.files as u64), bytes: budget(limits.total_bytes) }
    }

    /// Is spent by the first link.
    pub fn none() -> Self {
        Self { entries: Budget::of(0), bytes: Budget::of(0) }
    }

    pub fn is_spent(&self) -> bool {
        self.entries.is_spent() || self.bytes.is_spent()
    }

    pub fn count(&self, entries: u64, bytes: u64) -> Result<(), Refusal> {
        self.entries.used.fetch_add(entries, Relaxed);
        self.bytes.used.fetch_add(bytes, Relaxed);
        if self.is_spent() {
            let message =
                format!("the source's links copy more than {MOST_COPIES} skills may hold");
            let fix = "Split the collection, or raise limits.skill_files and limits.skill_size.";
            return Err(Refusal { past_limit: true, ..Refusal::new(message, fix) });
        }
        Ok(())
    }
}
