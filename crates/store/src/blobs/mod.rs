//! Files kept under the SHA-256 of their content. With a bucket, the folder is only a cache: a blob
//! is published before a row names it, and fetched before it is read.

pub(crate) mod bucket;
mod collect;
mod writer;

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use sha2::{Digest, Sha256};

use self::bucket::Bucket;
use self::collect::UsedBlobs;
pub use self::writer::{BlobWriter, HeldBlob};
use crate::{Result, StoreError};

/// A blob is written before the row that names it, perhaps by another process.
const GRACE: Duration = Duration::from_hours(1);
const AT_ONCE: usize = 8;
/// For more, syncing the whole file system is faster.
#[cfg(target_os = "linux")]
const MOST_SYNCED_ALONE: usize = 32;

#[derive(Clone)]
pub struct Blobs {
    folder: PathBuf,
    bucket: Option<Bucket>,
    held: Arc<writer::Held>,
    /// The bytes that this process has stopped referring to since it last collected.
    dropped: Arc<AtomicU64>,
}

impl Blobs {
    pub(crate) fn in_folder(home: &Path) -> Self {
        Self {
            folder: home.join("blobs"),
            bucket: None,
            held: Arc::default(),
            dropped: Arc::default(),
        }
    }

    pub(crate) fn in_bucket(home: &Path, bucket: Bucket) -> Self {
        Self { folder: home.join("cache/blobs"), bucket: Some(bucket), ..Self::in_folder(home) }
    }

    pub fn are_in_a_bucket(&self) -> bool {
        self.bucket.is_some()
    }

    /// Makes it ready for [`Self::open`] and [`Self::read`].
    pub async fn fetch(&self, hash: &str) -> Result<()> {
        let Some(bucket) = self.bucket.as_ref().filter(|_| self.touch(hash).is_err()) else {
            return Ok(());
        };
        let mut writer = self.writer()?;
        match bucket.get(hash, &mut writer).await? {
            true if writer.finish()? == hash => Ok(()),
            true => Err(altered(hash)),
            false => Err(missing(hash)),
        }
    }

    /// Reads it through first, to see that it is what its name says.
    pub async fn open_sound(&self, hash: &str) -> Result<File> {
        self.fetch(hash).await?;
        let (blobs, hash) = (self.clone(), hash.to_owned());
        crate::blocking(move || blobs.open_checked(&hash)).await
    }

    fn open_checked(&self, hash: &str) -> Result<File> {
        let mut file = self.open(hash)?;
        let (mut hasher, mut reader) = (Sha256::new(), BufReader::with_capacity(1 << 16, &file));
        while let chunk @ [_, ..] = reader.fill_buf()? {
            let length = chunk.len();
            hasher.update(chunk);
            reader.consume(length);
        }
        file.rewind()?;
        if hex::encode(hasher.finalize()) == hash { Ok(file) } else { Err(altered(hash)) }
    }

    pub(crate) async fn fetch_all(&self, hashes: HashSet<String>) -> Result<()> {
        let fetch = async |hash: String| self.fetch(&hash).await;
        stream::iter(hashes).map(fetch).buffer_unordered(AT_ONCE).try_collect().await
    }

    /// Makes them safe from a power cut, and with a bucket from the loss of this machine.
    pub async fn publish(&self, hashes: HashSet<String>) -> Result<()> {
        match (&self.bucket, self.clone()) {
            _ if hashes.is_empty() => Ok(()),
            (Some(bucket), _) => self.upload_to(bucket, hashes).await,
            (None, blobs) => crate::blocking(move || blobs.sync(&hashes)).await,
        }
    }

    fn sync(&self, hashes: &HashSet<String>) -> Result<()> {
        #[cfg(target_os = "linux")]
        if hashes.len() > MOST_SYNCED_ALONE {
            hashes.iter().try_for_each(|hash| self.open(hash).map(drop))?;
            return Ok(rustix::fs::syncfs(File::open(&self.folder)?).map_err(io::Error::from)?);
        }
        for hash in hashes {
            self.open(hash)?.sync_data()?;
        }
        for prefix in hashes.iter().map(|hash| &hash[..2]).collect::<HashSet<_>>() {
            File::open(self.folder.join(prefix))?.sync_all()?;
        }
        Ok(())
    }

    pub(crate) async fn upload_to(&self, bucket: &Bucket, hashes: HashSet<String>) -> Result<()> {
        let upload = async |hash: String| match self.open(&hash) {
            Ok(file) => bucket.put(&hash, file).await,
            Err(_) if bucket.has(&hash).await? => Ok(()),
            Err(error) => Err(error),
        };
        stream::iter(hashes).map(upload).buffer_unordered(AT_ONCE).try_collect().await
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
