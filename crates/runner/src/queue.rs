//! Bounds how many runs go on at once, and shares the slots out fairly.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use skillpen_policy::{Error, Holdings, Principal, chatbot_share, share};
use skillpen_sandbox::CpuWeight;
use tokio::sync::oneshot;

#[derive(Clone)]
pub struct Queue(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    slots: u64,
    places: u64,
    is_closed: bool,
    running: Holdings,
    waiting: VecDeque<(String, oneshot::Sender<Slot>)>,
    gauges: [Gauge; 2],
}

/// Dropping it lets the next run start.
pub struct Slot {
    queue: Option<Queue>,
    caller: String,
    pub had_to_wait: bool,
}

impl Queue {
    pub(crate) fn new(slots: usize, places: usize) -> Self {
        let (slots, places) = (slots as u64, places as u64);
        Self(Arc::new(Mutex::new(State { slots, places, ..State::default() })))
    }

    /// The runs that hold a slot or wait for one.
    pub(crate) fn load(&self) -> usize {
        let state = self.0.lock();
        state.running.total() as usize + state.waiting.len()
    }

    /// They count what is running and what is waiting.
    pub(crate) fn gauges(&self) -> [Gauge; 2] {
        self.0.lock().gauges.clone()
    }

    /// Whether a run of this caller's would have to wait.
    pub fn is_full_for(&self, who: &Principal) -> bool {
        !self.0.lock().can_start(&who.id)
    }

    /// Takes a place at once, or refuses. Dropping the future gives the place up.
    pub fn join(&self, who: &Principal) -> Result<impl Future<Output = Slot> + use<>, Error> {
        let (sender, receiver) = oneshot::channel();
        let mut state = self.0.lock();
        state.waiting.retain(|(_, sender)| !sender.is_closed());
        let can_start = state.can_start(&who.id);
        if state.is_closed {
            return Err(Error::busy("the server is stopping", "Try again in a moment."));
        }
        if !can_start && !state.has_place_for(&who.id) {
            return Err(Error::busy(
                "too many runs are waiting",
                "Try again in a moment. The limits are limits.concurrency and limits.queue.",
            ));
        }
        state.waiting.push_back((who.id.clone(), sender));
        self.fill(&mut state, !can_start);
        Ok(async { receiver.await.expect("a waiter is dropped only after its receiver") })
    }

    /// Those who wait already still get their turn.
    pub fn close(&self) {
        self.0.lock().is_closed = true;
    }

    pub fn is_closed(&self) -> bool {
        self.0.lock().is_closed
    }

    /// Each free slot goes to the token that holds the fewest, and to its user who holds the fewest.
    fn fill(&self, state: &mut State, had_to_wait: bool) {
        while state.running.total() < state.slots {
            let callers = state.waiting.iter().map(|(caller, _)| caller).enumerate();
            let next = callers
                .filter(|(_, caller)| state.can_start(caller))
                .min_by_key(|(_, caller)| {
                    (state.running.of_token_of(caller), state.running.of(caller))
                })
                .map(|(place, _)| place);
            let Some((caller, sender)) = next.and_then(|place| state.waiting.remove(place)) else {
                break;
            };
            match sender.send(Slot {
                queue: Some(self.clone()),
                caller: caller.clone(),
                had_to_wait,
            }) {
                Ok(()) => state.running.add(&caller, 1),
                Err(mut unwanted) => unwanted.queue = None,
            }
        }
        state.gauges[0].set(state.running.total() as i64);
        state.gauges[1].set(state.waiting.len() as i64);
    }
}

impl State {
    fn can_start(&self, caller: &str) -> bool {
        has_room(&self.running, self.slots, caller)
    }

    fn has_place_for(&self, caller: &str) -> bool {
        let mut waiting = Holdings::default();
        self.waiting.iter().for_each(|(other, _)| waiting.add(other, 1));
        has_room(&waiting, self.places, caller)
    }
}

fn has_room(held: &Holdings, whole: u64, caller: &str) -> bool {
    held.total() < whole
        && held.of(caller) < share(whole)
        && held.of_token_of(caller) < chatbot_share(whole)
}

impl Slot {
    pub fn cpu_weight(&self) -> CpuWeight {
        let runs = self.queue.as_ref().map_or(1, |queue| queue.0.lock().running.of(&self.caller));
        CpuWeight::shared_by(runs as usize)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let Some(queue) = self.queue.take() else { return };
        let mut state = queue.0.lock();
        state.running.give_back(&self.caller, 1);
        queue.fill(&mut state, true);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use skillpen_store::Role;

    use super::*;
    use skillpen_policy::{ErrorKind, Via};

    #[test]
    fn a_caller_who_floods_the_queue_delays_only_itself() {
        let queue = Queue::new(4, 4);
        let join = |name: &str| {
            queue.join(&Principal::new(name.into(), Role::User, Via::Rest)).map(FutureExt::boxed)
        };
        let mut held: Vec<_> =
            (0..3).map(|_| join("flood").unwrap().now_or_never().unwrap()).collect();
        let mut flooding: Vec<_> = (0..3).map(|_| join("flood").unwrap()).collect();
        assert_eq!(join("flood").err().map(|error| error.kind), Some(ErrorKind::Busy));

        let _first = join("one").unwrap().now_or_never().expect("a slot is kept from the flood");
        let mut second = join("other").unwrap();
        assert!((&mut second).now_or_never().is_none());
        held.pop();
        let second = second.now_or_never().expect("the caller who holds none goes first");
        assert!((&mut flooding[0]).now_or_never().is_none());
        drop((second, flooding.remove(0)));
        assert!(flooding.remove(0).now_or_never().is_some());
    }
}
