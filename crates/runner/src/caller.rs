use async_trait::async_trait;
use skillpen_environments::Planned;
use skillpen_sandbox::{InputMode, Window};

/// Whoever is waiting for a run or an install.
#[async_trait]
pub trait Caller: Sync {
    /// Something to know before the script starts. The result repeats it.
    fn notice(&self, _text: &str) {}

    /// How an install is going.
    fn progress(&self, _line: &str) {}

    /// Whether progress bars may be drawn on stderr.
    fn has_terminal(&self) -> bool {
        false
    }

    /// Asks a person, if there is one, about the plan for `what`.
    async fn approve(&self, _what: &str, _plan: &[Planned]) -> bool {
        false
    }

    /// The next thing that the person does to a running script.
    async fn control(&self) -> Control {
        std::future::pending().await
    }

    /// Comes once the sandbox is frozen, and returns when the person goes on.
    fn suspend(&self) {}

    /// Has the person's terminal do as the script asks. The last call gives the default again.
    fn set_input_mode(&self, _mode: InputMode) {}
}

pub enum Control {
    Suspend,
    Resize(Window),
}

/// A caller with nobody to tell or ask.
pub struct Unattended;

impl Caller for Unattended {}
