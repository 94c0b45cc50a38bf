//! A run whose sandbox stays for as long as it has processes.

mod listing;
mod logs;
mod ports;

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use skillpen_policy::{Error, Principal};
use skillpen_runner::{Ended, Execution, NO_DEADLINE, ResolvedSkill, RunningSandbox, Status};
use skillpen_sandbox::{Ending, NO_PROCESS};
use skillpen_store::PendingEvent;
use tokio::time::sleep;

pub use self::listing::BackgroundRun;
use self::listing::Listing;
pub use self::logs::BackgroundLog;
pub use self::ports::Port;
use self::ports::Ports;
use crate::Runs;
use crate::files::{Handover, short_id};

const KILL_TIMEOUT: Duration = Duration::from_secs(10);
const PORT_PACE: Duration = Duration::from_millis(100);
const FILE_PACE: Duration = Duration::from_millis(250);
const MOST_NOTICES: usize = 8;

pub struct Background {
    who: Principal,
    skill: ResolvedSkill,
    handover: Handover,
    ports: Ports,
    sandbox: Arc<RunningSandbox>,
    listing: Listing,
    on_crash: Option<PendingEvent>,
}

impl Background {
    /// Publishes its ports and lists it, and tells the execution.
    pub(crate) async fn new(
        runs: &Runs,
        (who, skill): (Principal, ResolvedSkill),
        handover: Handover,
        sandbox: Arc<RunningSandbox>,
        execution: &mut Execution,
    ) -> Result<Self, Error> {
        let details = json!({ "execution_id": execution.execution_id, "skill_id": skill.id() });
        // A record that says `running` is closed after a crash anyway.
        let on_crash = match execution.status {
            Status::Running => None,
            _ => runs.policy.record_on_crash(&who, &skill.package().id, details),
        };
        let mut ports = Ports::default();
        ports.update(&sandbox).await;
        let id = short_id(&execution.execution_id);
        let run = BackgroundRun {
            execution_id: execution.execution_id.clone(),
            run: id.to_owned(),
            command: execution.command.clone(),
            folder: handover.exchange.start.to_string_lossy().into_owned(),
            started_at: execution.started_at.unwrap_or_default(),
            pid: std::process::id(),
            ports: ports.list(),
            notices: Vec::new(),
        };
        execution.notices.extend(run.ports.iter().map(|port| match port.inside == port.host {
            true => format!("Port {} is published at 127.0.0.1:{}", port.inside, port.host),
            false => format!(
                "Port {} is not free on this machine, so it is published at 127.0.0.1:{}",
                port.inside, port.host
            ),
        }));
        execution
            .notices
            .push(format!("The run goes on in the background. End it with: skillpen stop {id}"));
        execution.notices.push(format!("To see its later output, run: skillpen logs {id}"));
        let listing = Listing::new(runs, run).map_err(Error::internal)?;
        Ok(Self { who, skill, handover, ports, sandbox, listing, on_crash })
    }

    /// Returns when its processes have ended, or have been ended by `cancel` or a limit.
    pub async fn keep(mut self, runs: &Runs, cancel: impl Future<Output = ()>) {
        let (sandbox, who, skill) = (self.sandbox.clone(), self.who.clone(), self.skill.clone());
        let watcher = sandbox.watch(NO_DEADLINE);
        let mut ended = pin!(async {
            tokio::select! {
                () = cancel => Ending::Cancelled,
                _ = runs.runner.until_skill_is_blocked(&who, &skill) => Ending::Lost("the skill was blocked".into()),
                resource = watcher.passed.wait() => Ending::Exhausted(*resource, None),
            }
        });
        let mut next_exchange = Instant::now();
        let ending = loop {
            tokio::select! {
                ending = &mut ended => break ending,
                () = sleep(PORT_PACE) => {}
            }
            match sandbox.release(NO_PROCESS, false).await {
                Ok(0) if watcher.passed.initialized() => continue,
                Ok(0) => break Ending::Exited(0),
                Ok(_) => {}
                Err(error) => break Ending::Lost(error.to_string()),
            }
            if self.ports.update(&sandbox).await {
                self.listing.run.ports = self.ports.list();
                let _ = self.listing.save();
            }
            if Instant::now() >= next_exchange {
                let began = Instant::now();
                self.exchange(&Ending::Exited(0), true).await;
                // A large folder must not keep a core busy.
                next_exchange = Instant::now() + FILE_PACE.max(began.elapsed() * 10);
            }
        };
        // What it had written before a person stopped it was written in good order.
        if ending == Ending::Cancelled {
            self.exchange(&Ending::Exited(0), false).await;
        }
        let _ = tokio::time::timeout(KILL_TIMEOUT, sandbox.end_processes()).await;
        self.exchange(&ending, false).await;
        let details = json!({ "execution_id": self.listing.run.execution_id, "ending": format!("{ending:?}") });
        runs.policy.record(&self.who, "run.end", &skill.package().id, "succeeded", details);
        let Self { ports, sandbox: own, listing, on_crash, .. } = self;
        drop((on_crash, ports, own));
        tokio::task::yield_now().await;
        let _ = listing.save();
    }

    async fn exchange(&mut self, ending: &Ending, follows: bool) {
        let (exchange, run, sandbox) =
            (&mut self.handover.exchange, &self.listing.run, self.sandbox.inner());
        let draft = exchange.pull(sandbox, &run.execution_id).await;
        let ended = Ended { ending, ..Ended::meanwhile(&run.execution_id, &run.command) };
        let is_quiet = draft.is_empty();
        let mut notices = exchange.write_back(draft, &ended, self.handover.hold).notices;
        notices.retain(|_| !is_quiet);
        if follows && let Err(error) = exchange.follow(sandbox).await {
            notices.push(format!("Your latest edits did not reach the run: {error}"));
        }
        let known = &mut self.listing.run.notices;
        notices.retain(|notice| !known.contains(notice));
        if !notices.is_empty() {
            known.extend(notices);
            known.drain(..known.len().saturating_sub(MOST_NOTICES));
            let _ = self.listing.save();
        }
    }
}
