//! The emulated file system: one scratch space, with the skill mounted read-only on it.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bashkit::{FileSystem, FileType, FsLimits, InMemoryFs, MountableFs, ReadOnlyFs};
use parking_lot::Mutex;
use skillpen_sandbox::{
    FileAttributes, Item, Kind, Listed, Listing, SCRATCH, SandboxError, SandboxSpec, Survey,
};
use xxhash_rust::xxh3::xxh3_128;

const SKILLS: &str = "/skills";
const PAGE: u64 = 4096;

/// An entry's kind and mode, and a file's fingerprint.
type Seen = (Kind, u32, Option<u128>);

pub(super) struct Files {
    pub system: Arc<dyn FileSystem>,
    /// By full path, each entry as the last survey found it, or `None` if the host has just made it.
    seen: Mutex<BTreeMap<PathBuf, Option<Seen>>>,
}

/// bashkit gives a full disk no kind of its own.
pub(super) fn is_full(reason: &str) -> bool {
    ["filesystem full", "file too large", "too many files", "too many directories", "No space left"]
        .iter()
        .any(|words| reason.contains(words))
}

fn failure(path: impl AsRef<Path>) -> impl Fn(bashkit::Error) -> SandboxError {
    let path = path.as_ref().display().to_string();
    move |error| match error.to_string() {
        reason if is_full(&reason) => SandboxError::Full(path.clone()),
        reason => SandboxError::Failed(format!("{path}: {reason}")),
    }
}

impl Files {
    pub async fn new(spec: &SandboxSpec) -> Result<Self, SandboxError> {
        // Files are in this process's memory.
        let bytes = spec.limits.scratch_bytes.min(spec.limits.memory_bytes);
        let limits = FsLimits::new()
            .max_total_bytes(bytes)
            .max_file_size(bytes)
            .max_file_count(bytes / PAGE)
            .max_dir_count(bytes / PAGE);
        let root = Arc::new(MountableFs::new(Arc::new(InMemoryFs::with_limits(limits))));
        let (files, skills) = (
            Self::on(root.clone()),
            Self::on(Arc::new(InMemoryFs::with_limits(FsLimits::unlimited()))),
        );
        for folder in ["/tmp", "/home", "/dev"] {
            skills.remove(folder.as_ref()).await?;
        }
        for folder in SCRATCH {
            files.make_folder(folder.as_ref()).await?;
        }
        for (path, item) in &spec.items {
            let (place, path) =
                match path.strip_prefix(SKILLS).filter(|below| below.starts_with('/')) {
                    Some(below) => (&skills, below),
                    None => (&files, path.as_str()),
                };
            let path = Path::new(path);
            match item {
                Item::Folder | Item::Scratch => place.make_folder(path).await?,
                Item::Link { target } => place.make_link(path, target.as_ref()).await?,
                Item::File { content, executable } => {
                    let attributes = FileAttributes { executable: *executable, modified: None };
                    place.write(path, attributes, content).await?
                }
            }
        }
        root.mount(SKILLS, Arc::new(ReadOnlyFs::new(skills.system))).map_err(failure(SKILLS))?;
        Ok(files)
    }

    fn on(system: Arc<dyn FileSystem>) -> Self {
        Self { system, seen: Mutex::default() }
    }

    pub async fn make_folder(&self, path: &Path) -> Result<(), SandboxError> {
        self.seen.lock().insert(path.into(), None);
        self.system.mkdir(path, true).await.map_err(failure(path))
    }

    async fn make_room(&self, path: &Path) -> Result<(), SandboxError> {
        self.seen.lock().insert(path.into(), None);
        self.system.mkdir(path.parent().unwrap_or("/".as_ref()), true).await.map_err(failure(path))
    }

    pub async fn make_link(&self, path: &Path, target: &Path) -> Result<(), SandboxError> {
        self.make_room(path).await?;
        self.system.symlink(target, path).await.map_err(failure(path))
    }

    pub async fn write(
        &self,
        path: &Path,
        attributes: FileAttributes,
        bytes: &[u8],
    ) -> Result<(), SandboxError> {
        self.make_room(path).await?;
        let writing = async {
            self.system.write_file(path, bytes).await?;
            self.system.chmod(path, if attributes.executable { 0o755 } else { 0o644 }).await?;
            match attributes.modified {
                Some(time) => self.system.set_modified_time(path, time).await,
                None => Ok(()),
            }
        };
        writing.await.map_err(failure(path))
    }

    pub async fn set_mode(&self, path: &Path, mode: u32) -> Result<(), SandboxError> {
        self.system.chmod(path, mode).await.map_err(failure(path))
    }

    pub async fn read(&self, path: &Path) -> Result<Vec<u8>, SandboxError> {
        self.system.read_file(path).await.map_err(failure(path))
    }

    pub async fn remove(&self, path: &Path) -> Result<(), SandboxError> {
        match self.system.lstat(path).await {
            Ok(_) => self.system.remove(path, true).await.map_err(failure(path)),
            Err(_) => Ok(()),
        }
    }

    pub async fn list(&self, folder: &str, most: usize) -> Result<Listing, SandboxError> {
        let (mut entries, mut folders) = (Vec::new(), VecDeque::from([PathBuf::new()]));
        while let Some(parent) = folders.pop_front() {
            // A script may have removed the folder itself.
            for entry in
                self.system.read_dir(&Path::new(folder).join(&parent)).await.unwrap_or_default()
            {
                if entries.len() == most {
                    return Ok(Listing { entries, complete: false });
                }
                let path = parent.join(entry.name);
                let kind = match entry.metadata.file_type {
                    FileType::File => Kind::File {
                        size: entry.metadata.size,
                        executable: entry.metadata.mode & 0o100 != 0,
                    },
                    FileType::Directory => Kind::Folder,
                    FileType::Fifo => Kind::Special,
                    FileType::Symlink => {
                        let link = Path::new(folder).join(&path);
                        let target = self.system.read_link(&link).await.map_err(failure(folder))?;
                        Kind::Link { target: target.into() }
                    }
                };
                folders.extend((kind == Kind::Folder).then(|| path.clone()));
                entries.push(Listed {
                    path: path.into_os_string().into_encoded_bytes(),
                    kind,
                    mode: entry.metadata.mode & 0o777,
                    modified: Some(entry.metadata.modified),
                });
            }
        }
        Ok(Listing { entries, complete: true })
    }

    pub async fn survey(&self, folder: &str) -> Result<Survey, SandboxError> {
        let is_below = |path: &PathBuf, _: &mut _| {
            path.parent().is_some_and(|parent| parent.starts_with(folder))
        };
        let mut before: BTreeMap<_, _> = self.seen.lock().extract_if(.., is_below).collect();
        let mut survey = Survey::default();
        for listed in self.list(folder, usize::MAX).await?.entries {
            let path = format!("{folder}/{}", String::from_utf8_lossy(&listed.path));
            let fingerprint = match listed.kind {
                Kind::File { .. } => Some(xxh3_128(&self.read(path.as_ref()).await?)),
                _ => None,
            };
            let now = Some((listed.kind.clone(), listed.mode, fingerprint));
            if before.remove(Path::new(&path)).flatten() != now {
                survey.present.push((listed, fingerprint));
            }
            self.seen.lock().insert(path.into(), now);
        }
        let gone = before.keys().filter_map(|path| path.strip_prefix(folder).ok());
        survey.gone = gone.map(|path| path.as_os_str().as_encoded_bytes().to_vec()).collect();
        Ok(survey)
    }
}
