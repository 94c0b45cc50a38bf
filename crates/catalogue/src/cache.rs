//! The packages that were used last, within a budget.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use skillpen_runner::Contents;

const MOST_BYTES: usize = 32 << 20;
const MOST_PACKAGES: usize = 128;

/// The last used comes first.
#[derive(Default)]
pub(crate) struct Cache(Mutex<VecDeque<(String, usize, Arc<Contents>)>>);

impl Cache {
    pub fn get(&self, key: &str) -> Option<Arc<Contents>> {
        let mut kept = self.0.lock();
        let place = kept.iter().position(|(known, ..)| known == key)?;
        let found = kept.remove(place)?;
        kept.push_front(found.clone());
        Some(found.2)
    }

    pub fn keep(&self, key: &str, contents: Arc<Contents>) -> Arc<Contents> {
        let size = contents.package.files.values().map(|file| file.content.len()).sum();
        let mut kept = self.0.lock();
        kept.retain(|(known, ..)| known != key);
        let mut room = MOST_BYTES.saturating_sub(size);
        kept.truncate(MOST_PACKAGES - 1);
        kept.retain(|(_, size, _)| room.checked_sub(*size).map(|left| room = left).is_some());
        kept.push_front((key.to_owned(), size, contents.clone()));
        contents
    }
}
