use serde_json::json;
use skillpen_policy::{Error, Policy, Principal, Via};
use skillpen_store::{AuditEvent, AuditFilter};

use crate::{admin, policy, user};

async fn events(policy: &Policy) -> Vec<AuditEvent> {
    let records = policy.audit(&admin(), &AuditFilter::default(), 10_000).await.unwrap();
    records.into_iter().map(|record| record.event).collect()
}

#[tokio::test]
async fn a_refusal_is_recorded_once_however_many_layers_pass_it_on() {
    let ((policy, _home), ann) = (policy(), user("ann"));
    let error = policy.refused(&ann, "inner", "", json!({}), Error::denied("no", "Ask."));
    policy.refused(&ann, "outer", "", json!({}), error);
    let events = events(&policy).await;
    assert_eq!(Vec::from_iter(events.iter().map(|event| &event.action)), ["inner"]);
    assert_eq!(events[0].details["error_kind"], "ACCESS_DENIED");
}

#[tokio::test]
async fn a_flood_without_a_token_is_counted_and_not_recorded_one_by_one() {
    let ((policy, _home), anonymous) = (policy(), Principal::anonymous(Via::Rest));
    for _ in 0..5000 {
        policy.refused(&anonymous, "request", "", json!({}), Error::denied("no", "Ask."));
    }
    let (floods, recorded): (Vec<_>, Vec<_>) =
        events(&policy).await.into_iter().partition(|event| event.action == "request.flood");
    assert_eq!(floods[0].details["count"], 5000 - recorded.len());
    assert!(policy.verify_audit(&admin()).await.unwrap().intact);
}
