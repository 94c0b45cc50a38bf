//! The audit record of one request to a server, whichever relay carries it.

use std::time::Instant;

use serde_json::{Value, json};
use skillpen_mcp::Object;
use skillpen_policy::{Error, ErrorKind, Policy, Principal};

use crate::Answer;

const ACTION: &str = "server.call";

/// Written when it is dropped, so that a cancelled call is on record too.
pub(crate) struct CallRecord<'a> {
    policy: &'a Policy,
    who: &'a Principal,
    pub target: String,
    pub details: Value,
    /// `None` where nothing is to be written.
    pub outcome: Option<&'static str>,
    began: Instant,
}

impl<'a> CallRecord<'a> {
    pub fn new(
        (policy, who): (&'a Policy, &'a Principal),
        target: String,
        method: &str,
        isolation: &str,
    ) -> Self {
        let details = json!({ "method": method, "isolation": isolation });
        Self { policy, who, target, details, outcome: Some("cancelled"), began: Instant::now() }
    }

    pub fn answered(self, answer: &Answer) {
        let has_failed = answer.as_ref().map_or(true, |result| {
            result.get().contains("isError")
                && Object::parse(result).and_then(|it| it.get("isError")) == Some(true)
        });
        self.end(if has_failed { "failed" } else { "succeeded" });
    }

    /// A server that is down has failed the call. Any other error is skillpen's refusal.
    pub fn unanswered(mut self, error: Error) -> Error {
        if error.kind == ErrorKind::ServerUnavailable {
            (self.outcome, self.details["message"]) = (Some("failed"), json!(error.message));
            return Error { is_recorded: true, ..error };
        }
        self.outcome = None;
        self.policy.refused(self.who, ACTION, &self.target, self.details.take(), error)
    }

    pub fn end(mut self, outcome: &'static str) {
        self.outcome = self.outcome.and(Some(outcome));
    }
}

impl Drop for CallRecord<'_> {
    fn drop(&mut self) {
        let Some(outcome) = self.outcome else { return };
        self.details["duration_ms"] = json!(self.began.elapsed().as_millis() as u64);
        self.policy.record(self.who, ACTION, &self.target, outcome, self.details.take());
    }
}

/// Arguments are left out, since they may hold secrets that no mask here knows.
pub(crate) fn target_of(server: &str, params: &Object) -> String {
    let item = params.get::<String>("name").or_else(|| params.get("uri"));
    item.map_or(server.to_owned(), |item| format!("{server}/{item}"))
}
