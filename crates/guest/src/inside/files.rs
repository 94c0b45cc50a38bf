//! File operations. The guest has no more rights than a script, so it need not guard paths.

use std::collections::VecDeque;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rustix::fs::OFlags;
use skillpen_sandbox::{FileAttributes, Kind, Listed, Listing};
use xxhash_rust::xxh3::Xxh3;

use crate::framing::MAX_FRAME;

/// Opening a pipe must not stall the guest.
const PLAIN_FILE: i32 = OFlags::NONBLOCK.union(OFlags::NOFOLLOW).bits() as i32;

pub(super) fn make_link(path: &Path, target: &Path) -> io::Result<()> {
    make_parents(path)?;
    if path.is_symlink() {
        fs::remove_file(path)?;
    }
    std::os::unix::fs::symlink(target, path)
}

pub(super) fn write(
    path: &Path,
    offset: u64,
    bytes: &[u8],
    attributes: FileAttributes,
) -> io::Result<()> {
    make_parents(path)?;
    let mode = if attributes.executable { 0o755 } else { 0o644 };
    let file = File::options()
        .write(true)
        .create(true)
        .truncate(offset == 0)
        .mode(mode)
        .custom_flags(PLAIN_FILE)
        .open(path)?;
    file.write_all_at(bytes, offset)?;
    attributes.modified.map_or(Ok(()), |time| file.set_modified(time))
}

pub(super) fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

pub(super) fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            Ok(())
        }
        Err(error) => Err(error),
    }
}

pub(super) fn make_parents(path: impl AsRef<Path>) -> io::Result<()> {
    path.as_ref().parent().map_or(Ok(()), fs::create_dir_all)
}

pub(super) fn read(path: &Path, offset: u64, length: u32) -> io::Result<Bytes> {
    let mut file = open(path)?;
    file.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::with_capacity(length as usize);
    file.take(length.into()).read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

pub(super) fn fingerprint(path: impl AsRef<Path>, buffer: &mut [u8]) -> io::Result<u128> {
    let (mut file, mut hasher) = (open(path)?, Xxh3::new());
    loop {
        match file.read(buffer)? {
            0 => return Ok(hasher.digest128()),
            count => hasher.update(&buffer[..count]),
        }
    }
}

fn open(path: impl AsRef<Path>) -> io::Result<File> {
    File::options().read(true).custom_flags(PLAIN_FILE).open(path)
}

/// Goes level by level, so that a limit cuts off the depths of a large tree and not its siblings.
pub(super) fn list(folder: &str, most: usize) -> io::Result<Listing> {
    const ENTRY_OVERHEAD: usize = 64;
    let root = Path::new(folder);
    let top = fs::metadata(root)?;
    make_readable(root, &top)?;
    let mut listing = Listing { entries: Vec::new(), complete: true };
    let mut room = MAX_FRAME - ENTRY_OVERHEAD;
    let mut folders = VecDeque::from([PathBuf::new()]);
    while let Some(parent) = folders.pop_front() {
        // A tree can be deeper than a path may be long.
        let Ok(entries) = fs::read_dir(root.join(&parent)) else {
            listing.complete = false;
            continue;
        };
        for entry in entries {
            let entry = entry?;
            let path = parent.join(entry.file_name());
            let metadata = entry.metadata()?;
            // What a driver mounted here is not the script's work.
            if metadata.dev() != top.dev() {
                continue;
            }
            let Ok(kind) = kind(&entry.path(), &metadata) else {
                listing.complete = false;
                continue;
            };
            let target = if let Kind::Link { target } = &kind { target.len() } else { 0 };
            let cost = path.as_os_str().len() + target + ENTRY_OVERHEAD;
            if listing.entries.len() == most || cost > room {
                return Ok(Listing { complete: false, ..listing });
            }
            room -= cost;
            if kind == Kind::Folder {
                folders.push_back(path.clone());
            }
            listing.entries.push(listed(path.into_os_string().into_vec(), kind, &metadata));
        }
    }
    Ok(listing)
}

pub(super) fn listed(path: Vec<u8>, kind: Kind, metadata: &fs::Metadata) -> Listed {
    // An earlier time cannot be sent.
    let modified = metadata.modified().ok().filter(|time| *time >= std::time::UNIX_EPOCH);
    Listed { path, kind, mode: metadata.mode() & 0o777, modified }
}

pub(super) fn kind(path: &Path, metadata: &fs::Metadata) -> io::Result<Kind> {
    if metadata.is_symlink() {
        return Ok(Kind::Link { target: fs::read_link(path)?.into() });
    }
    make_readable(path, metadata)?;
    Ok(if metadata.is_dir() {
        Kind::Folder
    } else if metadata.is_file() {
        Kind::File { size: metadata.len(), executable: metadata.mode() & 0o100 != 0 }
    } else {
        Kind::Special
    })
}

/// A script's results come back even if it took away its own right to read them.
fn make_readable(path: &Path, metadata: &fs::Metadata) -> io::Result<()> {
    let needed = if metadata.is_dir() { 0o500 } else { 0o400 };
    if metadata.mode() & needed == needed {
        return Ok(());
    }
    set_mode(path, metadata.mode() | needed)
}
