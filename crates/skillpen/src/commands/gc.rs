use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use skillpen_policy::Error;
use skillpen_skill::format_size;

use crate::context::Context;
use crate::{output, wiring};

#[derive(Args)]
pub struct Gc {
    /// Free environments that no script has used for this long
    #[arg(long, value_name = "DAYS", default_value_t = 30)]
    unused_for: u32,
    /// Free every environment that is not running now
    #[arg(long, conflicts_with = "unused_for")]
    all: bool,
}

pub fn gc(context: &Context, arguments: &Gc) -> Result<ExitCode, Error> {
    let service = context.service()?;
    service.runs.projects.prune_changes()?.iter().for_each(|notice| output::say(notice));
    let days = if arguments.all { 0 } else { arguments.unused_for };
    let collecting = service.collect(Duration::from_hours(24 * u64::from(days)));
    let collected = wiring::block_on(wiring::then_leave(&service, collecting))?;
    let removed = collected.removed.iter();
    let lines = removed.map(|it| format!("removed {} ({})", it.label, format_size(it.size)));
    let freed = format_size(collected.freed_bytes);
    let total = format!("{freed} freed; {} environment(s) kept.", collected.kept);
    Ok(context.show(&collected, lines.chain([total])))
}
