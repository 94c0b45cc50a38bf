//! What links copy into all the skills of one source. Without a bound, a small zip could have
//! thousands of skills that each link to the same large folder.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{PackageLimits, Refusal};

/// In skills of the largest size.
const MOST_COPIES: u64 = 20;

#[derive(Default)]
pub(super) struct Linked {
    entries: AtomicU64,
    bytes: AtomicU64,
}

impl Linked {
    pub fn count(&self, entries: u64, bytes: u64, limits: PackageLimits) -> Result<(), Refusal> {
        let is_past = |counter: &AtomicU64, added: u64, most: u64| {
            counter.fetch_add(added, Relaxed).saturating_add(added)
                > most.saturating_mul(MOST_COPIES)
        };
        if is_past(&self.entries, entries, limits.files as u64)
            || is_past(&self.bytes, bytes, limits.total_bytes)
        {
            let message =
                format!("the source's links copy more than {MOST_COPIES} skills may hold");
            let fix = "Split the collection, or raise limits.skill_files and limits.skill_size.";
            return Err(Refusal { past_limit: true, ..Refusal::new(message, fix) });
        }
        Ok(())
    }
}
