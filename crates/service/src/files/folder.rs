//! Changes files below a folder on the host, without ever following a link.

use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, Stat, mkdirat, openat, renameat, statat, unlinkat,
};
use rustix::io::Errno;
use skillpen_sandbox::WorkPath;

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// Differs once a file has been changed or replaced.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Stamp {
    inode: u64,
    size: u64,
    /// Seconds and nanoseconds. Unlike the time of modification, no program can set it back.
    pub changed: (i64, i64),
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            size: metadata.size(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

/// What a name holds now.
pub(crate) struct Occupant(Stat);

impl Occupant {
    #[allow(clippy::unnecessary_cast, reason = "the types differ between platforms")]
    pub fn stamp(&self) -> Stamp {
        let Self(stat) = self;
        Stamp {
            inode: stat.st_ino as u64,
            size: stat.st_size as u64,
            changed: (stat.st_ctime as i64, stat.st_ctime_nsec as i64),
        }
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.0.st_mode)
    }

    pub fn is_read_only(&self) -> bool {
        self.0.st_mode & 0o222 == 0
    }
}

/// A name in an open folder.
pub(crate) struct Slot {
    folder: OwnedFd,
    name: String,
}

impl Slot {
    /// With `create`, makes the folders on the way.
    pub fn open(base: &Path, path: &WorkPath, create: bool) -> io::Result<Self> {
        let mut folder = rustix::fs::open(base, FOLDER, Mode::empty())?;
        let mut parts = path.parts();
        let name = parts.next_back().unwrap_or_default().to_owned();
        for part in parts {
            if create {
                make_folder(&folder, part)?;
            }
            folder = openat(&folder, part, FOLDER | OFlags::NOFOLLOW, Mode::empty()).map_err(
                |error| match error {
                    Errno::LOOP | Errno::NOTDIR => {
                        io::Error::other(format!("`{part}` is a link or a file on the host"))
                    }
                    error => error.into(),
                },
            )?;
        }
        Ok(Self { folder, name })
    }

    pub fn occupant(&self) -> io::Result<Option<Occupant>> {
        match statat(&self.folder, &self.name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(stat) => Ok(Some(Occupant(stat))),
            Err(Errno::NOENT) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Opening a pipe does not wait for its writer.
    pub fn read(&self) -> io::Result<File> {
        Ok(openat(
            &self.folder,
            &self.name,
            OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC,
            Mode::empty(),
        )?
        .into())
    }

    pub fn make_folder(&self) -> io::Result<()> {
        make_folder(&self.folder, &self.name)
    }

    pub fn remove(&self, is_folder: bool) -> io::Result<()> {
        Ok(unlinkat(
            &self.folder,
            &self.name,
            if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() },
        )?)
    }

    /// Starts a file beside the slot, so that a reader sees the old one or the whole new one.
    pub fn draft(&self, executable: bool) -> io::Result<Draft<'_>> {
        let name = format!(".skillpen-{}", uuid::Uuid::now_v7().simple());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = openat(
            &self.folder,
            &name,
            flags,
            Mode::from_raw_mode(if executable { 0o777 } else { 0o666 }),
        )?;
        let draft = Draft { slot: self, name, file: file.into() };
        if let Some(Occupant(old)) = self.occupant()? {
            #[allow(clippy::useless_conversion, reason = "the type differs between platforms")]
            let mode = u32::from(old.st_mode) & 0o777;
            let run_bits = match (executable, mode & 0o100 != 0) {
                (true, false) => (mode & 0o444) >> 2,
                (false, true) => 0,
                _ => mode & 0o111,
            };
            draft.file.set_permissions(Permissions::from_mode(mode & 0o666 | run_bits))?;
            // Only root can keep another user's file theirs.
            let _ = std::os::unix::fs::fchown(&draft.file, Some(old.st_uid), Some(old.st_gid));
        }
        Ok(draft)
    }
}

fn make_folder(parent: &OwnedFd, name: &str) -> io::Result<()> {
    match mkdirat(parent, name, Mode::from_raw_mode(0o777)) {
        Ok(()) | Err(Errno::EXIST) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Removed when dropped, unless it was published.
pub(crate) struct Draft<'a> {
    slot: &'a Slot,
    name: String,
    pub file: File,
}

impl Draft<'_> {
    pub fn publish(self) -> io::Result<()> {
        Ok(renameat(&self.slot.folder, &self.name, &self.slot.folder, &self.slot.name)?)
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        let _ = unlinkat(&self.slot.folder, &self.name, AtFlags::empty());
    }
}
