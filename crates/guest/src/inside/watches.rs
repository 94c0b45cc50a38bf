//! Watches folders, and keeps their events until the host asks.

use std::collections::BTreeMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use skillpen_sandbox::{FileEvent, FileEventKind};

use crate::protocol::{CallId, GuestFrame, Reply};

/// Of the names that wait to be fetched. Past it the watch fails, so that no event is lost unseen.
const MOST_BYTES: usize = 512 << 10;

const EVENT_KINDS: [(ReadFlags, FileEventKind); 6] = [
    (ReadFlags::CREATE, FileEventKind::Created),
    (ReadFlags::MOVED_TO, FileEventKind::Created),
    (ReadFlags::MODIFY, FileEventKind::Written),
    (ReadFlags::DELETE, FileEventKind::Removed),
    (ReadFlags::MOVED_FROM, FileEventKind::MovedAway),
    (ReadFlags::ATTRIB, FileEventKind::AttributesChanged),
];

#[derive(Default)]
pub(super) struct Watches(BTreeMap<CallId, Watch>);

struct Watch {
    inotify: OwnedFd,
    root: PathBuf,
    recursive: bool,
    /// Relative to the root.
    folders: BTreeMap<i32, PathBuf>,
    events: Vec<FileEvent>,
    bytes: usize,
    has_overflowed: bool,
    waiting: Option<CallId>,
}

impl Watches {
    pub fn add(&mut self, id: CallId, folder: &str, recursive: bool) -> io::Result<()> {
        let mut watch = Watch {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            root: folder.into(),
            recursive,
            folders: BTreeMap::new(),
            events: Vec::new(),
            bytes: 0,
            has_overflowed: false,
            waiting: None,
        };
        watch.cover(Path::new(""), false)?;
        self.0.insert(id, watch);
        Ok(())
    }

    pub fn remove(&mut self, id: CallId, outbox: &mut Vec<GuestFrame>) {
        let waiting = self.0.remove(&id).and_then(|watch| watch.waiting);
        outbox.extend(waiting.map(|call| GuestFrame::Reply(call, Ok(refused(Errno::NOENT)))));
    }

    /// `None` if the call is answered later.
    pub fn events(&mut self, id: CallId, call: CallId, wait: bool) -> Option<Reply> {
        let Some(watch) = self.0.get_mut(&id).filter(|watch| watch.waiting.is_none()) else {
            return Some(refused(Errno::NOENT));
        };
        watch.read();
        if wait && !watch.has_events() {
            watch.waiting = Some(call);
            return None;
        }
        Some(watch.take())
    }

    pub fn watch<'a>(&'a self, watched: &mut Vec<PollFd<'a>>) {
        watched.extend(self.0.values().map(|watch| PollFd::new(&watch.inotify, PollFlags::IN)));
    }

    pub fn pump(&mut self, outbox: &mut Vec<GuestFrame>) {
        for watch in self.0.values_mut() {
            watch.read();
            if watch.has_events()
                && let Some(call) = watch.waiting.take()
            {
                outbox.push(GuestFrame::Reply(call, Ok(watch.take())));
            }
        }
    }
}

impl Watch {
    /// What a new folder holds already was made before it could be watched, and is told as created.
    fn cover(&mut self, top: &Path, is_new: bool) -> io::Result<()> {
        let wanted = EVENT_KINDS.iter().map(|(flag, _)| WatchFlags::from_bits_retain(flag.bits()));
        let flags = wanted.collect::<WatchFlags>() | WatchFlags::ONLYDIR;
        let mut waiting = vec![top.to_owned()];
        while let Some(folder) = waiting.pop() {
            let path = self.root.join(&folder);
            match inotify::add_watch(&self.inotify, &path, flags) {
                Ok(key) => self.folders.insert(key, folder.clone()),
                Err(Errno::NOENT | Errno::ACCESS) if is_new || folder != top => continue,
                Err(error) => return Err(error.into()),
            };
            let entries = self.recursive.then(|| path.read_dir()).into_iter().flatten();
            for entry in entries.flatten().flatten() {
                let name = folder.join(entry.file_name());
                if is_new {
                    self.note(&name, FileEventKind::Created);
                }
                waiting.extend(entry.file_type().is_ok_and(|kind| kind.is_dir()).then_some(name));
            }
        }
        Ok(())
    }

    fn read(&mut self) {
        /// A busy writer must not keep the guest from the host.
        const AT_ONCE: usize = 4096;
        let (mut buffer, mut seen) = ([MaybeUninit::uninit(); 4096], Vec::new());
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        while (seen.len() < AT_ONCE || !reader.is_buffer_empty())
            && let Ok(event) = reader.next()
        {
            let name = event.file_name().map(|name| name.to_string_lossy().into_owned());
            seen.push((event.wd(), event.events(), name));
        }
        for (key, flags, name) in seen {
            self.has_overflowed |= flags.contains(ReadFlags::QUEUE_OVERFLOW);
            if flags.contains(ReadFlags::IGNORED) {
                self.folders.remove(&key);
            }
            let path = self.folders.get(&key).zip(name).map(|(folder, name)| folder.join(name));
            let happening = EVENT_KINDS.iter().find(|(flag, _)| flags.contains(*flag));
            let (Some(path), Some(&(_, happening))) = (path, happening) else { continue };
            self.note(&path, happening);
            match happening {
                _ if !self.recursive || !flags.contains(ReadFlags::ISDIR) => {}
                FileEventKind::Created => self.has_overflowed |= self.cover(&path, true).is_err(),
                FileEventKind::MovedAway => {
                    self.folders.retain(|_, below| !below.starts_with(&path))
                }
                _ => {}
            }
        }
    }

    fn note(&mut self, path: &Path, happening: FileEventKind) {
        let name = path.to_string_lossy().into_owned();
        self.bytes += name.len() + 8;
        self.has_overflowed |= self.bytes > MOST_BYTES;
        if !self.has_overflowed {
            self.events.push(FileEvent { name, happening });
        }
    }

    fn has_events(&self) -> bool {
        self.has_overflowed || !self.events.is_empty()
    }

    fn take(&mut self) -> Reply {
        if self.has_overflowed && self.events.is_empty() {
            return refused(Errno::OVERFLOW);
        }
        self.bytes = 0;
        Reply::Events(std::mem::take(&mut self.events))
    }
}

fn refused(errno: Errno) -> Reply {
    Reply::Refused(errno.raw_os_error())
}
