//! Object storage: S3 and compatible stores, GCS and Azure Blob.

use std::path::Path as FilePath;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{BoxStream, FuturesUnordered};
use futures::{StreamExt, TryStreamExt};
use gputrace_protocol::retention::Retention;
use jiff::Timestamp;
use kube::core::Duration as GoDuration;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::path::Path;
use object_store::{
    ClientConfigKey, GetOptions, GetRange, MultipartUpload, ObjectStore, ObjectStoreExt, RetryConfig,
};
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt};

/// S3 takes 10,000 parts of 5 MiB or more. With two in flight, an upload holds 16 MiB.
const PART_BYTES: u64 = 8 << 20;
const PARTS_IN_FLIGHT: u64 = 2;
/// Long enough for a part on a slow line. A download that takes longer is resumed.
const CALL_TIMEOUT: &str = "120s";

#[derive(clap::Args, Clone, Debug)]
pub struct Storage {
    /// Move traces to `s3://BUCKET/PREFIX`, `gs://BUCKET/PREFIX` or `az://CONTAINER/PREFIX`.
    /// Credentials come from the variables `AWS_*`, `GOOGLE_*` or `AZURE_*`.
    #[arg(long)]
    pub storage_url: Option<String>,

    /// Delete traces that are older than this.
    #[arg(long, default_value = "168h")]
    pub keep_for: GoDuration,

    /// Delete the oldest traces while those on this node (agent) or in the bucket (operator) take more MiB than this.
    #[arg(long, default_value_t = 10240)]
    pub keep_mib: u32,
}

impl Storage {
    /// Gives the bucket, if a URL is set. Wrong settings give one whose every call fails: they must not
    /// stop the program.
    pub fn bucket(&self) -> Option<Bucket> {
        self.storage_url.as_deref().map(Bucket::open)
    }

    pub fn retention(&self) -> Retention {
        Retention { age: self.keep_for.into(), bytes: u64::from(self.keep_mib) << 20 }
    }
}

/// What the store said, less anything that may hold a credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BucketError(String);

impl BucketError {
    fn new(text: &str) -> Self {
        // S3's XML repeats the signed headers, and Azure signs in a URL's query.
        let (head, body) = text.split_once('<').unwrap_or((text, ""));
        // Of a URL, only the server is of use. A key alone would fill the message.
        let shorten = |word: &str| match word.split_once("://") {
            Some((scheme, rest)) => {
                format!("{scheme}://{}", rest.split(['/', '?']).next().unwrap_or_default())
            }
            None if word.contains('/') => "(object)".to_owned(),
            None => word.to_owned(),
        };
        let words: Vec<_> = head.split_whitespace().map(shorten).collect();
        let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split('<').next()).unwrap_or_default();
        Self(format!("{} {code}", words.join(" ")).trim_end_matches([' ', ':']).to_owned())
    }
}

impl From<object_store::Error> for BucketError {
    fn from(error: object_store::Error) -> Self {
        let chain = anyhow::Error::from(error);
        let (text, root) = (chain.to_string(), chain.root_cause().to_string());
        Self::new(&if text.contains(&root) { text } else { format!("{text}: {root}") })
    }
}

impl From<std::io::Error> for BucketError {
    fn from(error: std::io::Error) -> Self {
        Self(error.to_string())
    }
}

#[derive(Clone)]
pub struct Bucket {
    url: String,
    prefix: Path,
    store: Result<Arc<dyn ObjectStore>, BucketError>,
}

pub struct Object {
    /// The object's key, without the bucket's prefix.
    pub key: String,
    pub size: u64,
    pub modified: Timestamp,
}

/// A file from some offset to its end.
pub struct Download {
    pub length: u64,
    pub bytes: BoxStream<'static, std::io::Result<Bytes>>,
}

impl Bucket {
    fn open(url: &str) -> Self {
        let url = url.trim_end_matches('/');
        let prefix = Path::from(url.splitn(4, '/').nth(3).unwrap_or_default());
        Self { url: url.to_owned(), prefix, store: connect(url) }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    fn locate(&self, key: &str) -> Result<(&dyn ObjectStore, Path), BucketError> {
        let store = self.store.as_deref().map_err(Clone::clone)?;
        Ok((store, self.path(key)))
    }

    fn path(&self, key: &str) -> Path {
        Path::from(format!("{}/{key}", self.prefix))
    }

    pub async fn put(&self, key: &str, bytes: Vec<u8>) -> Result<(), BucketError> {
        let (store, path) = self.locate(key)?;
        Ok(store.put(&path, bytes.into()).await.map(drop)?)
    }

    /// Uploads a file, and returns once the store shows the whole object. Until then it shows none.
    pub async fn upload(&self, key: &str, source: &FilePath) -> Result<(), BucketError> {
        let mut file = File::open(source).await?;
        let size = file.metadata().await?.len();
        if size <= PART_BYTES {
            self.put(key, next_part(&mut file, size).await?).await?;
        } else {
            self.put_in_parts(key, &mut file, size).await?;
        }
        self.check_size(key, size).await
    }

    pub(crate) async fn put_in_parts(
        &self,
        key: &str,
        source: &mut (impl AsyncRead + Unpin),
        size: u64,
    ) -> Result<(), BucketError> {
        let (store, path) = self.locate(key)?;
        let mut upload = store.put_multipart(&path).await?;
        let sent = send_parts(&mut *upload, source, size).await;
        if sent.is_err() {
            // A store that is down keeps the parts until its own rule removes them.
            let _ = upload.abort().await;
        }
        sent
    }

    pub(crate) async fn check_size(&self, key: &str, size: u64) -> Result<(), BucketError> {
        let (store, path) = self.locate(key)?;
        let stored = store.head(&path).await?.size;
        if stored == size {
            Ok(())
        } else {
            Err(BucketError(format!("the store has {stored} of {size} bytes")))
        }
    }

    /// Opens an object from a byte offset on, or gives `None` if it is not there.
    pub async fn download(&self, key: &str, offset: u64) -> Result<Option<Download>, BucketError> {
        let (store, path) = self.locate(key)?;
        let range = (offset > 0).then_some(GetRange::Offset(offset));
        match store.get_opts(&path, GetOptions { range, ..GetOptions::default() }).await {
            Ok(found) => Ok(Some(Download {
                length: found.range.end - found.range.start,
                bytes: found
                    .into_stream()
                    .map_err(|error| std::io::Error::other(BucketError::from(error)))
                    .boxed(),
            })),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Lists every object below a folder.
    pub fn list(&self, folder: &str) -> BoxStream<'_, Result<Object, BucketError>> {
        let describe = |found: object_store::ObjectMeta| Object {
            key: found
                .location
                .prefix_match(&self.prefix)
                .into_iter()
                .flatten()
                .collect::<Path>()
                .to_string(),
            size: found.size,
            modified: Timestamp::from_millisecond(found.last_modified.timestamp_millis()).unwrap_or_default(),
        };
        match self.locate(folder) {
            Ok((store, path)) => store.list(Some(&path)).map_ok(describe).err_into().boxed(),
            Err(error) => futures::stream::iter([Err(error)]).boxed(),
        }
    }

    /// Deletes an object, if it is there.
    pub async fn delete(&self, key: &str) -> Result<(), BucketError> {
        self.delete_all(&[key.to_owned()]).await
    }

    /// Deletes those of the objects that are there, many to a call where the store allows that.
    pub async fn delete_all(&self, keys: &[String]) -> Result<(), BucketError> {
        let store = self.store.as_deref().map_err(Clone::clone)?;
        let paths: Vec<_> = keys.iter().map(|key| Ok(self.path(key))).collect();
        let mut results = store.delete_stream(futures::stream::iter(paths).boxed());
        while let Some(result) = results.next().await {
            match result {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

fn connect(url: &str) -> Result<Arc<dyn ObjectStore>, BucketError> {
    // Few, so that a status soon says that the store is down. The caller tries again later.
    let retry =
        RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() };
    let timeout = ClientConfigKey::Timeout;
    Ok(match url.split_once("://").unwrap_or_default().0 {
        "s3" => {
            let builder = AmazonS3Builder::from_env().with_url(url).with_retry(retry);
            Arc::new(builder.with_config(AmazonS3ConfigKey::Client(timeout), CALL_TIMEOUT).build()?)
        }
        "gs" => {
            let builder = GoogleCloudStorageBuilder::from_env().with_url(url).with_retry(retry);
            Arc::new(builder.with_config(GoogleConfigKey::Client(timeout), CALL_TIMEOUT).build()?)
        }
        "az" => {
            let builder = MicrosoftAzureBuilder::from_env().with_url(url).with_retry(retry);
            Arc::new(builder.with_config(AzureConfigKey::Client(timeout), CALL_TIMEOUT).build()?)
        }
        _ => return Err(BucketError("its URL must begin with s3://, gs:// or az://".into())),
    })
}

async fn next_part(file: &mut (impl AsyncRead + Unpin), size: u64) -> std::io::Result<Vec<u8>> {
    let mut part = vec![0; size.try_into().map_err(std::io::Error::other)?];
    file.read_exact(&mut part).await.map(|_| part)
}

async fn send_parts(
    upload: &mut dyn MultipartUpload,
    file: &mut (impl AsyncRead + Unpin),
    size: u64,
) -> Result<(), BucketError> {
    let mut flying = FuturesUnordered::new();
    for part in 0..size.div_ceil(PART_BYTES) {
        if part >= PARTS_IN_FLIGHT {
            flying.try_next().await?;
        }
        let bytes = next_part(file, PART_BYTES.min(size - part * PART_BYTES)).await?;
        flying.push(upload.put_part(bytes.into()));
    }
    flying.try_collect::<()>().await?;
    Ok(upload.complete().await.map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_keeps_its_code_and_loses_its_secrets() {
        let text =
            "PUT https://a.example/b?sig=SECRET failed: 403: <?xml?><Error><Code>Denied</Code><Token>SECRET";
        assert_eq!(BucketError::new(text).to_string(), "PUT https://a.example failed: 403: Denied");
    }
}
