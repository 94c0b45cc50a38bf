//! `--asked`: the grant that a skill's header asks for.

use skillpen_policy::{Error, Grant, Principal, Variable, quoted};
use skillpen_service::Service;
use skillpen_skill::Asks;

use crate::{output, terminal};

/// Names and values, which are stored only once the user has agreed.
#[derive(Default)]
pub(super) struct NewSecrets(Vec<(String, String)>);

impl NewSecrets {
    pub(super) async fn store(self, service: &Service, who: &Principal) -> Result<(), Error> {
        for (name, value) in self.0 {
            service.policy.set_secret(who, &name, None, Some(value.into())).await?;
        }
        Ok(())
    }
}

/// A variable gets the stored secret of its name. Also returns those to store, from this shell's variables.
pub(super) async fn grant_for(
    asks: &Asks,
    service: &Service,
    who: &Principal,
) -> Result<(Grant, NewSecrets), Error> {
    let network = (!asks.network.is_empty()).then(|| asks.network.join(",").parse()).transpose();
    let network = network.map_err(|error| {
        Error::invalid(
            format!("metadata.skillpen-network in the skill's header: {error}"),
            "Grant its hosts with --network.",
        )
    })?;
    let (mut grant, mut new) =
        (Grant { network, workspace: asks.workspace, ..Grant::default() }, Vec::new());
    let stored = service.policy.secrets(who).await?;
    for name in &asks.env {
        if stored.iter().all(|secret| secret.name != *name) {
            let value = std::env::var(name).map_err(|_| {
                Error::invalid(
                    format!("the skill asks for {name}, which has no value here"),
                    format!("Store it with `skillpen secret set {} --host HOST`, or set it in this shell.", quoted(name)),
                )
            })?;
            output::say(&format!(
                "The value of {name} in this shell will be stored as a secret, which the skill can read."
            ));
            new.push((name.clone(), value));
        }
        grant.env.insert(name.clone(), Variable::Secret { secret: name.clone() });
    }
    Ok((grant, NewSecrets(new)))
}

pub(super) async fn confirm(parts: &[String]) -> Result<(), Error> {
    output::say("The skill would have:");
    parts.iter().for_each(|part| output::say(&format!("  {part}")));
    terminal::consent("Go ahead?").await
}
