//! Sandboxes and files in E2B's words.

use jiff::Timestamp;
use rustix::fs::FileType;
use serde_json::{Value, json};
use skillpen_runs::e2b::{E2bSandbox, FileStatus, Labels, Record};
use skillpen_service::Service;

/// The SDKs choose their features by it. This is the first with all that is served here.
const ENVD_VERSION: &str = "0.6.4";
/// Of the labels that are a file's metadata.
pub(super) const METADATA: &str = "e2b.";

pub(super) fn state(record: &Record) -> &'static str {
    if record.is_paused() { "paused" } else { "running" }
}

pub(super) fn handle(sandbox: &E2bSandbox) -> Value {
    let tokens = json!({ "envdAccessToken": sandbox.access_token, "trafficAccessToken": sandbox.traffic_token });
    joined(identity(&sandbox.record()), tokens)
}

pub(super) fn listed(service: &Service, record: &Record) -> Value {
    let time = |time: Timestamp| format!("{time:.3}");
    let more = json!({
        "state": state(record),
        "metadata": record.metadata,
        "startedAt": time(record.started_at),
        "endAt": time(record.ends_at),
        "expiresAt": record.expires_at.map(time),
        "pausedRetentionSeconds": record.retention_seconds,
        "diskSizeMB": service.policy.limits().sandbox.scratch_bytes >> 20,
    });
    joined(identity(record), more)
}

pub(super) fn detail(service: &Service, sandbox: &E2bSandbox) -> Value {
    let record = sandbox.record();
    let (network, on_timeout) = (&record.network, if record.auto_pause { "pause" } else { "kill" });
    let more = json!({
        "envdAccessToken": sandbox.access_token,
        "allowInternetAccess": network.allow_internet,
        "network": { "allowOut": network.allow, "denyOut": network.deny, "allowPublicTraffic": record.is_public },
        "lifecycle": { "autoResume": record.auto_resume, "onTimeout": on_timeout },
    });
    joined(listed(service, &record), more)
}

fn identity(record: &Record) -> Value {
    json!({
        "sandboxID": record.id,
        "templateID": record.template,
        "alias": record.template,
        "clientID": "skillpen",
        "envdVersion": ENVD_VERSION,
        "cpuCount": record.cpus.ceil() as u32,
        "memoryMB": record.memory_bytes >> 20,
    })
}

pub(super) fn entry(status: &FileStatus) -> Value {
    let (kind, letter) = match FileType::from_raw_mode(status.mode as _) {
        FileType::Directory => ("FILE_TYPE_DIRECTORY", 'd'),
        FileType::Symlink => ("FILE_TYPE_SYMLINK", 'L'),
        _ => ("FILE_TYPE_FILE", '-'),
    };
    let rights = "rwxrwxrwx".char_indices();
    let rights =
        rights.map(|(at, right)| if status.mode & (0o400 >> at) == 0 { '-' } else { right });
    let owner = if status.is_own { "user" } else { "nobody" };
    json!({
        "name": name(&status.path),
        "path": status.path,
        "type": kind,
        "size": status.size.min(i64::MAX as u64).to_string(),
        "mode": status.mode & 0o777,
        "permissions": std::iter::once(letter).chain(rights).collect::<String>(),
        "owner": owner,
        "group": owner,
        "modifiedTime": Timestamp::try_from(status.modified).unwrap_or_default(),
        "symlinkTarget": status.link_target,
        "isSymlink": status.link_target.is_some(),
        "metadata": metadata(&status.labels),
    })
}

pub(super) fn name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub(super) fn metadata(labels: &Labels) -> Value {
    let own = labels
        .iter()
        .filter_map(|(name, value)| Some((name.strip_prefix(METADATA)?, value.as_str())));
    own.collect()
}

fn joined(mut object: Value, more: Value) -> Value {
    if let (Value::Object(object), Value::Object(more)) = (&mut object, more) {
        object.extend(more);
    }
    object
}
