//! What a skill is given beyond its own files.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skillpen_egress::NetworkPolicy;
use skillpen_sandbox::Level;
use utoipa::ToSchema;

use crate::Error;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Grant {
    /// `None` leaves it to a lower grant, and in the end means `none`.
    #[schema(value_type = Option<String>)]
    pub network: Option<NetworkPolicy>,
    pub env: BTreeMap<String, Variable>,
    /// Python or npm packages that the script was not seen to need.
    pub packages: Vec<String>,
    /// Programs likewise, each as `NAME` or `NAME=CONDA_PACKAGE`.
    pub programs: Vec<String>,
    pub timeout_seconds: Option<f64>,
    pub memory_bytes: Option<u64>,
    /// The weakest boundary that will do, if that is above the operator's.
    pub min_level: Option<Level>,
    /// Whether it sees the user's project even though it has a network.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub workspace: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "write a text in quotes, or { secret = \"NAME\" }"
)]
pub enum Variable {
    Plain(String),
    Secret { secret: String },
}

impl Grant {
    /// What `above` sets replaces what this sets.
    pub fn with(mut self, above: Self) -> Self {
        self.env.extend(above.env);
        for (own, more) in
            [(&mut self.packages, above.packages), (&mut self.programs, above.programs)]
        {
            own.retain(|item| !more.contains(item));
            own.extend(more);
        }
        Self {
            network: above.network.or(self.network),
            timeout_seconds: above.timeout_seconds.or(self.timeout_seconds),
            memory_bytes: above.memory_bytes.or(self.memory_bytes),
            min_level: above.min_level.or(self.min_level),
            workspace: above.workspace || self.workspace,
            ..self
        }
    }

    pub fn has_network(&self) -> bool {
        self.network.as_ref().is_some_and(|network| !network.is_none())
    }

    /// Without those that are secrets.
    pub fn plain_variables(&self) -> BTreeMap<String, String> {
        let plain = self.env.iter().filter_map(|(name, value)| match value {
            Variable::Plain(text) => Some((name.clone(), text.clone())),
            Variable::Secret { .. } => None,
        });
        plain.collect()
    }

    /// For the audit log, which is no place for the values of variables.
    pub fn outline(&self) -> Value {
        let env = self.env.iter().map(|(name, value)| match value {
            Variable::Plain(_) => name.clone(),
            Variable::Secret { secret } => format!("{name} (the secret {secret})"),
        });
        let mut outline = json!(self);
        outline["env"] = env.collect();
        outline
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.timeout_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
    }

    pub fn check(&self) -> Result<(), Error> {
        if let Some(name) =
            self.env.keys().find(|name| name.is_empty() || name.contains(['=', '\0']))
        {
            return Err(Error::invalid(
                format!("`{name}` cannot be a variable's name"),
                "Write a name without `=`, such as API_KEY.",
            ));
        }
        let is_cut =
            |value: &Variable| matches!(value, Variable::Plain(text) if text.contains('\0'));
        if let Some((name, _)) = self.env.iter().find(|(_, value)| is_cut(value)) {
            return Err(Error::invalid(
                format!("the value of {name} has a NUL character"),
                "Remove it.",
            ));
        }
        let is_name = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric())
                && part.chars().all(|character| {
                    character.is_ascii_alphanumeric() || "+-._".contains(character)
                })
        };
        if let Some(program) =
            self.programs.iter().find(|program| !program.splitn(2, '=').all(is_name))
        {
            return Err(Error::invalid(
                format!("`{program}` is not a program's name"),
                "Write NAME, or NAME=PACKAGE where conda-forge calls it otherwise.",
            ));
        }
        if self.timeout_seconds.is_some_and(|seconds| !(seconds > 0.0 && seconds <= 1e8)) {
            return Err(Error::invalid(
                "timeout_seconds is out of range",
                "Give a positive number of seconds.",
            ));
        }
        if self.memory_bytes.is_some_and(|bytes| !(4 << 20..=1 << 50).contains(&bytes)) {
            return Err(Error::invalid(
                "memory_bytes is out of range",
                "No script can start in less than 4 MiB.",
            ));
        }
        Ok(())
    }
}
