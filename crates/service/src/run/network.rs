//! The way out and the secrets that a grant names.

use std::sync::Arc;

use skillpen_egress::{Egress, EgressError, HostNetwork, Mask, Policy, Secret};
use skillpen_sandbox::{SandboxNetwork, SandboxSpec};

use crate::loaded::{Loaded, quoted};
use crate::{Error, Service};

/// What is granted, with the secrets' values as they are now.
pub(crate) struct Reach {
    policy: Policy,
    pub secrets: Vec<Secret>,
}

/// One sandbox's. It is empty where there is neither a network nor a secret.
#[derive(Default)]
pub(crate) struct Network(Option<Arc<Egress>>);

impl Service {
    pub(crate) async fn reach(
        &self,
        skill: &Loaded,
        notices: &mut Vec<String>,
    ) -> Result<Reach, Error> {
        let policy = skill.grant.network.clone().unwrap_or_default();
        let secrets = self.granted_secrets(&skill.grant, &skill.secrets_of).await?;
        for secret in &secrets {
            let Some(binding) = &secret.binding else { continue };
            let missing = binding.missing_from(&policy);
            if missing.len() == binding.hosts().len() {
                let flags = format!("--network {}", quoted(&missing.join(",")));
                notices.push(format!(
                    "The secret `{}` is bound to hosts that the script may not reach. {}",
                    secret.name,
                    skill.remedy(&flags)
                ));
            }
        }
        Ok(Reach { policy, secrets })
    }

    pub(crate) fn egress(
        &self,
        policy: Policy,
        secrets: Vec<Secret>,
    ) -> Result<Arc<Egress>, Error> {
        let outside = self.outside.get_or_init(|| Arc::new(HostNetwork::from_host())).clone();
        Ok(Egress::new(policy, secrets, outside)?)
    }

    /// Returns the variables that the sandbox's commands need too.
    pub(crate) fn equip(
        &self,
        reach: &Reach,
        spec: &mut SandboxSpec,
    ) -> Result<(Network, Vec<(String, String)>), Error> {
        if reach.policy.is_none() && reach.secrets.is_empty() {
            return Ok(Default::default());
        }
        let egress = self.egress(reach.policy.clone(), reach.secrets.clone())?;
        let variables = egress.configure(spec)?;
        Ok((Network(Some(egress)), variables))
    }
}

impl From<EgressError> for Error {
    fn from(error: EgressError) -> Self {
        Self::invalid(error.to_string(), "docs/network.md covers grants, proxies and certificates.")
    }
}

impl Network {
    pub fn mask(&self) -> Mask {
        self.0.as_ref().map(|egress| egress.mask().clone()).unwrap_or_default()
    }

    /// Whether this port of the sandbox's loopback is one that leads out.
    pub fn leads_out(&self, port: u16) -> bool {
        let doors = self.0.iter().flat_map(|egress| egress.listeners());
        doors.map(|door| door.address).any(|door| door.ip().is_loopback() && door.port() == port)
    }

    /// Connections that were allowed and failed, or were refused for a reason worth telling.
    pub fn problems(&self) -> Vec<String> {
        self.0.as_ref().map(|egress| egress.problems()).unwrap_or_default()
    }
}
