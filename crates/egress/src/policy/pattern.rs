//! One `HOST[:PORT]`, as grants and secrets' bindings write it.

use std::fmt;
use std::net::Ipv6Addr;

use super::host::{HTTP, HTTPS, Host, Target};
use crate::EgressError;

/// Where a client that ignores proxies can connect, if every port is granted: the web, SSH, mail,
/// databases and queues. Ports on which scripts start servers of their own are left free.
const USUAL_PORTS: &[u16] =
    &[HTTP, HTTPS, 22, 465, 587, 993, 995, 1433, 3306, 5432, 5671, 6379, 8443, 8883, 27017];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Pattern {
    pub hosts: Hosts,
    pub ports: Ports,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Hosts {
    One(Host),
    /// Every name that ends in this, which starts with a dot.
    Below(String),
    AnyName,
    /// Addresses too.
    Any,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ports {
    Web,
    One(u16),
    Any,
}

impl Pattern {
    pub fn parse(entry: &str) -> Result<Self, EgressError> {
        let wrong = |fix| EgressError::Host { entry: entry.to_owned(), fix };
        if entry.contains('/') {
            return Err(wrong("write HOST or HOST:PORT, without a scheme, path or mask"));
        }
        let is_bare_ipv6 = entry.ends_with(']') || entry.parse::<Ipv6Addr>().is_ok();
        let (host, ports) = match entry.rsplit_once(':').filter(|_| !is_bare_ipv6) {
            None => (entry, Ports::Web),
            Some((host, "*")) => (host, Ports::Any),
            Some((host, port)) => match port.parse() {
                Ok(port @ 1..) => (host, Ports::One(port)),
                _ => return Err(wrong("a port is a number from 1 to 65535, or *")),
            },
        };
        let hosts = match host.strip_prefix("*.").map(Host::parse) {
            _ if host == "*" => Some(Hosts::AnyName),
            Some(Some(Host::Name(name))) => Some(Hosts::Below(format!(".{name}"))),
            Some(_) => None,
            None => Host::parse(host).map(Hosts::One),
        };
        match hosts {
            Some(Hosts::One(Host::Address(address)))
                if address.is_unspecified() || address.is_multicast() =>
            {
                Err(wrong("for a port of this machine, write localhost:PORT"))
            }
            Some(hosts) => Ok(Self { hosts, ports }),
            None if !host.is_ascii() => Err(wrong("write the name in its xn-- form")),
            None => Err(wrong("write a name, *.name or an address, and then :PORT if needed")),
        }
    }

    /// Whether this covers all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        let hosts = match (&self.hosts, &other.hosts) {
            (many, Hosts::One(host)) => many.cover(host),
            (Hosts::Below(own), Hosts::Below(other)) => other.ends_with(own),
            (Hosts::AnyName, other) => *other != Hosts::Any,
            (own, _) => *own == Hosts::Any,
        };
        let ports = match other.ports {
            Ports::Any => self.ports == Ports::Any,
            _ => other.ports.opened().iter().all(|&port| self.ports.cover(port)),
        };
        hosts && ports
    }

    pub fn covers(&self, target: &Target) -> bool {
        self.hosts.cover(&target.host) && self.ports.cover(target.port)
    }
}

impl Hosts {
    pub fn cover(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::One(own), _) => own.is(host),
            (Self::Below(ending), Host::Name(name)) => name.ends_with(ending),
            (Self::AnyName, Host::Name(_)) | (Self::Any, _) => true,
            (Self::Below(_) | Self::AnyName, Host::Address(_)) => false,
        }
    }

    /// Whether some host is in both.
    pub fn overlap(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::One(host), many) | (many, Self::One(host)) => many.cover(host),
            (Self::Below(one), Self::Below(other)) => one.ends_with(other) || other.ends_with(one),
            _ => true,
        }
    }
}

impl Ports {
    pub fn cover(self, port: u16) -> bool {
        self == Self::Any || self.opened().contains(&port)
    }

    pub fn opened(&self) -> &[u16] {
        match self {
            Self::Web => &[HTTP, HTTPS],
            Self::One(port) => std::slice::from_ref(port),
            Self::Any => USUAL_PORTS,
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::One(host) => write!(formatter, "{host}")?,
            Hosts::Below(ending) => write!(formatter, "*{ending}")?,
            Hosts::AnyName => formatter.write_str("*")?,
            Hosts::Any => return formatter.write_str("public"),
        }
        match self.ports {
            Ports::Web => Ok(()),
            Ports::One(port) => write!(formatter, ":{port}"),
            Ports::Any => formatter.write_str(":*"),
        }
    }
}
