//! Makes, checks and revokes tokens. A token's name is its identity, so a new token of a revoked
//! one's name takes over what that one owned.

use jiff::Timestamp;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::json;
use skillpen_store::{Role, Token, TokenScope};
use utoipa::ToSchema;

use crate::{Ability, Error, ErrorKind, Policy, Principal, Via, fits_in_a_url};

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    pub name: String,
    /// `user` or `admin`.
    pub role: Role,
    #[serde(default)]
    pub teams: Vec<String>,
    /// None means all that the role may do.
    #[serde(default)]
    pub scopes: Vec<TokenScope>,
    /// Lets it send `Skillpen-User`.
    #[serde(default)]
    pub delegate: bool,
    pub expires_at: Option<Timestamp>,
}

impl Policy {
    pub async fn authenticate(&self, text: &str, via: Via) -> Result<Principal, Error> {
        let refused = |message: &str| {
            Error::new(
                ErrorKind::Unauthenticated,
                message,
                "Ask an admin for a new token: skillpen token create NAME --role user",
            )
        };
        match self.store().await?.token(text).await? {
            Some(token) if token.is_live() => Ok(Principal {
                teams: token.teams,
                scopes: token.scopes,
                may_delegate: token.delegate,
                ..Principal::new(format!("token:{}", token.name), token.role, via)
            }),
            Some(token) if token.revoked_at.is_some() => {
                Err(refused(&format!("the token `{}` was revoked", token.name)))
            }
            Some(token) => Err(refused(&format!("the token `{}` has expired", token.name))),
            None => Err(refused("the token is not known here")),
        }
    }

    pub async fn create_token(
        &self,
        who: &Principal,
        request: TokenRequest,
    ) -> Result<(Token, SecretString), Error> {
        self.audited(who, "token.create", &request.name, json!(request), async {
            self.require(who, Ability::Administer)?;
            let token = request.token()?;
            let text = self
                .store()
                .await?
                .create_token(&token, |other| other.name == token.name && other.is_live())
                .await?;
            let text = text.ok_or_else(|| {
                Error::conflict(
                    format!("there is a token called `{}` already", token.name),
                    "Choose another name, or revoke that one first.",
                )
            })?;
            Ok((token, text))
        })
        .await
    }

    /// An admin's token, if this data folder has never had one.
    pub async fn first_token(&self) -> Result<Option<SecretString>, Error> {
        let request = TokenRequest {
            name: "admin".into(),
            role: Role::Admin,
            teams: Vec::new(),
            scopes: Vec::new(),
            delegate: false,
            expires_at: None,
        };
        let is_in_the_way = |other: &Token| other.role == Role::Admin || other.name == request.name;
        let text = self.store().await?.create_token(&request.token()?, is_in_the_way).await?;
        if text.is_some() {
            self.record(
                &Principal::local(Via::Cli),
                "token.create",
                &request.name,
                "succeeded",
                json!(request),
            );
        }
        Ok(text)
    }

    pub async fn tokens(&self, who: &Principal) -> Result<Vec<Token>, Error> {
        self.require(who, Ability::Administer)?;
        Ok(self.store().await?.tokens().await?)
    }

    pub async fn revoke_token(&self, who: &Principal, name: &str) -> Result<(), Error> {
        self.audited(who, "token.revoke", name, json!({}), async {
            self.require(who, Ability::Administer)?;
            let missing = || {
                Error::not_found(
                    format!("there is no token called `{name}` to revoke"),
                    "`skillpen token list` shows the names.",
                )
            };
            self.store().await?.revoke_token(name).await?.then_some(()).ok_or_else(missing)
        })
        .await
    }
}

impl TokenRequest {
    fn token(&self) -> Result<Token, Error> {
        let Self { name, role, teams, scopes, delegate, expires_at } = self.clone();
        let is_name = |text: &String| {
            (1..=128).contains(&text.len())
                && fits_in_a_url(text)
                && text
                    .chars()
                    .all(|character| character.is_alphanumeric() || "+-.@_".contains(character))
        };
        if !is_name(&name) || !teams.iter().all(is_name) {
            return Err(Error::invalid(
                "a token's or team's name has up to 128 letters, digits and `+-.@_`, and not only dots",
                "Choose a name such as support-bot.",
            ));
        }
        if role == Role::Anonymous {
            return Err(Error::invalid(
                "`anonymous` is the role of callers without a token",
                "Choose user or admin.",
            ));
        }
        if expires_at.is_some_and(|end| end <= Timestamp::now()) {
            return Err(Error::invalid(
                "the token would have expired already",
                "Give a time in the future.",
            ));
        }
        Ok(Token {
            name,
            role,
            teams,
            scopes,
            delegate,
            created_at: Timestamp::now(),
            expires_at,
            revoked_at: None,
        })
    }
}
