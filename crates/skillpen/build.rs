//! Start-up is most of a short run, and loading is most of start-up.

fn main() {
    let target = |key: &str| variable(&format!("CARGO_CFG_TARGET_{key}"));
    if target("OS") == "linux" && target("ENV") == "gnu" {
        // The unwinder, linked in, spares opening libgcc_s.
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
        // This shrinks the megabyte of relocations that each start reads to a hundredth.
        if is_native() && glibc_minor().is_some_and(|minor| minor >= 36) {
            println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
        }
        if target("ARCH") == "x86_64" && variable("PROFILE") == "release" && has_usual_linker() {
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

/// mold and gold cannot read hot.ld.
fn has_usual_linker() -> bool {
    variable("RUSTC_LINKER").is_empty() && !variable("CARGO_ENCODED_RUSTFLAGS").contains("link")
}

fn glibc_minor() -> Option<u32> {
    let answer = std::process::Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    str::from_utf8(&answer.stdout).ok()?.trim().split('.').nth(1)?.parse().ok()
}
