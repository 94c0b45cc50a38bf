//! The settings file. It is never looked for in the current folder, which may be a stranger's.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use skillpen_drivers::CgroupUse;
use skillpen_egress::Policy;
use skillpen_sandbox::Level;
use skillpen_service::{Approval, Error, Limits};

use crate::units;

pub struct Settings {
    pub home: PathBuf,
    pub file: PathBuf,
    pub driver: Option<String>,
    pub min_level: Level,
    pub cgroups: CgroupUse,
    pub limits: Limits,
    pub environments: skillpen_environments::Settings,
    pub approval: Approval,
}

/// A misspelt key is an error, since it would leave a limit at its default unnoticed.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    sandbox: SandboxTable,
    limits: toml::Table,
    environments: EnvironmentsTable,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SandboxTable {
    driver: Option<String>,
    min_level: Option<Level>,
    cgroups: CgroupUse,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct EnvironmentsTable {
    approve: Approval,
    download_hosts: Option<Policy>,
    conda_channel: Option<String>,
    timeout_seconds: Option<toml::Value>,
    memory: Option<toml::Value>,
    size: Option<toml::Value>,
}

impl EnvironmentsTable {
    fn settings(self) -> Result<skillpen_environments::Settings, String> {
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

impl Settings {
    pub fn load(chosen: Option<&Path>) -> Result<Self, Error> {
        let home =
            std::env::var_os("SKILLPEN_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
        let home = home
            .or_else(|| Some(dirs::data_dir()?.join("skillpen")))
            .and_then(|home| std::path::absolute(home).ok());
        let home = home.ok_or_else(|| {
            Error::invalid("there is no home folder for skillpen's data", "Set SKILLPEN_HOME.")
        })?;
        let file = chosen.map_or_else(|| home.join("config.toml"), Path::to_owned);
        let invalid = |problem: String| {
            Error::invalid(
                format!("{}: {problem}", file.display()),
                "Correct the settings file; docs/settings.md lists every key.",
            )
        };

        let written = match std::fs::read(&file) {
            Ok(bytes) => parse(&encoding_rs::UTF_8.decode(&bytes).0).map_err(invalid)?,
            Err(error) if chosen.is_none() && error.kind() == std::io::ErrorKind::NotFound => {
                Written::default()
            }
            Err(error) => return Err(invalid(error.to_string())),
        };
        let mut limits = Limits::default();
        for (key, value) in &written.limits {
            set_limit(&mut limits, key, value)
                .map_err(|problem| invalid(format!("limits.{key}: {problem}")))?;
        }
        let approval = written.environments.approve;
        let environments = written.environments.settings().map_err(invalid)?;
        let SandboxTable { driver, min_level, cgroups } = written.sandbox;
        Ok(Self {
            home,
            file,
            driver,
            min_level: min_level.unwrap_or(Level::SharedKernel),
            cgroups,
            limits,
            approval,
            environments,
        })
    }
}

fn parse(text: &str) -> Result<Written, String> {
    toml::from_str(text).map_err(|error| {
        let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
        format!("line {line}: {}", error.message())
    })
}

fn amount<T>(
    key: &str,
    value: Option<toml::Value>,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    value
        .map(|value| parse(&text_of(&value)?))
        .transpose()
        .map_err(|problem| format!("{key}: {problem}"))
}

fn text_of(value: &toml::Value) -> Result<String, String> {
    match value {
        toml::Value::String(text) => Ok(text.trim().to_owned()),
        toml::Value::Integer(number) => Ok(number.to_string()),
        toml::Value::Float(number) => Ok(number.to_string()),
        _ => Err("write a number, or a size in quotes".to_owned()),
    }
}

fn set_limit(limits: &mut Limits, key: &str, value: &toml::Value) -> Result<(), String> {
    let text = text_of(value)?;
    let count = || {
        text.parse::<u32>()
            .ok()
            .filter(|count| (1..=4_000_000).contains(count))
            .ok_or("write a whole number from 1 to 4000000")
    };
    let size = || units::size(&text);
    match key {
        "timeout_seconds" => limits.timeout = units::seconds(&text)?,
        "memory" => limits.sandbox.memory_bytes = units::memory(&text)?,
        "processes" => limits.sandbox.processes = count()?,
        "cpus" => {
            limits.sandbox.cpus = text
                .parse()
                .ok()
                .filter(|cpus| (0.01..=4096.0).contains(cpus))
                .ok_or("write a number of cores, such as 2 or 0.5")?
        }
        "scratch" => limits.sandbox.scratch_bytes = size()?,
        "output" => limits.output_bytes = size()? as usize,
        "arguments" => limits.arguments = count()? as usize,
        "argument_size" => limits.argument_bytes = size()? as usize,
        "input_size" => limits.input_bytes = size()?,
        "files" => limits.files = count()? as usize,
        "skill_files" => limits.package.files = count()? as usize,
        "skill_file_size" => limits.package.file_bytes = size()?,
        "skill_size" => limits.package.total_bytes = size()?,
        "skill_depth" => limits.package.depth = count()? as usize,
        _ => return Err("there is no such limit".to_owned()),
    }
    Ok(())
}
