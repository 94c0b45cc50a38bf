//! The guest as a program of its own. skillpen carries its source, so it always matches.

use std::io::Read;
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

/// The one that a release has beside skillpen itself, unless it is of another release.
fn shipped() -> Option<PathBuf> {
    let guest = std::env::current_exe().ok()?.with_file_name("skillpen-guest");
    let said = Command::new(&guest).arg("version").output().ok()?.stdout;
    // Cargo leaves one there too, which needs this machine's libraries.
    let mut start = [0; 4096];
    fs::File::open(&guest).ok()?.read_exact(&mut start).ok()?;
    let is_static =
        start.starts_with(b"\x7fELF") && !start.windows(9).any(|bytes| bytes == b"/ld-linux");
    (is_static && said.trim_ascii() == skillpen_guest::version().as_bytes()).then_some(guest)
}

/// Takes the release's own, or else compiles it with cargo. By default it is for this machine's kind of Linux.
pub fn provide(target: Option<&str>, into: &Path) -> Result<(), SandboxError> {
    let own = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    let target = target.unwrap_or(&own);
    into.parent().map_or(Ok(()), fs::create_dir_all)?;
    match shipped().filter(|_| target == own) {
        Some(guest) => Ok(fs::copy(guest, into).map(drop)?),
        None => build(target, into),
    }
}

fn build(target: &str, into: &Path) -> Result<(), SandboxError> {
    let folder = tempfile::tempdir()?;
    write_source(folder.path())?;
    let status = Command::new("cargo")
        .args([
            "build",
            "--release",
            "--package",
            "skillpen-guest",
            "--target",
            target,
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
    Ok(fs::copy(folder.path().join(format!("target/{target}/release/skillpen-guest")), into)
        .map(drop)?)
}
