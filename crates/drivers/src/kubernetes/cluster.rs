//! The steps from a shape to a pod that is confined, observed and given its environments.

use std::sync::{Arc, Weak};
use std::time::Duration;

use serde_json::Value;
use skillpen_guest::{Boundary, NOT_REACHED, Peer};
use skillpen_sandbox::{Level, LevelSource, Mount, SandboxError};
use tokio::sync::{Mutex, OnceCell};

use super::api::Api;
use super::lease::Lease;
use super::manifest::{GUEST, Manifests, SIDECAR};
use super::pod::Pod;
use super::probe::Probe;
use super::shape::Shape;
use super::{KubernetesSettings, exec, status};
use crate::remote::{Instance, InstanceKind, Launched, RemoteSandbox, scratch_folders};
use crate::static_guest::IN_IMAGE;
use crate::{CgroupUse, Owner};

/// Each look passes through the API server.
const PACE: Duration = Duration::from_millis(100);

pub(super) struct Cluster {
    api: Api,
    settings: KubernetesSettings,
    cgroups: CgroupUse,
    owner: Owner,
    probe: Probe,
    /// Set once a pod outside the policy has reached the probe.
    probe_is_reachable: OnceCell<()>,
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
        let (probe_is_reachable, lease) = Default::default();
        Ok(Self { api, settings, cgroups, owner, probe, probe_is_reachable, lease })
    }

    pub async fn launch(&self, shape: &Shape) -> Result<RemoteSandbox, SandboxError> {
        let mut pod = self.create(self.manifests().sandbox_pod(shape)).await?;
        let (guest, sidecar) = match self.enter(&pod).await {
            Ok(peers) => peers,
            Err(error) => {
                pod.end().await;
                return Err(error);
            }
        };
        pod.guest = Some(guest.clone());
        let level = self.settings.level;
        let remote = RemoteSandbox::seal(Launched {
            driver: "kubernetes",
            level,
            // gVisor can be told from the inside, and a virtual machine of the pod's own cannot.
            level_source: if level == Level::Vm {
                LevelSource::Declared
            } else {
                LevelSource::Observed
            },
            kind: InstanceKind::Pod,
            cgroups: self.cgroups,
            limits: shape.limits,
            program: IN_IMAGE.into(),
            scratch: scratch_folders().collect(),
            writable: shape.writable.clone(),
            pace: PACE,
            guest,
            sidecar,
            instance: Box::new(pod),
        })
        .await?;
        for Mount { source, target, .. } in &shape.environments {
            let target = target.to_string_lossy();
            if let Err(error) = remote.sidecar().send_tree(IN_IMAGE, source, &target).await {
                Box::new(remote).stop().await;
                return Err(error);
            }
        }
        Ok(remote)
    }

    fn manifests(&self) -> Manifests<'_> {
        Manifests { settings: &self.settings, owner: &self.owner }
    }

    async fn create(&self, manifest: Value) -> Result<Pod, SandboxError> {
        Pod::create(&self.api, self.lease().await?, manifest).await
    }

    async fn lease(&self) -> Result<Arc<Lease>, SandboxError> {
        let mut last = self.lease.lock().await;
        if let Some(lease) = last.upgrade().filter(|lease| lease.takes_more_pods()) {
            return Ok(lease);
        }
        let term = Duration::from_secs(self.settings.lease_seconds.into());
        let lease = Arc::new(Lease::take(&self.api, &self.manifests().lease_job(), term).await?);
        *last = Arc::downgrade(&lease);
        Ok(lease)
    }

    /// Returns the guest and the sidecar of a pod whose network is closed.
    async fn enter(&self, pod: &Pod) -> Result<(Peer, Peer), SandboxError> {
        let is_running = |pod: &_| status::is_running(pod).then_some(());
        let running = pod.await_start(self.settings.start_seconds, is_running);
        let (running, control) = tokio::join!(running, self.require_reachable_listener());
        running.and(control)?;
        let greet = |container| exec::greet(&self.api, &pod.name, container);
        let (guest, sidecar) = tokio::try_join!(greet(GUEST), greet(SIDECAR))?;
        self.probe.require_closed_network(&sidecar, self.settings.close_network).await?;
        Ok((guest, sidecar))
    }

    /// A sandbox's failure to connect proves a policy only if a pod without one gets through.
    async fn require_reachable_listener(&self) -> Result<(), SandboxError> {
        if self.settings.close_network {
            return Ok(());
        }
        let address = self.probe.address;
        let control = async || {
            let pod = self.create(self.manifests().control_pod(address)).await?;
            let has_dialled = |pod: &_| {
                status::exit_status(pod).filter(|status| [0, NOT_REACHED.into()].contains(status))
            };
            let status = pod.await_start(self.settings.start_seconds, has_dialled).await;
            pod.end().await;
            match status? {
                0 => Ok(()),
                _ => Err(SandboxError::unavailable(
                    format!(
                        "no pod reaches skillpen at {address}, so no NetworkPolicy can be tested"
                    ),
                    "Set sandbox.kubernetes.probe_address to an address that pods without a policy reach, or set close_network = true.",
                )),
            }
        };
        self.probe_is_reachable.get_or_try_init(control).await.copied()
    }
}
