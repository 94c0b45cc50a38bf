//! The one way in which a sandbox starts. A script, a command, an MCP server, an E2B template and the
//! doctor's probe each become a [`Workload`], which is prepared into a [`LaunchPlan`] and then started.

mod network;
mod sandbox;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use skillpen_egress::HostNetwork;
use skillpen_environments::Provision;
use skillpen_policy::{Error, Policy};
use skillpen_sandbox::{HOME, Item, Limits, Mount, SandboxSpec};
use tokio_util::task::TaskTracker;

pub use self::network::ResolvedGrant;
pub use self::sandbox::{LimitWatcher, NO_DEADLINE, RunningSandbox};
use crate::backend::Backend;
use crate::install::{Dependencies, InstallRequest, Installed, Installer};

const DEFAULT_VARIABLES: [(&str, &str); 5] = [
    ("HOME", HOME),
    ("USER", "user"),
    ("LOGNAME", "user"),
    ("TMPDIR", "/tmp"),
    // Output goes down a pipe, and must not be lost with a process that is killed.
    ("PYTHONUNBUFFERED", "1"),
];

pub struct Workload<'a> {
    /// Its owner, and what it needs installed.
    pub dependencies: Dependencies<'a>,
    /// Where its own code lies in the sandbox.
    pub folder: String,
    pub files: Vec<(String, Item)>,
    pub mounts: Vec<Mount>,
    pub grant: ResolvedGrant,
    pub limits: Limits,
    /// They replace the defaults and those of its environments, and the grant's replace them.
    pub variables: BTreeMap<String, String>,
}

/// A workload whose environments are installed. It can be started any number of times.
#[derive(Clone)]
pub struct LaunchPlan {
    pub backend: Arc<Backend>,
    pub spec: SandboxSpec,
    pub grant: ResolvedGrant,
    pub variables: BTreeMap<String, String>,
    /// The program of its runtime, as the sandbox sees it.
    pub interpreter: String,
    /// Kept from `gc` for as long as a plan or a sandbox has them.
    pub provisions: Vec<Arc<Provision>>,
}

impl LaunchPlan {
    /// Adds further environments, and links, for a sandbox that several scripts share.
    pub fn include(&mut self, provision: Provision, folder: &str, links: Vec<(String, Item)>) {
        let (items, mounts) = (self.spec.items.len(), self.spec.mounts.len());
        provision.apply(&mut self.spec, folder);
        self.provisions.push(provision.into());
        for item in self.spec.items.split_off(items).into_iter().chain(links) {
            if self.spec.items.iter().all(|(path, _)| *path != item.0) {
                self.spec.items.push(item);
            }
        }
        for mount in self.spec.mounts.split_off(mounts) {
            if !self.spec.mounts.contains(&mount) {
                self.spec.mounts.push(mount);
            }
        }
    }
}

impl<'a> Workload<'a> {
    /// With no files, no grant and no variables of its own.
    pub fn new(dependencies: Dependencies<'a>, folder: &str, limits: Limits) -> Self {
        let (files, mounts, grant, variables) = Default::default();
        Self { dependencies, folder: folder.to_owned(), files, mounts, grant, limits, variables }
    }
}

/// Prepares and starts them.
pub struct Workloads {
    policy: Arc<Policy>,
    installer: Arc<Installer>,
    /// Shutdown waits for these, among them the stopping of sandboxes.
    tasks: TaskTracker,
    host_network: OnceLock<Arc<HostNetwork>>,
}

impl Workloads {
    pub(crate) fn new(
        policy: &Arc<Policy>,
        installer: &Arc<Installer>,
        tasks: &TaskTracker,
    ) -> Self {
        let (policy, installer) = (policy.clone(), installer.clone());
        Self { policy, installer, tasks: tasks.clone(), host_network: OnceLock::new() }
    }

    /// Installs what is missing, if that is approved. Also returns notices.
    pub async fn prepare(
        &self,
        workload: Workload<'_>,
        request: InstallRequest<'_>,
    ) -> Result<(LaunchPlan, Vec<String>), Error> {
        let Workload { dependencies, folder, files, mounts, grant, limits, variables: own } =
            workload;
        let Installed { provision, notices, .. } =
            self.installer.install(&dependencies, request).await?;
        let private_paths = self.policy.private_paths();
        let mut spec =
            SandboxSpec { items: files, mounts, private_paths, ..SandboxSpec::empty(limits) };
        let defaults = DEFAULT_VARIABLES.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let variables =
            defaults.into_iter().chain(provision.apply(&mut spec, &folder)).chain(own).collect();
        let interpreter = provision.interpreter.clone().unwrap_or_default().0;
        let (backend, provisions) = (request.backend.clone(), vec![provision.into()]);
        Ok((LaunchPlan { backend, spec, grant, variables, interpreter, provisions }, notices))
    }
}

/// For scripts and commands, which start often and may compute much.
pub fn computing_variables(limits: Limits) -> [(String, String); 2] {
    [
        // LANG would do as well, but has every program load a dozen more files.
        ("LC_CTYPE".into(), "C.UTF-8".into()),
        // Numerical libraries would start a thread for each of the host's cores.
        ("OMP_NUM_THREADS".into(), limits.cpus.ceil().to_string()),
    ]
}
