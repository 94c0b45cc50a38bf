//! The drivers. The tests that are ignored need what `interop/drivers.sh` or
//! `interop/kubernetes.sh` sets up.

mod choice;
mod containers;
mod emulated;
mod kubernetes;
mod provider;
mod same;
mod suite;

use crate::support::World;

fn given(name: &str) -> String {
    std::env::var(format!("SKILLPEN_TEST_{name}")).expect("the test's interop suite sets it")
}

/// Podman takes its runtime from how it was started, so each has a socket.
fn engine(runtime: &str) -> String {
    format!("{}/{runtime}.socket", given("ENGINE"))
}

fn docker(runtime: &str) -> String {
    let host = engine(runtime);
    format!(
        "[sandbox]\ndriver = 'docker'\n[sandbox.docker]\nhost = '{host}'\nruntime = '{runtime}'\n"
    )
}

/// The namespace is named for its Pod Security level. Only `privileged` lets a pod close its network.
fn pods_in(namespace: &str) -> String {
    let (cluster, closes) = (given("KUBECONFIG"), namespace == "privileged");
    format!(
        "[sandbox]\ndriver = 'kubernetes'\n[sandbox.kubernetes]\nkubeconfig = '{cluster}'\nnamespace = '{namespace}'\nclose_network = {closes}\n"
    )
}

fn e2b(url: &str, proxy: &str) -> String {
    let (key, guest) = (given("PROVIDER_KEY"), given("GUEST"));
    format!(
        "[sandbox]\ndriver = 'e2b'\n[sandbox.e2b]\nurl = '{url}'\nproxy = '{proxy}'\napi_key = '{key}'\nguest = '{guest}'\n"
    )
}

fn world_with(settings: &str, script: &str) -> World {
    let world = World::with_script(script);
    world.write("data/config.toml", settings);
    world
}
