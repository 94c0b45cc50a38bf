//! Stores secrets, and fetches those of a grant for one sandbox.

use secrecy::{ExposeSecret, SecretString};
use skillpen_egress::{Binding, EgressError, Secret};
use skillpen_store::{SecretInfo, SecretTerms};

use crate::loaded::quoted;
use crate::{Error, ErrorKind, Grant, Service, Variable};

/// The owner of the secrets that the command line and admins set.
pub(crate) const OPERATOR: &str = "";
/// Well below what Linux allows in one variable.
pub const SECRET_BYTES: usize = 64 << 10;

impl Service {
    pub async fn set_secret(
        &self,
        name: &str,
        mut terms: SecretTerms,
        value: SecretString,
    ) -> Result<SecretInfo, Error> {
        let is_plain =
            |character: char| character.is_ascii_alphanumeric() || "-._".contains(character);
        if name.is_empty() || name.len() > 128 || !name.chars().all(is_plain) {
            return Err(Error::invalid(
                "a secret's name has up to 128 letters, digits, `-`, `.` and `_`",
                "Give only the name. The value is read from stdin.",
            ));
        }
        // A server drops the spaces around a header, and what it repeated would escape the mask.
        let value =
            if terms.hosts.is_empty() { value } else { value.expose_secret().trim().into() };
        let text = value.expose_secret();
        if text.is_empty() || text.contains('\0') || text.len() > SECRET_BYTES {
            return Err(Error::invalid(
                "a secret's value is text of up to 64 KiB, and not empty",
                "Send the value on stdin.",
            ));
        }
        match binding(&terms).map_err(unusable)? {
            Some(binding) => {
                binding.check_value(text).map_err(unusable)?;
                (terms.hosts, terms.header) =
                    (binding.hosts(), binding.header().map(str::to_owned));
            }
            None if terms.header.is_some() || terms.query.is_some() => {
                return Err(Error::invalid(
                    "a header or a query parameter needs a host to go to",
                    "Add --host HOST.",
                ));
            }
            None => {}
        }
        Ok(self.store().await?.set_secret(OPERATOR, name, terms, &value).await?)
    }

    pub async fn secrets(&self) -> Result<Vec<SecretInfo>, Error> {
        Ok(self.store().await?.secrets(OPERATOR).await?)
    }

    pub async fn remove_secret(&self, name: &str) -> Result<(), Error> {
        let was_there = self.store().await?.remove_secret(OPERATOR, name).await?;
        if was_there {
            Ok(())
        } else {
            Err(no_secret(name, "`skillpen secret list` shows the names.".into()))
        }
    }

    pub(crate) async fn granted_secrets(
        &self,
        grant: &Grant,
        owner: &str,
    ) -> Result<Vec<Secret>, Error> {
        let mut secrets = Vec::new();
        for (variable, value) in &grant.env {
            let Variable::Secret { secret: name } = value else { continue };
            let stored = self.store().await?.secret(owner, name).await?;
            let (terms, value) = stored.ok_or_else(|| {
                no_secret(
                    name,
                    format!("Store it with: skillpen secret set {} --host HOST", quoted(name)),
                )
            })?;
            secrets.push(Secret {
                name: name.clone(),
                variable: variable.clone(),
                value,
                binding: binding(&terms).map_err(unusable)?,
            });
        }
        Ok(secrets)
    }
}

fn binding(terms: &SecretTerms) -> Result<Option<Binding>, EgressError> {
    (!terms.hosts.is_empty())
        .then(|| Binding::new(&terms.hosts, terms.header.as_deref(), terms.query.as_deref()))
        .transpose()
}

fn unusable(error: EgressError) -> Error {
    Error::invalid(error.to_string(), "docs/secrets.md shows how a secret is bound to its hosts.")
}

fn no_secret(name: &str, hint: String) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no secret called `{name}`"), hint)
}
