//! What was asked for. A recipe leads to a lock, and the lock names the environment.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Ecosystem {
    Conda,
    Python,
    Npm,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub ecosystem: Ecosystem,
    /// Whatever else decides the outcome, such as the interpreter.
    pub setting: String,
    pub specs: BTreeSet<String>,
}

impl Recipe {
    pub fn id(&self) -> String {
        let ecosystem = match self.ecosystem {
            Ecosystem::Conda => "conda",
            Ecosystem::Python => "python",
            Ecosystem::Npm => "npm",
        };
        digest([ecosystem, &self.setting].into_iter().chain(self.specs.iter().map(String::as_str)))
    }

    pub fn covers(&self, other: &Self) -> bool {
        (self.ecosystem, &self.setting) == (other.ecosystem, &other.setting)
            && self.specs.is_superset(&other.specs)
    }
}

/// 128 bits: too many for a stranger to hit another skill's key, and short enough for a shebang.
pub(crate) fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hex::encode(&hasher.finalize()[..16])
}
