//! Keeps a waiting standby from the network that its run will have.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use async_trait::async_trait;
use skillpen_sandbox::{Destination, Duplex, Listener, SandboxNetwork};

#[derive(Debug)]
pub(super) struct Gate {
    beyond: Arc<dyn SandboxNetwork>,
    is_open: AtomicBool,
    was_tried: AtomicBool,
}

impl Gate {
    pub fn before(beyond: Arc<dyn SandboxNetwork>) -> Arc<Self> {
        Arc::new(Self { beyond, is_open: false.into(), was_tried: false.into() })
    }

    /// Whether something was turned away, which a cold start would have let through.
    pub fn was_tried(&self) -> bool {
        self.was_tried.load(SeqCst)
    }

    pub fn open(&self) {
        self.is_open.store(true, SeqCst);
    }

    fn lets_through(&self) -> bool {
        let is_open = self.is_open.load(SeqCst);
        self.was_tried.fetch_or(!is_open, SeqCst);
        is_open
    }
}

#[async_trait]
impl SandboxNetwork for Gate {
    fn grant(&self) -> String {
        self.beyond.grant()
    }

    fn listeners(&self) -> Vec<Listener> {
        self.beyond.listeners()
    }

    fn ports(&self, name: &str) -> Vec<u16> {
        if self.lets_through() { self.beyond.ports(name) } else { Vec::new() }
    }

    async fn carry(self: Arc<Self>, to: Destination, connection: Box<dyn Duplex>) {
        if self.lets_through() {
            self.beyond.clone().carry(to, connection).await;
        }
    }

    fn refused_hosts(&self) -> Vec<String> {
        self.beyond.refused_hosts()
    }
}
