//! The steps from a shape to a pod that is confined, observed and given its environments.

use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use serde_json::Value;
use skillpen_guest::{Boundary, Peer};
use skillpen_sandbox::{
    Level, LevelSource, Limits, Mount, MountKind, STOCKED, SandboxError, SandboxSpec,
};
use tokio::sync::Mutex;

use super::api::Api;
use super::lease::Lease;
use super::manifest::{GUEST, KEEPER};
use super::pod::Pod;
use super::probe::Probe;
use super::{KubernetesSettings, exec, status};
use crate::kept::{Enclosure, Kept, Launched, Vessel, scratch_folders};
use crate::static_guest::IN_IMAGE;
use crate::{CgroupUse, Owner};

/// Each look passes through the API server.
const PACE: Duration = Duration::from_millis(100);

#[derive(Clone, PartialEq)]
pub(super) struct Shape {
    pub limits: Limits,
    /// A spare is sent these while it waits.
    environments: Vec<Mount>,
    pub writable: Vec<String>,
}

impl Shape {
    pub fn of(spec: &SandboxSpec) -> Result<Self, SandboxError> {
        let is_stocked = |path: &Path| STOCKED.iter().any(|folder| path.starts_with(folder));
        let is_impossible = |mount: &&Mount| {
            mount.kind == MountKind::Declared || mount.writable && !is_stocked(&mount.target)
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

pub(super) struct Cluster {
    api: Api,
    pub settings: KubernetesSettings,
    cgroups: CgroupUse,
    pub owner: Owner,
    pub probe: Probe,
    /// The pods hold it, so a process that has none leaves nothing in the cluster.
    lease: Mutex<Weak<Lease>>,
}

impl Cluster {
    pub async fn open(
        settings: KubernetesSettings,
        cgroups: CgroupUse,
        owner: Owner,
    ) -> Result<Self, SandboxError> {
        let api = Api::connect(&settings).await?;
        let probe = Probe::listen(settings.probe_address, &api).await?;
        Ok(Self { api, settings, cgroups, owner, probe, lease: Mutex::default() })
    }

    pub async fn launch(&self, shape: &Shape) -> Result<Kept, SandboxError> {
        let mut pod = self.create(self.sandbox_pod(shape)).await?;
        let (guest, keeper) = match self.enter(&pod).await {
            Ok(peers) => peers,
            Err(error) => {
                pod.end().await;
                return Err(error);
            }
        };
        pod.guest = Some(guest.clone());
        let level = self.settings.level;
        let kept = Kept::seal(Launched {
            driver: "kubernetes",
            level,
            // gVisor can be told from the inside, and a virtual machine of the pod's own cannot.
            level_source: if level == Level::Vm {
                LevelSource::Declared
            } else {
                LevelSource::Observed
            },
            enclosure: Enclosure::Pod,
            cgroups: self.cgroups,
            limits: shape.limits,
            program: IN_IMAGE.into(),
            scratch: scratch_folders().collect(),
            writable: shape.writable.clone(),
            pace: PACE,
            guest,
            keeper,
            vessel: Box::new(pod),
        })
        .await?;
        for Mount { source, target, .. } in &shape.environments {
            let target = target.to_string_lossy();
            if let Err(error) = kept.keeper().send_tree(IN_IMAGE, source, &target).await {
                Box::new(kept).stop().await;
                return Err(error);
            }
        }
        Ok(kept)
    }

    pub async fn create(&self, manifest: Value) -> Result<Pod, SandboxError> {
        Pod::create(&self.api, self.lease().await?, manifest).await
    }

    async fn lease(&self) -> Result<Arc<Lease>, SandboxError> {
        let mut last = self.lease.lock().await;
        if let Some(lease) = last.upgrade().filter(|lease| lease.takes_more_pods()) {
            return Ok(lease);
        }
        let term = Duration::from_secs(self.settings.lease_seconds.into());
        let lease = Arc::new(Lease::take(&self.api, &self.lease_job(), term).await?);
        *last = Arc::downgrade(&lease);
        Ok(lease)
    }

    /// Returns the guest and the keeper of a pod whose network is closed.
    async fn enter(&self, pod: &Pod) -> Result<(Peer, Peer), SandboxError> {
        let is_running = |pod: &_| status::is_running(pod).then_some(());
        let running = pod.await_start(self.settings.start_seconds, is_running);
        let (running, control) = tokio::join!(running, self.require_reachable_listener());
        running.and(control)?;
        let greet = |container| exec::greet(&self.api, &pod.name, container);
        let (guest, keeper) = tokio::try_join!(greet(GUEST), greet(KEEPER))?;
        self.require_closed_network(&keeper).await?;
        Ok((guest, keeper))
    }
}
