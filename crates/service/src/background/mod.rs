//! A run whose sandbox stays for as long as it has processes.

mod listing;
mod ports;

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use skillpen_sandbox::{Ending, Exit, Process, Sandbox};
use tokio::time::sleep;

pub use self::listing::BackgroundRun;
use self::listing::Listing;
pub use self::ports::Port;
use self::ports::{Ports, listening};
use crate::files::{Handover, short_id};
use crate::loaded::Loaded;
use crate::run::{Network, Venue};
use crate::workspace::Ended;
use crate::{Error, Execution, Principal, Service};

/// It has no timeout, but the watchdog needs one to work out processor time.
pub(crate) const LIFETIME: Duration = Duration::from_hours(10 * 365 * 24);
/// A script that does not end is left to itself after this long, or soon after it opens a port.
const LONGEST_START: Duration = Duration::from_secs(10);
const AFTER_FIRST_PORT: Duration = Duration::from_secs(3);
const PORT_PACE: Duration = Duration::from_millis(100);
const FILE_PACE: Duration = Duration::from_millis(250);
const MOST_NOTICES: usize = 8;

pub struct Background {
    who: Principal,
    skill: Loaded,
    handover: Handover,
    ports: Ports,
    venue: Arc<Venue>,
    listing: Listing,
}

/// Completes when a script that goes on has had the time to say where it can be reached.
pub(crate) async fn started(sandbox: &dyn Sandbox, network: &Network) {
    let first_port = async {
        while listening(sandbox, network).await.is_empty() {
            sleep(PORT_PACE).await;
        }
        sleep(AFTER_FIRST_PORT).await;
    };
    let _ = tokio::time::timeout(LONGEST_START, first_port).await;
}

/// Has a process count as ended once `leave` is dropped. It goes on, and its output is let go.
pub(crate) fn leavable(process: Process) -> (Process, tokio::sync::oneshot::Sender<()>) {
    let ((leave, left), exit) = (tokio::sync::oneshot::channel(), process.exit);
    let exit = Box::pin(async move {
        tokio::select! {
            exit = exit => exit,
            _ = left => Ok(Exit { status: 0, is_by_signal: false, cpu_time: Duration::ZERO, largest_process_bytes: 0 }),
        }
    });
    (Process { exit, ..process }, leave)
}

impl Background {
    /// Publishes its ports and lists it, and tells the execution.
    pub(crate) async fn new(
        service: &Service,
        (who, skill): (Principal, Loaded),
        handover: Handover,
        venue: Arc<Venue>,
        execution: &mut Execution,
    ) -> Result<Self, Error> {
        let mut ports = Ports::default();
        ports.update(&venue).await;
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
        let listing = Listing::new(service, run).map_err(Error::internal)?;
        Ok(Self { who, skill, handover, ports, venue, listing })
    }

    /// Returns when its processes have ended, or have been ended by `cancel` or a limit.
    pub async fn keep(mut self, service: &Service, cancel: impl Future<Output = ()>) {
        let (venue, skill) = (self.venue.clone(), self.skill.clone());
        let sandbox = venue.sandbox();
        let mut ended = pin!(async {
            tokio::select! {
                () = cancel => Ending::Cancelled,
                _ = service.until_blocked(&skill) => Ending::Lost("the skill was blocked".into()),
                resource = sandbox.exceeded(LIFETIME) => Ending::Exhausted(resource, None),
            }
        });
        let mut next_exchange = Instant::now();
        let ending = loop {
            tokio::select! {
                ending = &mut ended => break ending,
                () = sleep(PORT_PACE) => {}
            }
            match sandbox.release(u64::MAX, false).await {
                Ok(0) => break Ending::Exited(0),
                Ok(_) => {}
                Err(error) => break Ending::Lost(error.to_string()),
            }
            if self.ports.update(&venue).await {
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
        let _ = tokio::time::timeout(LONGEST_START, sandbox.end_processes()).await;
        self.exchange(&ending, false).await;
        let details = json!({ "execution_id": self.listing.run.execution_id, "ending": format!("{ending:?}") });
        service.record(&self.who, "run.end", &skill.package().id, "succeeded", details);
        let Self { ports, venue: own, listing, .. } = self;
        drop((ports, own));
        tokio::task::yield_now().await;
        let _ = listing.save();
    }

    async fn exchange(&mut self, ending: &Ending, follows: bool) {
        let (exchange, run, sandbox) =
            (&mut self.handover.exchange, &self.listing.run, self.venue.sandbox());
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
