//! Files kept under the SHA-256 of their content.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::{Result, StoreError};

/// A blob is written before the row that names it, perhaps by another process.
const GRACE: Duration = Duration::from_hours(1);
const DRAFTS: &str = "drafts";

#[derive(Clone)]
pub struct Blobs(PathBuf);

pub struct BlobWriter {
    blobs: Blobs,
    draft: NamedTempFile,
    hasher: Sha256,
}

impl Blobs {
    pub(crate) fn new(home: &Path) -> Self {
        Self(home.join("blobs"))
    }

    /// Returns the hash once the content is on the disk.
    pub fn put(&self, content: &[u8]) -> Result<String> {
        let hash = hex::encode(Sha256::digest(content));
        if fs::read(self.path(&hash)?).is_ok_and(|kept| kept == content)
            && self.touch(&hash).is_ok()
        {
            return Ok(hash);
        }
        let mut writer = self.writer()?;
        writer.write_all(content)?;
        writer.finish()
    }

    pub fn writer(&self) -> Result<BlobWriter> {
        fs::create_dir_all(self.0.join(DRAFTS))?;
        let draft = NamedTempFile::new_in(self.0.join(DRAFTS))?;
        Ok(BlobWriter { blobs: self.clone(), draft, hasher: Sha256::new() })
    }

    pub fn read(&self, hash: &str) -> Result<Bytes> {
        let mut content = Vec::new();
        io::Read::read_to_end(&mut self.open(hash)?, &mut content)?;
        if hex::encode(Sha256::digest(&content)) != hash {
            return Err(StoreError::Damaged(format!("the blob {hash} was altered")));
        }
        Ok(content.into())
    }

    pub fn open(&self, hash: &str) -> Result<File> {
        File::open(self.path(hash)?).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => StoreError::Damaged(format!("the blob {hash} is missing")),
            _ => error.into(),
        })
    }

    pub(crate) fn keep_only(&self, used: &HashSet<String>) -> Result<u64> {
        let mut freed = 0;
        for folder in fs::read_dir(&self.0).into_iter().flatten() {
            for entry in fs::read_dir(folder?.path())? {
                let entry = entry?;
                let Ok(metadata) = entry.metadata() else { continue };
                let is_old = metadata.modified()?.elapsed().is_ok_and(|age| age > GRACE);
                if is_old
                    && !used.contains(&*entry.file_name().to_string_lossy())
                    && fs::remove_file(entry.path()).is_ok()
                {
                    freed += metadata.len();
                }
            }
        }
        Ok(freed)
    }

    fn touch(&self, hash: &str) -> Result<()> {
        Ok(self.open(hash)?.set_modified(SystemTime::now())?)
    }

    fn path(&self, hash: &str) -> Result<PathBuf> {
        if hash.len() != 64 || !hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(StoreError::Damaged(format!("`{hash}` is not a blob's name")));
        }
        Ok(self.0.join(&hash[..2]).join(hash))
    }
}

impl BlobWriter {
    pub fn finish(self) -> Result<String> {
        self.draft.as_file().sync_data()?;
        self.finish_unsynced()
    }

    /// Survives the end of this process, though perhaps not a power cut.
    pub fn finish_unsynced(self) -> Result<String> {
        let hash = hex::encode(self.hasher.finalize());
        fs::create_dir_all(self.blobs.0.join(&hash[..2]))?;
        let path = self.blobs.path(&hash)?;
        // A blob that is safe on the disk must not give way to one that is not yet.
        let size = self.draft.as_file().metadata()?.len();
        let is_kept = fs::metadata(&path).is_ok_and(|kept| kept.len() == size)
            && self.blobs.read(&hash).is_ok();
        if !is_kept || self.blobs.touch(&hash).is_err() {
            self.draft.persist(path).map_err(|failure| failure.error)?;
        }
        Ok(hash)
    }
}

impl Write for BlobWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.draft.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.draft.flush()
    }
}
