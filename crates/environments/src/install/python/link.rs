//! Fills a virtual environment with hard links to unpacked wheels. A stranger chose their paths, so
//! no link is followed and no file that is already there is opened.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Enough for the lines by which a script names its interpreter.
const HEAD: u64 = 4096;

pub(super) struct Linker {
    root: PathBuf,
    /// The Python that the wheels' scripts name, and the one that they are to name.
    pythons: [String; 2],
    /// Of two wheels with the same path, the later in the lock has it, whichever is linked first.
    owners: HashMap<PathBuf, usize>,
}

impl Linker {
    pub fn new(root: PathBuf, unpacked_by: String, run_by: String) -> Self {
        Self { root, pythons: [unpacked_by, run_by], owners: HashMap::new() }
    }

    /// Each wheel is given by its place in the lock, and its folder.
    pub async fn link(mut self, wheels: Vec<(usize, PathBuf)>) -> io::Result<Self> {
        let linking = move || {
            for (place, folder) in wheels {
                self.link_wheel(place, folder)?;
            }
            Ok(self)
        };
        tokio::task::spawn_blocking(linking).await?
    }

    fn link_wheel(&mut self, place: usize, top: PathBuf) -> io::Result<()> {
        let mut ahead = vec![(top, self.root.clone())];
        while let Some((from, to)) = ahead.pop() {
            let has_scripts = to == self.root.join("bin");
            for entry in fs::read_dir(from)? {
                let entry = entry?;
                let (kind, source) = (entry.file_type()?, entry.path());
                let target = to.join(entry.file_name());
                if kind.is_dir() && make_folder(&target)? {
                    ahead.push((source, target));
                } else if kind.is_file() && self.clear_for(place, &target)? {
                    match self.place_file(&source, &target, has_scripts) {
                        // It is the virtual environment's own, or a folder.
                        Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                        placed => placed?,
                    }
                    self.owners.insert(target, place);
                }
            }
        }
        Ok(())
    }

    fn clear_for(&self, place: usize, target: &Path) -> io::Result<bool> {
        match self.owners.get(target) {
            Some(&owner) if owner > place => Ok(false),
            Some(_) => fs::remove_file(target).map(|()| true),
            None => Ok(true),
        }
    }

    fn place_file(&self, source: &Path, target: &Path, is_script: bool) -> io::Result<()> {
        if is_script {
            let (mut file, mut head) = (File::open(source)?, Vec::new());
            (&mut file).take(HEAD).read_to_end(&mut head)?;
            if let Some(head) = self.with_own_python(&head) {
                return copy(&head, file, target);
            }
        }
        // The file system may have no hard links, or no more for this file.
        fs::hard_link(source, target).or_else(|_| copy(&[], File::open(source)?, target))
    }

    /// A path that does not fit in a shebang is on the second line, for the shell.
    fn with_own_python(&self, head: &[u8]) -> Option<Vec<u8>> {
        let [old, new] = self.pythons.each_ref().map(String::as_bytes);
        let starts: [&[u8]; 2] = [b"#!", b"#!/bin/sh\n'''exec' '"];
        starts.into_iter().find_map(|start| {
            Some([start, new, head.strip_prefix(start)?.strip_prefix(old)?].concat())
        })
    }
}

/// `false` if something else has its name.
fn make_folder(path: &Path) -> io::Result<bool> {
    match fs::create_dir(path) {
        Ok(()) => fs::set_permissions(path, Permissions::from_mode(0o755)).map(|()| true),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Ok(path.symlink_metadata()?.is_dir())
        }
        Err(error) => Err(error),
    }
}

/// Keeps the time, by which Python tells that its bytecode is still good.
fn copy(head: &[u8], mut rest: File, target: &Path) -> io::Result<()> {
    let (metadata, mut file) = (rest.metadata()?, File::create_new(target)?);
    file.write_all(head)?;
    io::copy(&mut rest, &mut file)?;
    file.set_permissions(Permissions::from_mode(metadata.permissions().mode() & 0o755))?;
    file.set_modified(metadata.modified()?)
}
