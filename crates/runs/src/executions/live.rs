//! A served run while it lasts: its state, and its output for anyone who follows it.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::{Stream, stream};
use skillpen_policy::Error;
use skillpen_runner::{Caller, Execution};
use tokio::io::AsyncWrite;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// A follower who falls further behind than this misses some.
const KEPT_BYTES: usize = 1 << 20;
const EVENT_OVERHEAD: usize = 64;

#[derive(Debug, Clone)]
pub enum Event {
    Stdout(String),
    Stderr(String),
    /// How an install is going.
    Progress(String),
    /// So many events are no longer kept.
    Gap(u64),
    Done(Box<Execution>),
}

pub struct Live {
    pub(super) owner: String,
    is_replay: bool,
    pub(super) cancel: CancellationToken,
    /// Also cancelled when the caller leaves, which ends the run but not its install.
    pub(super) unwanted: CancellationToken,
    state: watch::Sender<State>,
}

struct State {
    execution: Execution,
    refusal: Option<Error>,
    events: VecDeque<Event>,
    /// The number of `events[0]`.
    first: u64,
    bytes: usize,
}

impl Live {
    pub(super) fn new(owner: &str, execution: Execution, cancel: CancellationToken) -> Arc<Self> {
        let is_replay = execution.status.is_final();
        let state = State { execution, refusal: None, events: VecDeque::new(), first: 0, bytes: 0 };
        Arc::new(Self {
            owner: owner.to_owned(),
            is_replay,
            unwanted: cancel.child_token(),
            cancel,
            state: watch::Sender::new(state),
        })
    }

    /// One that has ended. Its output is numbered afresh, so a follower who resumes gets only `Done`.
    pub(super) fn replay(owner: &str, execution: Execution) -> Arc<Self> {
        let live = Self::new(owner, execution.clone(), CancellationToken::new());
        let output = [Event::Stdout(execution.stdout), Event::Stderr(execution.stderr)];
        output.into_iter().for_each(|event| live.push(event));
        live
    }

    pub fn now(&self) -> Execution {
        self.state.borrow().execution.clone()
    }

    /// An error means that the script did not start.
    pub async fn end(&self) -> Result<Execution, Error> {
        let mut states = self.state.subscribe();
        let state = states
            .wait_for(|state| state.execution.status.is_final())
            .await
            .expect("self holds the sender");
        state.refusal.clone().map_or_else(|| Ok(state.execution.clone()), Err)
    }

    /// As [`Self::end`], but a caller who stops waiting ends the run.
    pub async fn attend(&self) -> Result<Execution, Error> {
        let _leaving = self.unwanted.clone().drop_guard();
        self.end().await
    }

    /// Each event with its number, from `from` on, and `Done` last.
    pub fn events(self: Arc<Self>, from: u64) -> impl Stream<Item = (u64, Event)> {
        let from = if self.is_replay && from > 0 { from.max(2) } else { from };
        stream::unfold(Some((self, from)), |following| async {
            let (live, next) = following?;
            let mut states = live.state.subscribe();
            let has_more = |state: &State| {
                next < state.first + state.events.len() as u64 || state.execution.status.is_final()
            };
            let state = states.wait_for(has_more).await.ok()?;
            let (number, event) = match next
                .checked_sub(state.first)
                .map(|place| state.events.get(place as usize))
            {
                None => (state.first - 1, Event::Gap(state.first - next)),
                Some(Some(event)) => (next, event.clone()),
                Some(None) => {
                    return Some(((next, Event::Done(Box::new(state.execution.clone()))), None));
                }
            };
            Some(((number, event), Some((live.clone(), number + 1))))
        })
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut Execution)) {
        self.state.send_modify(|state| change(&mut state.execution));
    }

    pub(super) fn finish(&self, execution: Execution, refusal: Option<Error>) {
        self.state.send_modify(|state| (state.execution, state.refusal) = (execution, refusal));
    }

    fn push(&self, event: Event) {
        if event.size() == EVENT_OVERHEAD {
            return;
        }
        self.state.send_modify(|state| {
            state.bytes += event.size();
            state.events.push_back(event);
            while state.bytes > KEPT_BYTES && state.events.len() > 1 {
                state.bytes -= state.events.pop_front().map_or(0, |old| old.size());
                state.first += 1;
            }
        });
    }
}

impl Caller for Live {
    fn progress(&self, line: &str) {
        self.push(Event::Progress(line.to_owned()));
    }
}

impl Event {
    fn size(&self) -> usize {
        match self {
            Self::Stdout(text) | Self::Stderr(text) | Self::Progress(text) => {
                EVENT_OVERHEAD + text.len()
            }
            Self::Gap(_) | Self::Done(_) => EVENT_OVERHEAD,
        }
    }
}

/// Turns one of a script's outputs into events, never splitting a character.
pub(super) struct Output<'a> {
    live: &'a Live,
    event: fn(String) -> Event,
    decoder: encoding_rs::Decoder,
}

impl<'a> Output<'a> {
    pub fn new(live: &'a Live, event: fn(String) -> Event) -> Self {
        Self { live, event, decoder: encoding_rs::UTF_8.new_decoder_without_bom_handling() }
    }
}

impl AsyncWrite for Output<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut text =
            String::with_capacity(self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0));
        let (_, count, _) = self.decoder.decode_to_string(bytes, &mut text, false);
        text.shrink_to_fit();
        self.live.push((self.event)(text));
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
