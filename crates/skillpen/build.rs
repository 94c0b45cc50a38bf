//! Start-up is most of a short run, and loading is most of start-up.

fn main() {
    let target = |key: &str| std::env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    if target("OS") == "linux" && target("ENV") == "gnu" {
        // The unwinder, linked in, spares opening libgcc_s.
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
}
