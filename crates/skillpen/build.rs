//! Start-up is most of a short run, and loading is most of start-up.

use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    let target = |key: &str| variable(&format!("CARGO_CFG_TARGET_{key}"));
    if target("OS") == "linux" && target("ENV") == "gnu" {
        // The unwinder, linked in, spares opening libgcc_s.
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
        // This shrinks the megabyte of relocations that each start reads to a hundredth.
        if is_native() && glibc_minor().is_some_and(|minor| minor >= 36) {
            println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
        }
        let is_ordered = target("ARCH") == "x86_64" && variable("PROFILE") == "release";
        // mold and gold cannot read hot.ld, and GNU ld all but hangs on it.
        if is_ordered
            && !has_chosen_linker()
            && let Some(folder) = toolchains_lld()
        {
            println!("cargo::rustc-link-arg-bins=-B{}", folder.display());
            println!("cargo::rustc-link-arg-bins=-fuse-ld=lld");
            println!("cargo::rustc-link-arg-bins=-T{}/hot.ld", variable("CARGO_MANIFEST_DIR"));
        }
    }
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

fn is_native() -> bool {
    variable("HOST") == variable("TARGET")
}

fn has_chosen_linker() -> bool {
    !variable("RUSTC_LINKER").is_empty() || variable("CARGO_ENCODED_RUSTFLAGS").contains("link")
}

/// rustup's toolchains have one. A distribution's may not.
fn toolchains_lld() -> Option<PathBuf> {
    let said = Command::new(variable("RUSTC")).args(["--print", "target-libdir"]).output().ok()?;
    let programs = Path::new(str::from_utf8(&said.stdout).ok()?.trim()).with_file_name("bin");
    let is_there = |name: &str| programs.join(name).exists();
    (is_there("rust-lld") && is_there("gcc-ld/ld.lld")).then(|| programs.join("gcc-ld"))
}

fn glibc_minor() -> Option<u32> {
    let answer = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    str::from_utf8(&answer.stdout).ok()?.trim().split('.').nth(1)?.parse().ok()
}
