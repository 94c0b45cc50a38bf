//! Signs people in to the console, so that a browser holds neither a token nor a JWT.

use std::time::Duration;

use secrecy::SecretString;
use serde_json::json;
use skillpen_store::{Identity, StoredSignIn};

use crate::{Error, Policy, Principal};

pub const SIGN_IN_SPAN: Duration = Duration::from_hours(12);

pub struct SignIn {
    /// Names it, and gives no access.
    pub id: String,
    pub who: Principal,
    pub label: String,
}

impl Policy {
    /// For a principal that has been authenticated, by `token` or otherwise. Returns the secret.
    pub async fn sign_in(
        &self,
        who: &Principal,
        label: &str,
        token: Option<&str>,
    ) -> Result<SecretString, Error> {
        let Principal { id, role, teams, scopes, .. } = who.clone();
        let identity = Identity { id, label: label.to_owned(), role, teams, scopes };
        self.audited(who, "console.sign-in", label, json!({}), async {
            Ok(self.store().await?.create_sign_in(&identity, token, SIGN_IN_SPAN).await?)
        })
        .await
    }

    pub async fn signed_in(&self, secret: &str) -> Result<Option<SignIn>, Error> {
        self.refresh_standings().await?;
        Ok(self.store().await?.sign_in(secret).await?.map(SignIn::from))
    }

    /// The caller must know by other means that the id is this browser's.
    pub async fn sign_in_by_id(&self, id: &str) -> Result<Option<SignIn>, Error> {
        self.refresh_standings().await?;
        Ok(self.store().await?.sign_in_by_hash(id).await?.map(SignIn::from))
    }

    pub async fn sign_out(&self, sign_in: &SignIn) -> Result<(), Error> {
        self.audited(&sign_in.who, "console.sign-out", &sign_in.label, json!({}), async {
            Ok(self.store().await?.delete_sign_in(&sign_in.id).await?)
        })
        .await
    }
}

impl From<StoredSignIn> for SignIn {
    fn from(stored: StoredSignIn) -> Self {
        let label = stored.identity.label.clone();
        Self { id: stored.hash, who: Principal::of_sign_in(stored.identity), label }
    }
}
