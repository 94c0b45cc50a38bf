//! The tables of the settings file, as they are written.

use std::collections::BTreeMap;

use serde::Deserialize;
use skillpen_drivers::CgroupUse;
use skillpen_drivers::docker::DockerSettings;
use skillpen_drivers::e2b::E2bSettings;
use skillpen_drivers::kubernetes::KubernetesSettings;
use skillpen_egress::NetworkPolicy;
use skillpen_policy::{Ceiling, Grant, Variable};
use skillpen_runner::Approval;
use skillpen_sandbox::Level;

use crate::units;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SandboxTable {
    pub driver: Option<String>,
    pub min_level: Option<Level>,
    pub cgroups: CgroupUse,
    pub docker: DockerSettings,
    pub kubernetes: Option<KubernetesSettings>,
    pub e2b: Option<E2bSettings>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct EnvironmentsTable {
    pub approve: Approval,
    download_hosts: Option<NetworkPolicy>,
    conda_channel: Option<String>,
    timeout_seconds: Option<toml::Value>,
    memory: Option<toml::Value>,
    size: Option<toml::Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ProjectTable {
    pub withhold: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct CeilingTable {
    network: NetworkPolicy,
    timeout_seconds: Option<toml::Value>,
    memory: Option<toml::Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct GrantTable {
    network: Option<NetworkPolicy>,
    env: BTreeMap<String, Variable>,
    packages: Vec<String>,
    programs: Vec<String>,
    min_level: Option<Level>,
    workspace: bool,
    timeout_seconds: Option<toml::Value>,
    memory: Option<toml::Value>,
}

impl CeilingTable {
    pub fn ceiling(self) -> Result<Ceiling, String> {
        Ok(Ceiling {
            network: self.network,
            timeout: amount("ceiling.timeout_seconds", self.timeout_seconds, units::seconds)?,
            memory_bytes: amount("ceiling.memory", self.memory, units::memory)?,
        })
    }
}

impl GrantTable {
    pub fn grant(self) -> Result<Grant, String> {
        let timeout = amount("timeout_seconds", self.timeout_seconds, units::seconds)?;
        let grant = Grant {
            network: self.network,
            env: self.env,
            packages: self.packages,
            programs: self.programs,
            min_level: self.min_level,
            workspace: self.workspace,
            timeout_seconds: timeout.map(|timeout| timeout.as_secs_f64()),
            memory_bytes: amount("memory", self.memory, units::memory)?,
        };
        grant.check().map(|()| grant).map_err(|error| error.message)
    }
}

impl EnvironmentsTable {
    pub fn settings(self) -> Result<skillpen_environments::Settings, String> {
        let usual = skillpen_environments::Settings::default();
        Ok(skillpen_environments::Settings {
            download_hosts: self.download_hosts,
            conda_channel: self.conda_channel,
            timeout: amount("environments.timeout_seconds", self.timeout_seconds, units::seconds)?
                .unwrap_or(usual.timeout),
            memory_bytes: amount("environments.memory", self.memory, units::memory)?
                .unwrap_or(usual.memory_bytes),
            size_bytes: amount("environments.size", self.size, units::size)?
                .unwrap_or(usual.size_bytes),
        })
    }
}

fn amount<T>(
    key: &str,
    value: Option<toml::Value>,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    let parsed = value.map(|value| parse(&text_of(&value)?));
    parsed.transpose().map_err(|problem| format!("{key}: {problem}"))
}

pub(super) fn text_of(value: &toml::Value) -> Result<String, String> {
    match value {
        toml::Value::String(text) => Ok(text.trim().to_owned()),
        toml::Value::Integer(number) => Ok(number.to_string()),
        toml::Value::Float(number) => Ok(number.to_string()),
        _ => Err("write a number, or a size in quotes".to_owned()),
    }
}
