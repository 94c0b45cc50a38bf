//! Bearer tokens. Only their hashes are kept; 256 random bits need no slow hash.

use jiff::Timestamp;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sqlx::AnyConnection;
use utoipa::ToSchema;

use crate::database::{now, time};
use crate::keys::random;
use crate::{Result, Store, StoreError};

const REVOKE: &str = "UPDATE tokens SET revoked_at = $1 WHERE name = $2 AND revoked_at IS NULL";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Anonymous,
    User,
    Admin,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum TokenScope {
    Read,
    /// Reading too.
    Run,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub name: String,
    /// Whose things it reaches: `token:NAME`, and `token:NAME~2` for the next holder of that name.
    #[serde(default)]
    pub principal: String,
    pub role: Role,
    pub teams: Vec<String>,
    /// None means all that the role may do.
    pub scopes: Vec<TokenScope>,
    pub delegate: bool,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub revoked_at: Option<Timestamp>,
}

impl Token {
    /// Lets scanners of leaked secrets, and us, tell it from a JWT.
    pub const PREFIX: &str = "skp_";

    pub fn is_live(&self) -> bool {
        self.revoked_at.is_none() && self.expires_at.is_none_or(|end| Timestamp::now() < end)
    }
}

impl Store {
    /// `make` is given all tokens so far, oldest first. Any that has the new one's principal is revoked.
    pub async fn create_token<E: From<StoreError>>(
        &self,
        make: impl FnOnce(&[Token]) -> std::result::Result<Token, E>,
    ) -> std::result::Result<(Token, SecretString), E> {
        let mut transaction = self.write("tokens").await?;
        let query = sqlx::query_as("SELECT record, revoked_at FROM tokens");
        let mut all =
            parse_all(query.fetch_all(&mut *transaction).await.map_err(StoreError::from)?)?;
        all.sort_by_key(|token| token.created_at);
        let token = make(&all)?;
        let text = format!("{}{}", Token::PREFIX, hex::encode(random::<32>()));
        let replaces =
            all.iter().any(|old| old.principal == token.principal && old.revoked_at.is_none());
        let storing = async {
            if replaces {
                sqlx::query(REVOKE)
                    .bind(now())
                    .bind(&token.name)
                    .execute(&mut *transaction)
                    .await?;
            }
            let insertion =
                sqlx::query("INSERT INTO tokens VALUES ($1, $2, $3, NULL)").bind(hash(&text));
            insertion
                .bind(&token.name)
                .bind(serde_json::to_string(&token)?)
                .execute(&mut *transaction)
                .await?;
            transaction.commit().await?;
            Result::Ok(())
        };
        storing.await?;
        if replaces {
            self.spread_revocation().await;
        }
        Ok((token, text.into()))
    }

    pub async fn token(&self, text: &str) -> Result<Option<Token>> {
        self.token_by_hash(&hash(text)).await
    }

    pub(crate) async fn token_by_hash(&self, hash: &str) -> Result<Option<Token>> {
        let moment = self.tokens.now();
        if let Some(token) = self.tokens.get(hash, moment) {
            return Ok(Some(token));
        }
        let query =
            sqlx::query_as("SELECT record, revoked_at FROM tokens WHERE hash = $1").bind(hash);
        let token = parse_all(query.fetch_all(&self.database.pool).await?)?.pop();
        Ok(token.inspect(|token| self.tokens.insert(hash, moment, token)))
    }

    pub async fn tokens(&self) -> Result<Vec<Token>> {
        let query = sqlx::query_as(
            "SELECT record, revoked_at FROM tokens ORDER BY name, revoked_at NULLS FIRST",
        );
        parse_all(query.fetch_all(&self.database.pool).await?)
    }

    /// Whether there was one.
    pub async fn revoke_token(&self, name: &str) -> Result<bool> {
        let revoked = sqlx::query(REVOKE).bind(now()).bind(name).execute(self.writer()).await?;
        if revoked.rows_affected() > 0 {
            self.spread_revocation().await;
        }
        Ok(revoked.rows_affected() > 0)
    }

    /// By the time of the answer, no other process or replica takes the token either.
    pub(crate) async fn spread_revocation(&self) {
        if self.tokens.note_revocation().is_err() || self.is_shared() {
            tokio::time::sleep(crate::token_cache::FRESH_FOR).await;
        }
    }
}

pub(crate) fn hash(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

pub(crate) async fn with_hashes(connection: &mut AnyConnection) -> Result<Vec<(String, Token)>> {
    let query = sqlx::query_as::<_, (String, String, Option<i64>)>(
        "SELECT hash, record, revoked_at FROM tokens ORDER BY name",
    );
    let rows = query.fetch_all(connection).await?.into_iter();
    let (hashes, tokens): (Vec<_>, _) = rows.map(|(hash, record, at)| (hash, (record, at))).unzip();
    Ok(hashes.into_iter().zip(parse_all(tokens)?).collect())
}

fn parse_all(rows: Vec<(String, Option<i64>)>) -> Result<Vec<Token>> {
    rows.into_iter()
        .map(|(record, revoked_at)| {
            let mut token =
                Token { revoked_at: revoked_at.map(time), ..serde_json::from_str(&record)? };
            // Format 7 had one principal for each name.
            if token.principal.is_empty() {
                token.principal = format!("token:{}", token.name);
            }
            Ok(token)
        })
        .collect()
}
