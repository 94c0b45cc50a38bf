use std::ffi::OsString;
use std::time::Duration;

use skillpen_skill::{PackageLimits, format_size};

use crate::Error;

/// Linux has 2 MiB for them and the variables.
const ALL_ARGUMENTS: u64 = 1792 << 10;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub package: PackageLimits,
    pub sandbox: skillpen_sandbox::Limits,
    pub timeout: Duration,
    /// Kept of each output stream, for the result.
    pub output_bytes: usize,
    pub arguments: usize,
    pub argument_bytes: usize,
    /// Of all the files given to one run.
    pub input_bytes: u64,
    /// Files and folders given to one run, and again those that come back.
    pub files: usize,
    /// Of a request. The command line streams any amount.
    pub stdin_bytes: usize,
    /// Served runs at once.
    pub concurrency: usize,
    /// Served runs that may wait for their turn.
    pub queue: usize,
    /// How long the results of served runs are kept.
    pub keep_results: Duration,
    pub keep_audit: Duration,
    /// Of all that one caller stores.
    pub storage_bytes: u64,
    /// How long, and up to what size, the changes to a user's files can be undone.
    pub keep_undo: Duration,
    pub undo_bytes: u64,
    /// Of the skills that a model is told about up front.
    pub catalogue_bytes: usize,
    /// For each caller, as are the bytes.
    pub sessions: usize,
    pub session_bytes: u64,
    /// In one workspace or HOME.
    pub session_files: usize,
    pub keep_sessions: Duration,
    /// Live sandboxes of all sessions.
    pub sandboxes: usize,
    /// What those that are idle may hold together.
    pub idle_bytes: u64,
    pub freeze_after: Duration,
    pub sandbox_idle: Duration,
    /// Of all standbys together.
    pub standby_bytes: u64,
    pub standby_idle: Duration,
    pub mcp_message_bytes: usize,
    /// Copies of MCP servers that run at once.
    pub servers: usize,
    /// For each caller.
    pub conversations: usize,
    pub conversation_bytes: u64,
    /// Turns that run at once.
    pub turns: usize,
    /// Requests to the model in one turn, and again in each of its tasks.
    pub turn_steps: u32,
    pub turn_tokens: u64,
    /// For each caller.
    pub daily_tokens: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            package: PackageLimits::default(),
            sandbox: skillpen_sandbox::Limits {
                memory_bytes: 2 << 30,
                processes: 256,
                cpus: 2.0,
                scratch_bytes: 1 << 30,
            },
            timeout: Duration::from_secs(120),
            output_bytes: 256 << 10,
            arguments: 64,
            argument_bytes: 32 << 10,
            input_bytes: 100 << 20,
            files: 20_000,
            stdin_bytes: 256 << 10,
            concurrency: 16,
            queue: 256,
            keep_results: Duration::from_hours(7 * 24),
            keep_audit: Duration::from_hours(365 * 24),
            storage_bytes: 20 << 30,
            keep_undo: Duration::from_hours(7 * 24),
            undo_bytes: 2 << 30,
            catalogue_bytes: 8 << 10,
            sessions: 1000,
            session_bytes: 10 << 30,
            session_files: 100_000,
            keep_sessions: Duration::from_hours(30 * 24),
            sandboxes: 1024,
            idle_bytes: machine_memory() / 2,
            freeze_after: Duration::from_secs(120),
            sandbox_idle: Duration::from_secs(900),
            standby_bytes: 512 << 20,
            standby_idle: Duration::from_secs(600),
            mcp_message_bytes: 16 << 20,
            servers: 64,
            conversations: 10_000,
            conversation_bytes: 256 << 20,
            turns: 512,
            turn_steps: 50,
            turn_tokens: 4_000_000,
            daily_tokens: 50_000_000,
        }
    }
}

impl Limits {
    pub fn check_arguments(&self, args: &[OsString]) -> Result<(), Error> {
        if args.len() > self.arguments {
            return Err(Error::past_limit(
                format!("{} arguments are past the limit of {}", args.len(), self.arguments),
                "arguments",
            ));
        }
        if args.iter().map(|argument| argument.len() as u64).sum::<u64>() > ALL_ARGUMENTS {
            return Err(Error::too_much(
                format!(
                    "the arguments together are past the limit of {} MiB",
                    ALL_ARGUMENTS as f64 / f64::from(1 << 20)
                ),
                "Linux takes no longer command line. Send the data on stdin or as a file.",
            ));
        }
        match args.iter().position(|argument| argument.len() > self.argument_bytes) {
            Some(at) => {
                let message = format!(
                    "argument {} is past the limit of {}",
                    at + 1,
                    format_size(self.argument_bytes as u64)
                );
                Err(Error::past_limit(message, "argument_size"))
            }
            None => Ok(()),
        }
    }
}

fn machine_memory() -> u64 {
    #[cfg(target_os = "linux")]
    return rustix::system::sysinfo().totalram;
    #[cfg(not(target_os = "linux"))]
    return 8 << 30;
}
