//! Creates, pauses, resumes and kills E2B sandboxes. A caller must not drop these futures.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;
use skillpen_policy::{Ability, Error, ErrorKind, Principal};

use super::terms::{USUAL_TIMEOUT_SECONDS, deadline};
use super::{
    E2bInstance, E2bSandbox, E2bSandboxes, NetworkRules, NewSandbox, Persistence, Record, State,
    not_found,
};
use crate::sessions::KeptFolders;

impl E2bSandboxes {
    pub async fn create_sandbox(
        &self,
        who: &Principal,
        asked: NewSandbox,
    ) -> Result<Arc<E2bSandbox>, Error> {
        let template = asked.template.clone();
        let created = async {
            self.policy.require(who, Ability::E2b)?;
            let mut record = self.agree(who, asked)?;
            let instance = self.boot(who, &record).await?;
            // An install may have taken minutes.
            (record.started_at, record.ends_at) =
                (Timestamp::now(), deadline(record.timeout_seconds)?);
            let receipt = instance.sandbox.receipt();
            let sandbox = self.host(record.clone(), Some(instance)).await?;
            if let Some(earlier) = self.register(&record, &sandbox)? {
                return Ok(earlier);
            }
            let details = json!({ "template": template, "sandbox": receipt });
            self.policy.record(who, "sandbox.create", &record.id, "succeeded", details);
            Ok(sandbox)
        };
        let refused = |error| {
            self.policy.refused(who, "sandbox.create", "", json!({ "template": template }), error)
        };
        created.await.map_err(refused)
    }

    pub async fn kill_sandbox(&self, who: &Principal, id: &str) -> Result<(), Error> {
        self.in_turn(who, "sandbox.kill", id, async |sandbox, persistence| {
            self.kill(sandbox, persistence).await
        })
        .await
    }

    pub async fn pause_sandbox(
        &self,
        who: &Principal,
        id: &str,
        keeps_processes: bool,
    ) -> Result<(), Error> {
        self.in_turn(who, "sandbox.pause", id, async |sandbox, persistence| {
            if sandbox.look(Record::is_paused) {
                return Err(paused(id));
            }
            self.pause(sandbox, persistence, keeps_processes).await
        })
        .await
    }

    /// Tells whether it had to be resumed. A running sandbox's time is never cut short.
    pub async fn connect_sandbox(
        &self,
        who: &Principal,
        id: &str,
        timeout_seconds: Option<u64>,
        keeps_processes: bool,
    ) -> Result<bool, Error> {
        self.in_turn(who, "sandbox.connect", id, async |sandbox, persistence| {
            let seconds = timeout_seconds.unwrap_or(USUAL_TIMEOUT_SECONDS);
            let (ends_at, was_paused) = (deadline(seconds)?, sandbox.look(Record::is_paused));
            if was_paused {
                if !keeps_processes {
                    shut_down(sandbox, persistence).await;
                }
                self.resume(who, sandbox, persistence, seconds).await?;
            }
            let record = &mut sandbox.state.lock().record;
            record.ends_at = record.ends_at.max(ends_at);
            Ok(was_paused)
        })
        .await
    }

    pub async fn set_sandbox_timeout(
        &self,
        who: &Principal,
        id: &str,
        seconds: u64,
    ) -> Result<(), Error> {
        self.in_turn(who, "sandbox.timeout", id, async |sandbox, _| {
            let record = &mut sandbox.state.lock().record;
            if record.is_paused() {
                return Err(paused(id));
            }
            record.ends_at = deadline(seconds)?;
            Ok(())
        })
        .await
    }

    pub async fn set_sandbox_network(
        &self,
        who: &Principal,
        id: &str,
        rules: NetworkRules,
    ) -> Result<(), Error> {
        self.in_turn(who, "sandbox.network", id, async |sandbox, persistence| {
            let policy = rules.policy(&self.policy.settings.ceiling.network)?;
            if let Some(switch) = sandbox.instance().and_then(|instance| instance.switch.clone()) {
                switch.set(self.runner.workloads.egress(policy, Vec::new())?);
            }
            sandbox.state.lock().record.network = rules;
            self.update_stored(sandbox, persistence).await
        })
        .await
    }

    pub async fn set_sandbox_retention(
        &self,
        who: &Principal,
        id: &str,
        seconds: Option<u64>,
    ) -> Result<(), Error> {
        self.in_turn(who, "sandbox.retention", id, async |sandbox, persistence| {
            self.check_retention(seconds)?;
            let mut record = Record { retention_seconds: seconds, ..sandbox.record() };
            record.expires_at = record.is_paused().then(|| self.expiry(&record));
            sandbox.state.lock().record = record;
            self.update_stored(sandbox, persistence).await
        })
        .await
    }

    async fn in_turn<T>(
        &self,
        who: &Principal,
        action: &str,
        id: &str,
        change: impl AsyncFnOnce(&E2bSandbox, &mut Persistence) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.policy
            .audited(who, action, id, json!({}), async {
                let sandbox = self.sandbox(who, id)?;
                let mut persistence = sandbox.changing.lock().await;
                if persistence.is_gone {
                    return Err(not_found(id));
                }
                change(&sandbox, &mut persistence).await
            })
            .await
    }

    pub(super) async fn host(
        &self,
        record: Record,
        instance: Option<Arc<E2bInstance>>,
    ) -> Result<Arc<E2bSandbox>, Error> {
        let keys = self.policy.keys().await?;
        Ok(Arc::new(E2bSandbox {
            access_token: super::token(keys, "access", &record.id),
            traffic_token: super::token(keys, "traffic", &record.id),
            _lease: self.lease_of_sandbox(&record.id).await?,
            changing: Persistence { is_stored: instance.is_none(), ..Persistence::default() }
                .into(),
            state: State { record, instance }.into(),
        }))
    }

    /// Returns the sandbox that an earlier try of the same request made, if there is one.
    fn register(
        &self,
        new: &Record,
        sandbox: &Arc<E2bSandbox>,
    ) -> Result<Option<Arc<E2bSandbox>>, Error> {
        let (mut all, most) = (self.sandboxes.lock(), self.policy.limits().sessions);
        let own = all.values().filter(|other| other.look(|other| other.owner == new.owner));
        let is_twin = |other: &Record| {
            new.idempotency_key.is_some() && other.idempotency_key == new.idempotency_key
        };
        if let Some(earlier) = own.clone().find(|other| other.look(is_twin)) {
            return Ok(Some(earlier.clone()));
        }
        if self.runner.queue.is_closed() {
            return Err(Error::new(
                ErrorKind::SandboxUnavailable,
                "the server is stopping",
                "Try again.",
            ));
        }
        if own.count() >= most {
            return Err(Error::busy(
                format!("you have {most} sandboxes already"),
                "Kill one, or raise limits.sessions in the settings.",
            ));
        }
        all.insert(new.id.clone(), sandbox.clone());
        Ok(None)
    }

    pub(super) async fn kill(
        &self,
        sandbox: &E2bSandbox,
        persistence: &mut Persistence,
    ) -> Result<(), Error> {
        let record = sandbox.record();
        persistence.is_gone = true;
        self.sandboxes.lock().remove(&record.id);
        shut_down(sandbox, persistence).await;
        if persistence.is_stored {
            self.policy
                .store()
                .await?
                .delete_paused_sandbox(&record.owner, &record.session())
                .await?;
        }
        Ok(())
    }

    /// After an error it is still running.
    pub(super) async fn pause(
        &self,
        sandbox: &E2bSandbox,
        persistence: &mut Persistence,
        keeps_processes: bool,
    ) -> Result<(), Error> {
        let before = sandbox.record();
        let instance = sandbox.instance().ok_or_else(|| not_found(&before.id))?;
        sandbox.state.lock().record = self.as_paused(before.clone());
        let saved = async {
            instance.freeze(true).await?;
            // First, since trees without this record are collected.
            persistence.is_stored = true;
            self.update_stored(sandbox, persistence).await?;
            let folders = match persistence.folders.take() {
                Some(folders) => folders,
                None => KeptFolders::open(&self.policy, &before.owner, &before.session()).await?,
            };
            persistence.folders.insert(folders).save(instance.sandbox.inner()).await
        };
        if let Err(error) = saved.await {
            sandbox.state.lock().record = before.clone();
            let _ = instance.freeze(false).await;
            tracing::warn!(
                sandbox = before.id,
                reason = error.message,
                "a sandbox's files were not all stored"
            );
            return Err(error);
        }
        if !keeps_processes {
            shut_down(sandbox, persistence).await;
        }
        Ok(())
    }

    pub(super) async fn resume(
        &self,
        who: &Principal,
        sandbox: &E2bSandbox,
        persistence: &mut Persistence,
        seconds: u64,
    ) -> Result<(), Error> {
        let record = sandbox.record();
        let instance = match sandbox.instance() {
            Some(instance) if instance.freeze(false).await.is_ok() => instance,
            _ if !persistence.is_stored => return Err(not_found(&record.id)),
            _ => {
                shut_down(sandbox, persistence).await;
                let instance = self.boot(who, &record).await?;
                let mut folders =
                    KeptFolders::open(&self.policy, &record.owner, &record.session()).await?;
                folders.load(instance.sandbox.inner()).await?;
                persistence.folders = Some(folders);
                instance
            }
        };
        let record = Record { ends_at: deadline(seconds)?, expires_at: None, ..record };
        *sandbox.state.lock() = State { record, instance: Some(instance) };
        Ok(())
    }

    /// After a crash, a sandbox that had been resumed is found as it was at its last pause.
    async fn update_stored(
        &self,
        sandbox: &E2bSandbox,
        persistence: &Persistence,
    ) -> Result<(), Error> {
        if persistence.is_stored {
            let record = sandbox.record();
            let record = if record.is_paused() { record } else { self.as_paused(record) };
            let text = serde_json::to_string(&record).map_err(Error::internal)?;
            self.policy.store().await?.put_paused_sandbox(&record.session(), &text).await?;
        }
        Ok(())
    }

    pub(super) fn as_paused(&self, record: Record) -> Record {
        let record = Record { ends_at: Timestamp::now(), ..record };
        Record { expires_at: Some(self.expiry(&record)), ..record }
    }
}

pub(super) async fn shut_down(sandbox: &E2bSandbox, persistence: &mut Persistence) {
    persistence.folders = None;
    let instance = sandbox.state.lock().instance.take();
    if let Some(instance) = instance {
        instance.close().await;
    }
}

fn paused(id: &str) -> Error {
    Error::conflict(format!("the sandbox {id} is paused"), "Connect to it first.")
}
