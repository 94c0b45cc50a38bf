//! Marks what skillpen makes in an engine or at a provider, so that only its own is ever swept.

use std::path::Path;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use xxhash_rust::xxh3::xxh3_64;

/// One data folder on one machine.
#[derive(Debug, Clone)]
pub struct Owner(pub(crate) String);

impl Owner {
    pub(crate) const LABEL: &str = "skillpen-owner";
    pub(crate) const PROCESS: &str = "skillpen-process";

    pub fn of(home: &Path) -> Self {
        let place =
            [rustix::system::uname().nodename().to_bytes(), home.as_os_str().as_encoded_bytes()]
                .concat();
        Self(format!("{:016x}", xxh3_64(&place)))
    }

    pub(crate) fn labels(&self) -> std::collections::HashMap<String, String> {
        [
            (Self::LABEL.into(), self.0.clone()),
            (Self::PROCESS.into(), std::process::id().to_string()),
        ]
        .into()
    }

    /// Whether these labels are ours, and those of a process that has ended.
    pub(crate) fn has_left(&self, labels: &std::collections::HashMap<String, String>) -> bool {
        let process = labels
            .get(Self::PROCESS)
            .and_then(|pid| Pid::from_raw(pid.parse::<u32>().ok()?.try_into().ok()?));
        labels.get(Self::LABEL) == Some(&self.0)
            && process.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
    }
}
