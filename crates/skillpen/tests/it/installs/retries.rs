//! A registry that fails for a moment does not fail the install.

use super::Mirror;

#[test]
fn a_conda_channel_is_asked_again_after_a_dropped_connection_or_a_server_error() {
    let mirror = Mirror::new();
    let settings = "[environments]\nconda_channel = 'https://localhost:9443/open/flaky'\n";
    mirror.write("data/config.toml", settings).write("skill/go.py", "");
    // Only the solver says this, once it has the whole index.
    mirror
        .run("go.py --yes --program absent=absent")
        .refuses("ENVIRONMENT_NOT_READY", "No candidates were found for absent");
}
