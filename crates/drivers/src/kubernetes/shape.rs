//! The part of a spec that has to be known when a pod is created.

use std::path::Path;

use skillpen_sandbox::{Limits, Mount, MountKind, PROVISIONED, SandboxError, SandboxSpec};

#[derive(Clone, PartialEq)]
pub(super) struct Shape {
    pub limits: Limits,
    /// A spare is sent these while it waits.
    pub environments: Vec<Mount>,
    pub writable: Vec<String>,
}

impl Shape {
    pub fn of(spec: &SandboxSpec) -> Result<Self, SandboxError> {
        let is_provisioned =
            |path: &Path| PROVISIONED.iter().any(|folder| path.starts_with(folder));
        let is_impossible = |mount: &&Mount| {
            mount.kind == MountKind::Declared || mount.writable && !is_provisioned(&mount.target)
        };
        if let Some(mount) = spec.mounts.iter().find(is_impossible) {
            return Err(SandboxError::unavailable(
                format!("a pod cannot mount {}", mount.source.display()),
                "Use a driver on this machine for a server with mounts.",
            ));
        }
        let fixed = spec.mounts.iter().filter(|mount| mount.kind == MountKind::Fixed);
        let writable = spec.mounts.iter().filter(|mount| mount.writable);
        Ok(Self {
            limits: spec.limits,
            environments: fixed.cloned().collect(),
            writable: writable.map(|mount| mount.target.to_string_lossy().into_owned()).collect(),
        })
    }
}
