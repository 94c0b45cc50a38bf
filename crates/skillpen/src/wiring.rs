//! Builds the service from the settings and this platform's drivers.

use std::sync::Arc;

use skillpen_sandbox::Driver;
use skillpen_service::{Config, Error, ErrorKind, Service};

use crate::cli::Common;
use crate::settings::Settings;

#[cfg(target_os = "linux")]
mod platform {
    use skillpen_drivers::native::{self, NativeDriver, Vacant};

    use super::*;

    /// What must happen while the process is small and has one thread.
    pub struct Early(Option<Vacant>);

    impl Early {
        pub fn start() -> Self {
            match std::env::args_os().nth(1).as_deref().and_then(std::ffi::OsStr::to_str) {
                Some(native::LAUNCHER_ARGUMENT) => {
                    std::process::exit(native::serve_launcher().is_err().into())
                }
                Some("run" | "doctor") => Self(Vacant::head_start()),
                // Any other command gets a launcher later, if it needs one.
                _ => Self(None),
            }
        }

        pub(super) fn drivers(self, settings: &Settings) -> Vec<Arc<dyn Driver>> {
            let program = std::env::current_exe().unwrap_or_default();
            vec![Arc::new(NativeDriver::new(program, self.0, settings.cgroups))]
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use super::*;

    pub struct Early;

    impl Early {
        pub fn start() -> Self {
            Self
        }

        pub(super) fn drivers(self, _: &Settings) -> Vec<Arc<dyn Driver>> {
            Vec::new()
        }
    }
}

pub use platform::Early;

pub fn service(common: &Common, early: Early) -> Result<Service, Error> {
    let settings = Settings::load(common.config.as_deref())?;
    let drivers = early.drivers(&settings);
    let Settings { home, file, driver, min_level, limits, environments, approval, .. } = settings;
    Ok(Service::new(Config {
        home,
        settings_file: file,
        drivers,
        driver,
        min_level,
        limits,
        environments,
        approval,
    }))
}

/// Runs a future on this thread, and does not wait for a read or write that is stuck.
pub fn block_on<T>(future: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(internal)?;
    let result = runtime.block_on(future);
    runtime.shutdown_background();
    result
}

pub fn internal(error: std::io::Error) -> Error {
    Error::new(
        ErrorKind::Internal,
        error.to_string(),
        "This machine may be short of memory, processes or open files.",
    )
}
