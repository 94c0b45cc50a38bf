//! One sandbox's gateway.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use async_trait::async_trait;
use skillpen_sandbox::{Destination, Door, Duplex, Gateway, Notes};

use crate::dial::{self, DialError, Dialled};
use crate::policy::{Denial, Host, Hosts, LOCALHOST, Target};
use crate::secrets::Secrets;
use crate::{EgressError, Mask, Outside, Policy, Secret, http, tunnel};

/// Above the ports that the kernel picks by itself, and unlikely to be a script's choice.
pub const PROXY: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 0, 0, 2)), 61080);

pub struct Egress {
    pub(crate) policy: Policy,
    pub(crate) outside: Arc<Outside>,
    pub(crate) secrets: Secrets,
    refused: Notes,
    pub(crate) problems: Notes,
}

impl Egress {
    /// Make one for each sandbox, since it has that sandbox's placeholders, CA and refused hosts.
    pub fn new(
        policy: Policy,
        secrets: Vec<Secret>,
        outside: Arc<Outside>,
    ) -> Result<Arc<Self>, EgressError> {
        let secrets = Secrets::new(secrets)?;
        let (refused, problems) = Default::default();
        Ok(Arc::new(Self { policy, outside, secrets, refused, problems }))
    }

    /// Hides the values of this sandbox's secrets.
    pub fn mask(&self) -> &Mask {
        &self.secrets.mask
    }

    /// Sentences on what went wrong with hosts that are granted, which a script sees only as a
    /// closed connection or an error status.
    pub fn problems(&self) -> Vec<String> {
        self.problems.lines()
    }

    /// An error has been recorded, and is worded for the script.
    pub(crate) async fn dial(
        &self,
        target: &Target,
        is_plain_http: bool,
    ) -> Result<Dialled, Failure> {
        let dialled = dial::dial(&self.policy, &self.outside, target, is_plain_http).await;
        dialled.map_err(|error| self.record(target, error))
    }

    pub(crate) fn record(&self, target: &Target, error: DialError) -> Failure {
        let (message, refused) =
            (format!("{target} {error}."), matches!(error, DialError::Refused(_)));
        if refused {
            self.refused.add(&target.entry());
        }
        match error {
            DialError::Refused(Denial::NotListed) => {}
            DialError::Refused(_) if matches!(target.host, Host::Address(_)) => {}
            _ => self.problems.add(&message),
        }
        // What a refused name resolves to is not for the script to learn.
        let message =
            if refused { format!("{target} is not granted to this sandbox.") } else { message };
        Failure { message, refused }
    }

    /// Records a host that is not even well-formed.
    pub(crate) fn parse_target(&self, host: &str, port: u16) -> Result<Target, Failure> {
        let parsed = Host::parse(host).map(|host| Target { host, port });
        parsed.ok_or_else(|| {
            self.refused.add(host);
            Failure { message: "That is not a host's name or address.".to_owned(), refused: true }
        })
    }
}

pub(crate) struct Failure {
    pub message: String,
    /// By skillpen's rules, as against a fault on the way.
    pub refused: bool,
}

#[async_trait]
impl Gateway for Egress {
    fn network(&self) -> String {
        self.policy.to_string()
    }

    /// The proxy, and each granted address, since no lookup comes before a connection to one.
    fn doors(&self) -> Vec<Door> {
        let mut doors = BTreeMap::from([(PROXY, Destination::Proxy)]);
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
                doors.extend(addresses.iter().map(|&address| ((address, port).into(), to.clone())));
            }
        }
        doors.into_iter().map(|(address, to)| Door { address, to }).collect()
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
                    tunnel::from_door(self, target, client).await;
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

impl fmt::Debug for Egress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Egress({})", self.policy)
    }
}
