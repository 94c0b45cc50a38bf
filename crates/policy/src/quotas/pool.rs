//! An amount that all callers draw on, of which none may hold more than its share.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Holdings;
use crate::access::chatbot_of;

#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    size: u64,
    each: u64,
    held: Mutex<Holdings>,
    freed: Notify,
}

/// Dropping it gives the amount back.
pub struct Permit {
    pool: Pool,
    caller: String,
    amount: u64,
}

/// What one caller may hold of a whole, so that it never shuts the others out.
pub fn share(whole: u64) -> u64 {
    whole - whole / 4
}

/// What all of a chatbot's users may hold. It is more than one's share, so that one of them cannot
/// shut the rest out.
pub fn chatbot_share(whole: u64) -> u64 {
    whole - whole / 8
}

impl Pool {
    pub fn new(size: u64, each: u64) -> Self {
        Self(Arc::new(Shared { size, each, held: Mutex::default(), freed: Notify::new() }))
    }

    pub fn share(&self) -> u64 {
        self.0.each
    }

    /// An amount above the share counts as the whole share. A caller who holds nothing gets its
    /// amount while any is left, so that large work is never starved by small.
    pub fn try_take(&self, caller: &str, amount: u64) -> Option<Permit> {
        let (Shared { size, each, .. }, mut held) = (&*self.0, self.0.held.lock());
        let amount = amount.clamp(1, *each);
        let fits = match held.of(caller) {
            0 => held.total() < *size,
            own => own + amount <= *each && held.total() + amount <= *size,
        };
        let chatbot_is_full =
            chatbot_of(caller).is_some() && held.of_token_of(caller) >= chatbot_share(*size);
        (fits && !chatbot_is_full).then(|| {
            held.add(caller, amount);
            Permit { pool: self.clone(), caller: caller.to_owned(), amount }
        })
    }

    pub async fn take(&self, caller: &str, amount: u64) -> Permit {
        loop {
            let freed = self.0.freed.notified();
            if let Some(permit) = self.try_take(caller, amount) {
                return permit;
            }
            freed.await;
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.pool.0.held.lock().give_back(&self.caller, self.amount);
        self.pool.0.freed.notify_waiters();
    }
}

#[cfg(test)]
#[test]
fn a_caller_who_takes_all_that_it_can_leaves_room_for_another() {
    let pool = Pool::new(100, 50);
    let huge = pool.try_take("ann", 1000).unwrap();
    assert!(pool.try_take("ann", 1).is_none());
    let _others = [pool.try_take("bob", 30).unwrap(), pool.try_take("kim", 40).unwrap()];
    assert!(pool.try_take("bob", 1).is_none() && pool.try_take("lee", 1).is_none());
    drop(huge);
    assert!(pool.try_take("bob", 20).is_some() && pool.try_take("bob", 21).is_none());
}

#[cfg(test)]
#[test]
fn a_chatbots_users_together_leave_room_for_another() {
    let pool = Pool::new(8, 1);
    let mut held: Vec<_> =
        (0..9).filter_map(|user| pool.try_take(&format!("token:bot/{user}"), 1)).collect();
    assert_eq!(held.len(), 7);
    assert!(pool.try_take("token:ann", 1).is_some());
    held.pop();
    assert!(pool.try_take("token:bot/late", 1).is_some());
}
