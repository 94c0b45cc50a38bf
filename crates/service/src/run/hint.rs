//! What to do about a run that did not succeed.

use std::time::Duration;

use skillpen_sandbox::{Ending, Limits, Resource};
use skillpen_skill::format_size;

pub(super) fn for_ending(
    ending: &Ending,
    limits: Limits,
    timeout: Duration,
    last_words: &str,
) -> Option<String> {
    Some(match ending {
        Ending::Exited(0) | Ending::Cancelled => return None,
        Ending::Exited(_) if last_words.contains("Read-only file system") || last_words.contains("EROFS") => {
            "A script can write only to its working directory, HOME and /tmp. Give it an output path in the current folder.".to_owned()
        }
        Ending::Exited(_) => return None,
        Ending::TimedOut => format!("The script was stopped after {} s. Allow more with --timeout.", timeout.as_secs_f64()),
        Ending::Exhausted(Resource::Memory, _) => {
            format!("The script reached the memory limit of {}, which counts its files too. Allow more with --memory.", format_size(limits.memory_bytes))
        }
        Ending::Exhausted(Resource::Processes, _) => {
            format!("The script reached the limit of {} processes and threads. Allow more with limits.processes.", limits.processes)
        }
        Ending::Exhausted(Resource::Cpu, _) => {
            format!("The script used up its processor time, which is limits.cpus ({}) times the timeout. Raise either.", limits.cpus)
        }
        Ending::Exhausted(Resource::Scratch, _) => {
            format!("The script filled its {} of space for files. Allow more with limits.scratch.", format_size(limits.scratch_bytes))
        }
        Ending::Lost(reason) => format!("The run did not finish, because {reason}. Run `skillpen doctor`."),
    })
}
