use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::Runner;

pub(crate) struct Metrics {
    pub runs: Family<[(&'static str, String); 1], Counter>,
    pub warm_runs: Counter,
    pub run_seconds: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        let (runs, warm_runs) = Default::default();
        let run_seconds = Histogram::new(exponential_buckets(0.005, 2.0, 16));
        Self { runs, warm_runs, run_seconds }
    }
}

impl Runner {
    pub fn register_metrics(&self, registry: &mut Registry) {
        let Metrics { runs, warm_runs, run_seconds } = &self.metrics;
        let [running, queued] = self.queue.gauges();
        registry.register("runs", "Runs that ended", runs.clone());
        registry.register("run_seconds", "How long scripts ran", run_seconds.clone());
        registry.register("running", "Runs that hold a slot", running);
        registry.register("queued", "Runs that wait for a slot", queued);
        registry.register("standbys", "Interpreters that are waiting", self.standbys.gauge.clone());
        registry.register("warm_runs", "Runs that a standby served", warm_runs.clone());
    }
}
