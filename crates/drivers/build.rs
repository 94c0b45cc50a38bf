fn main() {
    // The guest's source is embedded.
    for name in ["guest", "jail", "sandbox"] {
        println!("cargo::rerun-if-changed=../{name}");
    }
}
