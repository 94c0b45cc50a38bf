//! What a caller may ask of a new sandbox.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use skillpen_policy::{Error, Grant, Principal, Variable};
use skillpen_skill::format_size;

use super::{E2bSandboxes, NetworkRules, Record};

/// From now. It can be extended again and again.
pub(super) const LONGEST_TIMEOUT: Duration = Duration::from_hours(24);
pub(super) const USUAL_TIMEOUT_SECONDS: u64 = 300;

#[derive(Debug, Default)]
pub struct NewSandbox {
    pub template: String,
    pub timeout_seconds: Option<u64>,
    pub metadata: BTreeMap<String, String>,
    pub env: BTreeMap<String, String>,
    pub network: NetworkRules,
    pub is_public: bool,
    pub cpus: Option<u32>,
    pub memory_bytes: Option<u64>,
    pub auto_pause: bool,
    pub auto_pause_keeps_processes: bool,
    pub auto_resume: bool,
    pub retention_seconds: Option<u64>,
    /// A repeated request gets the sandbox that the first one made.
    pub idempotency_key: Option<String>,
}

impl E2bSandboxes {
    pub(super) fn agree(&self, who: &Principal, asked: NewSandbox) -> Result<Record, Error> {
        let usual = self.policy.limits().sandbox;
        let most_memory = self.policy.settings.ceiling.memory_bytes.unwrap_or(usual.memory_bytes);
        let memory_bytes = asked.memory_bytes.unwrap_or(usual.memory_bytes.min(most_memory));
        check_variables(&asked.env)?;
        Grant { memory_bytes: Some(memory_bytes), ..Grant::default() }.check()?;
        if memory_bytes > most_memory {
            return Err(Error::denied(
                format!("memoryMB is past the ceiling of {}", format_size(most_memory)),
                "Ask for less, or have ceiling.memory raised in the settings.",
            ));
        }
        let cpus = asked.cpus.map_or(usual.cpus, f64::from);
        if cpus == 0.0 || cpus > usual.cpus {
            return Err(Error::denied(
                format!("cpuCount must be above 0 and at most {}", usual.cpus),
                "Leave it out, or have limits.cpus raised in the settings.",
            ));
        }
        self.check_retention(asked.retention_seconds)?;
        asked.network.policy(&self.policy.settings.ceiling.network)?;
        let timeout_seconds = asked.timeout_seconds.unwrap_or(USUAL_TIMEOUT_SECONDS);
        Ok(Record {
            id: uuid::Uuid::new_v4().simple().to_string()[..24].to_owned(),
            owner: who.id.clone(),
            template: asked.template,
            metadata: asked.metadata,
            env: asked.env,
            network: asked.network,
            is_public: asked.is_public,
            cpus,
            memory_bytes,
            auto_pause: asked.auto_pause,
            auto_pause_keeps_processes: asked.auto_pause_keeps_processes,
            auto_resume: asked.auto_resume,
            retention_seconds: asked.retention_seconds,
            timeout_seconds,
            started_at: Timestamp::now(),
            ends_at: deadline(timeout_seconds)?,
            expires_at: None,
            idempotency_key: asked.idempotency_key,
        })
    }

    pub(super) fn check_retention(&self, seconds: Option<u64>) -> Result<(), Error> {
        let most = self.policy.limits().keep_sessions.as_secs();
        if seconds > Some(most) {
            return Err(Error::invalid(
                format!("pausedRetentionSeconds is past the limit of {most}"),
                "Ask for less. A paused sandbox is kept no longer than a session.",
            ));
        }
        Ok(())
    }

    /// Of a sandbox that was paused at its `ends_at`.
    pub(super) fn expiry(&self, record: &Record) -> Timestamp {
        let kept = record.retention_seconds.map(Duration::from_secs);
        let kept = kept.unwrap_or(self.policy.limits().keep_sessions);
        record.ends_at.checked_add(kept).unwrap_or(Timestamp::MAX)
    }
}

pub(super) fn deadline(seconds: u64) -> Result<Timestamp, Error> {
    let most = LONGEST_TIMEOUT.as_secs();
    if seconds > most {
        return Err(Error::invalid(
            format!("the timeout is past the limit of {most} seconds"),
            "Ask for less, and extend it as the work goes on.",
        ));
    }
    Ok(Timestamp::now() + Duration::from_secs(seconds))
}

pub(super) fn check_variables(env: &BTreeMap<String, String>) -> Result<(), Error> {
    let env = env.iter().map(|(name, value)| (name.clone(), Variable::Plain(value.clone())));
    Grant { env: env.collect(), ..Grant::default() }.check()
}
