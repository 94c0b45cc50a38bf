//! Gives a sandbox the way out and the secrets that its grant names.

use std::sync::Arc;

use skillpen_egress::{Egress, EgressError, Mask, Outside};

use super::stage::Stage;
use crate::loaded::{Loaded, quoted};

use crate::{Error, Service};

/// Nothing, for a sandbox with neither a network nor secrets.
#[derive(Default)]
pub(crate) struct Network(Option<Arc<Egress>>);

impl Service {
    pub(super) async fn connect(
        &self,
        skill: &Loaded,
        stage: &mut Stage,
        notices: &mut Vec<String>,
    ) -> Result<Network, Error> {
        let policy = skill.grant.network.clone().unwrap_or_default();
        let secrets = self.granted_secrets(&skill.grant, &skill.secrets_of).await?;
        if policy.is_none() && secrets.is_empty() {
            return Ok(Network::default());
        }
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
        let unusable = |error: EgressError| {
            Error::invalid(
                error.to_string(),
                "docs/network.md covers grants, proxies and certificates.",
            )
        };
        let outside = self.outside.get_or_init(|| Arc::new(Outside::from_host())).clone();
        let egress = Egress::new(policy, secrets, outside).map_err(unusable)?;
        stage.variables.extend(egress.equip(&mut stage.spec).map_err(unusable)?);
        Ok(Network(Some(egress)))
    }
}

impl Network {
    pub fn mask(&self) -> Mask {
        self.0.as_ref().map(|egress| egress.mask().clone()).unwrap_or_default()
    }

    /// Connections that were allowed and failed, or were refused for a reason worth telling.
    pub fn problems(&self) -> Vec<String> {
        self.0.as_ref().map(|egress| egress.problems()).unwrap_or_default()
    }
}
