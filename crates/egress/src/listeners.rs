//! Chooses the addresses that listen inside a sandbox, and serves the connections to them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use async_trait::async_trait;
use skillpen_sandbox::{Destination, Duplex, Listener, SandboxNetwork};

use crate::policy::{Host, Hosts, LOCALHOST};
use crate::{Egress, http};

/// Above the ports that the kernel picks by itself, and unlikely to be a script's choice.
pub const PROXY: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 0, 0, 2)), 61080);

#[async_trait]
impl SandboxNetwork for Egress {
    fn grant(&self) -> String {
        self.policy.to_string()
    }

    /// The proxy, and each granted address, since no lookup comes before a connection to one.
    fn listeners(&self) -> Vec<Listener> {
        let mut listeners = BTreeMap::from([(PROXY, Destination::Proxy)]);
        for pattern in self.policy.patterns() {
            let Hosts::One(host) = &pattern.hosts else { continue };
            let addresses = match host {
                _ if host.is_localhost() => &LOCALHOST,
                // An IPv6 link-local address cannot be bound without naming a link.
                Host::Address(IpAddr::V6(address)) if address.is_unicast_link_local() => continue,
                Host::Address(address) => std::slice::from_ref(address),
                Host::Name(_) => continue,
            };
            for &port in pattern.ports.opened() {
                let to = Destination::Host { host: host.bare(), port };
                listeners
                    .extend(addresses.iter().map(|&address| ((address, port).into(), to.clone())));
            }
        }
        listeners.into_iter().map(|(address, to)| Listener { address, to }).collect()
    }

    fn ports(&self, name: &str) -> Vec<u16> {
        let host = Host::parse(name);
        let patterns = self.policy.patterns();
        let patterns = patterns.filter(|pattern| host.iter().any(|host| pattern.hosts.cover(host)));
        let ports: BTreeSet<u16> =
            patterns.flat_map(|pattern| pattern.ports.opened()).copied().collect();
        if ports.is_empty() {
            self.refused.add(name);
        }
        ports.into_iter().collect()
    }

    async fn carry(self: Arc<Self>, to: Destination, client: Box<dyn Duplex>) {
        match to {
            Destination::Proxy => http::serve_proxy(self, client).await,
            Destination::Host { host, port } => {
                if let Ok(target) = self.parse_target(&host, port) {
                    http::from_listener(self, target, client).await;
                }
            }
        }
    }

    fn forget_refusals(&self) {
        self.refused.clear();
        self.problems.clear();
    }

    fn refused_hosts(&self) -> Vec<String> {
        self.refused.lines().iter().map(|host| self.mask().text(host)).collect()
    }
}
