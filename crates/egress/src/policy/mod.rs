//! Where a sandbox may connect. Nothing in here touches the network.

mod address;
mod host;
mod pattern;
#[cfg(test)]
mod tests;

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use self::address::AddressScope;
pub(crate) use self::host::{HTTP, HTTPS, Host, LOCALHOST, Origin, Target};
pub(crate) use self::pattern::{Hosts, Pattern, Ports};
use crate::EgressError;

/// `none`, which is the default, or a list of `public` and `HOST[:PORT]` entries.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NetworkPolicy {
    rules: Vec<Rule>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Rule {
    pattern: Pattern,
    scope: AddressScope,
}

/// A target that the policy lists. Only such a one may be resolved.
pub(crate) struct Listed<'a> {
    policy: &'a NetworkPolicy,
    target: &'a Target,
}

/// Holds the address that was judged, so a second DNS answer cannot replace it.
#[derive(Debug, PartialEq)]
pub(crate) struct Permit(SocketAddr);

/// Holds what an upstream proxy may be asked for.
#[derive(Debug, PartialEq)]
pub(crate) struct ProxyPermit(Target);

#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub(crate) enum Denial {
    #[error("it is not granted")]
    NotListed,
    #[error("it leads to the private address {0}, which only a grant of its exact name reaches")]
    Private(IpAddr),
    #[error(
        "it leads to {0}, a loopback, link-local or metadata address, which must be granted itself"
    )]
    Local(IpAddr),
    #[error("this machine cannot resolve it, and the proxy is given only names that are listed")]
    Unjudged,
}

impl NetworkPolicy {
    pub fn public() -> Self {
        let pattern = Pattern { hosts: Hosts::Any, ports: Ports::Any };
        Self { rules: vec![Rule { pattern, scope: AddressScope::Public }] }
    }

    /// For fetching packages: HTTPS to any name, or to those of `hosts`. Mirrors often have private
    /// addresses, so these are allowed.
    pub fn downloads(hosts: Option<Self>) -> Self {
        let https =
            |hosts, scope| Rule { pattern: Pattern { hosts, ports: Ports::One(HTTPS) }, scope };
        let Some(listed) = hosts else {
            return Self { rules: vec![https(Hosts::AnyName, AddressScope::Private)] };
        };
        let patterns = listed.rules.into_iter().map(|rule| rule.pattern);
        let rules =
            patterns.filter(|pattern| pattern.ports.cover(HTTPS)).filter_map(
                |pattern| match pattern.hosts {
                    Hosts::One(Host::Address(_)) => None,
                    Hosts::Any => Some(https(Hosts::AnyName, AddressScope::Public)),
                    names => Some(https(names, AddressScope::Private)),
                },
            );
        Self { rules: rules.collect() }
    }

    /// For running packages' build code: `public`, or what `hosts` has of it.
    pub fn builds(hosts: Option<Self>) -> Self {
        let mut policy = hosts.unwrap_or_else(Self::public);
        policy.rules.iter_mut().for_each(|rule| rule.scope = AddressScope::Public);
        policy
    }

    /// Adds one port of a host that the operator configured, wherever its name leads.
    pub fn allow(&mut self, host: &str, port: u16) -> Result<(), EgressError> {
        let host = Host::parse(host).ok_or_else(|| EgressError::Host {
            entry: host.to_owned(),
            fix: "write a name or an address",
        })?;
        let pattern = Pattern { hosts: Hosts::One(host), ports: Ports::One(port) };
        self.rules.push(Rule { pattern, scope: AddressScope::Local });
        Ok(())
    }

    pub fn is_none(&self) -> bool {
        self.rules.is_empty()
    }

    /// The entries that would grant those of a receipt's `refused` hosts that this does not list.
    /// A script chose them, so whatever would read as more than one host is left out.
    pub fn lacking(&self, refused: &[String]) -> impl Iterator<Item = String> {
        let entries = refused.iter().filter_map(|entry| entry.parse::<Self>().ok());
        entries.filter_map(|entry| match &entry.rules[..] {
            [rule @ Rule { pattern: Pattern { hosts: Hosts::One(_), .. }, .. }]
                if rule.pattern.ports != Ports::Any && !self.rules.contains(rule) =>
            {
                Some(entry.to_string())
            }
            _ => None,
        })
    }

    /// The entries that `ceiling` has no room for.
    pub fn beyond(&self, ceiling: &Self) -> Vec<String> {
        let kept = self.clone().under(ceiling);
        let dropped =
            self.patterns().filter(|pattern| !kept.patterns().any(|kept| kept == *pattern));
        dropped.map(Pattern::to_string).collect()
    }

    /// The same names, each reaching no further than `ceiling` lets it. An exact name may lead to
    /// a private address, which a ceiling of `public` must not open up.
    pub fn under(mut self, ceiling: &Self) -> Self {
        self.rules.retain_mut(|rule| {
            let wider = ceiling.rules.iter().filter(|wider| wider.pattern.includes(&rule.pattern));
            let Some(most) = wider.map(|wider| wider.scope).max() else { return false };
            rule.scope = rule.scope.min(most);
            match &rule.pattern.hosts {
                Hosts::One(Host::Address(address)) => AddressScope::of(*address) <= rule.scope,
                Hosts::One(host) => !host.is_localhost() || rule.scope == AddressScope::Local,
                _ => true,
            }
        });
        self
    }

    /// The same hosts as sources of a content security policy. That cannot name an IPv6 address,
    /// nor tell a public host from a private one, so "any host" is kept to HTTPS.
    pub fn web_sources(&self) -> Vec<String> {
        let sources = self.patterns().flat_map(|pattern| {
            let schemes = match &pattern.hosts {
                Hosts::Any | Hosts::AnyName => return vec!["https:".to_owned(), "wss:".to_owned()],
                Hosts::One(Host::Address(IpAddr::V6(_))) => return Vec::new(),
                _ => ["http", "https", "ws", "wss"],
            };
            schemes.map(|scheme| format!("{scheme}://{pattern}")).into()
        });
        sources.collect()
    }

    pub(crate) fn listed<'a>(&'a self, target: &'a Target) -> Result<Listed<'a>, Denial> {
        self.rules_for(target).next().ok_or(Denial::NotListed)?;
        Ok(Listed { policy: self, target })
    }

    pub(crate) fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.rules.iter().map(|rule| &rule.pattern)
    }

    /// Whether a connection to one of these hosts could be permitted, on `port` if it is given.
    pub(crate) fn meets(&self, hosts: &Hosts, port: Option<u16>) -> bool {
        let needed = match hosts {
            Hosts::One(Host::Address(address)) => AddressScope::of(*address),
            Hosts::One(host) if host.is_localhost() => AddressScope::Local,
            _ => AddressScope::Public,
        };
        self.rules.iter().any(|Rule { pattern, scope }| {
            *scope >= needed
                && pattern.hosts.overlap(hosts)
                && port.is_none_or(|port| pattern.ports.cover(port))
        })
    }

    fn rules_for<'a>(&'a self, target: &'a Target) -> impl Iterator<Item = &'a Rule> {
        self.rules.iter().filter(|rule| rule.pattern.covers(target))
    }
}

impl Listed<'_> {
    pub fn target(&self) -> &Target {
        self.target
    }

    pub fn permit(&self, resolved: IpAddr) -> Result<Permit, Denial> {
        let (address, port) = (resolved.to_canonical(), self.target.port);
        let (needed, itself) =
            (AddressScope::of(address), Target { host: Host::Address(address), port });
        let mut rules = self.policy.rules_for(self.target).chain(self.policy.rules_for(&itself));
        match needed {
            _ if rules.any(|rule| rule.scope >= needed) => Ok(Permit((address, port).into())),
            AddressScope::Local => Err(Denial::Local(address)),
            _ => Err(Denial::Private(address)),
        }
    }

    /// A proxy resolves a name anew. It is trusted with a name that a grant spells out, unless this
    /// machine knows of an address for it that is out of reach. Under `public` it gets the address.
    pub fn permit_for_proxy(&self, resolved: &[IpAddr]) -> Result<ProxyPermit, Denial> {
        let permits: Vec<_> =
            resolved.iter().map(|&address| self.permit(address)).collect::<Result<_, _>>()?;
        if self.policy.rules_for(self.target).any(|rule| rule.pattern.hosts != Hosts::Any) {
            return Ok(ProxyPermit(self.target.clone()));
        }
        let addresses = permits.iter().map(|permit| permit.0.ip());
        let address = addresses.min_by_key(IpAddr::is_ipv6).ok_or(Denial::Unjudged)?;
        Ok(ProxyPermit(Target { host: Host::Address(address), port: self.target.port }))
    }
}

impl Permit {
    pub fn address(&self) -> SocketAddr {
        self.0
    }
}

impl ProxyPermit {
    pub fn target(&self) -> &Target {
        &self.0
    }
}

impl FromStr for NetworkPolicy {
    type Err = EgressError;

    fn from_str(text: &str) -> Result<Self, EgressError> {
        let mut policy = Self::default();
        if text.trim() == "none" {
            return Ok(policy);
        }
        for entry in text.split(',').map(str::trim) {
            let wrong = |fix| Err(EgressError::Host { entry: entry.to_owned(), fix });
            let pattern = match entry {
                "none" => return wrong("`none` stands alone"),
                "public" => Pattern { hosts: Hosts::Any, ports: Ports::Any },
                _ => Pattern::parse(entry)?,
            };
            let scope = match (&pattern.hosts, pattern.ports) {
                (Hosts::One(host), Ports::Web | Ports::Any) if host.is_loopback() => {
                    return wrong("name one port of this machine, as in localhost:5432");
                }
                (Hosts::One(Host::Address(_)), _) => AddressScope::Local,
                (Hosts::One(host), _) if host.is_localhost() => AddressScope::Local,
                (Hosts::One(_), _) => AddressScope::Private,
                // Under a wildcard the script chooses the name, and so perhaps the address.
                _ => AddressScope::Public,
            };
            let rule = Rule { pattern, scope };
            if !policy.rules.contains(&rule) {
                policy.rules.push(rule);
            }
        }
        Ok(policy)
    }
}

impl fmt::Display for NetworkPolicy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries: Vec<_> = self.patterns().map(Pattern::to_string).collect();
        formatter.write_str(&if self.is_none() { "none".to_owned() } else { entries.join(",") })
    }
}

impl Serialize for NetworkPolicy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for NetworkPolicy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = r#"write "none", "public" or a list of hosts"#)]
        enum Written {
            Text(String),
            List(Vec<String>),
        }
        let text = match Written::deserialize(deserializer)? {
            Written::List(entries) if entries.is_empty() => return Ok(Self::default()),
            Written::List(entries) => entries.join(","),
            Written::Text(text) => text,
        };
        text.parse().map_err(serde::de::Error::custom)
    }
}
