//! Runs whose last record says `running`. When their process has died, a record closes them.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::{Value, json};
use sqlx::AnyConnection;

use crate::holds::Hold;
use crate::{AuditEvent, Journal, Result, Store};

const HOLD: &str = "process-";
/// The message of an `interrupted` record.
pub const INTERRUPTED: &str = "skillpen stopped before the run had ended";

/// By the execution's id: its process, and its record's sequence number.
#[derive(Default)]
pub(crate) struct OpenRuns(HashMap<String, (String, i64)>);

impl OpenRuns {
    pub async fn load(connection: &mut AnyConnection) -> Result<Self> {
        let query = sqlx::query_as::<_, (String, String, i64)>("SELECT * FROM open_runs");
        let rows = query.fetch_all(connection).await?.into_iter();
        Ok(Self(rows.map(|(id, process, sequence)| (id, (process, sequence))).collect()))
    }

    /// Whether that changed anything.
    pub fn note(&mut self, sequence: i64, action: &str, outcome: &str, details: &Value) -> bool {
        let text = |key: &str| details[key].as_str().unwrap_or_default().to_owned();
        match (action, outcome) {
            ("run", "running") => {
                self.0.insert(text("execution_id"), (text("process"), sequence));
                true
            }
            ("run" | "run.end", _) => self.0.remove(&text("execution_id")).is_some(),
            _ => false,
        }
    }

    pub async fn save(self, connection: &mut AnyConnection) -> Result<()> {
        sqlx::query("DELETE FROM open_runs").execute(&mut *connection).await?;
        for (id, (process, sequence)) in self.0 {
            let insertion = sqlx::query("INSERT INTO open_runs VALUES ($1, $2, $3)");
            insertion.bind(id).bind(process).bind(sequence).execute(&mut *connection).await?;
        }
        Ok(())
    }
}

impl Journal {
    /// Shows other processes that this one lives. It needs no database.
    pub fn hold_as_process(&self, id: &str) -> Result<Option<Hold>> {
        Hold::take(self.home(), &format!("{HOLD}{id}"))
    }
}

impl Store {
    /// Records as `interrupted` each run whose process has ended.
    pub async fn close_dead_runs(&self) -> Result<()> {
        if self.journal.append_pending()? {
            self.chain_audit().await?;
        }
        let query = sqlx::query_scalar::<_, String>(
            "SELECT DISTINCT process FROM open_runs WHERE process NOT IN (SELECT id FROM replicas)",
        );
        for process in query.fetch_all(&self.database.pool).await? {
            let Some(_is_dead) = self.journal.hold_as_process(&process)? else { continue };
            // One replica at a time, so that no run is closed twice.
            let Some(_closing) = self.hold("open-runs").await? else { break };
            // It may have recorded their ends just before it left.
            self.chain_audit().await?;
            let query = sqlx::query_as::<_, (String, String, String)>(
                "SELECT actor, target, details FROM audit JOIN open_runs USING (sequence) WHERE process = $1",
            );
            for (actor, target, details) in
                query.bind(&process).fetch_all(&self.database.pool).await?
            {
                let mut details: Value = serde_json::from_str(&details)?;
                details["message"] = json!(INTERRUPTED);
                let (id, at) = (uuid::Uuid::now_v7().to_string(), Timestamp::now());
                let (action, outcome) = ("run".into(), "interrupted".into());
                self.journal.append(&AuditEvent {
                    id,
                    at,
                    actor,
                    action,
                    target,
                    outcome,
                    details,
                })?;
            }
            self.chain_audit().await?;
        }
        Ok(())
    }

    /// Removes the files of the holds that ended processes have left.
    pub fn sweep_process_holds(&self) {
        for entry in self.home.join("holds").read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            name.starts_with(HOLD).then(|| Hold::take(&self.home, &name));
        }
    }
}
