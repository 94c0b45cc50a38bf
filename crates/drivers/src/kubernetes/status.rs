//! Reads a pod's status.

use serde_json::Value;

use super::manifest::GUEST;

/// Reasons for waiting that more waiting seldom mends.
const FATAL_REASONS: [&str; 6] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
];

fn containers<'a>(pod: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    pod["status"][list].as_array().into_iter().flatten()
}

fn states(pod: &Value) -> impl Iterator<Item = &Value> {
    let all = containers(pod, "initContainerStatuses").chain(containers(pod, "containerStatuses"));
    all.map(|container| &container["state"])
}

pub(super) fn is_running(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running"
        && containers(pod, "containerStatuses").all(|one| one["state"]["running"].is_object())
}

/// Of a pod's first container that has ended.
pub(super) fn exit_status(pod: &Value) -> Option<u64> {
    states(pod).find_map(|state| state["terminated"]["exitCode"].as_u64())
}

/// Why it will never run.
pub(super) fn failure(pod: &Value) -> Option<String> {
    let is_fatal = |why: &&Value| FATAL_REASONS.iter().any(|reason| why["reason"] == *reason);
    let has_failed = |how: &&Value| how["exitCode"].as_u64().is_some_and(|status| status != 0);
    let stuck = states(pod).map(|state| &state["waiting"]).find(is_fatal);
    let ended = states(pod).map(|state| &state["terminated"]).find(has_failed);
    let refused = Some(&pod["status"]).filter(|status| status["phase"] == "Failed");
    stuck.or(ended).or(refused).map(explanation)
}

/// What it waits for.
pub(super) fn waiting_reason(pod: &Value) -> Option<String> {
    let mut conditions = pod["status"]["conditions"].as_array()?.iter();
    let unplaced = conditions.find(|one| one["type"] == "PodScheduled" && one["status"] == "False");
    let waiting = states(pod).map(|state| &state["waiting"]).find(|why| why.is_object());
    unplaced.or(waiting).map(explanation)
}

/// `None` until the guest's container has ended.
pub(super) fn ran_out_of_memory(pod: &Value) -> Option<bool> {
    let guest = containers(pod, "containerStatuses").find(|one| one["name"] == GUEST)?;
    guest["state"].get("terminated").map(|how| how["reason"] == "OOMKilled")
}

fn explanation(of: &Value) -> String {
    let parts = ["reason", "message"].into_iter().filter_map(|key| of[key].as_str());
    parts.map(str::trim).collect::<Vec<_>>().join(": ")
}
