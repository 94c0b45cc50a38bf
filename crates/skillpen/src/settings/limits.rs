//! The keys of `[limits]`.

use skillpen_policy::Limits;

use super::tables::text_of;
use crate::units;

pub(super) fn set_limit(limits: &mut Limits, key: &str, value: &toml::Value) -> Result<(), String> {
    let text = text_of(value)?;
    let count = || {
        let count = text.parse::<u32>().ok().filter(|count| (1..=4_000_000).contains(count));
        count.ok_or("write a whole number from 1 to 4000000")
    };
    let days = || count().map(|days| std::time::Duration::from_hours(24 * u64::from(days)));
    let size = || units::size(&text);
    let tokens =
        || text.parse().ok().filter(|tokens| *tokens > 0).ok_or("write a whole number above 0");
    match key {
        // A run may take this many seconds. The default is 120.
        "timeout_seconds" => limits.timeout = units::seconds(&text)?,
        // A run may use this much memory, including its scratch files. The default is `"2G"`.
        "memory" => limits.sandbox.memory_bytes = units::memory(&text)?,
        // A run may have this many processes and threads. The default is 256.
        "processes" => limits.sandbox.processes = count()?,
        // A run may use this many cores, by default 2. Without cgroups, its processor time is
        // limited to this number times the timeout.
        "cpus" => {
            let cpus = text.parse().ok().filter(|cpus| (0.01..=4096.0).contains(cpus));
            limits.sandbox.cpus = cpus.ok_or("write a number of cores, such as 2 or 0.5")?
        }
        // A script may write this much to the project, its home folder and `/tmp` together, by
        // default `"1G"`. The same limit applies to the files that come back, and to what is
        // fetched for one source.
        "scratch" => limits.sandbox.scratch_bytes = size()?,
        // A result keeps this much of each output stream, by default `"256K"`. Output to the
        // terminal is never cut.
        "output" => limits.output_bytes = size()? as usize,
        // A run may have this many arguments. The default is 64.
        "arguments" => limits.arguments = count()? as usize,
        // One argument may be this large, by default `"32K"`. All arguments together may have 1.75
        // MiB, since Linux takes little more.
        "argument_size" => limits.argument_bytes = size()? as usize,
        // The files that are named or sent for a run without a project may be this large together.
        // The default is `"100M"`.
        "input_size" => limits.input_bytes = size()?,
        // A run without a project may be given this many files, and may return as many. The default
        // is 20000.
        "files" => limits.files = count()? as usize,
        // One skill may have this many files. The default is 2000.
        "skill_files" => limits.package.files = count()? as usize,
        // One file of a skill may be this large. The default is `"25M"`.
        "skill_file_size" => limits.package.file_bytes = size()?,
        // The files of one skill may be this large together. The default is `"100M"`.
        "skill_size" => limits.package.total_bytes = size()?,
        // A path in a skill may be this many levels deep. The default is 16.
        "skill_depth" => limits.package.depth = count()? as usize,
        // A run on a server may be sent this much stdin, by default `"256K"`. The command line
        // streams any amount.
        "stdin" => limits.stdin_bytes = size()? as usize,
        // A server carries out this many runs at once. The default is 16.
        "concurrency" => limits.concurrency = count()? as usize,
        // This many further runs may wait on a server. The default is 256, and 0 lets none wait.
        "queue" => limits.queue = if text == "0" { 0 } else { count()? as usize },
        // A server keeps the result and the files of a run for this many days. The default is 7.
        "keep_results_days" => limits.keep_results = days()?,
        // Audit records are kept for this many days. The default is 365.
        "keep_audit_days" => limits.keep_audit = days()?,
        // Each caller may store this much in results, sessions, skills and other data.
        // The default is `"20G"`.
        "storage" => limits.storage_bytes = size()?,
        // A run's changes can be undone for this many days. The default is 7.
        "keep_undo_days" => limits.keep_undo = days()?,
        // skillpen keeps up to this much data for undoing changes. The default is `"2G"`.
        "undo_size" => limits.undo_bytes = size()?,
        // Each caller may have this many sessions. The default is 1000.
        "sessions" => limits.sessions = count()? as usize,
        // Each caller's sessions may hold this much, including their home folders. The default is
        // `"10G"`.
        "session_storage" => limits.session_bytes = size()?,
        // One workspace or home folder of a session, or one copy of a project, may hold this many
        // files. The default is 100000.
        "session_files" => limits.session_files = count()? as usize,
        // A session or a conversation is kept for this many days after its last use. The default is
        // 30.
        "keep_sessions_days" => {
            limits.keep_sessions =
                units::seconds(&text).map_err(|_| "write a number of days above 0")? * 86_400
        }
        // Sessions may have this many live sandboxes at once, and the E2B API may have as many. The
        // default is 1024.
        "sandboxes" => limits.sandboxes = count()? as usize,
        // Idle sandboxes may hold this much memory together. The default is half of the machine's
        // memory.
        "idle_memory" => limits.idle_bytes = size()?,
        // An idle sandbox is frozen after this many seconds. The default is 120.
        "freeze_seconds" => limits.freeze_after = units::seconds(&text)?,
        // An idle sandbox is stopped after this many seconds. The default is 900.
        "idle_seconds" => limits.sandbox_idle = units::seconds(&text)?,
        // A server's standbys may use this much memory together, and so may the command line's. The
        // default is `"512M"`, and 0 turns standbys off.
        "standby_memory" => limits.standby_bytes = if text == "0" { 0 } else { size()? },
        // A standby waits this many seconds for a run. The default is 600.
        "standby_seconds" => limits.standby_idle = units::seconds(&text)?,
        // The list of skills that a model is shown up front may be this large. The default is
        // `"8K"`.
        "catalogue" => limits.catalogue_bytes = size()? as usize,
        // One MCP message may be this large. The default is `"16M"`.
        "mcp_message" => limits.mcp_message_bytes = size()? as usize,
        // This many copies of MCP servers may run at once. The default is 64.
        "servers" => limits.servers = count()? as usize,
        // Each caller may have this many conversations. The default is 10000.
        "conversations" => limits.conversations = count()? as usize,
        // One conversation may store this much. The default is `"256M"`.
        "conversation_size" => limits.conversation_bytes = size()?,
        // This many turns of conversations may run at once. The default is 512.
        "turns" => limits.turns = count()? as usize,
        // One turn may make this many requests to the model, and so may each of its tasks. The
        // default is 50.
        "turn_steps" => limits.turn_steps = count()?,
        // One turn may use this many tokens, including cached tokens and those of its tasks. The
        // default is 4000000.
        "turn_tokens" => limits.turn_tokens = tokens()?,
        // Each caller may use this many model tokens in a day, which begins at midnight UTC. The
        // default is 50000000.
        "daily_tokens" => limits.daily_tokens = tokens()?,
        _ => return Err("there is no such limit".to_owned()),
    }
    Ok(())
}
