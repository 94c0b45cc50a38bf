//! Counts of runs by hour, outcome and duration, kept as their audit records are chained.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use sqlx::AnyConnection;

use crate::database::{now, time};
use crate::{AuditEvent, Result, Store};

const HOUR: i64 = 3_600_000;

pub struct RunTally {
    pub hour: Timestamp,
    pub outcome: String,
    /// To two significant digits.
    pub duration_ms: u64,
    pub runs: u64,
}

#[derive(Default)]
pub(crate) struct Tallies(BTreeMap<(i64, String, i64), i64>);

impl Tallies {
    pub fn count(&mut self, event: &AuditEvent) {
        if event.action == "run" && event.outcome != "running" {
            let duration = event.details["duration_ms"].as_i64().unwrap_or(0).max(0);
            let unit = 10_i64.pow(duration.checked_ilog10().unwrap_or(0).saturating_sub(1));
            let key = (
                event.at.as_millisecond() / HOUR * HOUR,
                event.outcome.clone(),
                duration / unit * unit,
            );
            *self.0.entry(key).or_default() += 1;
        }
    }

    pub async fn save(self, connection: &mut AnyConnection) -> Result<()> {
        for ((hour, outcome, duration), runs) in self.0 {
            let query = sqlx::query(
                "INSERT INTO run_tallies VALUES ($1, $2, $3, $4) \
                 ON CONFLICT (hour, outcome, duration_ms) DO UPDATE SET runs = run_tallies.runs + $4",
            );
            query
                .bind(hour)
                .bind(outcome)
                .bind(duration)
                .bind(runs)
                .execute(&mut *connection)
                .await?;
        }
        Ok(())
    }
}

impl Store {
    pub async fn run_tallies(&self, since: Timestamp) -> Result<Vec<RunTally>> {
        let query = sqlx::query_as::<_, (i64, String, i64, i64)>(
            "SELECT * FROM run_tallies WHERE hour >= $1",
        );
        let rows = query.bind(since.as_millisecond()).fetch_all(&self.database.pool).await?;
        let tallies = rows.into_iter().map(|(hour, outcome, duration, runs)| RunTally {
            hour: time(hour),
            outcome,
            duration_ms: duration as u64,
            runs: runs as u64,
        });
        Ok(tallies.collect())
    }

    pub async fn forget_tallies(&self, older_than: Duration) -> Result<()> {
        let query = sqlx::query("DELETE FROM run_tallies WHERE hour < $1");
        query.bind(now() - older_than.as_millis() as i64).execute(&self.database.pool).await?;
        Ok(())
    }
}
