//! What to do about a run that did not succeed.

use std::time::Duration;

use skillpen_sandbox::{Ending, Limits, Resource};
use skillpen_skill::format_size;

use super::missing::FailedRun;

pub(super) fn for_ending(
    ending: &Ending,
    limits: Limits,
    timeout: Duration,
    failure: &FailedRun<'_>,
) -> Option<String> {
    let remedy = |flag| failure.skill.remedy(flag);
    Some(match ending {
        Ending::Cancelled => return None,
        // Many scripts report a failed request and exit with 0.
        Ending::Exited(0) => return failure.host().or_else(|| failure.refused_port()),
        Ending::Exited(_) => return failure.cause(),
        Ending::TimedOut => {
            let stopped = format!(
                "The script was stopped after {} s. {}",
                timeout.as_secs_f64(),
                if failure.skill.has_short_timeout {
                    "Raise timeout_seconds.".into()
                } else {
                    remedy("--timeout SECONDS")
                }
            );
            failure.host().map_or(stopped.clone(), |host| format!("{host}\n{stopped}"))
        }
        Ending::Exhausted(Resource::Memory, _) => {
            format!(
                "The script reached the memory limit of {}, which counts its files too. {}",
                format_size(limits.memory_bytes),
                remedy("--memory SIZE")
            )
        }
        Ending::Exhausted(Resource::Processes, _) => {
            format!(
                "The script reached the limit of {} processes and threads. Allow more with limits.processes.",
                limits.processes
            )
        }
        Ending::Exhausted(Resource::Cpu, _) => {
            format!(
                "The script used up its processor time, which is limits.cpus ({}) times the timeout. Raise either.",
                limits.cpus
            )
        }
        Ending::Exhausted(Resource::Scratch, _) => {
            format!(
                "The script filled its {} of space for files. Allow more with limits.scratch.",
                format_size(limits.scratch_bytes)
            )
        }
        Ending::Lost(reason) => {
            format!("The run did not finish, because {reason}. Run `skillpen doctor`.")
        }
    })
}
