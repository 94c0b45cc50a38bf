use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use skillpen_policy::Error;
use skillpen_runner::DriverReport;
use skillpen_sandbox::LevelSource;

use crate::cli::{Common, Doctor};
use crate::output;
use crate::wiring::{self, Early};

const PLANTED: &str = "SKILLPEN_DOCTOR_PLANTED";

pub fn doctor(common: &Common, arguments: &Doctor, early: Early) -> Result<ExitCode, Error> {
    let program = std::env::current_exe().map_err(wiring::internal)?;
    #[cfg(target_os = "linux")]
    if arguments.apparmor_profile {
        let profile = skillpen_drivers::native::apparmor_profile(&program);
        if common.json {
            output::json(&serde_json::json!({ "profile": profile }));
        } else {
            output::lines(profile.lines().map(str::to_owned));
        }
        return Ok(ExitCode::SUCCESS);
    }
    // The variable must be there from the process's start, as a user's would be.
    let Some(planted) = std::env::var(PLANTED).ok().filter(|value| !value.is_empty()) else {
        drop(early);
        let value = uuid::Uuid::now_v7().to_string();
        return Err(wiring::internal(
            Command::new(program).args(std::env::args_os().skip(1)).env(PLANTED, value).exec(),
        ));
    };
    let service = wiring::service(common, early)?;
    let report = wiring::block_on(service.runner.doctor(arguments.driver.as_deref(), &planted))?;
    if common.json {
        output::json(&report);
    } else {
        output::lines(report.drivers.iter().flat_map(describe));
    }
    Ok(if report.drivers.iter().any(|driver| driver.available) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn describe(driver: &DriverReport) -> Vec<String> {
    let state = if driver.available { "available" } else { "NOT available" };
    let is_declared = driver
        .isolation
        .as_ref()
        .is_some_and(|receipt| receipt.level_source == LevelSource::Declared);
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
