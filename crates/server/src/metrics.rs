//! Counts requests, in one registry with the service's metrics.

use std::time::Duration;

use axum::http::Method;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use skillpen_service::Service;

pub(crate) struct Metrics {
    pub registry: Registry,
    requests: Family<[(&'static str, String); 3], Counter>,
    seconds: Histogram,
}

impl Metrics {
    pub fn new(service: &Service) -> Self {
        let (requests, seconds) =
            (Family::default(), Histogram::new(exponential_buckets(0.001, 2.0, 18)));
        let mut registry = Registry::with_prefix("skillpen");
        registry.register("http_requests", "Requests that were answered", requests.clone());
        registry.register("http_request_seconds", "Time until the answer began", seconds.clone());
        service.register_metrics(&mut registry);
        Self { registry, requests, seconds }
    }

    pub fn count(&self, method: &Method, route: &str, status: u16, duration: Duration) {
        // A caller can make methods up, and each label value costs memory.
        let mut known = ["GET", "POST", "PUT", "DELETE"].into_iter();
        let method = known.find(|known| method == known).unwrap_or("other").to_owned();
        let labels = [("method", method), ("route", route.into()), ("status", status.to_string())];
        self.requests.get_or_create(&labels).inc();
        self.seconds.observe(duration.as_secs_f64());
    }
}
