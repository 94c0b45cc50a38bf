//! Start-up is most of a short run, and loading is most of start-up.

use std::process::Command;

fn main() {
    let target = |key: &str| variable(&format!("CARGO_CFG_TARGET_{key}"));
    if target("OS") == "linux" && target("ENV") == "gnu" && !cfg!(feature = "portable") {
        // The unwinder, linked in, spares opening libgcc_s.
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
        // This shrinks the megabyte of relocations that each start reads to a hundredth.
        if is_native() && glibc_minor().is_some_and(|minor| minor >= 36) {
            println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
        }
    }
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

fn is_native() -> bool {
    variable("HOST") == variable("TARGET")
}

fn glibc_minor() -> Option<u32> {
    let answer = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    str::from_utf8(&answer.stdout).ok()?.trim().split('.').nth(1)?.parse().ok()
}
