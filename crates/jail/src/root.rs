//! Builds a jail's root on one tmpfs and leaves the host's.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOEXEC, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, mkdirat, mknodat, openat, openat2};
use rustix::io::Errno;
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount,
    mount_bind, mount_change, move_mount, open_tree, unmount,
};

use crate::error::{JailError, SHOW_STEP, Step};
use crate::plan::{Entry, JailPlan};
use crate::view::{VIEW_STEP, ViewHandle};
use crate::{sys, view};

const SOURCE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// Any folder that every host has will do: by then the sources are open and it can be covered.
const STAGING: &str = "/dev";
const INERT: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// Detached copies of the host's mounts, one for each entry that shows the host. `lower_layers`
/// are those of the views, if the host has opened them.
pub(crate) fn open_sources(
    plan: &JailPlan<'_>,
    lower_layers: Vec<OwnedFd>,
) -> Result<Vec<OwnedFd>, JailError> {
    // Otherwise a later mount on the host would appear inside, writable.
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .step("make the mounts private")?;
    let open = |source: &Path, attributes| {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_RECURSIVE;
        let tree = open_source(plan, source)
            .and_then(|source| open_tree(source, "", flags | OpenTreeFlags::AT_EMPTY_PATH));
        let restricted = tree.map_err(io::Error::from).and_then(|tree| {
            sys::restrict_mount(tree.as_fd(), c"", attributes | MOUNT_ATTR_NOSUID, true)?;
            Ok(tree)
        });
        restricted.step(format_args!("{SHOW_STEP}{}", source.display()))
    };
    let mut lower_layers = lower_layers.into_iter();
    let sources = plan.entries.iter().filter_map(|(path, entry)| match entry {
        Entry::Host { source, writable: true } => Some(open(source, MOUNT_ATTR_NODEV)),
        Entry::Host { source, .. } => Some(open(source, MOUNT_ATTR_NODEV | MOUNT_ATTR_RDONLY)),
        Entry::Device => Some(open(path, MOUNT_ATTR_NOEXEC | MOUNT_ATTR_RDONLY)),
        Entry::View { source, .. } => Some(
            lower_layers
                .next()
                .map_or_else(|| view::open_lower(source.as_ref()), Ok)
                .step(VIEW_STEP),
        ),
        _ => None,
    });
    sources.collect()
}

fn open_source(plan: &JailPlan<'_>, source: &Path) -> rustix::io::Result<OwnedFd> {
    open_below_writable(plan, source)
        .unwrap_or_else(|| rustix::fs::open(source, SOURCE, Mode::empty()))
}

/// Another sandbox may be writing to a folder that this one can write to, so no link below one is
/// followed. `None` if the source lies in no such folder.
pub(crate) fn open_below_writable(
    plan: &JailPlan<'_>,
    source: &Path,
) -> Option<rustix::io::Result<OwnedFd>> {
    let writable = plan.entries.iter().filter_map(|(_, entry)| match entry {
        Entry::Host { source: above, writable: true } if above != source => {
            Some((above, source.strip_prefix(above).ok()?))
        }
        _ => None,
    });
    let (above, below) = writable.min()?;
    let above = rustix::fs::open(above, SOURCE, Mode::empty());
    Some(above.and_then(|it| openat2(it, below, SOURCE, Mode::empty(), ResolveFlags::NO_SYMLINKS)))
}

/// Returns the views, in the order of their numbers.
pub(crate) fn enter(
    plan: &JailPlan<'_>,
    sources: Vec<OwnedFd>,
) -> Result<Vec<ViewHandle>, JailError> {
    rustix::process::umask(Mode::from_raw_mode(0o022));
    let options = CString::new(format!("mode=755,size={},nr_inodes={}", plan.bytes, plan.inodes));
    let options = options.step("mount the root")?;
    mount("tmpfs", STAGING, "tmpfs", INERT, options.as_c_str()).step("mount the root")?;
    // What is written lies beside the root, so it shares the limit and has no second path inside.
    let root = Path::new(STAGING).join("root");
    fs::create_dir(&root).step("mount the root")?;
    mount_bind(&root, &root).step("mount the root")?;
    rustix::process::chdir(&root).step("enter the root")?;

    let mut builder = Builder {
        sources: sources.into_iter(),
        to_seal: vec![c".".into()],
        writable: Vec::new(),
        folders_beside: 0,
        views: BTreeMap::new(),
    };
    let mut views = Vec::new();
    for (path, entry) in &plan.entries {
        // Until the switch below, a link in a view could lead into the host's own folders.
        if views.iter().any(|view| path.starts_with(view)) {
            return Err(io::Error::other("something else is to be put in it")).step(VIEW_STEP);
        }
        views.extend(matches!(entry, Entry::View { .. }).then_some(path));
        let added = builder.add(path.strip_prefix("/").unwrap_or(path), entry);
        match entry {
            Entry::View { .. } => added.step(VIEW_STEP)?,
            _ => added.step(format_args!("set up {}", path.display()))?,
        }
    }
    for mount in &builder.to_seal {
        sys::restrict_mount(CWD, mount, MOUNT_ATTR_RDONLY, false)
            .step("make the root read-only")?;
    }
    // This stacks the old root on the new one, so it needs no folder to wait in.
    rustix::process::pivot_root(".", ".").step("switch to the root")?;
    unmount(".", UnmountFlags::DETACH).step("leave the host's root")?;
    rustix::process::chdir("/").step("enter the root")?;

    Ok(builder.views.into_values().collect())
}

struct Builder {
    sources: std::vec::IntoIter<OwnedFd>,
    /// Mounts that later entries may still add to.
    to_seal: Vec<CString>,
    /// The host's folders that are shown writable.
    writable: Vec<PathBuf>,
    folders_beside: usize,
    views: BTreeMap<usize, ViewHandle>,
}

impl Builder {
    fn add(&mut self, path: &Path, entry: &Entry<'_>) -> io::Result<()> {
        match entry {
            Entry::Folder => self.place(path, true).map(drop),
            Entry::File { content, executable } => {
                create_file(path, if *executable { 0o755 } else { 0o644 })?.write_all(content)
            }
            Entry::Link { target } => {
                with_parents(path, || std::os::unix::fs::symlink(target, path))
            }
            Entry::Scratch => {
                fs::create_dir_all(path)?;
                // A mount of its own stays writable when the root's turns read-only.
                Ok(mount_bind(self.folder_beside()?, path)?)
            }
            Entry::View { number, upper, .. } => {
                fs::create_dir_all(path)?;
                let lower = self.sources.next().ok_or(io::ErrorKind::NotFound)?;
                let view = view::mount(&self.folder_beside()?, lower, upper, path)?;
                self.views.insert(*number, view);
                Ok(())
            }
            Entry::Host { .. } | Entry::Device => {
                let tree = self.sources.next().ok_or(io::ErrorKind::NotFound)?;
                let is_folder = FileType::from_raw_mode(rustix::fs::fstat(&tree)?.st_mode).is_dir();
                let from = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
                match self.place(path, is_folder)? {
                    Some(place) => {
                        let flags = from | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
                        move_mount(&tree, "", place, "", flags)?
                    }
                    None => move_mount(&tree, "", CWD, path, from)?,
                }
                if matches!(entry, Entry::Host { writable: true, .. }) {
                    self.writable.push(path.to_owned());
                }
                Ok(())
            }
            Entry::Hidden => self.hide(path),
            Entry::Processes => {
                fs::create_dir_all(path)?;
                Ok(mount("proc", path, "proc", INERT | MountFlags::NOEXEC, None)?)
            }
            Entry::Terminals => {
                fs::create_dir_all(path)?;
                let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
                Ok(mount(
                    "devpts",
                    path,
                    "devpts",
                    flags,
                    c"newinstance,ptmxmode=0666,mode=620,max=64",
                )?)
            }
        }
    }

    /// Makes a folder or a file, unless it is there. An earlier sandbox may have left links in a
    /// writable mount, which still lead into the host. There, none is followed and the place is opened.
    fn place(&self, path: &Path, is_folder: bool) -> io::Result<Option<OwnedFd>> {
        if self.writable.iter().any(|above| path.starts_with(above)) {
            return Ok(Some(place_without_links(path, is_folder)?));
        }
        match if is_folder { fs::create_dir_all(path) } else { create_file(path, 0o644).map(drop) }
        {
            Err(_) if !is_folder && path.is_file() => Ok(None),
            made => made.map(|()| None),
        }
    }

    fn folder_beside(&mut self) -> io::Result<PathBuf> {
        self.folders_beside += 1;
        let folder = Path::new(STAGING).join(self.folders_beside.to_string());
        fs::create_dir(&folder).map(|()| folder)
    }

    fn hide(&mut self, path: &Path) -> io::Result<()> {
        match fs::metadata(path) {
            Ok(found) if found.is_dir() => {
                self.to_seal.push(CString::new(path.as_os_str().as_bytes())?);
                Ok(mount("tmpfs", path, "tmpfs", INERT, c"mode=755")?)
            }
            Ok(_) => Ok(mount_bind("dev/null", path)?),
            // What the jail cannot reach now, it cannot reach with fewer rights either.
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied
                ) =>
            {
                Ok(())
            }
            Err(error) => Err(error),
        }
    }
}

fn place_without_links(path: &Path, is_folder: bool) -> rustix::io::Result<OwnedFd> {
    let unfollowed = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut place = openat(CWD, ".", unfollowed, Mode::empty())?;
    let mut parts = path.iter().peekable();
    while let Some(part) = parts.next() {
        let (made, kind) = match is_folder || parts.peek().is_some() {
            true => (mkdirat(&place, part, Mode::from_raw_mode(0o755)), OFlags::DIRECTORY),
            false => (
                mknodat(&place, part, FileType::RegularFile, Mode::RUSR | Mode::WUSR, 0),
                OFlags::empty(),
            ),
        };
        made.or_else(|error| if error == Errno::EXIST { Ok(()) } else { Err(error) })?;
        place = openat(&place, part, unfollowed | kind, Mode::empty())?;
    }
    Ok(place)
}

pub(crate) fn create_file(path: &Path, mode: u32) -> io::Result<File> {
    with_parents(path, || File::options().write(true).create_new(true).mode(mode).open(path))
}

fn with_parents<T>(path: &Path, create: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match (create(), path.parent()) {
        (Err(error), Some(parent)) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(parent)?;
            create()
        }
        (created, _) => created,
    }
}
