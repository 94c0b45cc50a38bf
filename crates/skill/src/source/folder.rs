use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::discover::is_skill;
use super::tree::{FileInfo, Node, Tree, is_skipped, read_at_most};

/// A folder, by its canonical path.
pub(super) struct Folder(pub PathBuf);

fn node(path: impl FnOnce() -> PathBuf, kind: fs::FileType) -> io::Result<Node> {
    Ok(match kind {
        _ if kind.is_file() => Node::File,
        _ if kind.is_dir() => Node::Folder,
        _ if kind.is_symlink() => Node::Link(fs::read_link(path())?.to_string_lossy().into_owned()),
        _ => Node::Unusable("it is not a regular file"),
    })
}

impl Tree for Folder {
    fn list(&self, folder: &str) -> io::Result<Vec<(String, Node)>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(self.0.join(folder))? {
            let entry = entry?;
            match entry.file_name().into_string() {
                Ok(name) if is_skipped(&name) => {}
                Ok(name) => entries.push((name, node(|| entry.path(), entry.file_type()?)?)),
                Err(name) => entries.push((
                    name.to_string_lossy().into_owned(),
                    Node::Unusable("its name is not UTF-8"),
                )),
            }
        }
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(entries)
    }

    fn node(&self, path: &str) -> Option<Node> {
        let path = self.0.join(path);
        let kind = fs::symlink_metadata(&path).ok()?.file_type();
        node(|| path, kind).ok()
    }

    fn info(&self, path: &str) -> io::Result<FileInfo> {
        let metadata = fs::metadata(self.0.join(path))?;
        Ok(FileInfo {
            size: metadata.len(),
            executable: metadata.permissions().mode() & 0o100 != 0,
        })
    }

    fn read(&self, path: &str, most: u64) -> io::Result<Vec<u8>> {
        read_at_most(fs::File::open(self.0.join(path))?, most)
    }

    fn reenter(&self, link: &str) -> Option<String> {
        let end = fs::canonicalize(self.0.join(link)).ok()?;
        end.strip_prefix(&self.0).ok().and_then(Path::to_str).map(str::to_owned)
    }

    fn is_dangling(&self, link: &str) -> Option<bool> {
        self.0.join(link).try_exists().ok().map(|exists| !exists)
    }

    fn skill_behind(&self, link: &str) -> Option<PathBuf> {
        let real = fs::canonicalize(self.0.join(link)).ok()?;
        // A link to a folder above would take in all that lies around the source.
        (is_skill(&self.list(link).ok()?) && !self.0.starts_with(&real)).then_some(real)
    }
}
