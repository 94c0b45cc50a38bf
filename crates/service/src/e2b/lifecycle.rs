//! Creates, pauses, resumes and kills hosted sandboxes. A caller must not drop these futures.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;

use super::terms::{USUAL_TIMEOUT_SECONDS, deadline};
use super::{Hosted, Keeping, Machine, NetworkRules, NewSandbox, Record, State, locked, not_found};
use crate::{Ability, Error, ErrorKind, Principal, Service};

impl Service {
    pub async fn create_sandbox(
        &self,
        who: &Principal,
        asked: NewSandbox,
    ) -> Result<Arc<Hosted>, Error> {
        let template = asked.template.clone();
        let created = async {
            self.require(who, Ability::E2b)?;
            let mut record = self.agree(who, asked)?;
            let machine = self.boot(who, &record).await?;
            // An install may have taken minutes.
            (record.started_at, record.ends_at) =
                (Timestamp::now(), deadline(record.timeout_seconds)?);
            let receipt = machine.venue.sandbox().receipt();
            let hosted = self.host(record.clone(), Some(machine)).await?;
            if let Some(earlier) = self.enlist(&record, &hosted)? {
                return Ok(earlier);
            }
            let details = json!({ "template": template, "sandbox": receipt });
            self.record(who, "sandbox.create", &record.id, "succeeded", details);
            Ok(hosted)
        };
        let refused =
            |error| self.refused(who, "sandbox.create", "", json!({ "template": template }), error);
        created.await.map_err(refused)
    }

    pub async fn kill_sandbox(&self, who: &Principal, id: &str) -> Result<(), Error> {
        self.in_turn(who, "sandbox.kill", id, async |hosted, keeping| {
            self.kill(hosted, keeping).await
        })
        .await
    }

    pub async fn pause_sandbox(
        &self,
        who: &Principal,
        id: &str,
        keeps_processes: bool,
    ) -> Result<(), Error> {
        self.in_turn(who, "sandbox.pause", id, async |hosted, keeping| {
            if hosted.look(Record::is_paused) {
                return Err(paused(id));
            }
            self.pause(hosted, keeping, keeps_processes).await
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
        self.in_turn(who, "sandbox.connect", id, async |hosted, keeping| {
            let seconds = timeout_seconds.unwrap_or(USUAL_TIMEOUT_SECONDS);
            let (ends_at, was_paused) = (deadline(seconds)?, hosted.look(Record::is_paused));
            if was_paused {
                if !keeps_processes {
                    shut_down(hosted, keeping).await;
                }
                self.resume(who, hosted, keeping, seconds).await?;
            }
            let record = &mut locked(&hosted.state).record;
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
        self.in_turn(who, "sandbox.timeout", id, async |hosted, _| {
            let record = &mut locked(&hosted.state).record;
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
        self.in_turn(who, "sandbox.network", id, async |hosted, keeping| {
            let policy = rules.policy(&self.config.ceiling.network)?;
            if let Some(switch) = hosted.machine().and_then(|machine| machine.switch.clone()) {
                switch.set(self.egress(policy, Vec::new())?);
            }
            locked(&hosted.state).record.network = rules;
            self.update_stored(hosted, keeping).await
        })
        .await
    }

    pub async fn set_sandbox_retention(
        &self,
        who: &Principal,
        id: &str,
        seconds: Option<u64>,
    ) -> Result<(), Error> {
        self.in_turn(who, "sandbox.retention", id, async |hosted, keeping| {
            self.check_retention(seconds)?;
            let mut record = Record { retention_seconds: seconds, ..hosted.record() };
            record.expires_at = record.is_paused().then(|| self.expiry(&record));
            locked(&hosted.state).record = record;
            self.update_stored(hosted, keeping).await
        })
        .await
    }

    async fn in_turn<T>(
        &self,
        who: &Principal,
        action: &str,
        id: &str,
        change: impl AsyncFnOnce(&Hosted, &mut Keeping) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.audited(who, action, id, json!({}), async {
            let hosted = self.sandbox(who, id)?;
            let mut keeping = hosted.turn.lock().await;
            if keeping.is_gone {
                return Err(not_found(id));
            }
            change(&hosted, &mut keeping).await
        })
        .await
    }

    pub(super) async fn host(
        &self,
        record: Record,
        machine: Option<Arc<Machine>>,
    ) -> Result<Arc<Hosted>, Error> {
        let keys = self.keys().await?;
        Ok(Arc::new(Hosted {
            access_token: super::token(keys, "access", &record.id),
            traffic_token: super::token(keys, "traffic", &record.id),
            _lease: self.lease_of_sandbox(&record.id).await?,
            turn: Keeping { is_stored: machine.is_none(), ..Keeping::default() }.into(),
            state: State { record, machine }.into(),
        }))
    }

    /// Returns the sandbox that an earlier try of the same request made, if there is one.
    fn enlist(&self, new: &Record, hosted: &Arc<Hosted>) -> Result<Option<Arc<Hosted>>, Error> {
        let (mut all, most) = (locked(&self.fleet.sandboxes), self.config.limits.sessions);
        let own = all.values().filter(|other| other.look(|other| other.owner == new.owner));
        let is_twin = |other: &Record| {
            new.idempotency_key.is_some() && other.idempotency_key == new.idempotency_key
        };
        if let Some(earlier) = own.clone().find(|other| other.look(is_twin)) {
            return Ok(Some(earlier.clone()));
        }
        if self.is_draining() {
            return Err(Error::new(
                ErrorKind::SandboxUnavailable,
                "the server is stopping",
                "Try again.",
            ));
        }
        if own.count() >= most {
            return Err(Error::new(
                ErrorKind::Busy,
                format!("you have {most} sandboxes already"),
                "Kill one, or raise limits.sessions in the settings.",
            ));
        }
        all.insert(new.id.clone(), hosted.clone());
        Ok(None)
    }

    pub(super) async fn kill(&self, hosted: &Hosted, keeping: &mut Keeping) -> Result<(), Error> {
        let record = hosted.record();
        keeping.is_gone = true;
        locked(&self.fleet.sandboxes).remove(&record.id);
        shut_down(hosted, keeping).await;
        if keeping.is_stored {
            self.store().await?.delete_paused_sandbox(&record.owner, &record.session()).await?;
        }
        Ok(())
    }

    /// After an error it is still running.
    pub(super) async fn pause(
        &self,
        hosted: &Hosted,
        keeping: &mut Keeping,
        keeps_processes: bool,
    ) -> Result<(), Error> {
        let before = hosted.record();
        let machine = hosted.machine().ok_or_else(|| not_found(&before.id))?;
        locked(&hosted.state).record = self.as_paused(before.clone());
        let saved = async {
            machine.freeze(true).await?;
            // First, since trees without this record are collected.
            keeping.is_stored = true;
            self.update_stored(hosted, keeping).await?;
            let folders = match keeping.folders.take() {
                Some(folders) => folders,
                None => self.kept_folders(&before.owner, &before.session()).await?,
            };
            keeping.folders.insert(folders).save(machine.venue.sandbox()).await
        };
        if let Err(error) = saved.await {
            locked(&hosted.state).record = before.clone();
            let _ = machine.freeze(false).await;
            tracing::warn!(
                sandbox = before.id,
                reason = error.message,
                "a sandbox's files were not all stored"
            );
            return Err(error);
        }
        if !keeps_processes {
            shut_down(hosted, keeping).await;
        }
        Ok(())
    }

    pub(super) async fn resume(
        &self,
        who: &Principal,
        hosted: &Hosted,
        keeping: &mut Keeping,
        seconds: u64,
    ) -> Result<(), Error> {
        let record = hosted.record();
        let machine = match hosted.machine() {
            Some(machine) if machine.freeze(false).await.is_ok() => machine,
            _ if !keeping.is_stored => return Err(not_found(&record.id)),
            _ => {
                shut_down(hosted, keeping).await;
                let machine = self.boot(who, &record).await?;
                let mut folders = self.kept_folders(&record.owner, &record.session()).await?;
                folders.load(machine.venue.sandbox()).await?;
                keeping.folders = Some(folders);
                machine
            }
        };
        let record = Record { ends_at: deadline(seconds)?, expires_at: None, ..record };
        *locked(&hosted.state) = State { record, machine: Some(machine) };
        Ok(())
    }

    /// After a crash, a sandbox that had been resumed is found as it was at its last pause.
    async fn update_stored(&self, hosted: &Hosted, keeping: &Keeping) -> Result<(), Error> {
        if keeping.is_stored {
            let record = hosted.record();
            let record = if record.is_paused() { record } else { self.as_paused(record) };
            let text = serde_json::to_string(&record).map_err(Error::internal)?;
            self.store().await?.put_paused_sandbox(&record.session(), &text).await?;
        }
        Ok(())
    }

    pub(super) fn as_paused(&self, record: Record) -> Record {
        let record = Record { ends_at: Timestamp::now(), ..record };
        Record { expires_at: Some(self.expiry(&record)), ..record }
    }
}

pub(super) async fn shut_down(hosted: &Hosted, keeping: &mut Keeping) {
    keeping.folders = None;
    let machine = locked(&hosted.state).machine.take();
    if let Some(machine) = machine {
        machine.close().await;
    }
}

fn paused(id: &str) -> Error {
    Error::new(ErrorKind::Conflict, format!("the sandbox {id} is paused"), "Connect to it first.")
}
