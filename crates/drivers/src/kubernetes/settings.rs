//! The table `[sandbox.kubernetes]`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value};
use skillpen_sandbox::Level;

use crate::docker::DockerSettings;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KubernetesSettings {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub namespace: Option<String>,
    pub image: String,
    pub image_pull_secrets: Vec<String>,
    pub runtime_class: Option<String>,
    pub level: Level,
    /// By an init container, for a cluster that enforces no NetworkPolicy.
    pub close_network: bool,
    /// Where a pod with an open network would reach this process.
    pub probe_address: Option<IpAddr>,
    /// How many started pods a server keeps in reserve.
    pub pool: usize,
    pub cpu_request: f64,
    pub memory_request_mib: u32,
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Map<String, Value>>,
    pub start_seconds: u32,
    /// How long the cluster keeps the pods of a process that has gone silent.
    pub lease_seconds: u32,
}

impl Default for KubernetesSettings {
    fn default() -> Self {
        Self {
            kubeconfig: None,
            context: None,
            namespace: None,
            image: DockerSettings::default().image,
            image_pull_secrets: Vec::new(),
            runtime_class: None,
            level: Level::SharedKernel,
            close_network: false,
            probe_address: None,
            pool: 4,
            cpu_request: 0.05,
            memory_request_mib: 128,
            node_selector: BTreeMap::new(),
            tolerations: Vec::new(),
            start_seconds: 180,
            lease_seconds: 120,
        }
    }
}

impl KubernetesSettings {
    pub fn check(&self) -> Result<(), &'static str> {
        let problems = [
            (self.level < Level::SharedKernel, "level is shared-kernel, user-kernel or vm"),
            (self.level == Level::Vm && self.runtime_class.is_none(), "vm needs a runtime_class"),
            (!(0.0..=1024.0).contains(&self.cpu_request), "cpu_request is a number of cores"),
            (self.start_seconds == 0, "start_seconds is at least 1"),
            (self.lease_seconds < 10, "lease_seconds is at least 10"),
        ];
        problems.into_iter().find(|(is_so, _)| *is_so).map_or(Ok(()), |(_, problem)| Err(problem))
    }
}
