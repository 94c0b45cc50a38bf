use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::{ErrorKind, Execution, Service};

type Labels = [(&'static str, String); 1];

pub(crate) struct Metrics {
    runs: Family<Labels, Counter>,
    refusals: Family<Labels, Counter>,
    run_seconds: Histogram,
    pub running: Gauge,
    pub queued: Gauge,
    pub sandboxes: Gauge,
    pub standbys: Gauge,
    warm_runs: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            runs: Family::default(),
            refusals: Family::default(),
            run_seconds: Histogram::new(exponential_buckets(0.005, 2.0, 16)),
            running: Gauge::default(),
            queued: Gauge::default(),
            sandboxes: Gauge::default(),
            standbys: Gauge::default(),
            warm_runs: Counter::default(),
        }
    }
}

impl Metrics {
    pub fn count_run(&self, execution: &Execution) {
        self.runs.get_or_create(&[("status", execution.status.to_string())]).inc();
        self.warm_runs.inc_by(execution.warm.into());
        self.run_seconds.observe(execution.duration_ms as f64 / 1000.0);
    }

    pub fn count_refusal(&self, kind: ErrorKind) {
        self.refusals.get_or_create(&[("kind", kind.to_string())]).inc();
    }
}

impl Service {
    pub fn register_metrics(&self, registry: &mut Registry) {
        let Metrics {
            runs,
            refusals,
            run_seconds,
            running,
            queued,
            sandboxes,
            standbys,
            warm_runs,
        } = &self.metrics;
        registry.register("runs", "Runs that ended", runs.clone());
        registry.register("refusals", "Requests that were refused", refusals.clone());
        registry.register("run_seconds", "How long scripts ran", run_seconds.clone());
        registry.register("running", "Runs that hold a slot", running.clone());
        registry.register("queued", "Runs that wait for a slot", queued.clone());
        registry.register("session_sandboxes", "Live sandboxes of sessions", sandboxes.clone());
        registry.register("standbys", "Interpreters that are waiting", standbys.clone());
        registry.register("warm_runs", "Runs that a standby served", warm_runs.clone());
    }
}
