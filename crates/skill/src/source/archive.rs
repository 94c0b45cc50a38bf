//! A zip as a tree. A bad entry is pinned to the deepest folder that it names, so that it refuses
//! one skill and not the collection.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use zip::ZipArchive;
use zip::result::ZipError;

use super::tree::{FileInfo, Node, Tree, is_skipped, read_at_most};
use crate::Refusal;
use crate::limits::format_size;
use crate::path::{join, split};
use crate::text::excerpt;

/// The zip's list of entries is held in memory. This is room for about 150,000.
const LONGEST_DIRECTORY: u64 = 16 << 20;
const LONGEST_PATH: usize = 1024;
/// Parents count too, or one long name could add hundreds.
const MOST_NODES: usize = 250_000;

pub(super) struct Archive {
    zip: Mutex<ZipArchive<Metered>>,
    folders: BTreeMap<String, BTreeMap<String, Entry>>,
    nodes: usize,
}

struct Entry {
    node: Node,
    index: usize,
}

impl Archive {
    pub fn open(file: File) -> Result<Self, Refusal> {
        let allowance = Arc::new(AtomicU64::new(LONGEST_DIRECTORY));
        let reader = Metered {
            file: BufReader::new(file.try_clone().map_err(damaged)?),
            allowance: allowance.clone(),
        };
        let opened = ZipArchive::new(reader);
        if allowance.swap(u64::MAX, Relaxed) == 0 {
            return Err(too_many_entries());
        }
        let mut zip = opened.map_err(damaged)?;
        let repeated = repeated_names(&zip, &file).map_err(damaged)?;
        if zip.has_overlapping_files().map_err(damaged)? {
            return Err(Refusal::new(
                "entries of the zip share their data, as in a zip bomb",
                "Zip the folder again.",
            ));
        }

        let metadata = zip.metadata();
        let mut archive = Self { zip: Mutex::new(zip), folders: BTreeMap::new(), nodes: 0 };
        for index in 0..metadata.len() {
            let entry = metadata.entry(index).map_err(damaged)?;
            // macOS writes UTF-8 without the flag that says so.
            let name = str::from_utf8(entry.name_raw())
                .map(Into::into)
                .or_else(|_| entry.name())
                .map_err(damaged)?;
            let node = match () {
                () if name.ends_with(['/', '\\']) => Node::Folder,
                () if repeated.contains(entry.name_raw()) => duplicate(&name),
                () if entry.is_symlink() => archive.link(index).map_err(damaged)?,
                () => Node::File,
            };
            archive.insert(&name, Entry { node, index });
            if archive.nodes > MOST_NODES {
                return Err(too_many_entries());
            }
        }
        Ok(archive)
    }

    fn link(&self, index: usize) -> io::Result<Node> {
        Ok(Node::Link(
            String::from_utf8_lossy(&self.read_entry(index, LONGEST_PATH as u64)?).into_owned(),
        ))
    }

    fn insert(&mut self, name: &str, mut entry: Entry) {
        // Windows tools write backslashes.
        let mut parts: Vec<_> =
            name.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).collect();
        let is_absolute = name.starts_with(['/', '\\'])
            || name.get(1..3).is_some_and(|start| matches!(start, ":/" | ":\\"));
        let climbs_at = parts.iter().position(|part| *part == "..");
        // Other tools end the name there, and no file system or database takes it.
        let nul_at = parts.iter().position(|part| part.contains('\0'));
        let fault = match () {
            () if parts.is_empty() => return,
            () if is_absolute => Some((0, "is an absolute path")),
            () if let Some(at) = nul_at.filter(|at| climbs_at.is_none_or(|up| *at < up)) => {
                Some((at, "has a NUL in its name"))
            }
            () if climbs_at.is_some() => climbs_at.map(|at| (at, "leads out of its folder")),
            () if name.len() > LONGEST_PATH => {
                Some((parts.len().min(16) - 1, "has too long a path"))
            }
            () => None,
        };
        if let Some((sound_parts, fault)) = fault {
            let message = format!("the zip's entry `{}` {fault}", excerpt(name));
            entry.node =
                Node::Forbidden(Refusal::new(message, "Zip the folder again, from just above it."));
            parts.truncate(sound_parts.min(16));
            parts.push("?");
        } else if parts.iter().any(|part| is_skipped(part)) {
            return;
        }

        let mut folder = String::new();
        for (at, part) in parts.iter().enumerate() {
            let node = if at + 1 == parts.len() { entry.node.clone() } else { Node::Folder };
            let siblings = self.folders.entry(folder.clone()).or_default();
            match (siblings.get_mut(*part), node) {
                (None, node) => {
                    siblings.insert((*part).to_owned(), Entry { node, index: entry.index });
                    self.nodes += 1;
                }
                (Some(Entry { node: Node::Folder, .. }), Node::Folder)
                | (Some(Entry { node: Node::Forbidden(_), .. }), _) => {}
                (Some(earlier), _) => earlier.node = duplicate(&join(&folder, part)),
            }
            folder = join(&folder, part);
        }
    }

    fn entry(&self, path: &str) -> io::Result<&Entry> {
        let (folder, name) = split(path);
        self.folders
            .get(folder)
            .and_then(|entries| entries.get(name))
            .ok_or(io::ErrorKind::NotFound.into())
    }

    fn read_entry(&self, index: usize, most: u64) -> io::Result<Vec<u8>> {
        let mut zip = self.zip.lock();
        let entry = zip.by_index(index).map_err(|error| match error {
            ZipError::Io(error) => error,
            unsupported => io::Error::other(format!(
                "{unsupported}; zip it again with no password and plain deflate"
            )),
        })?;
        read_at_most(entry, most)
    }
}

impl Tree for Archive {
    fn list(&self, folder: &str) -> io::Result<Vec<(String, Node)>> {
        Ok(self
            .folders
            .get(folder)
            .into_iter()
            .flatten()
            .map(|(name, entry)| (name.clone(), entry.node.clone()))
            .collect())
    }

    fn node(&self, path: &str) -> Option<Node> {
        self.entry(path).ok().map(|entry| entry.node.clone())
    }

    fn info(&self, path: &str) -> io::Result<FileInfo> {
        let zip = self.zip.lock();
        let entry = zip.by_index_data(self.entry(path)?.index)?;
        Ok(FileInfo {
            size: entry.size(),
            executable: entry.unix_mode().is_some_and(|mode| mode & 0o100 != 0),
        })
    }

    fn read(&self, path: &str, most: u64) -> io::Result<Vec<u8>> {
        self.read_entry(self.entry(path)?.index, most)
    }
}

/// The zip crate keeps one entry of each name, and cannot say which names it saw twice.
fn repeated_names(zip: &ZipArchive<Metered>, file: &File) -> io::Result<HashSet<Vec<u8>>> {
    use std::os::unix::fs::FileExt;
    const SIGNATURE: &[u8] = b"PK\x01\x02";
    let (mut seen, mut repeated) = (HashSet::new(), HashSet::new());
    if !zip.has_duplicate_names() {
        return Ok(repeated);
    }
    let (mut at, mut header) = (zip.central_directory_start(), [0; 46]);
    while file.read_exact_at(&mut header, at).is_ok() && header.starts_with(SIGNATURE) {
        let length =
            |offset: usize| usize::from(u16::from_le_bytes([header[offset], header[offset + 1]]));
        let mut name = vec![0; length(28)];
        file.read_exact_at(&mut name, at + header.len() as u64)?;
        repeated.extend(seen.replace(name));
        at += (header.len() + length(28) + length(30) + length(32)) as u64;
    }
    // An extra field can rename an entry, so that two meet under a name that neither header has.
    if repeated.is_empty() || !repeated.iter().all(|name| zip.index_for_name_raw(name).is_some()) {
        return Err(io::Error::other("it has two entries of one name"));
    }
    Ok(repeated)
}

fn duplicate(name: &str) -> Node {
    let message = format!(
        "the zip has more than one entry for `{}`, and tools differ on which counts",
        excerpt(name)
    );
    Node::Forbidden(Refusal::new(
        message,
        "Make a new zip of the folder, in place of adding to an old one.",
    ))
}

fn damaged(error: impl std::fmt::Display) -> Refusal {
    Refusal::new(
        format!("it is neither a folder nor a readable zip ({error})"),
        "Give a skill's folder, or a .zip or .skill file of it.",
    )
}

fn too_many_entries() -> Refusal {
    let message = format!(
        "the zip's list of entries is past {} or {MOST_NODES} names",
        format_size(LONGEST_DIRECTORY)
    );
    Refusal {
        past_limit: true,
        ..Refusal::new(message, "Split the collection, or give it as a folder.")
    }
}

/// Ends early once its allowance is used up.
struct Metered {
    file: BufReader<File>,
    allowance: Arc<AtomicU64>,
}

impl Read for Metered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.by_ref().take(self.allowance.load(Relaxed)).read(buffer)?;
        self.allowance.fetch_sub(count as u64, Relaxed);
        Ok(count)
    }
}

impl Seek for Metered {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }

    fn stream_position(&mut self) -> io::Result<u64> {
        self.file.stream_position()
    }
}
