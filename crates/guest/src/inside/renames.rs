//! An overlay refuses to rename a folder of its lower layer, and few programs cope with that. So
//! the guest first makes the folder anew in the upper layer, and then renames it.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use skillpen_jail::{Rename, Renames};

const LONGEST_PATH: usize = 4096;

/// Does nothing in a sandbox without a view, or where the kernel does not allow it.
pub(super) fn emulate() {
    let is_view = |line: &str| {
        line.starts_with("overlay ") && line.contains(" rw,") && line.contains("userxattr")
    };
    if !fs::read("/proc/self/mounts")
        .is_ok_and(|text| String::from_utf8_lossy(&text).lines().any(is_view))
    {
        return;
    }
    let (sender, receiver) = mpsc::channel::<Renames>();
    // It starts first, so that its own renames are not intercepted.
    let helper = std::thread::Builder::new().spawn(move || {
        let Ok(renames) = receiver.recv() else { return };
        loop {
            match renames.receive() {
                Ok(call) => renames.answer(&call, rename_folder(&call)),
                Err(error)
                    if matches!(Errno::from_io_error(&error), Some(Errno::INTR | Errno::NOENT)) => {
                }
                Err(_) => return,
            }
        }
    });
    let _ = helper.and_then(|_| Renames::intercept()).map(|renames| sender.send(renames));
}

/// `None` if it is not a folder's.
fn rename_folder(call: &Rename) -> Option<io::Result<()>> {
    let memory = File::open(format!("/proc/{}/mem", call.thread)).ok()?;
    let old = path_of(call, &memory, 0)
        .filter(|old| old.symlink_metadata().is_ok_and(|it| it.is_dir()))?;
    let new = path_of(call, &memory, 1)?;
    let rename =
        || Ok(renameat_with(CWD, &old, CWD, &new, RenameFlags::from_bits_retain(call.flags))?);
    let device = |path: &Path| Some(path.parent()?.metadata().ok()?.dev());
    Some(match rename() {
        Err(error) if is_refused(&error) && device(&old) == device(&new) => {
            make_anew(&old).map_err(|_| error).and_then(|()| rename())
        }
        outcome => outcome,
    })
}

/// As the guest can reach it.
fn path_of(call: &Rename, memory: &File, which: usize) -> Option<PathBuf> {
    let ((folder, address), mut bytes) = (call.paths[which], [0; LONGEST_PATH]);
    let count = memory.read_at(&mut bytes, address).ok()?;
    let path =
        Path::new(OsStr::from_bytes(&bytes[..bytes[..count].iter().position(|byte| *byte == 0)?]));
    let start = match folder {
        0.. => format!("/proc/{}/fd/{folder}", call.thread),
        _ => format!("/proc/{}/cwd", call.thread),
    };
    // These mean another thing to each process, or cannot be renamed.
    let is_plain =
        !path.starts_with("/proc") && !path.starts_with("/dev") && path.file_name().is_some();
    is_plain.then(|| Path::new(&start).join(path))
}

fn make_anew(folder: &Path) -> io::Result<()> {
    // The caller's own folder may be the one that goes.
    let folder = &folder.canonicalize()?;
    let spare = folder.with_file_name(".skillpen-renaming");
    fs::create_dir(&spare)?;
    match move_all(folder, &spare) {
        Ok(()) => fs::rename(&spare, folder),
        Err(error) => move_all(&spare, folder).and(Err(error)),
    }
}

/// Moves a folder's entries and mode to another, and removes it.
fn move_all(from: &Path, to: &Path) -> io::Result<()> {
    let mode = from.metadata()?.permissions().mode();
    fs::create_dir_all(to)?;
    let mut folders = [from, to].into_iter();
    folders
        .try_for_each(|folder| fs::set_permissions(folder, Permissions::from_mode(mode | 0o700)))?;
    for entry in fs::read_dir(from)?.collect::<io::Result<Vec<_>>>()? {
        let (old, new) = (entry.path(), to.join(entry.file_name()));
        match fs::rename(&old, &new) {
            Err(_) if entry.file_type()?.is_dir() => move_all(&old, &new)?,
            moved => moved?,
        }
    }
    fs::set_permissions(to, Permissions::from_mode(mode))?;
    fs::remove_dir(from)
}

fn is_refused(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::CrossesDevices
}
