//! What must happen while the process is small and has one thread, and the drivers that need it.

use std::sync::Arc;

#[cfg(target_os = "linux")]
use skillpen_drivers::native::{self, BubblewrapDriver, NativeDriver, SpareJail};
#[cfg(target_os = "linux")]
use skillpen_protect::{EXEMPT_EXEC, HOOKED_EXEC};
use skillpen_sandbox::Driver;

use crate::settings::Settings;

#[derive(Default)]
pub struct Startup {
    #[cfg(target_os = "linux")]
    spare_jail: Option<SpareJail>,
}

#[cfg(target_os = "linux")]
impl Startup {
    pub fn run() -> Self {
        match std::env::args_os().nth(1).as_deref().and_then(std::ffi::OsStr::to_str) {
            Some(argument) if let Some(ended) = native::run_helper(argument) => {
                std::process::exit(ended.is_err().into())
            }
            Some("run" | "exec" | "doctor" | HOOKED_EXEC | EXEMPT_EXEC) => {
                Self { spare_jail: SpareJail::head_start() }
            }
            // Any other command gets a launcher later, if it needs one.
            _ => Self::default(),
        }
    }

    pub fn drivers(self, settings: &Settings) -> Vec<Arc<dyn Driver>> {
        let program = std::env::current_exe().unwrap_or_default();
        let native = NativeDriver::new(program.clone(), self.spare_jail, settings.cgroups);
        let native =
            if settings.service.runner.is_serving { native.keeping_a_spare() } else { native };
        vec![Arc::new(native), Arc::new(BubblewrapDriver::new(program, settings.cgroups))]
    }
}

#[cfg(not(target_os = "linux"))]
impl Startup {
    pub fn run() -> Self {
        Self::default()
    }

    pub fn drivers(self, _: &Settings) -> Vec<Arc<dyn Driver>> {
        Vec::new()
    }
}
