//! Whole folders as tar streams, with their links, modes and times.

use std::fs::{self, Permissions};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use tar::{Archive, Builder, EntryType};

const BUFFER: usize = 256 << 10;

/// Pipes and sockets are left out.
pub fn pack<W: Write>(folder: &Path, sink: W) -> io::Result<W> {
    let mut archive = Builder::new(BufWriter::with_capacity(BUFFER, sink));
    archive.follow_symlinks(false);
    archive.sparse(false);
    let mut folders = vec![folder.to_owned()];
    while let Some(parent) = folders.pop() {
        for entry in fs::read_dir(parent)? {
            let (kind, path) = entry.and_then(|entry| Ok((entry.file_type()?, entry.path())))?;
            if kind.is_dir() || kind.is_file() || kind.is_symlink() {
                archive.append_path_with_name(&path, path.strip_prefix(folder).unwrap_or(&path))?;
            }
            folders.extend(kind.is_dir().then_some(path));
        }
    }
    archive.into_inner()?.into_inner().map_err(io::IntoInnerError::into_error)
}

/// The stream may be a stranger's: nothing lands outside the folder, and every byte is counted.
pub fn unpack(folder: &Path, source: impl Read, most_bytes: u64) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut archive = Archive::new(BufReader::with_capacity(BUFFER, source).take(most_bytes));
    let unpacked = archive.entries()?.try_for_each(|entry| {
        let mut entry = entry?;
        match entry.header().entry_type() {
            // The tar crate would make a folder of it, with the stream's own mode.
            EntryType::Regular if entry.path_bytes().ends_with(b"/") => {
                make_folder(folder, &entry.path()?)
            }
            EntryType::Regular | EntryType::Symlink => entry.unpack_in(folder).map(drop),
            EntryType::Directory => make_folder(folder, &entry.path()?),
            other => Err(io::Error::other(format!("an entry is of the kind {other:?}"))),
        }
    });
    let mut rest = archive.into_inner();
    let drained = unpacked.and_then(|()| io::copy(&mut rest, &mut io::sink()));
    if rest.limit() == 0 { Err(io::ErrorKind::FileTooLarge.into()) } else { drained.map(drop) }
}

/// With the usual mode, whatever the stream says, and only ever below real folders.
fn make_folder(top: &Path, below: &Path) -> io::Result<()> {
    let mut path = top.to_owned();
    for part in below.components() {
        path.push(part);
        match path.symlink_metadata() {
            _ if !matches!(part, Component::Normal(_)) => {
                return Err(io::ErrorKind::InvalidFilename.into());
            }
            Ok(found) if found.is_dir() => {}
            _ => fs::create_dir(&path)
                .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o755)))?,
        }
    }
    Ok(())
}

pub(crate) fn replace(folder: &Path, source: impl Read, most_bytes: u64) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let remove = if entry.file_type()?.is_dir() { fs::remove_dir_all } else { fs::remove_file };
        remove(entry.path())?;
    }
    unpack(folder, source, most_bytes)
}

#[cfg(test)]
mod tests {
    use tar::Header;

    use super::*;

    fn stream(entries: &[(&str, EntryType, &Path)]) -> Vec<u8> {
        let mut archive = Builder::new(Vec::new());
        for (name, kind, target) in entries {
            let mut header = Header::new_old();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_link_name_literal(target.as_os_str().as_encoded_bytes()).unwrap();
            header.set_entry_type(*kind);
            header.set_mode(0o777);
            header.set_size(0);
            header.set_cksum();
            archive.append(&header, io::empty()).unwrap();
        }
        archive.into_inner().unwrap()
    }

    #[test]
    fn a_folder_has_the_usual_mode_however_it_is_written() {
        for kind in [EntryType::Directory, EntryType::Regular] {
            let top = tempfile::tempdir().unwrap();
            unpack(top.path(), &stream(&[("made/", kind, Path::new(""))])[..], 1 << 20).unwrap();
            let mode = top.path().join("made").metadata().unwrap().permissions().mode();
            assert_eq!(mode & 0o777, 0o755, "{kind:?}");
        }
    }

    #[test]
    fn nothing_lands_outside_the_folder_or_past_the_limit() {
        let outside = tempfile::tempdir().unwrap();
        let (folder, none) = (outside.path().join("in"), Path::new(""));
        fs::set_permissions(&outside, Permissions::from_mode(0o700)).unwrap();
        let link = ("link", EntryType::Symlink, outside.path());
        for entries in [
            &[("../out", EntryType::Regular, none)][..],
            &[link, ("link/out", EntryType::Regular, none)],
            &[link, ("link", EntryType::Directory, none)],
            &[link, ("link/", EntryType::Directory, none)],
            &[link, ("link/.", EntryType::Directory, none)],
            &[("hard", EntryType::Link, Path::new("/etc/passwd"))],
        ] {
            fs::create_dir_all(&folder).unwrap();
            let _ = replace(&folder, &stream(entries)[..], 1 << 20);
            assert_eq!(fs::read_dir(&outside).unwrap().count(), 1, "{entries:?}");
            assert_eq!(
                outside.path().metadata().unwrap().permissions().mode() & 0o777,
                0o700,
                "{entries:?}"
            );
            assert!(!folder.join("hard").exists());
        }
        let one = stream(&[("file", EntryType::Regular, none)]);
        assert_eq!(unpack(&folder, &one[..], 600).unwrap_err().kind(), io::ErrorKind::FileTooLarge);
        unpack(&folder, &one[..], 1 << 20).unwrap();
        assert!(folder.join("file").is_file());
    }
}
