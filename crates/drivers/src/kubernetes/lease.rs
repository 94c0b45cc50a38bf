//! Has the cluster itself delete the pods of a process that has died.
//!
//! They are owned by a job that runs nothing, and whose deadline this process keeps putting off.
//! Once that passes, the job fails and is deleted, and they go with it. So nobody sweeps, and no
//! replica has to judge whether another is alive.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use serde_json::{Value, json};
use skillpen_sandbox::SandboxError;
use tokio_util::task::AbortOnDropHandle;

use super::api::{Api, Kind};

/// Later pods get a new lease, so that one whose deletion failed does not stay as long as a server.
const OPEN_FOR: Duration = Duration::from_secs(600);
const RENEWALS_IN_A_TERM: u32 = 6;

pub(super) struct Lease {
    api: Api,
    name: String,
    /// What a pod names as its owner.
    pub reference: Value,
    term: Duration,
    begun: StartTime,
    /// Its age at the last renewal, or `None` after one that failed.
    renewed_at: Arc<Mutex<Option<Duration>>>,
    _renewing: AbortOnDropHandle<()>,
}

/// One clock stands still while a laptop sleeps, and the other can be set back.
#[derive(Clone, Copy)]
struct StartTime(Instant, SystemTime);

impl StartTime {
    fn age(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

impl Lease {
    pub async fn take(api: &Api, job: &Value, term: Duration) -> Result<Self, SandboxError> {
        let begun = StartTime(Instant::now(), SystemTime::now());
        let made = &api.create(Kind::Job, job).await?["metadata"];
        let name = made["name"].as_str().unwrap_or_default().to_owned();
        let renewed_at = Arc::new(Mutex::new(Some(Duration::ZERO)));
        let renewing = renew(api.clone(), name.clone(), term, begun, renewed_at.clone());
        Ok(Self {
            api: api.clone(),
            reference: json!({ "apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": made["uid"] }),
            name,
            term,
            begun,
            renewed_at,
            _renewing: AbortOnDropHandle::new(tokio::spawn(renewing)),
        })
    }

    pub fn takes_more_pods(&self) -> bool {
        let age = self.begun.age();
        age < OPEN_FOR && self.renewed_at.lock().is_some_and(|at| age < at + self.term / 2)
    }

    /// The last holder ends it.
    pub async fn release(self: Arc<Self>) {
        if let Some(lease) = Arc::into_inner(self) {
            lease.api.delete(Kind::Job, &lease.name).await;
        }
    }
}

async fn renew(
    api: Api,
    name: String,
    term: Duration,
    begun: StartTime,
    renewed_at: Arc<Mutex<Option<Duration>>>,
) {
    loop {
        tokio::time::sleep(term / RENEWALS_IN_A_TERM).await;
        let age = begun.age();
        // It counts from the job's start, so the clocks of the two machines need not agree.
        let deadline = json!({ "spec": { "activeDeadlineSeconds": (age + term).as_secs() } });
        let renewal = api.change(Kind::Job, &name, deadline).await;
        if let Err(error) = &renewal {
            tracing::warn!(%error, "the lease of the sandboxes' pods was not renewed");
        }
        *renewed_at.lock() = renewal.ok().map(|()| age);
    }
}
