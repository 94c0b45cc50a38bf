//! The files that MCP servers and skills keep, which lie in folders and not in the database.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{Dir, Mode, OFlags, openat, readlinkat};
use rustix::io::Errno;

const STATE: &str = "state";
const FOLDERS: [&str; 3] = ["servers", "bundles", STATE];
const DEEPEST: usize = 64;

/// Returns what it had to leave out.
pub(super) fn pack(home: &Path, archive: &mut tar::Builder<impl Write>) -> io::Result<Vec<String>> {
    let (home, mut left_out) = (File::open(home)?, Vec::new());
    for name in FOLDERS {
        pack_entry(&home, name.as_ref(), archive, &mut left_out)?;
    }
    Ok(left_out)
}

/// A server may change its files meanwhile, so each is opened through its folder, and never by a link.
fn pack_entry(
    folder: impl AsFd,
    path: &Path,
    archive: &mut tar::Builder<impl Write>,
    left_out: &mut Vec<String>,
) -> io::Result<()> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let (name, mut header) = (path.file_name().unwrap_or_default(), tar::Header::new_gnu());
    let file = match openat(&folder, name, flags, Mode::empty()) {
        Ok(file) => File::from(file),
        // It has gone, or is a socket.
        Err(Errno::NOENT | Errno::NXIO) => return Ok(()),
        Err(_) => {
            match readlinkat(&folder, name, Vec::new()) {
                Ok(target) if may_be_link(path) => {
                    header.set_entry_type(tar::EntryType::Symlink);
                    header.set_mode(0o777);
                    header.set_size(0);
                    archive.append_link(&mut header, path, OsStr::from_bytes(target.as_bytes()))?;
                }
                Ok(_) => left_out.push(format!("{} (a link)", path.display())),
                Err(_) => left_out.push(format!("{} (unreadable)", path.display())),
            }
            return Ok(());
        }
    };
    let found = file.metadata()?;
    header.set_metadata(&found);
    if found.is_file() {
        archive.append_data(&mut header, path, file.chain(io::repeat(0)).take(found.len()))?;
    } else if found.is_dir() && path.iter().count() >= DEEPEST {
        left_out.push(format!("{} (too deep)", path.display()));
    } else if found.is_dir() {
        // Its files are unpacked after it.
        header.set_mode(found.permissions().mode() & 0o777 | 0o700);
        header.set_size(0);
        archive.append_data(&mut header, path, io::empty())?;
        for entry in Dir::read_from(&file)? {
            let name = OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned();
            if name != "." && name != ".." {
                pack_entry(&file, &path.join(name), archive, left_out)?;
            }
        }
    }
    Ok(())
}

/// Only among a server's or a skill's own files, where skillpen follows none.
pub(super) fn may_be_link(path: &Path) -> bool {
    FOLDERS.iter().any(|name| path.starts_with(name)) && path.iter().count() > 3
}

/// Each server's files take the place of those that it has here. A skill's do so if `replaces`.
pub(super) fn move_in(unpacked: &Path, home: &Path, replaces: bool) -> io::Result<()> {
    for name in FOLDERS {
        for entry in unpacked.join(name).read_dir().into_iter().flatten() {
            let (from, to) = entry.map(|it| (it.path(), home.join(name).join(it.file_name())))?;
            if name == STATE && to.exists() && !replaces {
                continue;
            }
            if name != STATE && rustix::process::geteuid().is_root() {
                open_to_all(&from)?;
            }
            fs::create_dir_all(home.join(name))?;
            if to.exists() {
                fs::remove_dir_all(&to)?;
            }
            fs::rename(from, to)?;
        }
    }
    Ok(())
}

/// Under root, a sandbox is another user. Only its owner can enter the data folder.
fn open_to_all(path: &Path) -> io::Result<()> {
    let found = path.symlink_metadata()?;
    if found.is_symlink() {
        return Ok(());
    }
    let own = found.permissions().mode() >> 6 & 0o7;
    fs::set_permissions(path, Permissions::from_mode(own * 0o111))?;
    if found.is_dir() {
        path.read_dir()?.try_for_each(|entry| open_to_all(&entry?.path()))?;
    }
    Ok(())
}
