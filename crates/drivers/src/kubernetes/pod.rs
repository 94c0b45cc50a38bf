//! One pod, from the request for it until it is deleted.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Value, json};
use skillpen_guest::Peer;
use skillpen_sandbox::SandboxError;
use tokio::time::timeout;

use super::api::{Api, Kind};
use super::lease::Lease;
use super::status;
use crate::remote::Instance;

/// For a guest to kill its processes, and for a kubelet to tell how a container ended.
const EXIT_WAIT: Duration = Duration::from_secs(5);

pub(super) struct Pod {
    api: Api,
    pub name: String,
    /// Held until it is deleted.
    lease: Mutex<Option<Arc<Lease>>>,
    pub guest: Option<Peer>,
}

impl Pod {
    pub async fn create(
        api: &Api,
        lease: Arc<Lease>,
        mut manifest: Value,
    ) -> Result<Self, SandboxError> {
        manifest["metadata"]["ownerReferences"] = json!([lease.reference]);
        let name = manifest["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        // Before the request, which may take effect though it fails or is given up.
        let pod = Self { api: api.clone(), name, lease: Some(lease).into(), guest: None };
        match api.create(Kind::Pod, &manifest).await {
            Ok(_) => Ok(pod),
            Err(error) => {
                pod.end().await;
                Err(error)
            }
        }
    }

    /// Waits until `judge` has a verdict on its status, unless it fails first.
    pub async fn await_start<T>(
        &self,
        seconds: u32,
        judge: impl Fn(&Value) -> Option<T>,
    ) -> Result<T, SandboxError> {
        let mut waiting_reason = None;
        let watching = self.api.watch(&self.name, |pod| {
            waiting_reason = status::waiting_reason(pod);
            judge(pod).map(Ok).or_else(|| status::failure(pod).map(Err))
        });
        match timeout(Duration::from_secs(seconds.into()), watching).await {
            Ok(verdict) => verdict?.map_err(|failure| {
                SandboxError::unavailable(
                    format!("the pod did not start: {failure}"),
                    "The nodes must be able to pull sandbox.kubernetes.image, made by this version's `skillpen image build`.",
                )
            }),
            Err(_) => Err(SandboxError::unavailable(
                format!(
                    "the pod did not start within {seconds} s: {}",
                    waiting_reason.as_deref().unwrap_or("it has no status")
                ),
                "The namespace's events say more. A first pull may need more sandbox.kubernetes.start_seconds.",
            )),
        }
    }

    fn deletion(&self) -> Option<impl Future<Output = ()> + use<>> {
        let (lease, api, name) = (self.lease.lock().take()?, self.api.clone(), self.name.clone());
        Some(async move {
            api.delete(Kind::Pod, &name).await;
            lease.release().await;
        })
    }
}

#[async_trait]
impl Instance for Pod {
    /// With cgroup v2, a kubelet has the kernel kill the whole container, the guest too.
    async fn ran_out_of_memory(&self) -> bool {
        let watching = self.api.watch(&self.name, status::ran_out_of_memory);
        matches!(timeout(EXIT_WAIT, watching).await, Ok(Ok(true)))
    }

    async fn end(&self) {
        // A deletion is answered before the kubelet has acted on it.
        if let Some(guest) = &self.guest {
            let _ = timeout(EXIT_WAIT, guest.end_processes()).await;
        }
        if let Some(deletion) = self.deletion() {
            deletion.await;
        }
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        if let (Some(deletion), Ok(runtime)) =
            (self.deletion(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(deletion);
        }
    }
}
