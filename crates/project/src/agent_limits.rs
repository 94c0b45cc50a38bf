//! What a coding agent's own sandbox keeps from a command. A run in that command's place keeps to it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::pattern::{Pattern, any_matches};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AgentLimits {
    /// Changes outside these folders are held. `None` is no limit.
    pub writable: Option<Vec<PathBuf>>,
    /// Patterns of the paths in them whose changes are held too.
    pub unwritable: Vec<String>,
    /// Patterns of the paths that are withheld.
    pub unreadable: Vec<String>,
}

impl AgentLimits {
    /// A function that tells why a change to a path is held, if it is.
    pub(crate) fn judge(&self) -> impl Fn(&Path) -> Option<&'static str> {
        let patterns: Vec<_> = self.unwritable.iter().map(|text| Pattern::new(text)).collect();
        move |path| {
            let folders = self.writable.as_ref()?;
            let is_open = folders.iter().any(|folder| {
                let mut below = path.ancestors().take_while(|above| above != folder);
                path.starts_with(folder) && !below.any(|it| any_matches(&patterns, it))
            });
            match folders.is_empty() {
                true => Some("the agent is not known to be allowed to write"),
                false => (!is_open).then_some("the agent's own sandbox may not write there"),
            }
        }
    }
}
