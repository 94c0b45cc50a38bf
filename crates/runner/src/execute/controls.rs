//! Keeps a running script and the person's terminal in step.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use skillpen_sandbox::InputMode;
use tokio::io::AsyncWrite;
use tokio::time::{sleep, timeout};

use crate::launch::RunningSandbox;
use crate::{Caller, Control};

const FREEZE_TIMEOUT: Duration = Duration::from_secs(3);
/// For a script that changes the mode without a prompt, or after it.
const INPUT_MODE_PACE: Duration = Duration::from_millis(20);
const INPUT_MODE_TIMEOUT: Duration = Duration::from_secs(1);
/// More than this at once is taken for plain output, which need not wait.
const LONGEST_PROMPT: usize = 2048;

/// The person's terminal, and the process that reads it.
#[derive(Clone, Copy)]
pub(super) struct Controls<'a> {
    pub sandbox: &'a RunningSandbox,
    pub process: u64,
    pub has_keyboard: bool,
    pub caller: &'a dyn Caller,
}

/// Gives the terminal its usual mode again, however the run ends.
struct Keyboard<'a>(&'a dyn Caller);

impl Drop for Keyboard<'_> {
    fn drop(&mut self) {
        self.0.set_input_mode(InputMode::default());
    }
}

impl<'a> Controls<'a> {
    pub async fn follow(self) -> Infallible {
        let Self { sandbox, process, caller, .. } = self;
        loop {
            let control = tokio::select! {
                control = caller.control() => control,
                never = self.follow_input_mode(), if self.has_keyboard => match never {},
            };
            // A sandbox that does not answer is noticed by its supervisor.
            match control {
                Control::Resize(window) => drop(sandbox.resize(process, window).await),
                Control::Suspend => {
                    let _ = timeout(FREEZE_TIMEOUT, sandbox.freeze(true)).await;
                    caller.suspend();
                    let _ = sandbox.freeze(false).await;
                }
            }
        }
    }

    pub fn before_prompts<W>(self, onward: W) -> PromptWriter<'a, W> {
        PromptWriter { controls: self, onward, waiting: None }
    }

    async fn follow_input_mode(self) -> Infallible {
        let _keyboard = Keyboard(self.caller);
        loop {
            self.copy_input_mode().await;
            sleep(INPUT_MODE_PACE).await;
        }
    }

    async fn copy_input_mode(self) {
        if let Ok(mode) = timeout(INPUT_MODE_TIMEOUT, self.sandbox.input_mode(self.process)).await {
            self.caller.set_input_mode(mode.unwrap_or_default());
        }
    }
}

/// Shows a prompt only once the terminal has the script's mode, so that an instant answer is hidden too.
pub(super) struct PromptWriter<'a, W> {
    controls: Controls<'a>,
    onward: W,
    waiting: Option<Fuse<BoxFuture<'a, ()>>>,
}

impl<W: AsyncWrite + Unpin> AsyncWrite for PromptWriter<'_, W> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let controls = self.controls;
        if controls.has_keyboard && bytes.len() <= LONGEST_PROMPT {
            let waiting =
                self.waiting.get_or_insert_with(|| controls.copy_input_mode().boxed().fuse());
            if !waiting.is_terminated() {
                ready!(waiting.poll_unpin(context));
            }
        }
        let written = ready!(Pin::new(&mut self.onward).poll_write(context, bytes));
        self.waiting = None;
        Poll::Ready(written)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.onward).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.onward).poll_shutdown(context)
    }
}
