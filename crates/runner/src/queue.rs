//! Bounds how many runs go on at once, and shares the slots out fairly.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use skillpen_policy::{Error, Principal, chatbot_share, token_of};
use skillpen_sandbox::CpuWeight;
use tokio::sync::oneshot;

#[derive(Clone)]
pub struct Queue(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    slots: usize,
    places: usize,
    is_closed: bool,
    total: usize,
    running: HashMap<String, usize>,
    /// The same runs, with a chatbot's users counted together.
    by_token: HashMap<String, usize>,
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
        Self(Arc::new(Mutex::new(State { slots, places, ..State::default() })))
    }

    /// The runs that hold a slot or wait for one.
    pub(crate) fn load(&self) -> usize {
        let state = self.0.lock();
        state.total + state.waiting.len()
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
        while state.total < state.slots {
            let callers = state.waiting.iter().map(|(caller, _)| caller).enumerate();
            let next = callers
                .filter(|(_, caller)| state.can_start(caller))
                .min_by_key(|(_, caller)| (state.held_by_token_of(caller), state.held_by(caller)))
                .map(|(place, _)| place);
            let Some((caller, sender)) = next.and_then(|place| state.waiting.remove(place)) else {
                break;
            };
            match sender.send(Slot {
                queue: Some(self.clone()),
                caller: caller.clone(),
                had_to_wait,
            }) {
                Ok(()) => {
                    state.total += 1;
                    *state.by_token.entry(token_of(&caller).to_owned()).or_default() += 1;
                    *state.running.entry(caller).or_default() += 1;
                }
                Err(mut unwanted) => unwanted.queue = None,
            }
        }
        state.gauges[0].set(state.total as i64);
        state.gauges[1].set(state.waiting.len() as i64);
    }
}

impl State {
    fn can_start(&self, caller: &str) -> bool {
        self.total < self.slots
            && self.held_by(caller) < share(self.slots)
            && self.held_by_token_of(caller) < chatbot_share(self.slots as u64) as usize
    }

    fn has_place_for(&self, caller: &str) -> bool {
        let callers = || self.waiting.iter().map(|(other, _)| other.as_str());
        let of_token = callers().filter(|other| token_of(other) == token_of(caller)).count();
        self.waiting.len() < self.places
            && callers().filter(|other| *other == caller).count() < share(self.places)
            && of_token < chatbot_share(self.places as u64) as usize
    }

    fn held_by_token_of(&self, caller: &str) -> usize {
        self.by_token.get(token_of(caller)).copied().unwrap_or(0)
    }

    fn held_by(&self, caller: &str) -> usize {
        self.running.get(caller).copied().unwrap_or(0)
    }
}

fn share(whole: usize) -> usize {
    skillpen_policy::share(whole as u64) as usize
}

impl Slot {
    pub fn cpu_weight(&self) -> CpuWeight {
        CpuWeight::shared_by(
            self.queue.as_ref().map_or(1, |queue| queue.0.lock().held_by(&self.caller)),
        )
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let Some(queue) = self.queue.take() else { return };
        let mut state = queue.0.lock();
        let give_back = |counts: &mut HashMap<String, usize>, id: &str| match counts.get_mut(id) {
            Some(held @ 2..) => *held -= 1,
            _ => drop(counts.remove(id)),
        };
        give_back(&mut state.running, &self.caller);
        give_back(&mut state.by_token, token_of(&self.caller));
        state.total -= 1;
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
