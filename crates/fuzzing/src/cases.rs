//! The sample skills of the binary's tests, as seeds.

use std::fs;
use std::path::Path;

/// Each file's path and content.
pub type Files = Vec<(String, Vec<u8>)>;

pub fn all() -> Vec<Files> {
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("../skillpen/tests/cases");
    let folders = fs::read_dir(&cases).unwrap().map(|entry| entry.unwrap().path());
    folders.filter(|path| path.is_dir()).map(|case| files_at(&case, &cases)).collect()
}

fn files_at(path: &Path, top: &Path) -> Files {
    if path.is_dir() {
        let below = fs::read_dir(path).unwrap();
        return below.flat_map(|entry| files_at(&entry.unwrap().path(), top)).collect();
    }
    let name = path.strip_prefix(top).unwrap().to_string_lossy().into_owned();
    fs::read(path).map(|content| (name, content)).into_iter().collect()
}
