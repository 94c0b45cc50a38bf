//! What is known of MCP servers: JSON records by server, kind and owner.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Result, Store};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServerKey {
    pub server: String,
    pub kind: String,
    pub owner: String,
}

pub struct ServerRecord {
    pub key: ServerKey,
    pub generation: i64,
    /// Empty once it has been removed.
    pub json: String,
}

impl Store {
    /// Oldest first, and without those of the kind `except`.
    pub async fn server_records_since(
        &self,
        generation: i64,
        except: &str,
    ) -> Result<Vec<ServerRecord>> {
        let rows = sqlx::query_as(
            "SELECT server, kind, owner, generation, record FROM server_records \
             WHERE generation > $1 AND kind <> $2 ORDER BY generation",
        );
        let rows: Vec<(String, String, String, i64, String)> =
            rows.bind(generation).bind(except).fetch_all(&self.database.pool).await?;
        let records = rows.into_iter().map(|(server, kind, owner, generation, json)| {
            ServerRecord { key: ServerKey { server, kind, owner }, generation, json }
        });
        Ok(records.collect())
    }

    /// Every owner's.
    pub async fn server_records<T: DeserializeOwned>(
        &self,
        server: &str,
        kind: &str,
    ) -> Result<Vec<(String, T)>> {
        let rows = sqlx::query_as(
            "SELECT owner, record FROM server_records WHERE server = $1 AND kind = $2 AND record <> ''",
        );
        let rows: Vec<(String, String)> =
            rows.bind(server).bind(kind).fetch_all(&self.database.pool).await?;
        rows.into_iter().map(|(owner, json)| Ok((owner, serde_json::from_str(&json)?))).collect()
    }

    /// Nothing else writes meanwhile. `None` is no record.
    pub async fn revise_server_record<T: Serialize + DeserializeOwned>(
        &self,
        key: &ServerKey,
        revise: impl FnOnce(Option<T>) -> Option<T>,
    ) -> Result<()> {
        let mut transaction = self.write("servers").await?;
        let found = sqlx::query_scalar(
            "SELECT record FROM server_records WHERE server = $1 AND kind = $2 AND owner = $3",
        );
        let found = found.bind(&key.server).bind(&key.kind).bind(&key.owner);
        let before: String = found.fetch_optional(&mut *transaction).await?.unwrap_or_default();
        let old = (!before.is_empty()).then(|| serde_json::from_str(&before)).transpose()?;
        let after =
            revise(old).as_ref().map(serde_json::to_string).transpose()?.unwrap_or_default();
        if after != before {
            sqlx::query(
                "INSERT INTO server_records VALUES \
                 ($2, $1, $3, (SELECT COALESCE(MAX(generation), 0) + 1 FROM server_records), $4) \
                 ON CONFLICT (server, kind, owner) \
                 DO UPDATE SET generation = excluded.generation, record = excluded.record",
            )
            .bind(&key.server)
            .bind(&key.kind)
            .bind(&key.owner)
            .bind(after)
            .execute(&mut *transaction)
            .await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Of every kind and owner.
    pub async fn remove_server_records(&self, server: &str) -> Result<()> {
        let mut transaction = self.write("servers").await?;
        sqlx::query(
            "UPDATE server_records SET record = '', \
             generation = (SELECT MAX(generation) + 1 FROM server_records) WHERE server = $1",
        )
        .bind(server)
        .execute(&mut *transaction)
        .await?;
        Ok(transaction.commit().await?)
    }
}
