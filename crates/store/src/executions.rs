//! The results of served runs.

use std::time::Duration;

use crate::database::{now, retry_during_outage};
use crate::{Result, Store};

pub struct StoredExecution {
    pub id: String,
    pub owner: String,
    pub idempotency_key: Option<String>,
    pub request_hash: String,
    /// The files that it wrote.
    pub blobs: Vec<String>,
    /// As JSON.
    pub record: String,
}

impl Store {
    /// Stores a new execution. If its owner has used its key before, returns that one's id and
    /// request hash instead.
    pub async fn begin_execution(&self, new: &StoredExecution) -> Result<Option<(String, String)>> {
        if self
            .put_execution(
                "INSERT INTO executions VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING",
                new,
            )
            .await?
        {
            return Ok(None);
        }
        self.execution_with_key(&new.owner, new.idempotency_key.as_deref().unwrap_or_default())
            .await
    }

    /// Its id and request hash.
    pub async fn execution_with_key(
        &self,
        owner: &str,
        key: &str,
    ) -> Result<Option<(String, String)>> {
        let query = sqlx::query_as(
            "SELECT id, request_hash FROM executions WHERE owner = $1 AND idempotency_key = $2",
        );
        Ok(query.bind(owner).bind(key).fetch_optional(&self.database.pool).await?)
    }

    pub async fn finish_execution(&self, execution: &StoredExecution) -> Result<()> {
        let statement = "INSERT INTO executions VALUES ($1, $2, $3, $4, $5, $6, $7) \
            ON CONFLICT (id) DO UPDATE SET idempotency_key = $3, blobs = $6, record = $7";
        self.blobs.publish(execution.blobs.iter().cloned().collect()).await?;
        retry_during_outage(|| self.put_execution(statement, execution)).await.map(drop)
    }

    pub async fn execution(&self, owner: &str, id: &str) -> Result<Option<String>> {
        let query =
            sqlx::query_scalar("SELECT record FROM executions WHERE id = $1 AND owner = $2");
        Ok(query.bind(id).bind(owner).fetch_optional(&self.database.pool).await?)
    }

    pub async fn forget_executions(&self, older_than: Duration) -> Result<u64> {
        let deletion = sqlx::query("DELETE FROM executions WHERE created_at < $1")
            .bind(now().saturating_sub(older_than.as_millis() as i64));
        Ok(deletion.execute(&self.database.pool).await?.rows_affected())
    }

    pub(crate) async fn blobs_of_executions(&self) -> Result<Vec<String>> {
        let lists: Vec<String> =
            sqlx::query_scalar("SELECT blobs FROM executions WHERE blobs <> ''")
                .fetch_all(&self.database.pool)
                .await?;
        Ok(lists.iter().flat_map(|list| list.split(' ')).map(str::to_owned).collect())
    }

    async fn put_execution(
        &self,
        statement: &'static str,
        execution: &StoredExecution,
    ) -> Result<bool> {
        let done = sqlx::query(statement)
            .bind(&execution.id)
            .bind(&execution.owner)
            .bind(&execution.idempotency_key)
            .bind(&execution.request_hash)
            .bind(now())
            .bind(execution.blobs.join(" "))
            .bind(&execution.record)
            .execute(&self.database.pool)
            .await?;
        Ok(done.rows_affected() > 0)
    }
}
