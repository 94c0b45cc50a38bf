//! Where a sandbox has a folder of the host.

use std::path::{Path, PathBuf};

use skillpen_sandbox::{HOME, Placement};

/// A sandbox needs these as they are, so nothing can take the place of one, or of a folder above.
const OWN_FOLDERS: [&str; 6] =
    ["/tmp", HOME, "/var/cache", "/var/lib", "/dev/shm", "/mnt/user-data"];
/// Nor can anything lie in these.
const OWN_TREES: [&str; 15] = [
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/share",
    "/usr/local/bin",
    "/usr/local/lib",
    "/etc",
    "/proc",
    "/sys",
    "/env",
    "/skills",
    "/opt/skillpen",
    "/node_modules",
];

/// The folder's own path if the sandbox can have it there, and otherwise `elsewhere`.
pub(crate) fn place_for(folder: &Path, placement: Placement, elsewhere: &str) -> PathBuf {
    let is_free = placement > Placement::Fixed
        && folder.to_str().is_some()
        && !OWN_FOLDERS.iter().chain(&OWN_TREES).any(|own| Path::new(own).starts_with(folder))
        && !OWN_TREES.iter().any(|own| folder.starts_with(own));
    if is_free { folder.to_owned() } else { elsewhere.into() }
}
