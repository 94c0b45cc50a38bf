use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// How strong a boundary is, weakest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    None,
    Emulated,
    SharedKernel,
    UserKernel,
    Vm,
}

/// What holds a sandbox to one of its limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Enforcement {
    Cgroup,
    Rlimit,
    /// The host measures often and kills, so a limit can be passed for a moment.
    Watchdog,
    /// The emulated shell counts its own steps and bytes.
    Interpreter,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum LevelSource {
    Observed,
    /// By the operator, for a boundary that lies beyond skillpen's sight.
    Declared,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SyscallFilter {
    Seccomp,
    None,
}

/// What keeps files read-only.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WriteProtection {
    Landlock,
    Mounts,
    Permissions,
    Interpreter,
}

/// What was seen to be enforced for one sandbox.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Receipt {
    pub driver: String,
    pub level: Level,
    pub level_source: LevelSource,
    pub network: String,
    pub syscalls: SyscallFilter,
    pub filesystem: WriteProtection,
    pub memory: Enforcement,
    pub processes: Enforcement,
    pub cpu: Enforcement,
    pub refused_hosts: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resource {
    Memory,
    Processes,
    Cpu,
    Scratch,
}

/// What the host measured. A figure that the driver cannot measure is `None`.
#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    pub cpu_time: Option<Duration>,
    pub memory_peak_bytes: Option<u64>,
    /// A limit that the sandbox ran into.
    pub reached: Option<Resource>,
}

impl std::str::FromStr for Level {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(name))
    }
}

/// Each shows as it does in JSON.
macro_rules! display_by_name {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(formatter)
            }
        }
    )*};
}

display_by_name!(Level, Enforcement, SyscallFilter, WriteProtection);
