//! The requests' folders in the bucket: listing them, and erasing one.

use std::collections::{BTreeMap, HashSet};

use futures::TryStreamExt;
use gputrace_protocol::storage::{
    ArtifactKind, FileKey, INFO, MANIFEST, SIDECARS, is_of_manifest, split_folder,
};
use gputrace_service::{Bucket, BucketError};
use jiff::Timestamp;

/// What a listing shows of one request's folder.
#[derive(Clone, Debug)]
pub struct BucketFolder {
    pub namespace: String,
    pub name: String,
    pub request_uid: String,
    pub first_upload: Timestamp,
    pub last_upload: Timestamp,
    pub bytes: u64,
    /// One of its `.info` files, which mark a folder as gputrace's.
    pub info: Option<FileKey>,
}

impl BucketFolder {
    /// Its key in the bucket.
    pub fn path(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

/// Lists the folders below a path, which is empty for the whole bucket. `each_file` sees the key of
/// every trace and sidecar in them.
pub async fn list_folders(
    bucket: &Bucket,
    below: &str,
    mut each_file: impl FnMut(FileKey),
) -> Result<Vec<BucketFolder>, BucketError> {
    let (mut objects, mut folders) = (bucket.list(below), BTreeMap::new());
    while let Some(object) = objects.try_next().await? {
        // A deeper key is that of another installation, whose prefix lies below ours.
        let [namespace, name, file] = object.key.split('/').collect::<Vec<_>>()[..] else { continue };
        let (Some((_, uid)), Some(_)) = (split_folder(name), artifact_of(file)) else { continue };
        let folder = folders.entry(format!("{namespace}/{name}")).or_insert_with(|| BucketFolder {
            namespace: namespace.into(),
            name: name.into(),
            request_uid: uid.into(),
            first_upload: object.modified,
            last_upload: object.modified,
            bytes: 0,
            info: None,
        });
        folder.first_upload = folder.first_upload.min(object.modified);
        folder.last_upload = folder.last_upload.max(object.modified);
        folder.bytes += object.size;
        let key = FileKey { namespace: namespace.into(), folder: name.into(), file: file.into() };
        if file.ends_with(INFO) && folder.info.is_none() {
            folder.info = Some(key.clone());
        }
        each_file(key);
    }
    Ok(folders.into_values().collect())
}

/// The name of the artifact that a file is, or is a sidecar of. Any other file has none.
pub fn artifact_of(file: &str) -> Option<&str> {
    let artifact = SIDECARS.iter().find_map(|suffix| file.strip_suffix(suffix)).unwrap_or(file);
    // It may be a whole key. The files of a manifest count as one artifact.
    let name = file.rsplit('/').next().unwrap_or_default();
    let manifest = is_of_manifest(name).then(|| &file[..file.len() - name.len() + MANIFEST.len()]);
    ArtifactKind::of_file(artifact).map(|_| artifact).or(manifest)
}

/// Deletes each trace in a folder that has its `.info` beside it, with its sidecars. The `.info`
/// files go last, so that an erasure that breaks off can be taken up again.
pub async fn erase(bucket: &Bucket, path: &str) -> Result<(), BucketError> {
    let mut keys = Vec::new();
    list_folders(bucket, path, |key| keys.push(key.to_string())).await?;
    let (marks, mut others): (Vec<_>, Vec<_>) = keys.into_iter().partition(|key| key.ends_with(INFO));
    let marked: HashSet<_> = marks.iter().filter_map(|mark| artifact_of(mark)).collect();
    others.retain(|key| artifact_of(key).is_some_and(|artifact| marked.contains(artifact)));
    bucket.delete_all(&others).await?;
    bucket.delete_all(&marks).await
}
