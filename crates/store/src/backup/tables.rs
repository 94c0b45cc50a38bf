//! Copies tables between databases of the same format.

use futures_util::TryStreamExt;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use crate::Result;
use crate::database::placeholders;

/// These describe one database and its processes, and not its data.
const LEFT_OUT: &str = "'migrations', 'installation', 'clock', 'replicas', 'leases'";
const ROWS_AT_ONCE: usize = 200;
const BYTES_AT_ONCE: usize = 1 << 20;

pub(super) struct Table {
    pub name: String,
    /// For each column. A null needs a type too.
    is_text: Vec<bool>,
}

pub(super) async fn all(sqlite: &mut AnyConnection) -> Result<Vec<Table>> {
    let columns: Vec<(String, String)> = sqlx::query_as(AssertSqlSafe(format!(
        "SELECT tables.name, columns.type FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns \
         WHERE tables.type = 'table' AND tables.name NOT IN ({LEFT_OUT}) ORDER BY tables.name, columns.cid"
    )))
    .fetch_all(sqlite)
    .await?;
    let tables = columns.chunk_by(|one, other| one.0 == other.0).map(|columns| Table {
        name: columns[0].0.clone(),
        is_text: columns.iter().map(|(_, kind)| kind == "TEXT").collect(),
    });
    Ok(tables.collect())
}

impl Table {
    pub async fn copy(&self, from: &mut AnyConnection, to: &mut AnyConnection) -> Result<()> {
        let mut rows =
            sqlx::query(AssertSqlSafe(format!("SELECT * FROM {}", self.name))).fetch(from);
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while let Some(row) = rows.try_next().await? {
            bytes += (0..row.len())
                .map(|at| row.try_get::<&str, _>(at).map_or(0, str::len))
                .sum::<usize>();
            batch.push(row);
            if batch.len() == ROWS_AT_ONCE || bytes > BYTES_AT_ONCE {
                self.insert(to, &std::mem::take(&mut batch)).await?;
                bytes = 0;
            }
        }
        if batch.is_empty() { Ok(()) } else { self.insert(to, &batch).await }
    }

    async fn insert(&self, to: &mut AnyConnection, rows: &[AnyRow]) -> Result<()> {
        let values = placeholders(rows.len(), self.is_text.len());
        let mut query =
            sqlx::query(AssertSqlSafe(format!("INSERT INTO {} VALUES {values}", self.name)));
        for row in rows {
            for (column, is_text) in self.is_text.iter().enumerate() {
                query = match is_text {
                    true => query.bind(row.try_get::<Option<String>, _>(column)?),
                    false => query.bind(row.try_get::<Option<i64>, _>(column)?),
                };
            }
        }
        Ok(query.execute(to).await.map(drop)?)
    }
}
