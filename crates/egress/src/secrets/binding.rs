//! Where a secret may be sent.

use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};

use crate::policy::{Hosts, Pattern, Ports, Target};
use crate::{EgressError, NetworkPolicy};

/// These decide where a request goes or ends, or are replaced on the way.
const RESERVED_HEADERS: &[&str] = &[
    "host",
    "content-length",
    "transfer-encoding",
    "connection",
    "upgrade",
    "accept-encoding",
    "proxy-authorization",
];

#[derive(Debug, Clone)]
pub struct Binding {
    hosts: Vec<Pattern>,
    pub(super) header: Option<HeaderName>,
    pub(super) query: Option<String>,
}

impl Binding {
    /// With neither a header nor a query parameter, the header is `Authorization`.
    pub fn new(
        hosts: &[String],
        header: Option<&str>,
        query: Option<&str>,
    ) -> Result<Self, EgressError> {
        let hosts = hosts.iter().map(|entry| host(entry)).collect::<Result<_, _>>()?;
        let header = match header {
            Some(name) => Some(header_name(name)?),
            None => query.is_none().then_some(AUTHORIZATION),
        };
        if let Some(name) =
            query.filter(|name| name.is_empty() || name.contains(['=', '&', '?', '#']))
        {
            return Err(EgressError::Binding(format!(
                "`{name}` is not a query parameter's name: write it alone, such as api_key"
            )));
        }
        Ok(Self { hosts, header, query: query.map(str::to_owned) })
    }

    pub fn header(&self) -> Option<&str> {
        self.header.as_ref().map(HeaderName::as_str)
    }

    pub fn hosts(&self) -> Vec<String> {
        self.hosts.iter().map(Pattern::to_string).collect()
    }

    pub fn check_value(&self, value: &str) -> Result<(), EgressError> {
        if self.header.is_some() && HeaderValue::from_bytes(value.as_bytes()).is_err() {
            return Err(EgressError::Binding(
                "a value with a line break or a control character cannot go in a header: check it for stray lines".into(),
            ));
        }
        Ok(())
    }

    /// The entries that `policy` needs in order to reach the hosts that it does not.
    pub fn missing_from(&self, policy: &NetworkPolicy) -> Vec<String> {
        let missing =
            self.hosts.iter().filter(|pattern| !policy.meets(&pattern.hosts, port(pattern)));
        let entry = |pattern: &Pattern| match (&pattern.hosts, port(pattern)) {
            (Hosts::One(host), None) if host.is_loopback() => format!("{host}:PORT"),
            _ => pattern.to_string(),
        };
        missing.map(entry).collect()
    }

    pub(super) fn covers(&self, target: &Target) -> bool {
        self.hosts.iter().any(|pattern| {
            pattern.hosts.cover(&target.host)
                && port(pattern).is_none_or(|port| port == target.port)
        })
    }
}

/// A binding without a port holds for each that the run is granted.
fn port(pattern: &Pattern) -> Option<u16> {
    if let Ports::One(port) = pattern.ports { Some(port) } else { None }
}

fn host(entry: &str) -> Result<Pattern, EgressError> {
    let pattern = Pattern::parse(entry)?;
    let is_anyones = match &pattern.hosts {
        Hosts::One(_) => matches!(entry, "public" | "none"),
        Hosts::Below(ending) => ending.matches('.').count() < 2,
        Hosts::AnyName | Hosts::Any => true,
    };
    if is_anyones {
        let fix = "name the secret's own host or domain, as in *.example.com";
        return Err(EgressError::Host { entry: entry.to_owned(), fix });
    }
    Ok(pattern)
}

fn header_name(name: &str) -> Result<HeaderName, EgressError> {
    let parsed = HeaderName::try_from(name).ok();
    parsed.filter(|name| !RESERVED_HEADERS.contains(&name.as_str())).ok_or_else(|| {
        EgressError::Binding(format!(
            "`{name}` is not a header that can carry a secret: write a name alone, such as X-Api-Key"
        ))
    })
}
