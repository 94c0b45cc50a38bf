//! The boundaries that a sandbox can have. Each sets one up and hands the guest's stream over.

pub mod docker;
pub mod e2b;
pub mod emulated;
pub mod kubernetes;
#[cfg(target_os = "linux")]
pub mod native;
mod owner;
mod remote;
pub mod static_guest;
mod watchdog;
mod without_cgroups;

use serde::Deserialize;

pub use self::owner::Owner;

pub use without_cgroups::without_cgroups;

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

/// The rest of the first line of a table that starts with `key`.
fn value<'a>(table: &'a str, key: &str) -> Option<&'a str> {
    table.lines().find_map(|line| line.strip_prefix(key)).map(str::trim)
}

fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    let mut causes: Vec<_> = chain.map(ToString::to_string).collect();
    causes.dedup_by(|cause, above| above.contains(&*cause));
    causes.join(": ")
}

/// MCP clients start a server with few variables, so its usual place counts too.
fn runtime_folder() -> std::path::PathBuf {
    let usual = || format!("/run/user/{}", rustix::process::geteuid().as_raw()).into();
    std::env::var_os("XDG_RUNTIME_DIR").filter(|it| !it.is_empty()).map_or_else(usual, Into::into)
}
