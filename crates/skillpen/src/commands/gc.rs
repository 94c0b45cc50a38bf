use std::process::ExitCode;
use std::time::Duration;

use skillpen_policy::Error;
use skillpen_skill::format_size;

use crate::cli::{Common, Gc};
use crate::output;
use crate::wiring::{self, Early};

pub fn gc(common: &Common, arguments: &Gc, early: Early) -> Result<ExitCode, Error> {
    let service = wiring::service(common, early)?;
    let days = if arguments.all { 0 } else { arguments.unused_for };
    let collecting = service.collect(Duration::from_hours(24 * u64::from(days)));
    let collected = wiring::block_on(wiring::then_leave(&service, collecting))?;
    Ok(output::show(common.json, &collected, || {
        let removed = collected
            .removed
            .iter()
            .map(|freed| format!("removed {} ({})", freed.label, format_size(freed.size)));
        removed.chain([format!(
            "{} freed; {} environment(s) kept.",
            format_size(collected.freed_bytes),
            collected.kept
        )])
    }))
}
