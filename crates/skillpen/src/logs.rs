//! A server's log, on stderr: text for a terminal, and JSON lines for anything else.

use std::io::{self, IsTerminal};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// `SKILLPEN_LOG` sets the level.
pub fn start() {
    let level = std::env::var("SKILLPEN_LOG")
        .ok()
        .and_then(|level| level.parse().ok())
        .unwrap_or(Level::INFO);
    let registry = tracing_subscriber::registry()
        .with(Targets::new().with_target("skillpen", level).with_default(Level::ERROR));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    if io::stderr().is_terminal() {
        registry.with(lines).init();
    } else {
        registry.with(lines.json().flatten_event(true).with_span_list(false)).init();
    }
}
