//! Legacy clients' sessions. Many clients never end theirs, so the oldest make room.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::link::Link;

const MOST: usize = 10_000;
const MOST_FOR_ONE_OWNER: usize = 500;

#[derive(Default)]
pub(super) struct Sessions(Mutex<HashMap<String, Session>>);

struct Session {
    owner: String,
    link: Arc<Link>,
    used: Instant,
}

impl Sessions {
    pub fn open(&self, owner: &str, link: Arc<Link>) -> String {
        let (id, mut all) = (uuid::Uuid::new_v4().simple().to_string(), self.0.lock());
        let is_greedy =
            all.values().filter(|session| session.owner == owner).count() >= MOST_FOR_ONE_OWNER;
        if is_greedy || all.len() >= MOST {
            let oldest = all
                .iter()
                .filter(|(_, session)| !is_greedy || session.owner == owner)
                .min_by_key(|(_, session)| session.used);
            if let Some(old) = oldest.map(|(id, _)| id.clone()).and_then(|id| all.remove(&id)) {
                old.link.closed.cancel();
            }
        }
        all.insert(id.clone(), Session { owner: owner.to_owned(), link, used: Instant::now() });
        id
    }

    /// Knowing an id gives nobody else the session.
    pub fn find(&self, owner: &str, id: &str) -> Option<Arc<Link>> {
        let mut all = self.0.lock();
        let session = all.get_mut(id).filter(|session| session.owner == owner)?;
        session.used = Instant::now();
        Some(session.link.clone())
    }

    pub fn close(&self, id: &str) {
        if let Some(session) = self.0.lock().remove(id) {
            session.link.closed.cancel();
        }
    }
}
