//! The audit log. Each record's hash covers the one before it and is keyed, so an edit cannot be
//! hidden by working the hashes out again.

pub(crate) mod journal;
pub(crate) mod open_runs;
pub(crate) mod pending;
pub(crate) mod search;
pub(crate) mod tallies;
pub(crate) mod trim;

use futures_util::TryStreamExt;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use sqlx::{AnyConnection, AssertSqlSafe};
use utoipa::ToSchema;

use self::journal::{Batch, GAP};
use self::open_runs::OpenRuns;
use self::tallies::Tallies;
use crate::database::{placeholders, retry_during_outage};
use crate::disk::Need;
use crate::{AuditEvent, Keys, Purpose, Result, Store};

/// Records to a statement.
const CHUNK: usize = 64;
const DAMAGED: &str = "audit.damaged";
pub(crate) const SUBJECT: &str = "audit";

#[derive(Debug, Serialize, ToSchema)]
pub struct Verdict {
    pub intact: bool,
    /// Those that were found to be sound.
    pub records: i64,
    /// The older ones that retention has removed.
    pub trimmed: i64,
    /// Events that could not be recorded, as on a full disk.
    pub lost: u64,
    /// The last sound record's hash. A copy kept elsewhere shows a rollback of the whole folder.
    pub head: String,
    pub problem: Option<String>,
}

/// Sequence, id, time, actor, action, target, outcome, details and hash.
pub(crate) type Row = (i64, String, i64, String, String, String, String, String, String);

impl Store {
    /// Moves the journal's events into the log.
    pub async fn chain_audit(&self) -> Result<()> {
        retry_during_outage(|| self.chain_journal()).await
    }

    async fn chain_journal(&self) -> Result<()> {
        self.journal.record_gap()?;
        // The second round is for what came after a batch that a crash left behind.
        for _ in 0..2 {
            if self.journal.is_empty() {
                break;
            }
            let journal = self.journal.clone();
            let Some(mut batch) = crate::blocking(move || journal.take()).await? else { break };
            self.disk.make_room(Need::Audit);
            // Not fenced, since what an expelled replica did belongs in the log too.
            let mut transaction = self.database.write(SUBJECT).await?;
            self.chain(&mut transaction, &mut batch).await?;
            transaction.commit().await?;
            batch.finish()?;
        }
        Ok(())
    }

    pub async fn verify_audit(&self) -> Result<Verdict> {
        let mut transaction = self.database.snapshot().await?;
        let (last, last_hash, is_signed) = self.head(&mut transaction).await?;
        let (trimmed, mut head) = self.audit_start(&mut transaction).await?;
        let mut rows = sqlx::query_as::<_, Row>("SELECT * FROM audit ORDER BY sequence")
            .fetch(&mut *transaction);
        let (mut sound, mut problem, mut lost, mut first_gap) = (trimmed, None, 0, None);
        while let Some(row) = rows.try_next().await? {
            if row.0 != sound + 1 {
                problem = Some(format!("record {} is missing", sound + 1));
            } else if link(&self.keys, &head, &row) != row.8 {
                problem = Some(format!("record {} was altered", row.0));
            }
            if problem.is_some() {
                break;
            }
            if row.4 == GAP {
                lost += serde_json::from_str::<Value>(&row.7)?["count"].as_u64().unwrap_or(1);
                first_gap.get_or_insert(row.0);
            }
            (sound, head) = (row.0, row.8);
        }
        let is_whole = is_signed && (last, &last_hash) == (sound, &head);
        let gap =
            |at| format!("{lost} event(s) could not be recorded, the first before record {at}");
        let problem = problem
            .or_else(|| (!is_whole).then(|| format!("the records after {sound} were removed")))
            .or_else(|| first_gap.map(gap));
        Ok(Verdict {
            intact: problem.is_none(),
            records: sound - trimmed,
            trimmed,
            lost,
            head,
            problem,
        })
    }

    async fn chain(&self, connection: &mut AnyConnection, batch: &mut Batch) -> Result<()> {
        let (mut sequence, mut hash, is_signed) = self.head(connection).await?;
        // A forged head must not be signed afresh, so the log gets a gap that stays.
        if !is_signed || sequence == 0 {
            let newest: Option<i64> = sqlx::query_scalar("SELECT MAX(sequence) FROM audit")
                .fetch_one(&mut *connection)
                .await?;
            sequence = newest.map_or(i64::from(!is_signed), |newest| newest + 1);
        }
        let (mut rows, mut tallies, mut is_first) = (Vec::new(), Tallies::default(), true);
        let (mut open, mut is_open_changed) = (OpenRuns::load(connection).await?, false);
        for line in &mut batch.lines {
            let Some(event) = event_of(&line?) else { continue };
            // A batch that a crash left may have been chained already.
            if event.action != DAMAGED && std::mem::take(&mut is_first) {
                let known = sqlx::query("SELECT 1 FROM audit WHERE id = $1").bind(&event.id);
                if known.fetch_optional(&mut *connection).await?.is_some() {
                    return Ok(());
                }
            }
            sequence += 1;
            tallies.count(sequence, &event);
            is_open_changed |= open.note(sequence, &event.action, &event.outcome, &event.details);
            let AuditEvent { id, at, actor, action, target, outcome, details } = event;
            let mut row = (
                sequence,
                id,
                at.as_millisecond(),
                actor,
                action,
                target,
                outcome,
                details.to_string(),
                String::new(),
            );
            hash = link(&self.keys, &hash, &row);
            row.8.clone_from(&hash);
            rows.push(row);
            if rows.len() == CHUNK {
                insert(connection, std::mem::take(&mut rows)).await?;
            }
        }
        // In powers of two, which takes few round trips and few prepared statements.
        while let Some(power) = rows.len().checked_ilog2() {
            insert(connection, rows.split_off(rows.len() - (1 << power))).await?;
        }
        tallies.save(connection).await?;
        if is_open_changed {
            open.save(connection).await?;
        }
        sqlx::query("DELETE FROM audit_head").execute(&mut *connection).await?;
        let head =
            sqlx::query("INSERT INTO audit_head VALUES ($1, $2, $3)").bind(sequence).bind(&hash);
        head.bind(sign_head(&self.keys, sequence, &hash)).execute(connection).await?;
        Ok(())
    }

    /// The last record's sequence number and hash, and whether they are as we left them.
    async fn head(&self, connection: &mut AnyConnection) -> Result<(i64, String, bool)> {
        let head: Option<(i64, String, String)> =
            sqlx::query_as("SELECT * FROM audit_head").fetch_optional(connection).await?;
        Ok(head.map_or((0, String::new(), true), |(sequence, hash, signature)| {
            let is_signed = sign_head(&self.keys, sequence, &hash) == signature;
            (sequence, hash, is_signed)
        }))
    }
}

pub(crate) fn link(keys: &Keys, previous: &str, row: &Row) -> String {
    let covered = json!([previous, row.0, row.1, row.2, row.3, row.4, row.5, row.6, row.7]);
    keys.sign(Purpose::Audit, covered.to_string().as_bytes())
}

pub(crate) fn sign_head(keys: &Keys, sequence: i64, hash: &str) -> String {
    keys.sign(Purpose::Audit, format!("head {sequence} {hash}").as_bytes())
}

/// A line that was cut short still leaves a record.
fn event_of(line: &[u8]) -> Option<AuditEvent> {
    let damaged = |_| AuditEvent {
        id: uuid::Uuid::now_v7().to_string(),
        at: Timestamp::now(),
        actor: "skillpen".into(),
        action: DAMAGED.into(),
        target: String::new(),
        outcome: "failed".into(),
        details: json!({ "text": String::from_utf8_lossy(&line[..line.len().min(1000)]) }),
    };
    (!line.is_empty()).then(|| serde_json::from_slice(line).unwrap_or_else(damaged))
}

async fn insert(connection: &mut AnyConnection, rows: Vec<Row>) -> Result<()> {
    let values = placeholders(rows.len(), 9);
    let mut query = sqlx::query(AssertSqlSafe(format!(
        "INSERT INTO audit VALUES {values} ON CONFLICT DO NOTHING"
    )));
    for row in rows {
        query = query
            .bind(row.0)
            .bind(row.1)
            .bind(row.2)
            .bind(row.3)
            .bind(row.4)
            .bind(row.5)
            .bind(row.6)
            .bind(row.7)
            .bind(row.8);
    }
    query.execute(connection).await?;
    Ok(())
}
