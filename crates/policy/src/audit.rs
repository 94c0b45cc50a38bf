//! Records who did what, and reads the log back.

use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use skillpen_store::{AuditEvent, AuditFilter, AuditRecord, Journal, Role, Verdict};

use crate::{Ability, Error, Policy, Principal, Via};

/// Of each text in a record, in bytes.
const LONGEST: usize = 500;
/// Anyone who can reach the port can be refused, and must not fill the disk that way.
const AUTH_FAILURES_A_SECOND: u32 = 50;
const COMMIT_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct AuditLog {
    journal: Journal,
    /// These two count this process's records, so that all who wait for theirs share one commit.
    written: AtomicU64,
    chained: tokio::sync::Mutex<u64>,
    limiter: Mutex<AuthFailureLimiter>,
    refusals: Family<[(&'static str, String); 1], Counter>,
}

impl AuditLog {
    pub fn new(home: &Path) -> Self {
        let (written, chained, limiter, refusals) = Default::default();
        Self { journal: Journal::new(home), written, chained, limiter, refusals }
    }
}

/// Bounds how many refusals of callers without a token are recorded.
#[derive(Default)]
struct AuthFailureLimiter {
    second: i64,
    recorded: u32,
    skipped: u64,
}

impl Policy {
    pub fn register_metrics(&self, registry: &mut Registry) {
        registry.register("refusals", "Requests that were refused", self.audit.refusals.clone());
    }

    /// Whether it could be written.
    pub fn record(
        &self,
        who: &Principal,
        action: &str,
        target: &str,
        outcome: &str,
        mut details: Value,
    ) -> bool {
        shorten(&mut details);
        details["via"] = json!(who.via);
        if let Some(id) = &who.request_id {
            details["request_id"] = json!(id);
        }
        let event = AuditEvent {
            id: uuid::Uuid::now_v7().to_string(),
            at: Timestamp::now(),
            actor: who.id.clone(),
            action: action.to_owned(),
            target: short(target),
            outcome: outcome.to_owned(),
            details,
        };
        let written = self.audit.journal.append(&event);
        self.audit.written.fetch_add(1, SeqCst);
        written.inspect_err(|error| tracing::error!(%error, action, actor = who.id, "an audit record could not be written")).is_ok()
    }

    /// Records a refusal, unless that has been done.
    pub fn refused(
        &self,
        who: &Principal,
        action: &str,
        target: &str,
        mut details: Value,
        mut error: Error,
    ) -> Error {
        if std::mem::replace(&mut error.is_recorded, true) {
            return error;
        }
        self.audit.refusals.get_or_create(&[("kind", error.kind.to_string())]).inc();
        details["error_kind"] = json!(error.kind);
        details["message"] = json!(error.message);
        if who.role != Role::Anonymous || self.audit.limiter.lock().admit() {
            self.record(who, action, target, "refused", details);
        }
        error
    }

    pub async fn audited<T>(
        &self,
        who: &Principal,
        action: &str,
        target: &str,
        details: Value,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        match work.await {
            Ok(done) => {
                self.record(who, action, target, "succeeded", details);
                Ok(done)
            }
            Err(error) => Err(self.refused(who, action, target, details, error)),
        }
    }

    pub fn audit_mark(&self) -> u64 {
        self.audit.written.load(SeqCst)
    }

    /// Waits until what has been recorded since `mark` would outlast this machine. Returns the next mark.
    pub async fn commit_audit(&self, mark: u64) -> Result<u64, Error> {
        let wanted = self.audit_mark();
        let committing = async {
            let mut chained = self.audit.chained.lock().await;
            if *chained < wanted {
                let written = self.audit_mark();
                self.store().await?.chain_audit().await?;
                *chained = written;
            }
            Ok(wanted)
        };
        if wanted == mark {
            return Ok(mark);
        }
        let outcome = tokio::time::timeout(COMMIT_TIMEOUT, committing).await;
        outcome.unwrap_or_else(|_| Err(Error::internal("the database does not answer")))
    }

    /// Brings the log up to date with all that has been recorded.
    pub async fn chain_audit(&self) -> Result<(), Error> {
        let skipped = std::mem::take(&mut self.audit.limiter.lock().skipped);
        if skipped > 0 {
            self.record(
                &Principal::anonymous(Via::Rest),
                "request.flood",
                "",
                "refused",
                json!({ "count": skipped }),
            );
        }
        Ok(self.store().await?.chain_audit().await?)
    }

    pub async fn audit(
        &self,
        who: &Principal,
        filter: &AuditFilter,
        most: usize,
    ) -> Result<Vec<AuditRecord>, Error> {
        self.require(who, Ability::Administer)?;
        self.chain_audit().await?;
        Ok(self.store().await?.audit(filter, most).await?)
    }

    pub async fn verify_audit(&self, who: &Principal) -> Result<Verdict, Error> {
        self.require(who, Ability::Administer)?;
        self.chain_audit().await?;
        Ok(self.store().await?.verify_audit().await?)
    }
}

impl AuthFailureLimiter {
    fn admit(&mut self) -> bool {
        let second = Timestamp::now().as_second();
        if self.second != second {
            (self.second, self.recorded) = (second, 0);
        }
        let is_admitted = self.recorded < AUTH_FAILURES_A_SECOND;
        self.recorded += u32::from(is_admitted);
        self.skipped += u64::from(!is_admitted);
        is_admitted
    }
}

/// No cell can be taken for a formula.
pub fn audit_csv(records: &[AuditRecord], with_heading: bool) -> Vec<u8> {
    let heading = ["sequence", "at", "actor", "action", "target", "outcome", "details", "hash"]
        .map(str::to_owned);
    let rows = records.iter().map(|AuditRecord { sequence, event, hash }| {
        let cells: [&dyn ToString; 8] = [
            sequence,
            &event.at,
            &event.actor,
            &event.action,
            &event.target,
            &event.outcome,
            &event.details,
            hash,
        ];
        cells.map(ToString::to_string).map(|cell| {
            if cell.trim_start().starts_with(['=', '+', '-', '@']) {
                format!("'{cell}")
            } else {
                cell
            }
        })
    });
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in with_heading.then_some(heading).into_iter().chain(rows) {
        writer.write_record(row).expect("memory takes every write");
    }
    writer.into_inner().expect("memory takes every write")
}

fn shorten(value: &mut Value) {
    match value {
        Value::String(text) => *text = short(text),
        Value::Array(items) => {
            items.truncate(100);
            items.iter_mut().for_each(shorten);
        }
        Value::Object(fields) => fields.values_mut().for_each(shorten),
        _ => {}
    }
}

/// PostgreSQL takes no NUL in a text.
fn short(text: &str) -> String {
    let kept = text[..text.floor_char_boundary(LONGEST)].replace('\0', "\u{FFFD}");
    if text.len() > LONGEST { kept + "…" } else { kept }
}
