//! Finds what changed in a folder without reading the files that did not.
//!
//! A write through `mmap` leaves a file's times as they were, except that mapping it counts as an
//! access. So a file is read again if it has been accessed, or if a live process has it mapped.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_OMIT, utimensat};
use skillpen_sandbox::{HOME, Kind, Survey, WORKSPACE};

use super::{files, lineage};
use crate::framing::MAX_FRAME;

const ENTRY_OVERHEAD: usize = 96;
/// Two writes within one tick of the kernel's clock get the same time.
const TICK: Duration = Duration::from_millis(12);

pub(super) struct Surveyor {
    /// By folder, and then by the path below it.
    seen: HashMap<String, HashMap<Vec<u8>, Seen>>,
    round: u64,
}

struct Seen {
    /// `None` where the times cannot be relied on.
    stamp: Option<Stamp>,
    round: u64,
}

#[derive(PartialEq)]
struct Stamp([i64; 6]);

impl Default for Surveyor {
    fn default() -> Self {
        Self {
            seen: [WORKSPACE, HOME, "/tmp"]
                .map(|folder| (folder.to_owned(), HashMap::new()))
                .into(),
            round: 0,
        }
    }
}

impl Surveyor {
    /// For what the host makes, which may be gone again before any survey has seen it.
    pub fn expect(&mut self, path: &Path) {
        for (folder, seen) in &mut self.seen {
            let below = path.strip_prefix(folder).ok().map(|below| below.as_os_str().as_bytes());
            let below = below.filter(|below| !below.is_empty());
            seen.extend(below.map(|below| (below.into(), Seen { stamp: None, round: 0 })));
        }
    }

    /// The names stay, so that what goes meanwhile is still told of.
    pub fn forget(&mut self) {
        self.seen.values_mut().flat_map(HashMap::values_mut).for_each(|seen| seen.stamp = None);
    }

    pub fn survey(
        &mut self,
        folder: &str,
        largest_file: u64,
        buffer: &mut [u8],
    ) -> io::Result<Survey> {
        self.round += 1;
        let (root, round, mapped) = (Path::new(folder), self.round, mapped_inodes());
        let (seen, top) = (self.seen.entry(folder.to_owned()).or_default(), fs::metadata(root)?);
        files::kind(root, &top)?;
        let (mut survey, mut room) = (Survey::default(), MAX_FRAME / 2);
        let (mut folders, mut path) = (VecDeque::from([PathBuf::new()]), PathBuf::new());
        while let Some(parent) = folders.pop_front() {
            let entries = fs::read_dir(root.join(&parent))
                .inspect_err(|error| survey.has_gaps |= error.kind() != io::ErrorKind::NotFound);
            for entry in entries.into_iter().flatten().flatten() {
                // A background process may have removed it by now.
                let Some(metadata) =
                    entry.metadata().ok().filter(|metadata| metadata.dev() == top.dev())
                else {
                    continue;
                };
                path.clone_from(&parent);
                path.push(entry.file_name());
                if metadata.is_dir() {
                    folders.push_back(path.clone());
                }
                let (name, is_mapped) =
                    (path.as_os_str().as_bytes(), mapped.contains(&metadata.ino()));
                if let Some(known) = seen.get_mut(name) {
                    known.round = round;
                    if known.stamp == Some(Stamp::of(&metadata)) && !is_mapped {
                        continue;
                    }
                }
                let Ok((kind, fingerprint, stamp)) =
                    examine(&entry.path(), &metadata, largest_file, buffer).inspect_err(|error| {
                        survey.has_gaps |= error.kind() != io::ErrorKind::NotFound
                    })
                else {
                    continue;
                };
                let cost = name.len()
                    + ENTRY_OVERHEAD
                    + if let Kind::Link { target } = &kind { target.len() } else { 0 };
                let Some(left) = room.checked_sub(cost) else {
                    return Ok(Survey { has_more: true, ..survey });
                };
                room = left;
                seen.insert(name.to_owned(), Seen { stamp: stamp.filter(|_| !is_mapped), round });
                survey.present.push((files::listed(name.to_owned(), kind, &metadata), fingerprint));
            }
        }
        // Behind a gap, an entry that was not seen may well be there.
        let (has_gaps, mut has_more) = (survey.has_gaps, false);
        let mut fits = |name: &[u8]| {
            room.checked_sub(name.len() + ENTRY_OVERHEAD)
                .map(|left| room = left)
                .or_else(|| {
                    has_more = true;
                    None
                })
                .is_some()
        };
        survey.gone = seen
            .extract_if(|name, known| known.round != round && !has_gaps && fits(name))
            .map(|(name, _)| name)
            .collect();
        Ok(Survey { has_more, ..survey })
    }
}

fn examine(
    path: &Path,
    metadata: &Metadata,
    largest_file: u64,
    buffer: &mut [u8],
) -> io::Result<(Kind, Option<u128>, Option<Stamp>)> {
    let kind = files::kind(path, metadata)?;
    if !metadata.is_file() || metadata.len() > largest_file {
        return Ok((kind, None, Some(Stamp::of(metadata))));
    }
    let fingerprint = files::fingerprint(path, buffer)?;
    // The kernel records an access only to a file whose last one is older than its last change.
    let last_access = Timespec { tv_sec: metadata.mtime() - 1, tv_nsec: 0 };
    let last_modification = Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT };
    let times = Timestamps { last_access, last_modification };
    let is_armed = utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW).is_ok();
    let after = fs::symlink_metadata(path)?;
    let is_settled = after.modified()? == metadata.modified()?
        && SystemTime::now().duration_since(after.modified()?).map_or(true, |age| age > TICK);
    Ok((kind, Some(fingerprint), (is_armed && is_settled).then(|| Stamp::of(&after))))
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        let (inode, mode) = (metadata.ino() as i64, metadata.mode().into());
        if metadata.is_file() {
            Self([
                inode,
                mode,
                metadata.ctime(),
                metadata.ctime_nsec(),
                metadata.mtime_nsec(),
                metadata.atime(),
            ])
        } else {
            Self([inode, mode, 0, 0, 0, 0])
        }
    }
}

/// Those of the files that some process can write to through its memory.
fn mapped_inodes() -> HashSet<u64> {
    let mut inodes = HashSet::new();
    for maps in lineage::others().filter_map(|pid| lineage::read(pid, "maps").ok()) {
        inodes.extend(maps.lines().filter_map(|line| {
            let mut fields = line.split_ascii_whitespace();
            fields.nth(1).filter(|mode| mode.ends_with('s'))?;
            fields.nth(2)?.parse::<u64>().ok()
        }));
    }
    inodes
}
