//! hyper wakes its own task several times for each request. Tokio takes that as a sign of more
//! work, and rouses another thread each time, which costs more than the request.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

/// After so many polls in a row, other tasks get their turn.
const MOST_POLLS: usize = 4;
const WAITING: u8 = 0;
const POLLING: u8 = 1;
const WOKEN: u8 = 2;

#[derive(Default)]
struct Relay {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        if self.state.swap(WOKEN, SeqCst) == WAITING {
            self.task.wake();
        }
    }
}

/// A future that is woken while it is being polled is polled again, without the scheduler.
pub(crate) async fn in_place<F: Future>(mut future: Pin<&mut F>) -> F::Output {
    let relay = Arc::new(Relay::default());
    let waker = Waker::from(relay.clone());
    poll_fn(|context| {
        relay.task.register(context.waker());
        for _ in 0..MOST_POLLS {
            relay.state.swap(POLLING, SeqCst);
            let polled = future.as_mut().poll(&mut Context::from_waker(&waker));
            if polled.is_ready()
                || relay.state.compare_exchange(POLLING, WAITING, SeqCst, SeqCst).is_ok()
            {
                return polled;
            }
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    async fn wake_self(mut times: usize) {
        poll_fn(|context| {
            let Some(left) = times.checked_sub(1) else { return Poll::Ready(()) };
            times = left;
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
    }

    #[test]
    fn a_few_own_wakes_take_one_poll_and_more_give_way() {
        assert!(in_place(pin!(wake_self(MOST_POLLS - 1))).now_or_never().is_some());
        assert!(in_place(pin!(wake_self(MOST_POLLS))).now_or_never().is_none());
    }

    #[tokio::test]
    async fn no_wake_is_lost() {
        let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
        std::thread::spawn(move || (0..1000).try_for_each(|number| sender.blocking_send(number)));
        let counting = async {
            let mut count = 0;
            while let Some(number) = receiver.recv().await {
                wake_self(number % 10).await;
                count += 1;
            }
            count
        };
        assert_eq!(in_place(pin!(counting)).await, 1000);
    }
}
