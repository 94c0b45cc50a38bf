//! What is asked of the cluster. Without `close_network`, it meets the restricted Pod Security level.

use std::net::SocketAddr;

use serde_json::{Value, json};
use skillpen_sandbox::{Level, Limits, PROVISIONED};

use super::KubernetesSettings;
use super::shape::Shape;
use crate::Owner;
use crate::remote::scratch_folders;
use crate::static_guest::IN_IMAGE;

pub(super) const GUEST: &str = "guest";
pub(super) const SIDECAR: &str = "keeper";
const GUEST_USER: u32 = 1000;
const SIDECAR_USER: u32 = 999;
/// A NetworkPolicy selects sandboxes by this label.
const ROLE: &str = "skillpen-role";
/// For each container but the guest's. The files that the sidecar writes pass through its memory.
const HELPER_MEMORY: u64 = 256 << 20;

pub(super) struct Manifests<'a> {
    pub settings: &'a KubernetesSettings,
    pub owner: &'a Owner,
}

impl Manifests<'_> {
    pub fn sandbox_pod(&self, shape: &Shape) -> Value {
        // One file system, so that the kernel holds the folders' sum.
        let scratch = || scratch_folders().map(|folder| mount("scratch", &folder, false));
        let provisioned =
            |is_read_only| PROVISIONED.map(|folder| mount("stock", folder, is_read_only));
        let writable = shape.writable.iter().map(|folder| mount("stock", folder, false));

        let mut sidecar = self.container(SIDECAR, SIDECAR_USER, &["keep-pod"]);
        sidecar["volumeMounts"] = scratch().chain(provisioned(false)).collect();
        let mut guest = self.container(GUEST, GUEST_USER, &["serve-pod"]);
        guest["volumeMounts"] = scratch().chain(provisioned(true)).chain(writable).collect();
        guest["resources"] = self.resources(shape.limits);

        let mut pod = self.pod("sandbox", [sidecar, guest]);
        let spec = &mut pod["spec"];
        // The sidecar counts the guest's processes, for which a pod's spec has no limit.
        spec["shareProcessNamespace"] = true.into();
        spec["volumes"] = json!([
            { "name": "scratch", "emptyDir": { "medium": "Memory", "sizeLimit": shape.limits.scratch_bytes.to_string() } },
            { "name": "stock", "emptyDir": {} },
        ]);
        if self.settings.close_network {
            // A capability takes effect only for root.
            let mut closer = self.container("close-network", 0, &["close-network"]);
            closer["securityContext"]["capabilities"]["add"] = json!(["NET_ADMIN"]);
            spec["initContainers"] = json!([closer]);
        }
        pod
    }

    /// It dials as a sandbox does, but no policy for sandboxes selects it.
    pub fn control_pod(&self, listener: SocketAddr) -> Value {
        let words = ["dial", &listener.to_string()];
        self.pod("control", [self.container("dial", SIDECAR_USER, &words)])
    }

    pub fn lease_job(&self) -> Value {
        let never_run = self.pod("lease", [self.container("none", SIDECAR_USER, &["version"])]);
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": never_run["metadata"],
            "spec": {
                "parallelism": 0,
                "activeDeadlineSeconds": self.settings.lease_seconds,
                "ttlSecondsAfterFinished": 0,
                "template": { "spec": never_run["spec"] },
            },
        })
    }

    fn pod(&self, role: &str, containers: impl IntoIterator<Item = Value>) -> Value {
        let settings = self.settings;
        let name = format!("skillpen-{role}-{:016x}", uuid::Uuid::new_v4().as_u64_pair().1);
        let mut labels = self.owner.labels();
        labels.insert(ROLE.into(), role.into());
        let secrets = settings.image_pull_secrets.iter().map(|name| json!({ "name": name }));
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": { "name": name, "labels": labels },
            "spec": {
                "containers": Value::from_iter(containers),
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": 1,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "hostname": "sandbox",
                // The guest answers lookups.
                "dnsPolicy": "None",
                "dnsConfig": { "nameservers": ["127.0.0.1"] },
                "securityContext": {
                    // Also of the pod's process 1, which the sidecar must be able to end.
                    "runAsUser": SIDECAR_USER,
                    "seccompProfile": { "type": "RuntimeDefault" },
                    "sysctls": [{ "name": "net.ipv4.ip_unprivileged_port_start", "value": "0" }],
                },
                "runtimeClassName": settings.runtime_class,
                "imagePullSecrets": Value::from_iter(secrets),
                "nodeSelector": settings.node_selector,
                "tolerations": settings.tolerations,
            },
        })
    }

    fn container(&self, name: &str, user: u32, words: &[&str]) -> Value {
        json!({
            "name": name,
            "image": self.settings.image,
            "imagePullPolicy": "IfNotPresent",
            "command": [IN_IMAGE],
            "args": words,
            "workingDir": "/",
            // It is a file on the node's disk that anyone may write to, so it lies out of reach.
            "terminationMessagePath": "/root/termination-log",
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "resources": {
                "requests": { "cpu": "10m", "memory": "16Mi" },
                "limits": { "cpu": "1", "memory": HELPER_MEMORY.to_string() },
            },
            "securityContext": {
                "runAsUser": user,
                "runAsGroup": user,
                "runAsNonRoot": user != 0,
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": { "drop": ["ALL"] },
            },
        })
    }

    fn resources(&self, mut limits: Limits) -> Value {
        if self.settings.level == Level::UserKernel {
            limits = crate::remote::with_gvisor_overhead(limits);
        }
        let amounts = |cpus: f64, memory: u64| {
            let cpu = format!("{}m", ((cpus * 1000.0) as u64).max(1));
            json!({ "cpu": cpu, "memory": memory.to_string() })
        };
        let memory_request = u64::from(self.settings.memory_request_mib) << 20;
        json!({
            "requests": amounts(limits.cpus.min(self.settings.cpu_request), limits.memory_bytes.min(memory_request)),
            "limits": amounts(limits.cpus, limits.memory_bytes),
        })
    }
}

/// The kubelet makes the folder in the volume.
fn mount(volume: &str, folder: &str, is_read_only: bool) -> Value {
    let below = folder.trim_start_matches('/');
    json!({ "name": volume, "mountPath": folder, "subPath": below, "readOnly": is_read_only })
}
