use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use clap::Args;
use skillpen_policy::Error;
use skillpen_runner::DriverReport;
use skillpen_sandbox::LevelSource;

use crate::context::Context;
use crate::wiring;

const PLANTED: &str = "SKILLPEN_DOCTOR_PLANTED";

#[derive(Args)]
pub struct Doctor {
    /// Test only this driver
    #[arg(long, value_name = "NAME")]
    driver: Option<String>,
    /// Print the AppArmor profile that lets this binary make sandboxes on Ubuntu 24.04
    #[cfg(target_os = "linux")]
    #[arg(long)]
    apparmor_profile: bool,
}

pub fn doctor(context: &Context, arguments: &Doctor) -> Result<ExitCode, Error> {
    let program = std::env::current_exe().map_err(Error::internal)?;
    #[cfg(target_os = "linux")]
    if arguments.apparmor_profile {
        let profile = skillpen_drivers::native::apparmor_profile(&program);
        let document = serde_json::json!({ "profile": profile });
        return Ok(context.show(&document, profile.lines().map(str::to_owned)));
    }
    // The variable must be there from the process's start, as a user's would be.
    let Some(planted) = std::env::var(PLANTED).ok().filter(|value| !value.is_empty()) else {
        context.discard_spare_jail();
        let value = uuid::Uuid::now_v7().to_string();
        return Err(Error::internal(
            Command::new(program).args(std::env::args_os().skip(1)).env(PLANTED, value).exec(),
        ));
    };
    let service = context.service()?;
    let report = wiring::block_on(service.runner.doctor(arguments.driver.as_deref(), &planted))?;
    context.show(&report, report.drivers.iter().flat_map(describe));
    let is_available = report.drivers.iter().any(|driver| driver.available);
    Ok(if is_available { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(driver: &DriverReport) -> Vec<String> {
    let state = if driver.available { "available" } else { "NOT available" };
    let level_source = driver.isolation.as_ref().map(|receipt| &receipt.level_source);
    let is_declared = level_source == Some(&LevelSource::Declared);
    let source = if is_declared { ", as the settings declare" } else { "" };
    let mut lines = vec![format!("{}: {state}, level {}{source}", driver.name, driver.level)];
    lines.extend(driver.checks.iter().map(|check| {
        format!("  {:<7} {}", if check.held { "held" } else { "FAILED" }, check.name)
    }));
    lines.extend(driver.isolation.iter().map(|receipt| {
        format!(
            "  Enforced by: {} for system calls, {} for files, {} for memory, {} for processes, {} for CPU.",
            receipt.syscalls, receipt.filesystem, receipt.memory, receipt.processes, receipt.cpu
        )
    }));
    lines.extend(driver.hint.iter().map(|hint| format!("  {hint}")));
    lines
}
