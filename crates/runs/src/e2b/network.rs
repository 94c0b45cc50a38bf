//! E2B's network rules as a policy, and a gateway whose policy can change.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use skillpen_egress::{Egress, NetworkPolicy, PROXY};
use skillpen_policy::Error;
use skillpen_sandbox::{Destination, Duplex, Listener, SandboxNetwork};
use tokio_util::sync::CancellationToken;

use super::unsupported;

const EVERYWHERE: [&str; 2] = ["0.0.0.0/0", "::/0"];

/// Egress is open unless everything is denied, and what is allowed beats what is denied.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct NetworkRules {
    pub allow_internet: Option<bool>,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
}

impl NetworkRules {
    pub(super) fn policy(&self, ceiling: &NetworkPolicy) -> Result<NetworkPolicy, Error> {
        let is_everywhere = |entry: &String| EVERYWHERE.contains(&entry.as_str());
        let is_closed = self.allow_internet == Some(false) || self.deny.iter().any(is_everywhere);
        if let (false, Some(entry)) = (is_closed, self.deny.first()) {
            return Err(unsupported(&format!(
                "`{entry}` in denyOut; deny 0.0.0.0/0, and list what may be reached in allowOut"
            )));
        }
        let listed = self.allow.iter().filter(|entry| !is_everywhere(entry));
        let entries = listed.map(|entry| entry_under(entry, ceiling));
        let entries = entries.collect::<Result<Vec<_>, _>>()?;
        if !is_closed || self.allow.iter().any(is_everywhere) {
            Ok(ceiling.clone())
        } else if entries.is_empty() {
            Ok(NetworkPolicy::default())
        } else {
            Ok(parse(&entries.join(","))?.under(ceiling))
        }
    }
}

/// A name stands for its web ports, and an address for as many as the ceiling has.
fn entry_under(entry: &str, ceiling: &NetworkPolicy) -> Result<String, Error> {
    let single = entry.strip_suffix(if entry.contains(':') { "/128" } else { "/32" });
    let readings = match single.unwrap_or(entry).parse() {
        Ok(IpAddr::V4(address)) => vec![format!("{address}:*"), address.to_string()],
        Ok(IpAddr::V6(address)) => vec![format!("[{address}]:*"), address.to_string()],
        Err(_) if entry.contains('/') => {
            return Err(unsupported(&format!("a range such as `{entry}` in allowOut")));
        }
        Err(_) => vec![entry.to_owned()],
    };
    let is_address = readings.len() > 1;
    for reading in readings {
        match parse(&reading) {
            Ok(wanted) if wanted.beyond(ceiling).is_empty() => return Ok(reading),
            Err(error) if !is_address => return Err(error),
            _ => {}
        }
    }
    Err(Error::denied(
        format!("`{entry}` in allowOut is past this server's ceiling"),
        "Leave it out, or have it added to ceiling.network in the settings.",
    ))
}

fn parse(entries: &str) -> Result<NetworkPolicy, Error> {
    let hint = "Write names, *.names or addresses in allowOut.";
    entries
        .parse()
        .map_err(|error: skillpen_egress::EgressError| Error::invalid(error.to_string(), hint))
}

/// The usual address stays free, for the guest of a skillpen that uses this server as its provider.
const MOVED_PROXY: SocketAddr =
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 0, 0, 3)), PROXY.port() + 1);

pub(super) fn with_moved_proxy((name, value): (String, String)) -> (String, String) {
    let is_proxy = value == format!("http://{PROXY}");
    (name, if is_proxy { format!("http://{MOVED_PROXY}") } else { value })
}

/// It has the listeners of the ceiling, since none can be added later. Each connection is judged anew.
#[derive(Debug)]
pub(super) struct Switch {
    listeners: Vec<Listener>,
    current: Mutex<(Arc<Egress>, CancellationToken)>,
}

impl Switch {
    pub fn new(ceiling: &dyn SandboxNetwork, egress: Arc<Egress>) -> Arc<Self> {
        Arc::new(Self {
            listeners: ceiling
                .listeners()
                .into_iter()
                .map(|listener| match listener.to {
                    Destination::Proxy => Listener { address: MOVED_PROXY, ..listener },
                    _ => listener,
                })
                .collect(),
            current: (egress, CancellationToken::new()).into(),
        })
    }

    /// Cuts the connections that the old rules allowed.
    pub fn set(&self, egress: Arc<Egress>) {
        let new = (egress, CancellationToken::new());
        std::mem::replace(&mut *self.current.lock(), new).1.cancel();
    }
}

#[async_trait]
impl SandboxNetwork for Switch {
    fn grant(&self) -> String {
        self.current.lock().0.grant()
    }

    fn listeners(&self) -> Vec<Listener> {
        self.listeners.clone()
    }

    fn ports(&self, name: &str) -> Vec<u16> {
        self.current.lock().0.ports(name)
    }

    async fn carry(self: Arc<Self>, to: Destination, connection: Box<dyn Duplex>) {
        let (egress, replaced) = self.current.lock().clone();
        replaced.run_until_cancelled(egress.carry(to, connection)).await;
    }

    fn refused_hosts(&self) -> Vec<String> {
        self.current.lock().0.refused_hosts()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_get_at_most_the_ceiling() {
        let all = "0.0.0.0/0";
        for (ceiling, allow, deny, expected) in [
            ("none", "", "", Ok("none")),
            ("a.example", "", "", Ok("a.example")),
            ("public", "", all, Ok("none")),
            ("public", "a.example", "", Ok("public")),
            ("public", "a.example", all, Ok("a.example")),
            ("public", "8.8.8.8/32", all, Ok("8.8.8.8:*")),
            ("a.example", all, all, Ok("a.example")),
            ("a.example", "example.com", all, Err("ceiling")),
            ("a.example", "public", all, Err("ceiling")),
            ("public", "127.0.0.1", all, Err("ceiling")),
            ("public", "8.8.0.0/16", all, Err("a range")),
            ("public", "", "8.8.8.8", Err("denyOut")),
        ] {
            let list = |text: &str| text.split_whitespace().map(str::to_owned).collect();
            let rules = NetworkRules { allow_internet: None, allow: list(allow), deny: list(deny) };
            match (rules.policy(&ceiling.parse().unwrap()), expected) {
                (Ok(policy), Ok(expected)) => assert_eq!(policy.to_string(), expected),
                (Err(error), Err(words)) => assert!(error.message.contains(words), "{error}"),
                (found, _) => panic!("{rules:?} under {ceiling}: {found:?}"),
            }
        }
    }
}
