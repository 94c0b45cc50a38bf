//! The boundaries that a sandbox can have. Each sets one up and hands the guest's stream over.

#[cfg(target_os = "linux")]
pub mod native;

use serde::Deserialize;

/// Whether limits are enforced by cgroups.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CgroupUse {
    /// Where they can be had; otherwise a watchdog and rlimits.
    #[default]
    Auto,
    /// Refuse to run without them.
    Required,
    Off,
}
