//! File operations for a caller who works in the sandbox. They follow links, as a shell would.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{OFlags, XattrFlags};
use rustix::io::Errno;
use skillpen_sandbox::{FileStatus, Labels};

use super::files::make_parents;
use crate::framing::MAX_FRAME;

const LABEL: &str = "user.";

pub(super) fn status(path: &Path) -> io::Result<FileStatus> {
    let own = fs::symlink_metadata(path)?;
    let target = own.is_symlink().then(|| fs::canonicalize(path).or_else(|_| fs::read_link(path)));
    let metadata = if own.is_symlink() { fs::metadata(path).unwrap_or(own) } else { own };
    Ok(FileStatus {
        path: path.to_string_lossy().into_owned(),
        mode: metadata.mode(),
        size: metadata.len(),
        is_own: metadata.uid() == rustix::process::getuid().as_raw(),
        modified: metadata.modified()?.max(std::time::UNIX_EPOCH),
        link_target: target.transpose()?.map(|target| target.to_string_lossy().into_owned()),
        labels: labels(path),
    })
}

pub(super) fn browse(folder: &Path, depth: u32) -> io::Result<Vec<FileStatus>> {
    const ENTRY_OVERHEAD: usize = 64;
    let children = |folder: &Path, level: u32| -> io::Result<Vec<_>> {
        let paths = fs::read_dir(folder)?.flatten().map(|entry| (entry.path(), level));
        let mut paths: Vec<_> = paths.collect();
        paths.sort_unstable_by(|one, other| other.cmp(one));
        Ok(paths)
    };
    let (mut waiting, mut found, mut size) = (children(folder, 1)?, Vec::new(), 0);
    while let Some((path, level)) = waiting.pop() {
        // It may have been removed meanwhile.
        let Ok(entry) = status(&path) else { continue };
        let texts = entry.labels.iter().flat_map(|(name, value)| [name, value]);
        let texts = texts.chain(&entry.link_target).chain([&entry.path]);
        size += ENTRY_OVERHEAD + texts.map(|text| text.len() + 4).sum::<usize>();
        if size > MAX_FRAME - ENTRY_OVERHEAD {
            return Err(Errno::OVERFLOW.into());
        }
        if level < depth && entry.link_target.is_none() {
            waiting.extend(children(&path, level + 1).unwrap_or_default());
        }
        found.push(entry);
    }
    Ok(found)
}

pub(super) fn create_folder(path: &str) -> io::Result<FileStatus> {
    make_parents(path).map_err(below_a_file)?;
    match fs::create_dir(path) {
        Err(error) if !Path::new(path).is_dir() => Err(below_a_file(error)),
        created => created.and_then(|()| status(path.as_ref())),
    }
}

pub(super) fn rename(from: &str, to: &str) -> io::Result<FileStatus> {
    fs::symlink_metadata(from)?;
    make_parents(to).map_err(below_a_file)?;
    match fs::rename(from, to) {
        // Each writable folder is a mount of its own.
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            move_across(from.as_ref(), to.as_ref())?;
        }
        renamed => renamed?,
    }
    status(to.as_ref())
}

/// The source goes only once all of it has been copied.
fn move_across(from: &Path, to: &Path) -> io::Result<()> {
    rustix::fs::access(from.parent().unwrap_or(from), rustix::fs::Access::WRITE_OK)?;
    let mut waiting = vec![(from.to_owned(), to.to_owned())];
    while let Some((from, to)) = waiting.pop() {
        let metadata = fs::symlink_metadata(&from)?;
        if metadata.is_dir() {
            fs::create_dir(&to)?;
            for entry in fs::read_dir(&from)? {
                waiting.push(entry.map(|entry| (entry.path(), to.join(entry.file_name())))?);
            }
        } else if metadata.is_symlink() {
            std::os::unix::fs::symlink(fs::read_link(&from)?, &to)?;
        } else {
            let mut copy = plain(&to, File::options().write(true).create(true).truncate(true))?;
            io::copy(&mut open(&from)?, &mut copy)?;
            copy.set_permissions(metadata.permissions())?;
            set_labels(&to, &labels(&from))?;
        }
    }
    super::files::remove(from)
}

pub(super) fn open(path: &Path) -> io::Result<File> {
    plain(path, File::options().read(true))
}

pub(super) fn create(path: &str, labels: &Labels) -> io::Result<()> {
    make_parents(path).map_err(below_a_file)?;
    let file = plain(path.as_ref(), File::options().write(true).create(true).truncate(true))?;
    // Clients of E2B count on the change of owner among the events of an upload.
    std::os::unix::fs::fchown(&file, Some(rustix::process::getuid().as_raw()), None)?;
    set_labels(path.as_ref(), labels)
}

pub(super) fn append(path: &str, bytes: &[u8]) -> io::Result<()> {
    plain(path.as_ref(), File::options().append(true))?.write_all(bytes)
}

/// A pipe or a device must not stall the guest, or feed it for ever.
fn plain(path: &Path, options: &mut fs::OpenOptions) -> io::Result<File> {
    let flags = OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = options.custom_flags(flags.bits() as i32).open(path)?;
    match file.metadata()? {
        metadata if metadata.is_file() => Ok(file),
        metadata if metadata.is_dir() => Err(Errno::ISDIR.into()),
        _ => Err(Errno::INVAL.into()),
    }
}

fn below_a_file(error: io::Error) -> io::Error {
    if error.kind() == io::ErrorKind::AlreadyExists { Errno::NOTDIR.into() } else { error }
}

fn labels(path: &Path) -> Labels {
    let mut names = [0; 4096];
    let length = rustix::fs::listxattr(path, &mut names[..]).unwrap_or(0);
    let labels = names[..length].split(|byte| *byte == 0).filter_map(|name| {
        let (name, mut value) = (str::from_utf8(name).ok()?, [0; 4096]);
        let label = name.strip_prefix(LABEL)?.to_owned();
        let length = rustix::fs::getxattr(path, name, &mut value[..]).ok()?;
        Some((label, String::from_utf8_lossy(&value[..length]).into_owned()))
    });
    labels.collect()
}

fn set_labels(path: &Path, wanted: &Labels) -> io::Result<()> {
    for stale in labels(path).keys() {
        rustix::fs::removexattr(path, format!("{LABEL}{stale}"))?;
    }
    for (name, value) in wanted {
        let name = format!("{LABEL}{name}");
        rustix::fs::setxattr(path, name, value.as_bytes(), XattrFlags::empty())?;
    }
    Ok(())
}
