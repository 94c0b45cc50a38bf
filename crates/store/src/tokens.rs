//! Bearer tokens. Only their hashes are kept; 256 random bits need no slow hash.

use jiff::Timestamp;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use crate::database::{now, time};
use crate::keys::random;
use crate::{Result, Store};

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
    /// `None` if `conflicts` is true of a token that is already stored.
    pub async fn create_token(
        &self,
        token: &Token,
        conflicts: impl Fn(&Token) -> bool,
    ) -> Result<Option<SecretString>> {
        let mut transaction = self.write("tokens").await?;
        let rows = sqlx::query_as("SELECT record, revoked_at FROM tokens")
            .fetch_all(&mut *transaction)
            .await?;
        if parse_all(rows)?.iter().any(conflicts) {
            return Ok(None);
        }
        let text = format!("{}{}", Token::PREFIX, hex::encode(random::<32>()));
        sqlx::query("INSERT INTO tokens VALUES ($1, $2, $3, NULL)")
            .bind(hash(&text))
            .bind(&token.name)
            .bind(serde_json::to_string(token)?)
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await?;
        Ok(Some(text.into()))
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
        let update =
            sqlx::query("UPDATE tokens SET revoked_at = $1 WHERE name = $2 AND revoked_at IS NULL");
        let revoked = update.bind(now()).bind(name).execute(&self.database.pool).await?;
        self.tokens.note_revocation()?;
        if self.is_shared() && revoked.rows_affected() > 0 {
            // By the time of the answer, no other replica takes it either.
            tokio::time::sleep(crate::token_cache::FRESH_FOR).await;
        }
        Ok(revoked.rows_affected() > 0)
    }
}

pub(crate) fn hash(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

fn parse_all(rows: Vec<(String, Option<i64>)>) -> Result<Vec<Token>> {
    rows.into_iter()
        .map(|(record, revoked_at)| {
            Ok(Token { revoked_at: revoked_at.map(time), ..serde_json::from_str(&record)? })
        })
        .collect()
}
