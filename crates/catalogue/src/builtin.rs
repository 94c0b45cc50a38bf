//! The skills that are compiled into the binary.

use std::collections::BTreeMap;

use bytes::Bytes;
use include_dir::{Dir, DirEntry, include_dir};
use skillpen_skill::{File, Package, PackagePath};

static SKILLS: Dir<'static> = include_dir!("$CARGO_MANIFEST_DIR/../../skills");

pub fn names() -> impl Iterator<Item = &'static str> {
    SKILLS.dirs().filter_map(|folder| folder.path().to_str())
}

pub(crate) fn load(name: &str) -> Option<Package> {
    let top = SKILLS.dirs().find(|folder| folder.path().as_os_str() == name)?;
    let (mut files, mut ahead) = (BTreeMap::new(), Vec::from_iter(top.entries()));
    while let Some(entry) = ahead.pop() {
        match entry {
            DirEntry::Dir(folder) if folder.path().ends_with("__pycache__") => {}
            DirEntry::Dir(folder) => ahead.extend(folder.entries()),
            DirEntry::File(file) => {
                let path = PackagePath::parse(file.path().strip_prefix(name).ok()?.to_str()?)?;
                let content = Bytes::from_static(file.contents());
                files.insert(path, File { content, executable: false });
            }
        }
    }
    Package::new(files, Some(name), name).ok()
}
