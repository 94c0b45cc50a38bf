//! Sandboxes that have been paused, each known by the session whose trees hold its files.

use crate::{Result, Store};

impl Store {
    pub async fn paused_sandboxes(&self) -> Result<Vec<String>> {
        let query = sqlx::query_scalar("SELECT record FROM paused_sandboxes");
        Ok(query.fetch_all(&self.database.pool).await?)
    }

    pub async fn paused_sandboxes_of(&self, owner: &str) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT record FROM paused_sandboxes WHERE session IN (SELECT session FROM trees WHERE owner = $1)",
        );
        Ok(query.bind(owner).fetch_all(&self.database.pool).await?)
    }

    pub async fn paused_sandbox(&self, session: &str) -> Result<Option<String>> {
        let query = sqlx::query_scalar("SELECT record FROM paused_sandboxes WHERE session = $1");
        Ok(query.bind(session).fetch_optional(&self.database.pool).await?)
    }

    pub async fn put_paused_sandbox(&self, session: &str, record: &str) -> Result<()> {
        let mut transaction = self.write(session).await?;
        let query = sqlx::query(
            "INSERT INTO paused_sandboxes VALUES ($1, $2) ON CONFLICT (session) DO UPDATE SET record = $2",
        );
        query.bind(session).bind(record).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// With its files.
    pub async fn delete_paused_sandbox(&self, owner: &str, session: &str) -> Result<()> {
        let trees = self.trees(owner).await?.into_iter().filter(|tree| tree.session == session);
        let query = sqlx::query("DELETE FROM paused_sandboxes WHERE session = $1");
        let mut transaction = self.write(session).await?;
        query.bind(session).execute(&mut *transaction).await?;
        transaction.commit().await?;
        self.delete_trees(&trees.map(|tree| tree.id).collect::<Vec<_>>()).await
    }
}
