//! Records who did what, and reads the log back.

mod floods;
mod shares;

use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use skillpen_store::{
    AuditEvent, AuditFilter, AuditRecord, Hold, INTERRUPTED, Journal, PendingEvent, Role,
    StoreError, Verdict,
};

use self::floods::Floods;
use self::shares::Shares;
use crate::{Ability, Error, Policy, Principal, Via};

/// Of each text in a record, in bytes.
const LONGEST: usize = 500;
/// What a record takes in the database beyond its length in the journal, with its indexes.
const ROW_BYTES: u64 = 384;
const FLOOD: &str = "request.flood";
/// With less free, even a record may not fit.
const LEAST_FREE: u64 = 64 << 10;
const COMMIT_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct AuditLog {
    journal: Journal,
    /// These two count this process's records, so that all who wait for theirs share one commit.
    written: AtomicU64,
    chained: tokio::sync::Mutex<u64>,
    is_failing: AtomicBool,
    floods: Mutex<Floods>,
    shares: Mutex<Shares>,
    /// Its id in the records of runs that are under way, and what shows that it lives.
    process: OnceLock<(String, Option<Hold>)>,
    refusals: Family<[(&'static str, String); 1], Counter>,
}

impl AuditLog {
    pub fn new(home: &Path) -> Self {
        let (written, chained, is_failing, floods, shares, process, refusals) = Default::default();
        Self {
            journal: Journal::new(home),
            written,
            chained,
            is_failing,
            floods,
            shares,
            process,
            refusals,
        }
    }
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
        if outcome == "refused" && action != FLOOD && !self.audit.floods.lock().admit(&who.id) {
            return true;
        }
        if outcome == "running" {
            details["process"] = json!(self.process_id());
        }
        let written = self.audit.journal.append(&event_of(who, action, target, outcome, details));
        if let Ok(length) = written
            && self.settings.serves_others
        {
            self.audit.shares.lock().add(&who.id, ROW_BYTES + length as u64);
        }
        // These change nothing, so no answer waits for a local disk on their account.
        let can_wait = outcome == "refused" || ["tool", "server.call"].contains(&action);
        self.audit.written.fetch_add((self.is_shared() || !can_wait).into(), SeqCst);
        written.inspect_err(|error| tracing::error!(%error, action, actor = who.id, "an audit record could not be written")).is_ok()
    }

    /// Has a run recorded as `interrupted` if this process dies while the result is held. That needs
    /// no commit, and so suits the many runs that are short.
    pub fn record_on_crash(
        &self,
        who: &Principal,
        skill: &str,
        mut details: Value,
    ) -> Option<PendingEvent> {
        details["message"] = json!(INTERRUPTED);
        self.audit
            .journal
            .append_on_crash(&event_of(who, "run", skill, "interrupted", details))
            .ok()
    }

    fn process_id(&self) -> &str {
        let start = || {
            let id = self
                .replica_id()
                .map_or_else(|| uuid::Uuid::new_v4().simple().to_string(), str::to_owned);
            let hold = self.audit.journal.hold_as_process(&id).ok().flatten();
            (id, hold)
        };
        &self.audit.process.get_or_init(start).0
    }

    /// Refuses work that could not be recorded.
    pub fn check_can_record(&self) -> Result<(), Error> {
        let space = self.disk().space();
        if space.free < LEAST_FREE || self.settings.serves_others && space.room() == 0 {
            return Err(StoreError::Full.into());
        }
        if self.audit.is_failing.load(SeqCst) {
            let hint = "The server's log has the cause. Try again when its database works.";
            return Err(Error::internal("the audit log cannot be written").with_hint(hint));
        }
        Ok(self.audit.journal.check_writable()?)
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
        self.record(who, action, target, "refused", details);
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

    /// Waits until what has been recorded since `mark` would outlast a power cut. Returns the next mark.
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
        self.record_floods(true);
        let store = self.store().await?;
        store.chain_audit().await?;
        Ok(store.close_dead_runs().await?)
    }

    /// For a server, each second. A flood that goes on gets one record a minute.
    pub async fn tend_audit(&self) -> Result<(), Error> {
        self.record_floods(false);
        let store = self.store().await?;
        let chained = store.chain_audit().await;
        self.audit.is_failing.store(chained.is_err(), SeqCst);
        chained?;
        Ok(store.close_dead_runs().await?)
    }

    fn record_floods(&self, of_all: bool) {
        let counts = self.audit.floods.lock().take_counts(of_all);
        for (caller, count) in counts {
            let who = Principal::new(caller, Role::Anonymous, Via::Rest);
            self.record(&who, FLOOD, "", "refused", json!({ "count": count }));
        }
    }

    /// Removes the records that are past their time, and records that.
    pub async fn trim_audit(&self) -> Result<(), Error> {
        let count = self.store().await?.trim_audit(self.limits().keep_audit).await?;
        if count > 0 {
            let who = Principal::new("skillpen".into(), Role::Admin, Via::Cli);
            self.record(&who, "audit.trim", "", "succeeded", json!({ "count": count }));
        }
        Ok(())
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

fn event_of(
    who: &Principal,
    action: &str,
    target: &str,
    outcome: &str,
    mut details: Value,
) -> AuditEvent {
    shorten(&mut details);
    details["via"] = json!(who.via);
    if let Some(id) = &who.request_id {
        details["request_id"] = json!(id);
    }
    AuditEvent {
        id: uuid::Uuid::now_v7().to_string(),
        at: Timestamp::now(),
        actor: who.id.clone(),
        action: action.to_owned(),
        target: short(target),
        outcome: outcome.to_owned(),
        details,
    }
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
