//! Deletes the blobs that nothing refers to.

use std::collections::HashSet;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{Blobs, GRACE};
use crate::{Result, Store, holds};

/// The filter takes from 4 to 64 MiB.
const BITS: RangeInclusive<usize> = 1 << 25..=1 << 29;
/// With so many, under 2% of the unused blobs stay until the next collection.
const BITS_PER_NAME: usize = 10;
/// The clock that stamps files may be this far behind.
const CLOCK_TICK: Duration = Duration::from_millis(20);
const WORTH_COLLECTING: u64 = 16 << 20;
/// For a bucket's cache on a disk that is nearly full.
const SHORT_GRACE: Duration = Duration::from_secs(60);

/// A Bloom filter over one part of all names. It never misses a name.
pub(crate) struct UsedBlobs {
    bits: Vec<u64>,
    /// New for each collection, so that its mistakes are too.
    keys: RandomState,
    part: u64,
    parts: u64,
}

impl UsedBlobs {
    fn new() -> Self {
        Self { bits: vec![0; BITS.start() / 64], keys: RandomState::new(), part: 0, parts: 1 }
    }

    /// As many empty filters as so many names need. Each is made only when it is asked for.
    fn for_names(names: usize, most_bits: usize) -> impl Iterator<Item = Self> {
        let (needed, keys) = (names * BITS_PER_NAME, RandomState::new());
        let (words, parts) =
            (needed.min(most_bits).div_ceil(64), needed.div_ceil(most_bits) as u64);
        (0..parts).map(move |part| Self { bits: vec![0; words], keys: keys.clone(), part, parts })
    }

    fn covers(&self, hash: &str) -> bool {
        self.keys.hash_one(hash) % self.parts == self.part
    }

    fn places(&self, hash: &str) -> [(usize, u64); 3] {
        [0, 1, 2]
            .map(|round: u8| self.keys.hash_one((round, hash)) as usize % (self.bits.len() * 64))
            .map(|bit| (bit / 64, 1 << (bit % 64)))
    }

    fn add(&mut self, hash: &str) {
        if self.covers(hash) {
            self.places(hash).into_iter().for_each(|(word, bit)| self.bits[word] |= bit);
        }
    }

    /// It is true of every name in another part.
    pub fn may_have(&self, hash: &str) -> bool {
        !self.covers(hash)
            || self.places(hash).into_iter().all(|(word, bit)| self.bits[word] & bit != 0)
    }
}

impl Store {
    /// Returns the size of what it deleted. A backup that is being made may still need it all.
    pub async fn collect_blobs(&self) -> Result<u64> {
        let Some(_hold) = self.hold(holds::COLLECTION).await? else { return Ok(0) };
        self.blobs.dropped.store(0, Relaxed);
        let mut used = UsedBlobs::new();
        let (began, names) = self.mark(&mut used).await?;
        if names * BITS_PER_NAME <= *BITS.start() {
            return self.sweep(used, began).await;
        }
        let mut freed = 0;
        for mut used in UsedBlobs::for_names(names, *BITS.end()) {
            let (began, _) = self.mark(&mut used).await?;
            freed += self.sweep(used, began).await?;
        }
        Ok(freed)
    }

    /// Returns when it began, and how many references it found.
    async fn mark(&self, used: &mut UsedBlobs) -> Result<(SystemTime, usize)> {
        let (began, mut names) = (SystemTime::now(), 0);
        tokio::time::sleep(CLOCK_TICK).await;
        self.each_blob_in_use(&mut |hash| {
            names += 1;
            used.add(hash);
        })
        .await?;
        Ok((began, names))
    }

    async fn sweep(&self, used: UsedBlobs, began: SystemTime) -> Result<u64> {
        match self.blobs.clone() {
            // Listing a large bucket can take longer than the grace.
            Blobs { bucket: Some(bucket), .. } => bucket.keep_only(&used, began - GRACE).await,
            folder => crate::blocking(move || folder.sweep(&used, GRACE, began)).await,
        }
    }

    /// Whether enough was deleted or replaced that a collection should not wait for its hour.
    pub fn has_garbage(&self) -> bool {
        let dropped = self.blobs.dropped.load(Relaxed);
        !self.blobs.are_in_a_bucket()
            && dropped > WORTH_COLLECTING.min(self.disk.space().room() / 8)
    }

    /// For a deletion that a caller asked for, whatever its size.
    pub(crate) fn note_deletion(&self) {
        self.note_garbage(WORTH_COLLECTING + 1);
    }

    pub(crate) fn note_garbage(&self, bytes: u64) {
        self.blobs.dropped.fetch_add(bytes, Relaxed);
    }

    /// Drops the copies of a bucket's blobs that have not been used of late.
    pub async fn trim_cache(&self) -> Result<()> {
        let Some(cache) = self.blobs.are_in_a_bucket().then(|| self.blobs.clone()) else {
            return Ok(());
        };
        let grace = if self.disk.space().room() == 0 { SHORT_GRACE } else { GRACE };
        crate::blocking(move || cache.sweep(&UsedBlobs::new(), grace, SystemTime::now()).map(drop))
            .await
    }

    pub(crate) async fn blobs_in_use(&self) -> Result<HashSet<String>> {
        let mut used = HashSet::new();
        self.each_blob_in_use(&mut |hash| used.extend([hash.to_owned()])).await?;
        Ok(used)
    }

    /// Trees come first, since a result or a turn may take over a session's blob.
    async fn each_blob_in_use(&self, visit: &mut (dyn FnMut(&str) + Send)) -> Result<()> {
        self.blobs_of_revisions(visit).await?;
        self.blobs_of_trees(visit).await?;
        self.blobs_of_executions(visit).await?;
        self.blobs_of_turns(visit).await?;
        self.blobs_of_environments(visit).await
    }
}

impl Blobs {
    /// A blob whose times were changed after `began` may have a row that `used` lacks.
    fn sweep(&self, used: &UsedBlobs, grace: Duration, began: SystemTime) -> Result<u64> {
        let mut freed = 0;
        for folder in fs::read_dir(&self.folder).into_iter().flatten() {
            for entry in fs::read_dir(folder?.path())? {
                let entry = entry?;
                if used.may_have(&entry.file_name().to_string_lossy()) {
                    continue;
                }
                let Ok(found) = entry.metadata() else { continue };
                let changed =
                    UNIX_EPOCH + Duration::new(found.ctime() as u64, found.ctime_nsec() as u32);
                let is_old = found.modified()?.elapsed().is_ok_and(|age| age > grace);
                if is_old && changed < began && fs::remove_file(entry.path()).is_ok() {
                    freed += found.len();
                }
            }
        }
        Ok(freed)
    }
}

#[cfg(test)]
#[test]
fn filters_of_a_bounded_size_find_the_unused_among_any_number_of_names() {
    let names = |kind: &str| (0..20_000).map(|at| format!("{kind}{at}")).collect::<Vec<_>>();
    let (in_use, mut unused) = (names("used"), names("unused"));
    for mut filter in UsedBlobs::for_names(in_use.len(), 1 << 15) {
        assert_eq!(filter.bits.len() * 64, 1 << 15);
        in_use.iter().for_each(|name| filter.add(name));
        assert!(in_use.iter().all(|name| filter.may_have(name)));
        unused.retain(|name| filter.may_have(name));
    }
    assert!(unused.len() < 400, "{} were spared", unused.len());
}
