//! A listener that scripts call as they start, so that a repeated run shows outside of skillpen.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::Uri;

use crate::served::RUNTIME;

pub struct Counter {
    port: u16,
    counts: Arc<Mutex<BTreeMap<String, usize>>>,
}

impl Counter {
    pub fn start() -> Self {
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let counter = Self { port: listener.local_addr().unwrap().port(), counts: Arc::default() };
        let counts = counter.counts.clone();
        let count = async move |uri: Uri| {
            *counts.lock().unwrap().entry(uri.path()[1..].to_owned()).or_default() += 1
        };
        RUNTIME.spawn(axum::serve(listener, Router::new().fallback(count)).into_future());
        counter
    }

    pub fn host(&self) -> String {
        format!("localhost:{}", self.port)
    }

    /// A line of shell.
    pub fn call(&self, name: &str) -> String {
        format!("curl -fsS http://{}/{name} || exit", self.host())
    }

    pub fn counts(&self) -> BTreeMap<String, usize> {
        self.counts.lock().unwrap().clone()
    }
}
