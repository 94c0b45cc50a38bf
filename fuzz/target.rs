//! Makes a libFuzzer target of a module of `skillpen-fuzzing`.

use std::fs;
use std::path::Path;

#[macro_export]
macro_rules! target {
    ($name:ident) => {
        libfuzzer_sys::fuzz_target!(
            init: $crate::sow(stringify!($name), skillpen_fuzzing::$name::seeds()),
            |input: &[u8]| {
                skillpen_fuzzing::$name::check(input);
            }
        );
    };
}

/// Writes the seeds to where `cargo fuzz` keeps the target's corpus.
pub fn sow(target: &str, seeds: Vec<Vec<u8>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).unwrap();
    for (number, seed) in seeds.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}
