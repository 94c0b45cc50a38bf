fn main() {
    // Cargo cannot see that a macro reads this folder.
    println!("cargo::rerun-if-changed=../../skills");
}
