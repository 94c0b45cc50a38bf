//! A plan in `bwrap`'s words.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};

use crate::identity::SANDBOX_ID;
use crate::plan::{Entry, JailPlan};

const APART: &str = "--unshare-user --unshare-ipc --unshare-pid --unshare-net --unshare-uts \
    --unshare-cgroup --as-pid-1 --die-with-parent --cap-drop ALL --chdir / --dev /dev";

/// What an entry shows of the host.
pub(super) enum Source {
    Path(PathBuf),
    /// Its path could lead elsewhere by the time that `bwrap` follows it.
    Open(OwnedFd),
}

#[derive(Default)]
pub(super) struct Arguments {
    pub words: Vec<OsString>,
    /// Open across `exec`, for `bwrap` to read.
    descriptors: Vec<OwnedFd>,
}

impl Arguments {
    /// `sources` has one for each of the plan's entries that shows the host.
    pub fn of(plan: &JailPlan<'_>, sources: Vec<Source>) -> io::Result<Self> {
        let (mut arguments, mut sources, id) =
            (Self::default(), sources.into_iter(), SANDBOX_ID.to_string());
        arguments.words.extend(APART.split(' ').map(OsString::from));
        arguments.add(&[&"--uid", &id, &"--gid", &id, &"--hostname", &plan.hostname]);
        let (mut shown, mut to_seal) = (Vec::<(&Path, PathBuf)>::new(), vec![Path::new("/dev")]);
        for (path, entry) in &plan.entries {
            match entry {
                Entry::Folder => arguments.add(&[&"--dir", path]),
                Entry::File { content, executable } => {
                    arguments.file(path, content, *executable)?
                }
                // `--dev` has made these.
                Entry::Link { .. } | Entry::Terminals if path.starts_with("/dev") => {}
                Entry::Device => drop(sources.next()),
                Entry::Terminals | Entry::View { .. } => {
                    return Err(io::ErrorKind::Unsupported.into());
                }
                Entry::Link { target } => arguments.add(&[&"--symlink", target, path]),
                Entry::Scratch => {
                    arguments.add(&[&"--size", &plan.bytes.to_string(), &"--tmpfs", path])
                }
                Entry::Host { writable, .. } => {
                    let source = sources.next().ok_or(io::ErrorKind::NotFound)?;
                    shown.push((path, arguments.bind(source, path, *writable)?));
                }
                Entry::Processes => {
                    arguments.add(&[&"--proc", path]);
                    shown.push((path, "/proc".into()));
                }
                Entry::Hidden => {
                    let mut above = shown.iter().rev();
                    let source = above
                        .find_map(|(at, source)| Some(source.join(path.strip_prefix(at).ok()?)));
                    // What the launcher cannot reach, the sandbox cannot either.
                    match source.and_then(|source| source.components().as_path().metadata().ok()) {
                        Some(found) if found.is_dir() => {
                            arguments.add(&[&"--tmpfs", path]);
                            to_seal.push(path);
                        }
                        Some(_) => arguments.add(&[&"--ro-bind", &"/dev/null", path]),
                        None => {}
                    }
                }
            }
        }
        for path in to_seal.into_iter().chain([Path::new("/")]) {
            arguments.add(&[&"--remount-ro", &path]);
        }
        Ok(arguments)
    }

    fn add(&mut self, words: &[&dyn AsRef<OsStr>]) {
        self.words.extend(words.iter().map(|word| word.as_ref().to_owned()));
    }

    /// Returns a path by which this process reaches the source.
    fn bind(&mut self, source: Source, path: &Path, writable: bool) -> io::Result<PathBuf> {
        let option = if writable { "--bind" } else { "--ro-bind" };
        match source {
            Source::Path(source) => {
                self.add(&[&option, &source, &path]);
                Ok(source)
            }
            Source::Open(source) => {
                fcntl_setfd(&source, FdFlags::empty())?;
                let number = source.as_raw_fd().to_string();
                self.add(&[&format!("{option}-fd"), &number, &path]);
                self.descriptors.push(source);
                Ok(Path::new("/proc/self/fd").join(number))
            }
        }
    }

    fn file(&mut self, path: &Path, content: &[u8], executable: bool) -> io::Result<()> {
        let mut file = File::from(memfd_create("item", MemfdFlags::empty())?);
        file.write_all(content).and_then(|()| file.rewind())?;
        self.add(&[&"--perms", &if executable { "0755" } else { "0644" }]);
        self.add(&[&"--file", &file.as_raw_fd().to_string(), &path]);
        self.descriptors.push(file.into());
        Ok(())
    }
}
