//! Files kept under the SHA-256 of their content. With a bucket, the folder is only a cache: a blob
//! is published before a row names it, and fetched before it is read.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::bucket::Bucket;
use crate::{Result, StoreError};

/// A blob is written before the row that names it, perhaps by another process.
const GRACE: Duration = Duration::from_hours(1);
const TEMPORARY: &str = "drafts";
const AT_ONCE: usize = 8;

#[derive(Clone)]
pub struct Blobs {
    folder: PathBuf,
    bucket: Option<Bucket>,
}

pub struct BlobWriter {
    blobs: Blobs,
    file: NamedTempFile,
    hasher: Sha256,
}

impl Blobs {
    pub(crate) fn in_folder(home: &Path) -> Self {
        Self { folder: home.join("blobs"), bucket: None }
    }

    pub(crate) fn in_bucket(home: &Path, bucket: Bucket) -> Self {
        Self { folder: home.join("cache/blobs"), bucket: Some(bucket) }
    }

    /// Makes it ready for [`Self::open`] and [`Self::read`].
    pub async fn fetch(&self, hash: &str) -> Result<()> {
        let Some(bucket) = self.bucket.as_ref().filter(|_| self.touch(hash).is_err()) else {
            return Ok(());
        };
        let mut writer = self.writer()?;
        match bucket.get(hash, &mut writer).await? {
            true if writer.finish_unsynced()? == hash => Ok(()),
            true => Err(altered(hash)),
            false => Err(missing(hash)),
        }
    }

    /// Reads it through first, to see that it is what its name says.
    pub async fn open_sound(&self, hash: &str) -> Result<File> {
        self.fetch(hash).await?;
        let (mut file, hash) = (self.open(hash)?, hash.to_owned());
        crate::blocking(move || {
            let (mut hasher, mut reader) = (Sha256::new(), BufReader::new(&file));
            while let chunk @ [_, ..] = reader.fill_buf()? {
                let length = chunk.len();
                hasher.update(chunk);
                reader.consume(length);
            }
            file.rewind()?;
            if hex::encode(hasher.finalize()) == hash { Ok(file) } else { Err(altered(&hash)) }
        })
        .await
    }

    pub(crate) async fn fetch_all(&self, hashes: HashSet<String>) -> Result<()> {
        let fetch = async |hash: String| self.fetch(&hash).await;
        stream::iter(hashes).map(fetch).buffer_unordered(AT_ONCE).try_collect().await
    }

    /// Makes them safe from the loss of this machine.
    pub async fn publish(&self, hashes: HashSet<String>) -> Result<()> {
        let Some(bucket) = &self.bucket else { return Ok(()) };
        self.upload_to(bucket, hashes).await
    }

    pub(crate) async fn upload_to(&self, bucket: &Bucket, hashes: HashSet<String>) -> Result<()> {
        let upload = async |hash: String| match self.open(&hash) {
            Ok(file) => bucket.put(&hash, file).await,
            Err(_) if bucket.has(&hash).await? => Ok(()),
            Err(error) => Err(error),
        };
        stream::iter(hashes).map(upload).buffer_unordered(AT_ONCE).try_collect().await
    }

    /// Drops the copies of a bucket's blobs that have not been used of late.
    pub async fn trim_cache(&self) -> Result<()> {
        let Some(cache) = self.bucket.is_some().then(|| self.clone()) else { return Ok(()) };
        crate::blocking(move || cache.sweep(&HashSet::new()).map(drop)).await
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
        fs::create_dir_all(self.folder.join(TEMPORARY))?;
        let file = NamedTempFile::new_in(self.folder.join(TEMPORARY))?;
        Ok(BlobWriter { blobs: self.clone(), file, hasher: Sha256::new() })
    }

    pub fn read(&self, hash: &str) -> Result<Bytes> {
        let mut content = Vec::new();
        io::Read::read_to_end(&mut self.open(hash)?, &mut content)?;
        if hex::encode(Sha256::digest(&content)) != hash {
            return Err(altered(hash));
        }
        Ok(content.into())
    }

    pub fn open(&self, hash: &str) -> Result<File> {
        File::open(self.path(hash)?).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => missing(hash),
            _ => error.into(),
        })
    }

    pub(crate) async fn keep_only(&self, used: HashSet<String>) -> Result<u64> {
        match self.clone() {
            Self { bucket: Some(bucket), .. } => bucket.keep_only(&used, GRACE).await,
            folder => crate::blocking(move || folder.sweep(&used)).await,
        }
    }

    fn sweep(&self, used: &HashSet<String>) -> Result<u64> {
        let mut freed = 0;
        for folder in fs::read_dir(&self.folder).into_iter().flatten() {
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
        Ok(self.folder.join(&hash[..2]).join(hash))
    }
}

fn altered(hash: &str) -> StoreError {
    StoreError::Damaged(format!("the blob {hash} was altered"))
}

fn missing(hash: &str) -> StoreError {
    StoreError::Damaged(format!("the blob {hash} is missing"))
}

impl BlobWriter {
    pub fn finish(self) -> Result<String> {
        self.file.as_file().sync_data()?;
        self.finish_unsynced()
    }

    /// Survives the end of this process, though perhaps not a power cut.
    pub fn finish_unsynced(self) -> Result<String> {
        let hash = hex::encode(self.hasher.finalize());
        fs::create_dir_all(self.blobs.folder.join(&hash[..2]))?;
        let path = self.blobs.path(&hash)?;
        // A blob that is safe on the disk must not give way to one that is not yet.
        let size = self.file.as_file().metadata()?.len();
        let is_kept = fs::metadata(&path).is_ok_and(|kept| kept.len() == size)
            && self.blobs.read(&hash).is_ok();
        if !is_kept || self.blobs.touch(&hash).is_err() {
            self.file.persist(path).map_err(|failure| failure.error)?;
        }
        Ok(hash)
    }
}

impl Write for BlobWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
