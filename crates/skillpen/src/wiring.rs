//! Builds the service from the settings and this platform's drivers.

use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use skillpen_drivers::docker::{DockerDriver, DockerSettings};
use skillpen_drivers::e2b::E2bDriver;
use skillpen_drivers::emulated::VirtualDriver;
use skillpen_drivers::kubernetes::{KubernetesDriver, KubernetesSettings};
use skillpen_drivers::{Owner, static_guest};
use skillpen_policy::{Error, Principal, Via};
use skillpen_sandbox::Driver;
use skillpen_service::Service;

use crate::cli::Common;
use crate::settings::Settings;

#[cfg(target_os = "linux")]
mod platform {
    use skillpen_drivers::native::{self, BubblewrapDriver, NativeDriver, SpareJail};

    use super::*;

    /// What must happen while the process is small and has one thread.
    pub struct Early(Option<SpareJail>);

    impl Early {
        pub fn start() -> Self {
            match std::env::args_os().nth(1).as_deref().and_then(std::ffi::OsStr::to_str) {
                Some(argument) if let Some(ended) = native::run_helper(argument) => {
                    std::process::exit(ended.is_err().into())
                }
                Some("run" | "exec" | "doctor") => Self(SpareJail::head_start()),
                // Any other command gets a launcher later, if it needs one.
                _ => Self(None),
            }
        }

        pub(super) fn drivers(self, settings: &Settings) -> Vec<Arc<dyn Driver>> {
            let program = std::env::current_exe().unwrap_or_default();
            let native = NativeDriver::new(program.clone(), self.0, settings.cgroups);
            let native =
                if settings.service.runner.is_serving { native.keeping_a_spare() } else { native };
            vec![Arc::new(native), Arc::new(BubblewrapDriver::new(program, settings.cgroups))]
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

pub fn service(common: &Common, early: Early) -> Result<Arc<Service>, Error> {
    Ok(service_with(Settings::load(common.config.as_deref())?, early))
}

fn service_with(mut settings: Settings, early: Early) -> Arc<Service> {
    let mut drivers = early.drivers(&settings);
    let mut e2b = settings.e2b.clone().unwrap_or_default();
    e2b.guest.get_or_insert_with(|| static_guest::place_in(&settings.service.policy.home));
    drivers.push(Arc::new(docker(&settings)));
    drivers.push(Arc::new(kubernetes(&settings)));
    let e2b = E2bDriver::new(e2b, settings.e2b.is_some(), Owner::of(&settings.service.policy.home));
    drivers.push(skillpen_drivers::without_cgroups(Arc::new(e2b), settings.cgroups));
    drivers.push(skillpen_drivers::without_cgroups(Arc::new(VirtualDriver), settings.cgroups));
    settings.service.runner.drivers = drivers;
    let service = Service::new(settings.service);
    service.runs.projects.recover_changes().iter().for_each(|notice| crate::output::say(notice));
    service
}

pub fn docker(settings: &Settings) -> DockerDriver {
    let pool = if settings.service.runner.is_serving { settings.docker.pool } else { 0 };
    DockerDriver::new(
        DockerSettings { pool, ..settings.docker.clone() },
        settings.cgroups,
        Owner::of(&settings.service.policy.home),
    )
}

fn kubernetes(settings: &Settings) -> KubernetesDriver {
    let table = settings.kubernetes.clone().unwrap_or_default();
    let pool = if settings.service.runner.is_serving { table.pool } else { 0 };
    KubernetesDriver::new(
        KubernetesSettings { pool, ..table },
        settings.kubernetes.is_some(),
        settings.cgroups,
        Owner::of(&settings.service.policy.home),
    )
}

/// For a process that stays.
pub fn served(mut settings: Settings, early: Early) -> Arc<Service> {
    // Each live sandbox and each connection holds descriptors, and the usual soft limit is 1024.
    let hard = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit { current: hard.map(|hard| hard.min(1 << 16)), maximum: hard },
    );
    settings.service.runner.is_serving = true;
    service_with(settings, early)
}

pub fn operator() -> Principal {
    Principal::local(Via::Cli)
}

/// Runs a command that uses the store, and chains what it recorded into the audit log.
pub fn as_operator<T>(
    common: &Common,
    early: Early,
    command: impl AsyncFnOnce(&Arc<Service>, &Principal) -> Result<T, Error>,
) -> Result<T, Error> {
    let service = service(common, early)?;
    block_on(async {
        let outcome = command(&service, &operator()).await;
        // The records are safe in the journal if this fails.
        let _ = service.policy.chain_audit().await;
        service.policy.leave().await;
        outcome
    })
}

/// Gives up at once whatever `work` held in a shared store.
pub async fn then_leave<T>(service: &Service, work: impl Future<Output = T>) -> T {
    let outcome = work.await;
    service.policy.leave().await;
    outcome
}

/// For a server. Starting a sandbox holds a thread for a moment, so there are more than cores.
pub fn serve_on_threads<T>(future: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(cores + 2)
        .enable_all()
        .build()
        .map_err(internal)?;
    let result = runtime.block_on(future);
    runtime.shutdown_background();
    result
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
    Error::internal(error)
}
