//! What a sandbox needs inside to use its network.

use std::sync::Arc;

use skillpen_sandbox::{Item, SandboxSpec};

use crate::PROXY;
use crate::{Egress, EgressError};

/// Inside a sandbox with a network: the host's roots, and the sandbox's own CA if it has one.
pub const CA_BUNDLE: &str = "/opt/skillpen/ca-certificates.crt";

/// Where each distribution's libraries look.
const BUNDLE_LINKS: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/ssl/cert.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/pki/tls/cert.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
];

/// For clients that bring roots of their own.
const BUNDLE_VARIABLES: &[&str] = &[
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "HTTPLIB2_CA_CERTS",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "DENO_CERT",
];

/// A script's own servers are inside, where the proxy does not lead.
const INSIDE: &str = "localhost,127.0.0.1,::1,0.0.0.0";

impl Egress {
    /// For a client on this machine: each secret's placeholder, or its value if it is not bound.
    pub fn secret_variables(&self) -> impl Iterator<Item = (String, String)> {
        self.secrets.variables()
    }

    /// Makes this the spec's network and adds the trusted certificates. Returns the variables that
    /// the sandbox's commands need, secrets included. Under `none` it leaves the spec as it is.
    pub fn configure(
        self: &Arc<Self>,
        spec: &mut SandboxSpec,
    ) -> Result<Vec<(String, String)>, EgressError> {
        let mut variables = Vec::new();
        if !self.policy.is_none() {
            let bundle = self.host_network.roots_pem()? + &self.secrets.authority_pem();
            spec.network = Some(self.clone());
            spec.items
                .push((CA_BUNDLE.into(), Item::File { content: bundle.into(), executable: false }));
            let link = || Item::Link { target: CA_BUNDLE.into() };
            spec.items.extend(BUNDLE_LINKS.iter().map(|&path| (path.into(), link())));

            variables.extend(BUNDLE_VARIABLES.iter().map(|&name| (name.into(), CA_BUNDLE.into())));
            let proxy = format!("http://{PROXY}");
            for (name, value) in
                [("HTTP_PROXY", &*proxy), ("HTTPS_PROXY", &proxy), ("NO_PROXY", INSIDE)]
            {
                variables
                    .extend([name.into(), name.to_lowercase()].map(|name| (name, value.into())));
            }
        }
        variables.extend(self.secrets.variables());
        Ok(variables)
    }
}
