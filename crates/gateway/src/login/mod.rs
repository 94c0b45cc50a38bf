//! Signs in to a remote server by OAuth, and keeps its tokens sealed among the secrets.

mod issuer;

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use skillpen_policy::{Error, OPERATOR, Principal, name_for};
use skillpen_store::SecretTerms;
use url::Url;

use self::issuer::{Client, problem};
use super::directory::Source;
use super::http_client::{HttpClient, is_private};
use super::{Choice, Server};
use crate::Servers;

const GOOD_FOR: Duration = Duration::from_secs(600);
/// A token is renewed this long before it expires.
const MARGIN: Duration = Duration::from_secs(30);

/// A sign-in that waits for the browser to come back.
#[derive(Serialize, Deserialize)]
struct Attempt {
    client: Client,
    state: String,
    verifier: String,
    redirect_uri: String,
    until: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct Login {
    client: Client,
    /// As the entry had it. The tokens go to no other.
    url: Option<String>,
    access_token: String,
    refresh_token: Option<String>,
    expires_at: Option<Timestamp>,
}

impl Servers {
    /// Returns the page at which a person agrees. It then sends them to `redirect_uri`.
    /// `issuer` is one that the person accepts in place of the one that the server names.
    pub async fn begin_login(
        &self,
        who: &Principal,
        name: &str,
        redirect_uri: &str,
        issuer: Option<&str>,
    ) -> Result<String, Error> {
        let beginning = async {
            let server = self.server_to_choose(who, name).await?;
            if server.spec.url.is_none() || !is_private(&server.spec.address()?) {
                return Err(Error::invalid(
                    format!("`{name}` is not a remote server with an https:// URL"),
                    "A server with a `command` takes its credentials from `env`.",
                ));
            }
            let secret = self.client_secret(&server).await?;
            let http = self.http_client(&server).await?;
            let (client, mut page) =
                Client::find(&http, &server.spec, secret, redirect_uri, issuer).await?;
            let random = || uuid::Uuid::new_v4().simple().to_string();
            let (state, verifier) = (random(), random() + &random());
            page.query_pairs_mut().extend_pairs([
                ("response_type", "code"),
                ("client_id", &client.id),
                ("redirect_uri", redirect_uri),
                ("state", &state),
                ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&verifier))),
                ("code_challenge_method", "S256"),
                ("resource", &client.resource),
            ]);
            let (redirect_uri, until) = (redirect_uri.to_owned(), Timestamp::now() + GOOD_FOR);
            let attempt = Attempt { client, state, verifier, redirect_uri, until };
            self.seal(&server, &attempt_of(who), &attempt).await?;
            Ok(page.into())
        };
        beginning
            .await
            .map_err(|error| self.policy.refused(who, "server.login", name, json!({}), error))
    }

    /// `callback` is the URL that the browser was sent to. An admin signs in for everyone, and a
    /// user for itself.
    pub async fn finish_login(
        self: &Arc<Self>,
        who: &Principal,
        name: &str,
        callback: &str,
    ) -> Result<(), Error> {
        let finishing = async {
            let server = self.server_to_choose(who, name).await?;
            let callback = Url::parse(callback.trim())
                .map_err(|error| problem(format!("that is not a URL: {error}")))?;
            let given = |key: &str| {
                callback.query_pairs().find(|(name, _)| name == key).map(|(_, value)| value)
            };
            let attempt =
                self.unseal::<Attempt>(&server, &attempt_of(who)).await?.filter(|attempt| {
                    Timestamp::now() < attempt.until
                        && given("state").is_some_and(|state| state == attempt.state)
                });
            let Attempt { client, verifier, redirect_uri, .. } = attempt
                .ok_or_else(|| problem("the answer is not for a sign-in that is under way"))?;
            let store = self.policy.store().await?;
            store.remove_secret(&token_owner(&server), &attempt_of(who)).await?;
            if given("iss").map_or(client.names_issuer, |issuer| issuer != client.issuer) {
                return Err(problem(format!("the answer does not come from {}", client.issuer)));
            }
            let code = given("code").ok_or_else(|| {
                let reason = given("error_description").or_else(|| given("error"));
                problem(format!("the issuer gave no code: {}", reason.unwrap_or_default()))
            })?;
            let form = [
                ("grant_type", "authorization_code"),
                ("code", &code),
                ("code_verifier", &verifier),
                ("redirect_uri", &redirect_uri),
            ];
            let tokens = client.fetch_tokens(&self.http_client(&server).await?, &form).await?;
            let login = Login::new(client, &server, &tokens)?;
            if who.is_admin() && matches!(server.source, Source::Settings | Source::Stored) {
                self.seal(&server, OPERATOR, &login).await?;
                return self.count_restart(&server).await;
            }
            self.seal(&server, &who.id, &login).await?;
            let sign_in = |choice: &mut Choice| choice.signed_in = true;
            self.revise_record(&server.id, &who.id, sign_in).await?;
            if let Some((slot, instance)) = self.running_instance(&server) {
                slot.retire(&instance, None);
            }
            Ok(())
        };
        self.policy.audited(who, "server.login", name, json!({}), finishing).await
    }

    /// Renewed if it is about to expire, or is the one that the server has `refused`.
    pub(super) async fn access_token(
        &self,
        server: &Server,
        refused: Option<&str>,
    ) -> Result<Option<String>, Error> {
        let account = if server.choice.signed_in { &server.account } else { OPERATOR };
        let stored = async || {
            let login = self.unseal::<Login>(server, account).await?;
            Ok::<_, Error>(login.filter(|login| login.url == server.spec.url))
        };
        let is_good = |login: &Login| {
            refused != Some(&login.access_token)
                && login.expires_at.is_none_or(|end| Timestamp::now() + MARGIN < end)
        };
        match stored().await? {
            Some(login) if !is_good(&login) => {}
            login => return Ok(login.map(|login| login.access_token)),
        }
        // A refresh token may be good for one use.
        let renewal = name_for("renewal", &[&server.id, account]);
        let _hold = self.policy.store().await?.wait_for_hold(&renewal).await?;
        let Some(old) = stored().await? else { return Ok(None) };
        let Some(refresh_token) = old.refresh_token.as_ref().filter(|_| !is_good(&old)) else {
            return Ok(Some(old.access_token));
        };
        let form = [("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
        let tokens = old
            .client
            .fetch_tokens(&self.http_client(server).await?, &form)
            .await
            .map_err(|error| {
                error.with_hint(format!("Sign in again with: skillpen mcp login {}", server.name))
            })?;
        let mut login = Login::new(old.client, server, &tokens)?;
        login.refresh_token = login.refresh_token.or(old.refresh_token);
        self.seal(server, account, &login).await?;
        Ok(Some(login.access_token))
    }

    pub(super) async fn forget_logins(&self, server: &Server) -> Result<(), Error> {
        let store = self.policy.store().await?;
        for secret in store.secrets(&token_owner(server)).await? {
            store.remove_secret(&token_owner(server), &secret.name).await?;
        }
        Ok(())
    }

    async fn client_secret(&self, server: &Server) -> Result<Option<String>, Error> {
        let Some(name) = &server.spec.oauth.client_secret else { return Ok(None) };
        let Some((_, value)) = self.policy.store().await?.secret(&server.secrets_of, name).await?
        else {
            let hint = "Store the client's secret under that name.";
            return Err(Error::invalid(format!("there is no secret called `{name}`"), hint));
        };
        Ok(Some(value.expose_secret().trim().to_owned()))
    }

    /// A firewall before the server may want the entry's headers. A token among them would only hide the challenge.
    async fn http_client(&self, server: &Server) -> Result<HttpClient, Error> {
        let mut server = server.clone();
        Arc::make_mut(&mut server.spec)
            .headers
            .retain(|name, _| !name.eq_ignore_ascii_case("authorization"));
        self.client_for(&server).await
    }

    /// The port of `localhost` that the server's registered client must be sent back to.
    pub async fn callback_port(&self, who: &Principal, name: &str) -> Result<Option<u16>, Error> {
        Ok(self.server_to_choose(who, name).await?.spec.oauth.callback_port)
    }

    async fn seal(&self, server: &Server, name: &str, value: &impl Serialize) -> Result<(), Error> {
        let text = json!(value).to_string().into();
        let store = self.policy.store().await?;
        store.set_secret(&token_owner(server), name, SecretTerms::default(), &text).await?;
        Ok(())
    }

    async fn unseal<T: DeserializeOwned>(
        &self,
        server: &Server,
        name: &str,
    ) -> Result<Option<T>, Error> {
        let sealed = self.policy.store().await?.secret(&token_owner(server), name).await?;
        Ok(sealed.and_then(|(_, text)| serde_json::from_str(text.expose_secret()).ok()))
    }
}

impl Login {
    fn new(client: Client, server: &Server, tokens: &Value) -> Result<Self, Error> {
        let text = |key: &str| tokens[key].as_str().map(str::to_owned);
        let lifetime = tokens["expires_in"].as_u64().map(Duration::from_secs);
        Ok(Self {
            client,
            url: server.spec.url.clone(),
            access_token: text("access_token")
                .ok_or_else(|| problem("the issuer gave no access token"))?,
            refresh_token: text("refresh_token"),
            expires_at: lifetime.and_then(|lifetime| Timestamp::now().checked_add(lifetime).ok()),
        })
    }
}

/// An owner of secrets that no principal can be, so no grant can name them.
fn token_owner(server: &Server) -> String {
    format!("login:{}", server.id)
}

fn attempt_of(who: &Principal) -> String {
    format!("attempt:{}", who.id)
}
