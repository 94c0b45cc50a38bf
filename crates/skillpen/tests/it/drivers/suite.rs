//! Each driver under the shared suite.

use skillpen_drivers::docker::{DockerDriver, DockerSettings};
use skillpen_drivers::e2b::{E2bDriver, E2bSettings};
use skillpen_drivers::emulated::VirtualDriver;
use skillpen_drivers::kubernetes::{KubernetesDriver, KubernetesSettings};
use skillpen_drivers::native::{BubblewrapDriver, NativeDriver};
use skillpen_drivers::{CgroupUse, Owner};
use skillpen_environments::HostPrograms;
use skillpen_sandbox::suite::{BoundaryKind, Subject};
use skillpen_sandbox::{Driver, driver_suite};

use super::{engine, given};
use crate::support::{binary, crate_folder};

/// With cgroups where this machine gives them. The interop suites demand them.
fn cgroups() -> CgroupUse {
    match std::env::var_os("SKILLPEN_TEST_REQUIRE_CGROUPS") {
        Some(_) => CgroupUse::Required,
        None => CgroupUse::Auto,
    }
}

fn on_the_host(driver: impl Driver + 'static) -> Subject {
    let cache = tempfile::tempdir().unwrap();
    let python = HostPrograms::new(cache.path().into())
        .find(&["python3"], |_| true)
        .expect("the tests need python3");
    Subject {
        driver: Box::new(driver),
        boundary: BoundaryKind::Namespaces,
        python: python.path.to_str().unwrap().to_owned(),
        host_paths: python.host_paths,
    }
}

fn apart(driver: impl Driver + 'static, boundary: BoundaryKind) -> Subject {
    let python = "/usr/bin/python3".into();
    Subject { driver: Box::new(driver), boundary, python, host_paths: Vec::new() }
}

fn container(runtime: &str, cgroups: CgroupUse, boundary: BoundaryKind) -> Subject {
    let (host, runtime) = (Some(engine(runtime)), Some(runtime.into()));
    let settings = DockerSettings { host, runtime, pool: 0, ..Default::default() };
    apart(DockerDriver::new(settings, cgroups, Owner::of(&crate_folder())), boundary)
}

fn pod() -> Subject {
    let settings = KubernetesSettings {
        kubeconfig: Some(given("KUBECONFIG").into()),
        namespace: Some("privileged".into()),
        close_network: true,
        probe_address: given("NODE").parse().ok(),
        pool: 0,
        ..Default::default()
    };
    let owner = Owner::of(&crate_folder());
    apart(KubernetesDriver::new(settings, false, CgroupUse::Auto, owner), BoundaryKind::Pod)
}

fn vm() -> Subject {
    let settings = E2bSettings {
        url: Some(given("PROVIDER")),
        proxy: Some(given("PROVIDER")),
        api_key: Some(given("PROVIDER_KEY").into()),
        guest: Some(given("GUEST").into()),
        ..Default::default()
    };
    apart(E2bDriver::new(settings, false, Owner::of(&crate_folder())), BoundaryKind::Vm)
}

mod native {
    use super::*;
    driver_suite!(for on_the_host(NativeDriver::new(binary(), None, cgroups())));
}

mod watched {
    use super::*;
    driver_suite!(for on_the_host(NativeDriver::new(binary(), None, CgroupUse::Off)));
}

mod emulated {
    use super::*;
    driver_suite!(shell: for apart(VirtualDriver, BoundaryKind::Interpreter));
}

mod bubblewrap {
    use super::*;
    driver_suite!(#[ignore = "interop/drivers.sh"] for on_the_host(BubblewrapDriver::new(binary(), cgroups())));
}

mod runc {
    use super::*;
    driver_suite!(#[ignore = "interop/drivers.sh"] for container("runc", CgroupUse::Required, BoundaryKind::Container));
}

mod gvisor {
    use super::*;
    driver_suite!(gvisor: #[ignore = "interop/drivers.sh"] for container("runsc", CgroupUse::Auto, BoundaryKind::Gvisor));
}

mod kubernetes {
    use super::*;
    driver_suite!(#[ignore = "interop/kubernetes.sh"] for pod());
}

mod e2b {
    use super::*;
    driver_suite!(#[ignore = "interop/drivers.sh"] for vm());
}
