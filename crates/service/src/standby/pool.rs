//! The standbys that are waiting, within a budget of memory.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::{Post, Standby};
use crate::run::Fingerprint;

const MOST_STANDBYS: usize = 128;
const MOST_LESSONS: usize = 1024;

#[derive(Default)]
pub(crate) struct Standbys(Mutex<State>);

#[derive(Default)]
struct State {
    /// Oldest first.
    waiting: VecDeque<(Post, Instant, Standby)>,
    filling: HashSet<Fingerprint>,
    /// What a script's imports do. `None` says that no standby works for it.
    lessons: HashMap<Fingerprint, (Instant, Option<Vec<u8>>)>,
}

impl Standbys {
    /// Each is given out once.
    pub fn take(&self, post: &Post) -> Option<Standby> {
        let mut state = self.state();
        let place = state.waiting.iter().position(|(own, ..)| own.key == post.key)?;
        let (.., standby) = state.waiting.remove(place)?;
        let is_unfit = standby.lodging.as_ref().is_some_and(|lodging| {
            let sandbox = lodging.venue.sandbox();
            lodging.gate.as_ref().is_some_and(|gate| gate.was_tried())
                || !sandbox.receipt().refused_hosts.is_empty()
        });
        if is_unfit {
            state.lessons.insert(post.key, (Instant::now(), None));
        }
        Some(standby)
            .filter(|_| !is_unfit)
            .and_then(|mut standby| standby.exit().now_or_never().is_none().then_some(standby))
    }

    /// What is known of the script, if the caller should make a standby and then call `finish`.
    pub(super) fn begin(&self, post: &Post) -> Option<Vec<u8>> {
        let mut state = self.state();
        let lesson =
            state.lessons.get(&post.key).map_or(Some(Vec::new()), |(_, lesson)| lesson.clone())?;
        let has_room = state.filling.len() < MOST_STANDBYS
            && state.waiting.iter().all(|(own, ..)| own.key != post.key);
        (has_room && state.filling.insert(post.key)).then_some(lesson)
    }

    pub(super) fn finish(&self, post: Post, made: Option<(Standby, Vec<u8>)>, budget: u64) {
        let mut state = self.state();
        state.filling.remove(&post.key);
        if state.lessons.len() >= MOST_LESSONS {
            state.lessons.clear();
        }
        let (standby, lesson) = made.filter(|(standby, _)| standby.memory_bytes <= budget).unzip();
        state.lessons.insert(post.key, (Instant::now(), lesson));
        state.waiting.extend(standby.map(|standby| (post, Instant::now(), standby)));
        while state.waiting.len() > MOST_STANDBYS
            || state.waiting.iter().map(|(.., standby)| standby.memory_bytes).sum::<u64>() > budget
        {
            state.waiting.pop_front();
        }
    }

    /// For a standby that was not tried at all.
    pub(super) fn abandon(&self, post: &Post) {
        self.state().filling.remove(&post.key);
    }

    /// Ends those that have waited too long, whose session's sandbox has gone, or that `is_unwanted`.
    pub fn expire(&self, patience: Duration, is_unwanted: impl Fn(&Post) -> bool) {
        let mut state = self.state();
        state.waiting.retain(|(post, since, _)| {
            since.elapsed() < patience
                && post.room.as_ref().is_none_or(|room| room.strong_count() > 0)
                && !is_unwanted(post)
        });
        state.lessons.retain(|_, (since, _)| since.elapsed() < patience);
    }

    pub fn count(&self) -> usize {
        self.state().waiting.len()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
