//! What happens to hosted sandboxes without their owners' asking.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::StreamExt;
use jiff::Timestamp;
use serde_json::json;
use skillpen_store::Role;

use super::lifecycle::shut_down;
use super::terms::USUAL_TIMEOUT_SECONDS;
use super::{Hosted, Keeping, Record, locked, not_found};
use crate::{Error, Principal, Service, Via};

impl Service {
    /// Ends those whose time is up, and those whose owner's token no longer stands.
    pub async fn tend_hosted(&self) -> Result<(), Error> {
        let all = self.fleet.all();
        if all.is_empty() {
            return Ok(());
        }
        let live = self.live_tokens().await?;
        for hosted in all {
            let is_disowned = hosted.machine().is_some() && hosted.look(|it| !stands(it, &live));
            if !is_disowned && !hosted.look(is_due) {
                continue;
            }
            let service = self.shared()?;
            tokio::spawn(async move {
                // One that is being changed is looked at again next time.
                let Ok(mut keeping) = hosted.turn.try_lock() else { return };
                if is_disowned {
                    service.retire(&hosted, &mut keeping, "its token no longer stands").await;
                    shut_down(&hosted, &mut keeping).await;
                } else if hosted.look(is_due) {
                    service.retire(&hosted, &mut keeping, "its time was up").await;
                }
            });
        }
        Ok(())
    }

    pub(crate) async fn close_hosted(&self) {
        let closing = futures_util::stream::iter(self.fleet.all());
        closing
            .for_each_concurrent(8, |hosted| async move {
                let mut keeping = hosted.turn.lock().await;
                self.retire(&hosted, &mut keeping, "the server stopped").await;
                shut_down(&hosted, &mut keeping).await;
            })
            .await;
    }

    /// Ends them all, and changes nothing that is stored.
    pub(crate) async fn forget_hosted(&self) {
        let all = std::mem::take(&mut *locked(&self.fleet.sandboxes));
        for hosted in all.into_values() {
            let mut keeping = hosted.turn.lock().await;
            keeping.is_gone = true;
            shut_down(&hosted, &mut keeping).await;
        }
    }

    /// Resumes one that has been sent a request. It is finished even if that caller leaves.
    pub(super) async fn wake(&self, hosted: Arc<Hosted>) -> Result<(), Error> {
        let service = self.shared()?;
        let waking = tokio::spawn(async move {
            let (mut keeping, record) = (hosted.turn.lock().await, hosted.record());
            if keeping.is_gone
                || service.is_draining()
                || !stands(&record, &service.live_tokens().await?)
            {
                return Err(not_found(&record.id));
            }
            if !record.is_paused() {
                return Ok(());
            }
            let (who, seconds) =
                (owner(&record), record.timeout_seconds.max(USUAL_TIMEOUT_SECONDS));
            let resumed = service.resume(&who, &hosted, &mut keeping, seconds);
            service
                .audited(
                    &who,
                    "sandbox.connect",
                    &record.id,
                    json!({ "reason": "traffic" }),
                    resumed,
                )
                .await
        });
        waking.await.map_err(Error::internal)?
    }

    async fn retire(&self, hosted: &Hosted, keeping: &mut Keeping, reason: &str) {
        let record = hosted.record();
        if keeping.is_gone || record.is_paused() && !is_due(&record) {
            return;
        }
        let (who, details) = (owner(&record), json!({ "reason": reason }));
        if record.auto_pause && !record.is_paused() {
            let paused = self.pause(hosted, keeping, record.auto_pause_keeps_processes);
            let paused = self.audited(&who, "sandbox.pause", &record.id, details, paused).await;
            if let (Err(_), Some(machine)) = (paused, hosted.machine()) {
                // What could not be stored stays in memory, for as long as the server lives.
                let _ = machine.freeze(true).await;
                locked(&hosted.state).record = self.as_paused(record);
            }
        } else {
            let killed = self.kill(hosted, keeping);
            let _ = self.audited(&who, "sandbox.kill", &record.id, details, killed).await;
        }
    }

    async fn live_tokens(&self) -> Result<HashSet<String>, Error> {
        let tokens = self.store().await?.tokens().await?.into_iter();
        Ok(tokens.filter(|token| token.is_live()).map(|token| token.name).collect())
    }
}

fn is_due(record: &Record) -> bool {
    record.expires_at.unwrap_or(record.ends_at) <= Timestamp::now()
}

/// An identity provider's tokens cannot be asked after.
fn stands(record: &Record, live_tokens: &HashSet<String>) -> bool {
    let name = record.owner.strip_prefix("token:").and_then(|rest| rest.split('/').next());
    name.is_none_or(|name| live_tokens.contains(name))
}

/// For the audit log.
fn owner(record: &Record) -> Principal {
    Principal::new(record.owner.clone(), Role::User, Via::E2b)
}
