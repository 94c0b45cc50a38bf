//! The files that MCP servers and skills keep, which lie in folders and not in the database.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{Dir, Mode, OFlags, openat, readlinkat};
use rustix::io::Errno;

use super::Contents;

const STATE: &str = "state";
const FOLDERS: [&str; 3] = ["servers", "bundles", STATE];
const DEEPEST: usize = 64;
const MOST_READS: usize = 2;

/// Notes in `contents` what it had to leave out, and what may be torn.
pub(super) fn pack(
    home: &Path,
    archive: &mut tar::Builder<impl Write>,
    contents: &mut Contents,
) -> io::Result<()> {
    let home = File::open(home)?;
    FOLDERS.iter().try_for_each(|name| pack_entry(&home, Path::new(name), archive, contents))
}

/// A server may change its files meanwhile, so each is opened through its folder, and never by a link.
fn pack_entry(
    folder: impl AsFd,
    path: &Path,
    archive: &mut tar::Builder<impl Write>,
    contents: &mut Contents,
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
                Ok(_) => contents.left_out.push(format!("{} (a link)", path.display())),
                Err(_) => contents.left_out.push(format!("{} (unreadable)", path.display())),
            }
            return Ok(());
        }
    };
    let found = file.metadata()?;
    header.set_metadata(&found);
    if found.is_file() {
        if !pack_file(&file, path, archive)? {
            contents.notices.push(format!(
                "{} kept changing while it was read, so its copy may be damaged. Stop what writes it, and back up again.",
                path.display()
            ));
        }
    } else if found.is_dir() && path.iter().count() >= DEEPEST {
        contents.left_out.push(format!("{} (too deep)", path.display()));
    } else if found.is_dir() {
        // Its files are unpacked after it.
        header.set_mode(found.permissions().mode() & 0o777 | 0o700);
        header.set_size(0);
        archive.append_data(&mut header, path, io::empty())?;
        for entry in Dir::read_from(&file)? {
            let name = OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned();
            if name != "." && name != ".." {
                pack_entry(&file, &path.join(name), archive, contents)?;
            }
        }
    }
    Ok(())
}

/// Returns whether the file stayed the same while it was read. Unpacking keeps a path's last entry.
fn pack_file(
    mut file: &File,
    path: &Path,
    archive: &mut tar::Builder<impl Write>,
) -> io::Result<bool> {
    for _ in 0..MOST_READS {
        let (before, mut header) = (file.metadata()?, tar::Header::new_gnu());
        header.set_metadata(&before);
        file.rewind()?;
        // An entry must be as long as its header says, even if the file shrinks.
        archive.append_data(&mut header, path, file.chain(io::repeat(0)).take(before.len()))?;
        let after = file.metadata()?;
        if (after.len(), after.modified()?) == (before.len(), before.modified()?) {
            return Ok(true);
        }
    }
    Ok(false)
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
