//! Asks the person behind a client to approve an install. The answer comes by elicitation, which
//! a model's arguments cannot reach.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use skillpen_chat::tools::Tools;
use skillpen_mcp::{Call, Era, Raw, RpcError, raw};
use skillpen_policy::{Ability, Error};
use skillpen_runner::{Consent, plan_fingerprint};
use skillpen_store::Purpose;

use super::handler::rpc_error;

const TIMEOUT: Duration = Duration::from_secs(600);
const QUESTION: &str = "install";

pub(super) enum Approval {
    Approved(Consent),
    /// The result that has a modern client ask, and call again.
    Pending(Raw),
    No,
}

pub(super) async fn ask(tools: &Tools, call: &Call, refusal: &Error) -> Result<Approval, RpcError> {
    if refusal.plan.is_empty()
        || !call.client.takes_forms()
        || !tools.policy.may(&tools.who, Ability::Install)
    {
        return Ok(Approval::No);
    }
    let lines: String = refusal.plan.iter().map(|planned| format!("\n- {planned}")).collect();
    let question = json!({
        "mode": "form",
        "message": format!("A skill's script needs these, which would be installed for its sandbox alone:{lines}"),
        "requestedSchema": { "type": "object", "properties": { "approve": { "type": "boolean", "title": "Install them" } }, "required": ["approve"] },
    });
    let plan = plan_fingerprint(&refusal.plan);
    if call.client.era == Era::Modern {
        let claims = format!("{plan}.{}", (Timestamp::now() + TIMEOUT).as_second());
        let keys = tools.policy.keys().await.map_err(|error| rpc_error("", "", error))?;
        let state =
            format!("{claims}.{}", keys.sign(Purpose::RequestState, &bound(tools, call, &claims)));
        let requests = json!({ QUESTION: { "method": "elicitation/create", "params": question } });
        return Ok(Approval::Pending(raw(
            &json!({ "resultType": "input_required", "inputRequests": requests, "requestState": state }),
        )));
    }
    let answer =
        tokio::time::timeout(TIMEOUT, call.peer.ask("elicitation/create", &question)).await;
    let answer =
        answer.ok().and_then(Result::ok).and_then(|answer| serde_json::from_str(answer.get()).ok());
    Ok(if answer.as_ref().is_some_and(is_yes) {
        Approval::Approved(Consent::To(plan))
    } else {
        Approval::No
    })
}

/// What the person said, if this call repeats one that asked.
pub(super) async fn answer_in(tools: &Tools, call: &Call) -> Result<Option<Consent>, RpcError> {
    let Some(state) = call.params.get::<String>("requestState") else { return Ok(None) };
    let keys = tools.policy.keys().await.map_err(|error| rpc_error("", "", error))?;
    let signed = state.rsplit_once('.').filter(|(claims, signature)| {
        keys.verify(Purpose::RequestState, &bound(tools, call, claims), signature)
    });
    let current = signed
        .and_then(|(claims, _)| claims.split_once('.'))
        .filter(|(_, end)| end.parse().is_ok_and(|end: i64| Timestamp::now().as_second() < end));
    let (plan, _) = current.ok_or_else(|| {
        RpcError::invalid_params("requestState has expired, or is not for this call")
    })?;
    let answers: Value = call.params.get("inputResponses").unwrap_or_default();
    Ok(answers
        .get(QUESTION)
        .map(|answer| if is_yes(answer) { Consent::To(plan.to_owned()) } else { Consent::Ask }))
}

fn is_yes(answer: &Value) -> bool {
    answer["action"] == "accept" && answer["content"]["approve"] == true
}

/// The claims, with the caller and the call that they are good for.
fn bound(tools: &Tools, call: &Call, claims: &str) -> Vec<u8> {
    let [name, arguments] = ["name", "arguments"].map(|key| call.params.get::<Value>(key));
    let mut bound = json!([claims, tools.who.id, name, arguments]);
    bound.sort_all_objects();
    bound.to_string().into_bytes()
}
