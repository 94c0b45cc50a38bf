//! The tokens that a caller's conversations may use in a day, which begins at midnight UTC.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use skillpen_store::today;

use crate::{Error, LOCAL, Policy, Principal};

/// By day and owner, for as long as a turn is running.
pub(super) type Counters = Mutex<HashMap<(i64, String), Weak<AtomicU64>>>;

/// All of a caller's running turns count in `used`.
pub struct DailyTokens {
    pub used: Arc<AtomicU64>,
    pub most: u64,
}

impl Policy {
    /// Refuses a caller who has none left.
    pub async fn daily_tokens(&self, who: &Principal) -> Result<DailyTokens, Error> {
        let (day, most) =
            (today(), if who.id == LOCAL { u64::MAX } else { self.limits().daily_tokens });
        let stored = self.store().await?.model_tokens(day, Some(&who.id)).await?.remove(&who.id);
        let mut counters = self.quotas.model_tokens.lock();
        counters.retain(|_, counter| counter.strong_count() > 0);
        let counter = counters.entry((day, who.id.clone())).or_default();
        let used = counter.upgrade().unwrap_or_default();
        *counter = Arc::downgrade(&used);
        used.fetch_max(stored.unwrap_or(0), Relaxed);
        if used.load(Relaxed) >= most {
            return Err(Error::too_much(
                format!("you have used today's {most} model tokens"),
                "The count starts anew at midnight UTC. An admin can raise limits.daily_tokens.",
            ));
        }
        Ok(DailyTokens { used, most })
    }

    /// For a request outside any conversation. A turn's tokens are stored with its messages.
    pub async fn count_model_tokens(&self, who: &Principal, tokens: u64) -> Result<(), Error> {
        Ok(self.store().await?.add_model_tokens(&who.id, tokens).await?)
    }
}
