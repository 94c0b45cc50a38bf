//! Where a stored skill came from, so that it can be read again.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use skillpen_egress::NetworkPolicy;
use skillpen_policy::{Error, OPERATOR, Principal, owner_for};
use skillpen_store::Role;

use crate::RemoteSource;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Provenance {
    #[serde(flatten)]
    pub source: NamedSource,
    /// Set if that source is a list. An update reads the list again, so it follows a new digest or
    /// commit, and the entry's address never counts as one that the caller named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entry: Option<ListedAs>,
}

/// What the caller named. `named_by` is the user who did, or else the operator.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum NamedSource {
    Git {
        git: RemoteSource,
        commit: String,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        named_by: String,
    },
    Download {
        download: RemoteSource,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        named_by: String,
    },
    Host {
        path: PathBuf,
        folder: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        network: Option<NetworkPolicy>,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ListedAs {
    pub name: String,
    /// The skill's, in what the entry leads to.
    pub folder: String,
}

impl Provenance {
    /// Narrowed to one skill's folder.
    pub fn of(&self, folder: &str) -> Self {
        let mut narrowed = self.clone();
        match (&mut narrowed.entry, &mut narrowed.source) {
            (Some(ListedAs { folder: own, .. }), _)
            | (_, NamedSource::Host { folder: own, .. }) => {
                folder.clone_into(own);
            }
            (
                _,
                NamedSource::Git { git: remote, .. }
                | NamedSource::Download { download: remote, .. },
            ) => {
                remote.path = (!folder.is_empty()).then(|| folder.to_owned());
            }
        }
        narrowed
    }
}

impl NamedSource {
    /// A URL that someone else chose gets neither the caller's secrets, nor an admin's reach or trust.
    pub fn updater_for(&self, who: &Principal) -> Result<Principal, Error> {
        let (Self::Git { git: remote, named_by, .. }
        | Self::Download { download: remote, named_by }) = self
        else {
            return Ok(who.clone());
        };
        if remote.secret.is_some() && named_by != owner_for(who) {
            return Err(Error::denied(
                "this skill's source is read with someone else's secret",
                "Have whoever added the skill update it, or add it again with a secret of yours.",
            ));
        }
        let role = if named_by == OPERATOR { who.role } else { who.role.min(Role::User) };
        Ok(Principal { role, ..who.clone() })
    }
}

impl fmt::Display for NamedSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Git { git: remote, .. } | Self::Download { download: remote, .. } => {
                let folder = remote.path.as_ref().map(|path| format!("{path} in "));
                write!(formatter, "{}{}", folder.unwrap_or_default(), remote.url)
            }
            Self::Host { path, folder, .. } => {
                write!(formatter, "{}", path.display())?;
                if let Ok(target) = path.read_link() {
                    write!(formatter, " (a link to {})", target.display())?;
                }
                if folder.is_empty() { Ok(()) } else { write!(formatter, "/{folder}") }
            }
        }
    }
}
