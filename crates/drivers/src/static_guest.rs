//! The guest as a program of its own. skillpen carries its source, so it always matches.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use include_dir::{Dir, include_dir};
use skillpen_sandbox::SandboxError;

pub(crate) const IN_IMAGE: &str = "/usr/local/bin/skillpen-guest";

static CRATES: [(&str, Dir<'_>); 3] = [
    ("guest", include_dir!("$CARGO_MANIFEST_DIR/../guest")),
    ("jail", include_dir!("$CARGO_MANIFEST_DIR/../jail")),
    ("sandbox", include_dir!("$CARGO_MANIFEST_DIR/../sandbox")),
];
const WORKSPACE: [(&str, &str); 2] = [
    ("Cargo.toml", include_str!("../../../Cargo.toml")),
    ("Cargo.lock", include_str!("../../../Cargo.lock")),
];

pub(crate) fn write_source(folder: &Path) -> io::Result<()> {
    for (name, files) in &CRATES {
        let place = folder.join("crates").join(name);
        fs::create_dir_all(&place).and_then(|()| files.extract(place))?;
    }
    WORKSPACE.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))
}

/// Where `skillpen image guest` leaves it.
pub fn place_in(home: &Path) -> PathBuf {
    home.join("guest").join(format!("skillpen-guest-{}", skillpen_guest::version()))
}

/// Compiles it with this machine's cargo, by default for this machine's kind of Linux.
pub fn build(target: Option<&str>, into: &Path) -> Result<(), SandboxError> {
    let target = target
        .map_or_else(|| format!("{}-unknown-linux-gnu", std::env::consts::ARCH), str::to_owned);
    let folder = tempfile::tempdir()?;
    write_source(folder.path())?;
    let status = Command::new("cargo")
        .args([
            "build",
            "--release",
            "--package",
            "skillpen-guest",
            "--target",
            &target,
            "--target-dir",
            "target",
        ])
        .env("RUSTFLAGS", "-C target-feature=+crt-static")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .current_dir(&folder)
        .stdout(io::stderr())
        .status();
    if !status.is_ok_and(|status| status.success()) {
        return Err(SandboxError::unavailable(
            format!("cargo could not build the guest for {target}"),
            "It needs Rust, and a linker and a static C library for that target. A template made from the runtime image needs no upload.",
        ));
    }
    into.parent().map_or(Ok(()), fs::create_dir_all)?;
    Ok(fs::copy(folder.path().join(format!("target/{target}/release/skillpen-guest")), into)
        .map(drop)?)
}
