//! The terms of a rewritten command. The hook writes them to skillpen's data folder, and the command
//! has only their name. An agent's sandbox cannot write there, so a model cannot choose its terms.

mod request;

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use skillpen_policy::{Error, replace_file};
use skillpen_project::AgentLimits;

use crate::skills::{Skill, children};

/// Stands in front of the part of a line that runs a skill's code.
pub const HOOKED_EXEC: &str = "hooked-exec";
/// The one subcommand that is exempt from the agents' own sandboxes. Its ticket has the whole line.
pub const EXEMPT_EXEC: &str = "exempt-exec";

/// A command can wait long for its approval.
const VALID_FOR: Duration = Duration::from_hours(24);

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Ticket {
    /// The agent's own folder.
    pub(crate) project: PathBuf,
    pub(crate) limits: AgentLimits,
    /// For a command whose own words do not show it.
    pub(crate) skill: Option<Skill>,
    /// The names of those that the line sets for the command.
    pub(crate) variables: Vec<String>,
    /// The fingerprint of the install plan that the agent's prompt showed.
    pub(crate) approved: Option<String>,
    /// In place of the command's own words.
    pub(crate) line: Option<String>,
    /// The folder and the words of a command that was refused for want of an install.
    pub(crate) refused: Option<(PathBuf, Vec<String>)>,
}

impl Ticket {
    /// Returns its name, which is the same for the same terms. An agent can so remember an approval.
    pub(crate) fn issue(&self, data: &Path) -> Result<String, Error> {
        let (text, folder) = (serde_json::to_vec(self).map_err(Error::internal)?, folder_in(data));
        let name = hex::encode(&Sha256::digest(&text)[..8]);
        let file = folder.join(&name);
        // Most commands have the terms of an earlier one, and need not wait for the disk.
        if std::fs::File::open(&file).and_then(|it| it.set_modified(SystemTime::now())).is_ok() {
            return Ok(name);
        }
        children(&folder)
            .filter(|file| has_expired(file))
            .for_each(|file| drop(std::fs::remove_file(file)));
        replace_file(&file, &text, 0o600)?;
        Ok(name)
    }

    pub fn open(data: &Path, name: &str) -> Result<Self, Error> {
        let file = folder_in(data).join(name);
        let is_valid = name.bytes().all(|byte| byte.is_ascii_hexdigit()) && !has_expired(&file);
        let text = is_valid.then(|| std::fs::read(file).ok()).flatten();
        text.and_then(|text| serde_json::from_slice(&text).ok()).ok_or_else(|| {
            Error::denied(
                "this command was not written by skillpen's hook, or was written over a day ago",
                "Have the agent run the skill's own command again.",
            )
        })
    }

    pub fn has_line(&self) -> bool {
        self.line.is_some()
    }
}

fn folder_in(data: &Path) -> PathBuf {
    data.join("protect/tickets")
}

fn has_expired(file: &Path) -> bool {
    let age = file.metadata().and_then(|found| found.modified()).map(|time| time.elapsed());
    age.is_ok_and(|age| age.is_ok_and(|age| age > VALID_FOR))
}
