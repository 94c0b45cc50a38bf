//! A sandbox that has been started from a plan.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use skillpen_environments::Provision;
use skillpen_policy::Error;
use skillpen_sandbox::{CpuWeight, Resource, Sandbox, SandboxError, SandboxSpec};
use tokio::io::AsyncReadExt;
use tokio::sync::SetOnce;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::LaunchPlan;
use super::Workloads;
use super::network::Network;

/// For what has no timeout. The watchdog needs one to work out processor time.
pub const NO_DEADLINE: Duration = Duration::from_hours(10 * 365 * 24);
/// Loopback and "any", as the kernel writes them. The last is 127.0.0.1 on an IPv6 socket.
const LOCAL_ADDRESSES: [&str; 5] = [
    "00000000",
    "0100007F",
    "00000000000000000000000000000000",
    "00000000000000000000000001000000",
    "0000000000000000FFFF00000100007F",
];
const LISTENING: &str = "0A";

/// Dropping it stops the sandbox, in a task of its own so that no answer waits for that.
pub struct RunningSandbox {
    sandbox: Option<Box<dyn Sandbox>>,
    pub network: Network,
    /// Those of its proxy and its secrets.
    variables: Vec<(String, String)>,
    provisions: Vec<Arc<Provision>>,
    tasks: TaskTracker,
    serves_others: bool,
    /// How many runs have begun in it, and how many are under way.
    runs: Mutex<(u64, u64)>,
}

/// One run in a sandbox that others may use too.
pub(crate) struct Presence<'a> {
    runs: &'a Mutex<(u64, u64)>,
    /// The sandbox's counts just after it began.
    at_start: (u64, u64),
}

impl Presence<'_> {
    /// Whether no other run has overlapped with it so far.
    pub fn is_alone(&self) -> bool {
        self.at_start.1 == 1 && self.runs.lock().0 == self.at_start.0
    }

    pub fn is_first_and_only(&self) -> bool {
        self.runs.lock().0 == 1
    }
}

impl Drop for Presence<'_> {
    fn drop(&mut self) {
        self.runs.lock().1 -= 1;
    }
}

/// Ends a sandbox's processes whenever they pass a limit that the kernel does not enforce.
pub struct LimitWatcher {
    task: AbortOnDropHandle<()>,
    /// The first such limit. It is set before the processes are ended.
    pub passed: Arc<SetOnce<Resource>>,
}

impl Workloads {
    /// `adjust` has the last word on the spec. If a view cannot be mounted, it is asked again with
    /// the reason.
    pub async fn start(
        &self,
        plan: &LaunchPlan,
        mut adjust: impl FnMut(&mut SandboxSpec, Option<&str>) -> Result<(), Error> + Send,
    ) -> Result<RunningSandbox, Error> {
        let mut no_view = None;
        let (sandbox, network, variables) = loop {
            let (mut spec, network) = (plan.spec.clone(), self.network_for(&plan.grant)?);
            let variables =
                network.0.as_ref().map(|egress| egress.configure(&mut spec)).transpose()?;
            adjust(&mut spec, no_view.as_deref())?;
            match plan.backend.start(&spec).await {
                Err(SandboxError::NoView(reason)) if no_view.is_none() => no_view = Some(reason),
                started => break (Some(started?), network, variables.unwrap_or_default()),
            }
        };
        let (provisions, tasks) = (plan.provisions.clone(), self.tasks.clone());
        let serves_others = self.policy.settings.serves_others;
        let running = RunningSandbox {
            runs: Mutex::default(),
            serves_others,
            sandbox,
            network,
            variables,
            provisions,
            tasks,
        };
        if serves_others {
            running.set_cpu_weight(CpuWeight::USUAL);
        }
        Ok(running)
    }
}

impl RunningSandbox {
    pub(crate) fn enter(&self) -> Presence<'_> {
        let mut runs = self.runs.lock();
        *runs = (runs.0 + 1, runs.1 + 1);
        Presence { runs: &self.runs, at_start: *runs }
    }

    pub fn inner(&self) -> &(dyn Sandbox + 'static) {
        self.sandbox.as_deref().expect("it is taken only when it stops")
    }

    /// On a shared server, a weight counts for a tenth, so that busy sandboxes do not slow its answers.
    pub fn set_cpu_weight(&self, weight: CpuWeight) {
        let divisor = if self.serves_others { 10 } else { 1 };
        self.inner().set_cpu_weight(CpuWeight((weight.0 / divisor).max(1)));
    }

    /// For a command. In a session, the plan need not be the one that it was started from.
    pub fn variables(&self, plan: &LaunchPlan) -> BTreeMap<String, String> {
        let mut variables = plan.variables.clone();
        variables.extend(self.variables.iter().cloned().chain(plan.grant.variables.clone()));
        variables
    }

    /// For a time when no run supervises it. `span` sets the budget of processor time.
    pub fn watch(self: &Arc<Self>, span: Duration) -> LimitWatcher {
        let (sandbox, passed) = (self.clone(), Arc::new(SetOnce::new()));
        let first = passed.clone();
        let task = tokio::spawn(async move {
            loop {
                let _ = first.set(sandbox.exceeded(span).await);
                if sandbox.end_processes().await.is_err() {
                    return;
                }
            }
        });
        LimitWatcher { task: AbortOnDropHandle::new(task), passed }
    }

    /// The TCP ports on which its own processes listen. The guest listens for granted hosts too.
    pub async fn listening_ports(&self) -> BTreeSet<u16> {
        let mut tables = String::new();
        for path in ["/proc/self/net/tcp", "/proc/self/net/tcp6"] {
            if let Ok(table) = self.open(path).await {
                let _ = table.take(1 << 20).read_to_string(&mut tables).await;
            }
        }
        let ports = tables.lines().filter_map(|line| {
            let [_, local, _, LISTENING] = line.split_whitespace().take(4).collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let (address, port) = local.split_once(':')?;
            u16::from_str_radix(port, 16).ok().filter(|_| LOCAL_ADDRESSES.contains(&address))
        });
        ports.filter(|port| !self.network.leads_out(*port)).collect()
    }

    /// For a caller that must know when it is gone.
    pub async fn stop(mut self) {
        if let Some(sandbox) = self.sandbox.take() {
            sandbox.stop().await;
        }
    }
}

impl LimitWatcher {
    /// Returns once it has let go of the sandbox.
    pub async fn stop(self) {
        self.task.abort();
        let _ = self.task.await;
    }
}

impl Deref for RunningSandbox {
    type Target = dyn Sandbox;

    fn deref(&self) -> &Self::Target {
        self.inner()
    }
}

impl Drop for RunningSandbox {
    fn drop(&mut self) {
        let (sandbox, provisions) = (self.sandbox.take(), std::mem::take(&mut self.provisions));
        // Without a runtime, dropping the sandbox ends it just as well.
        if let (Some(sandbox), Ok(runtime)) = (sandbox, tokio::runtime::Handle::try_current()) {
            runtime.spawn(self.tasks.track_future(async move {
                // A task that was spawned last runs first on its thread, ahead of the answer.
                tokio::task::yield_now().await;
                sandbox.stop().await;
                drop(provisions);
            }));
        }
    }
}
