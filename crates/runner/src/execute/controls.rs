//! Keeps a running script and the person's terminal in step.

use std::convert::Infallible;
use std::time::Duration;

use skillpen_sandbox::InputMode;
use tokio::time::{sleep, timeout};

use crate::launch::RunningSandbox;
use crate::{Caller, Control};

const FREEZE_TIMEOUT: Duration = Duration::from_secs(3);
/// Sooner than a person can answer a prompt for a password.
const INPUT_MODE_PACE: Duration = Duration::from_millis(20);

/// Gives the terminal its usual mode again, however the run ends.
struct Keyboard<'a>(&'a dyn Caller);

impl Drop for Keyboard<'_> {
    fn drop(&mut self) {
        self.0.set_input_mode(InputMode::default());
    }
}

pub(super) async fn follow(
    sandbox: &RunningSandbox,
    process: u64,
    has_keyboard: bool,
    caller: &dyn Caller,
) -> Infallible {
    loop {
        let control = tokio::select! {
            control = caller.control() => control,
            never = follow_input_mode(sandbox, process, caller), if has_keyboard => match never {},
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

async fn follow_input_mode(
    sandbox: &RunningSandbox,
    process: u64,
    caller: &dyn Caller,
) -> Infallible {
    let keyboard = Keyboard(caller);
    loop {
        keyboard.0.set_input_mode(sandbox.input_mode(process).await.unwrap_or_default());
        sleep(INPUT_MODE_PACE).await;
    }
}
