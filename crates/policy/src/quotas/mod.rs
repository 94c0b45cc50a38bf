//! Each caller's share of what all have in common. Nothing else in skillpen keeps such accounts,
//! except the queue of runs and the pools of live sandboxes, which also choose who goes next.

mod bulk;
mod holdings;
mod model_tokens;
mod pool;
mod storage;

use serde::Serialize;
use skillpen_store::{Stored, today};
use utoipa::ToSchema;

pub use self::bulk::{Priority, in_own_thread};
pub use self::holdings::Holdings;
pub use self::model_tokens::DailyTokens;
pub use self::pool::{Permit, Pool, chatbot_share, share};
pub use self::storage::Reservation;
use crate::{Ability, Error, LOCAL, Limits, Policy, Principal};

const MIB: u64 = 1 << 20;

pub struct Quotas {
    /// Those that are being handled or answered.
    pub requests: Pool,
    /// The memory of answers that their callers have not read yet.
    pub answers: Pool,
    /// The memory of runs that wait for their turn.
    pub queued: Pool,
    /// The threads that read skills' files. Each holds one whole skill.
    pub readers: Pool,
    /// The turns of conversations that run at once.
    pub turns: Pool,
    bulk: Pool,
    accounts: storage::Accounts,
    model_tokens: model_tokens::Counters,
}

/// One caller's use of its quotas.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = CallerUsage)]
pub struct Usage {
    pub principal: String,
    /// In bytes. The limit is the quota, or the caller's share of the disk where that is less.
    pub storage: Quota,
    pub stored: Stored,
    /// Since midnight UTC.
    pub model_tokens: Quota,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Quota {
    pub used: u64,
    /// Null for the user of the server's machine.
    pub limit: Option<u64>,
}

impl Quotas {
    /// For a server, so that memory which a caller no longer holds is no longer resident.
    pub fn return_memory_promptly() {
        #[cfg(target_os = "linux")]
        skillpen_jail::return_large_blocks_at_once();
    }

    /// A new pool for the memory of request bodies, with what is parsed from them.
    pub fn for_bodies(&self) -> Pool {
        Pool::new(128 * MIB, 32 * MIB)
    }

    pub(crate) fn new(limits: &Limits) -> Self {
        Self {
            requests: Pool::new(8192, 2048),
            answers: Pool::new(64 * MIB, 16 * MIB),
            queued: Pool::new(64 * MIB, 16 * MIB),
            readers: Pool::new(8, 1),
            turns: Pool::new(limits.turns as u64, share(limits.turns as u64)),
            bulk: Pool::new(8, 1),
            accounts: Default::default(),
            model_tokens: Default::default(),
        }
    }
}

impl Policy {
    pub async fn usage(&self, who: &Principal) -> Result<Usage, Error> {
        self.require(who, Ability::Read)?;
        Ok(self.usage_of(Some(&who.id)).await?.remove(0))
    }

    /// Of all who use anything, with the most stored first.
    pub async fn all_usage(&self, who: &Principal) -> Result<Vec<Usage>, Error> {
        self.require(who, Ability::Administer)?;
        let mut all = self.usage_of(None).await?;
        all.sort_by_key(|usage| std::cmp::Reverse(usage.storage.used));
        Ok(all)
    }

    async fn usage_of(&self, owner: Option<&str>) -> Result<Vec<Usage>, Error> {
        let (store, limits, disk) = (self.store().await?, self.limits(), self.disk());
        let mut stored = store.stored(owner).await?;
        let tokens = store.model_tokens(today(), owner).await?;
        for owner in tokens.keys().map(String::as_str).chain(owner) {
            stored.entry(owner.to_owned()).or_default();
        }
        let usage = stored.into_iter().map(|(principal, stored)| {
            let quota = |used, limit| Quota { used, limit: (principal != LOCAL).then_some(limit) };
            let limit =
                storage::limit_for(&principal, stored.total(), limits.storage_bytes, store, &disk);
            Usage {
                storage: quota(stored.total(), limit),
                model_tokens: quota(
                    tokens.get(&principal).copied().unwrap_or(0),
                    limits.daily_tokens,
                ),
                principal,
                stored,
            }
        });
        Ok(usage.collect())
    }

    /// Drops the counts that no longer limit anybody.
    pub async fn forget_old_usage(&self) -> Result<(), Error> {
        self.quotas.accounts.forget_idle();
        Ok(self.store().await?.forget_model_tokens(today()).await?)
    }
}
