//! Blobs in an S3-compatible store.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::buffered::BufWriter;
use object_store::path::Path;
use object_store::{ClientConfigKey, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::io::AsyncWriteExt;

use super::UsedBlobs;
use crate::{Result, StoreError};

const MARK: &str = "installation";
const BLOBS: &str = "blobs";
/// S3 takes no smaller part of a large object.
const PART: usize = 5 << 20;
/// Each takes two round trips, and a busy installation has hundreds a second to make.
const DELETIONS_AT_ONCE: usize = 32;
const HOW_TO_WRITE: &str = "Write s3://BUCKET/PREFIX. It may end in ?endpoint=URL&region=NAME.";

#[derive(Clone)]
pub(crate) struct Bucket {
    objects: Arc<dyn ObjectStore>,
    prefix: Path,
}

impl Bucket {
    pub fn new(url: &str) -> Result<Self> {
        let wrong = |problem: &dyn std::fmt::Display| StoreError::Setting {
            problem: format!("blob_url {problem}"),
            fix: HOW_TO_WRITE,
        };
        let url = url::Url::parse(url).ok().filter(|url| url.scheme() == "s3");
        let url = url.ok_or_else(|| wrong(&"is not an s3:// URL"))?;
        let name = url.host_str().filter(|_| url.username().is_empty() && url.port().is_none());
        let name = name.ok_or_else(|| wrong(&"must start with a bucket's name alone"))?;
        let (mut builder, mut asks_machine) = (AmazonS3Builder::from_env(), false);
        for (key, value) in url.query_pairs() {
            match (&*key, &*value) {
                ("credentials", "instance") => asks_machine = true,
                _ => {
                    let key = key.parse().map_err(|_| wrong(&format!("has no option `{key}`")))?;
                    builder = builder.with_config(key, value);
                }
            }
        }
        let sources = [
            Key::AccessKeyId,
            Key::WebIdentityTokenFile,
            Key::ContainerCredentialsRelativeUri,
            Key::ContainerCredentialsFullUri,
        ];
        // The library's last resort is the cloud's metadata address, which elsewhere only times out.
        if !asks_machine && sources.iter().all(|key| builder.get_config_value(key).is_none()) {
            return Err(StoreError::Setting {
                problem: "there are no credentials for blob_url".into(),
                fix: "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or add ?credentials=instance for an EC2 role.",
            });
        }
        let is_plain = [Key::Endpoint, Key::S3Endpoint]
            .iter()
            .any(|key| builder.get_config_value(key).is_some_and(|it| it.starts_with("http:")));
        let retry = RetryConfig { retry_timeout: Duration::from_secs(20), ..Default::default() };
        let objects = builder
            .with_bucket_name(name)
            .with_config(Key::Client(ClientConfigKey::AllowHttp), is_plain.to_string())
            // An environment's archive can be gigabytes.
            .with_config(Key::Client(ClientConfigKey::Timeout), "30m")
            .with_config(Key::Client(ClientConfigKey::ReadTimeout), "60s")
            .with_retry(retry)
            .build()?;
        let prefix = Path::from_url_path(url.path()).map_err(|error| wrong(&error))?;
        Ok(Self { objects: Arc::new(objects), prefix })
    }

    /// Each installation has a folder of its own, so that none collects another's blobs.
    pub fn of(&self, installation: &str) -> Self {
        Self { prefix: self.prefix.clone().join(installation), ..self.clone() }
    }

    pub async fn mark(&self) -> Result<()> {
        self.objects.put(&self.prefix.clone().join(MARK), "skillpen\n".into()).await?;
        Ok(())
    }

    pub async fn is_marked(&self) -> Result<bool> {
        Ok(self.head(&self.prefix.clone().join(MARK)).await?.is_some())
    }

    pub async fn has(&self, hash: &str) -> Result<bool> {
        Ok(self.head(&self.path(hash)).await?.is_some())
    }

    /// Also if it is there, since its age must start anew.
    pub async fn put(&self, hash: &str, file: std::fs::File) -> Result<()> {
        let (path, mut file) = (self.path(hash), tokio::fs::File::from_std(file));
        let mut writer =
            BufWriter::with_capacity(self.objects.clone(), path, PART).with_max_concurrency(2);
        let failed = |error: std::io::Error| StoreError::Bucket(error.to_string());
        if let Err(error) = tokio::io::copy(&mut file, &mut writer).await {
            let _ = writer.abort().await;
            return Err(failed(error));
        }
        writer.shutdown().await.map_err(failed)
    }

    /// Whether it is there.
    pub async fn get(&self, hash: &str, writer: &mut impl Write) -> Result<bool> {
        let mut chunks = match self.objects.get(&self.path(hash)).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(false),
            found => found?.into_stream(),
        };
        while let Some(chunk) = chunks.try_next().await? {
            writer.write_all(&chunk)?;
        }
        Ok(true)
    }

    /// Deletes only what was put before `before`, and returns its size.
    pub async fn keep_only(&self, used: &UsedBlobs, before: SystemTime) -> Result<u64> {
        let is_old = |object: &ObjectMeta| SystemTime::from(object.last_modified) < before;
        let delete_if_unused = async |object: ObjectMeta| -> Result<u64> {
            let is_used = object.location.filename().is_some_and(|hash| used.may_have(hash));
            // It may have been put again since this page of the list was made.
            if is_used || !is_old(&object) || !self.head(&object.location).await?.iter().any(is_old)
            {
                return Ok(0);
            }
            self.objects.delete(&object.location).await?;
            Ok(object.size)
        };
        let listed = self.objects.list(Some(&self.prefix.clone().join(BLOBS))).err_into();
        let sizes = listed.map_ok(delete_if_unused).try_buffer_unordered(DELETIONS_AT_ONCE);
        sizes.try_fold(0, async |freed, size| Ok(freed + size)).await
    }

    async fn head(&self, path: &Path) -> Result<Option<ObjectMeta>> {
        match self.objects.head(path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    fn path(&self, hash: &str) -> Path {
        self.prefix.clone().join(BLOBS).join(hash)
    }
}
