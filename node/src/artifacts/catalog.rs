//! The list of what the agent wrote. Nothing else is ever served or deleted.
//!
//! A later release must read these files: a new field needs a default.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gputrace_protocol::RequestName;
use gputrace_protocol::retention::Retention;
use gputrace_protocol::storage::{
    ArtifactKind, FileKey, FolderSummary, INFO, SIDECARS, StoredFolder, TraceInfo, is_name, short,
    split_folder,
};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::artifacts::data_folder::{CATALOG, DataFolder, list, make_folder, remove_if_there};

/// The file that holds [`Catalog::keeps_since`].
const SINCE_FILE: &str = "since";
/// The most requests that a node keeps, which bounds the agent's memory.
const MAX_FOLDERS: usize = 5000;

pub struct Catalog {
    data: DataFolder,
    state: Mutex<State>,
}

struct State {
    /// By the folder's name, which has the request's uid in it.
    folders: BTreeMap<String, Folder>,
    since: Timestamp,
}

/// Whose a folder is, beyond what its path says, and whether it goes with its request. Release 1 noted none of it.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Origin {
    /// The request's whole name.
    pub request: Option<String>,
    pub namespace_uid: Option<String>,
    pub erase_with_request: bool,
}

#[derive(Clone, Deserialize, Serialize)]
struct Folder {
    namespace: String,
    name: String,
    #[serde(flatten)]
    origin: Origin,
    /// When its first file came.
    stored: Timestamp,
    /// The size of each file, by its name.
    sizes: BTreeMap<String, u64>,
}

impl Catalog {
    /// Reads the catalog, and writes nothing. An entry that is damaged is worked out again from its folder.
    pub fn open(data: DataFolder) -> Self {
        let read = |file: PathBuf| {
            let name = file.file_name()?.to_str()?.strip_suffix(".json")?;
            let whole = fs::read(&file).ok().and_then(|bytes| serde_json::from_slice::<Folder>(&bytes).ok());
            whole.or_else(|| {
                tracing::warn!(file = %file.display(), "a catalog file is damaged; reading its folder instead");
                list(data.root()).find_map(|namespace| rebuild(&namespace, name))
            })
        };
        let folders: BTreeMap<_, _> =
            list(&data.join(CATALOG)).filter_map(read).map(|folder| (folder.name.clone(), folder)).collect();
        let noted =
            fs::read_to_string(data.join(CATALOG).join(SINCE_FILE)).ok().and_then(|text| text.parse().ok());
        let since = noted.or(folders.values().map(|folder| folder.stored).min()).unwrap_or_else(now);
        Self { data, state: Mutex::new(State { folders, since }) }
    }

    /// Writes the catalog if it is missing, as it is at first and after a wipe. Folders that went with it are forgotten.
    pub fn restore(&self) -> io::Result<()> {
        let State { folders, since } = &mut *self.state.lock();
        if self.since_file().exists() {
            return Ok(());
        }
        for (name, lost) in folders.extract_if(.., |_, folder| !self.place(folder).exists()) {
            tracing::warn!(folder = name, "its traces were deleted from the data folder");
            *since = (*since).max(just_after(lost.stored));
        }
        folders.values().try_for_each(|folder| self.save(folder))?;
        self.save_since(*since)
    }

    /// The time since which every stored folder is still here.
    ///
    /// Retention goes oldest first, so this one time says of every request whether it is still here.
    pub fn keeps_since(&self) -> Timestamp {
        self.state.lock().since
    }

    /// When a folder's first file came.
    pub fn stored(&self, folder: &str) -> Option<Timestamp> {
        Some(self.state.lock().folders.get(folder)?.stored)
    }

    pub fn bytes(&self) -> u64 {
        self.state.lock().folders.values().flat_map(|folder| folder.sizes.values()).sum()
    }

    pub fn has(&self, key: &FileKey) -> bool {
        let holds =
            |folder: &Folder| folder.namespace == key.namespace && folder.sizes.contains_key(&key.file);
        self.state.lock().folders.get(&key.folder).is_some_and(holds)
    }

    /// Finds the folders of the requests that had this name, and the one that has this name itself.
    pub fn find(&self, RequestName { namespace, name }: &RequestName) -> Vec<StoredFolder> {
        let is_wanted = |folder: &&Folder| {
            // Several long names can share one shortened name.
            let is_of_request = split_folder(&folder.name)
                .is_some_and(|(shortened, _)| shortened == short(name))
                && folder.origin.request.as_ref().is_none_or(|whole| whole == name);
            folder.namespace == *namespace && (is_of_request || folder.name == *name)
        };
        let describe = |folder: &Folder| StoredFolder {
            folder: folder.name.clone(),
            stored: folder.stored,
            traces: folder
                .sizes
                .keys()
                .filter(|file| ArtifactKind::of_file(file).is_some())
                .cloned()
                .collect(),
            request: folder.origin.request.clone(),
            namespace_uid: folder.origin.namespace_uid.clone(),
            ..StoredFolder::default()
        };
        self.state.lock().folders.values().filter(is_wanted).map(describe).collect()
    }

    /// Every folder, without its files.
    pub fn folders(&self) -> Vec<FolderSummary> {
        let summary = |folder: &Folder| FolderSummary {
            namespace: folder.namespace.clone(),
            folder: folder.name.clone(),
            stored: folder.stored,
            erase_with_request: folder.origin.erase_with_request,
        };
        self.state.lock().folders.values().map(summary).collect()
    }

    /// Lists a file, and then moves it to its place. So no crash leaves one that retention does not know.
    pub fn add(&self, key: &FileKey, origin: &Origin, source: &Path) -> io::Result<()> {
        let size = source.metadata()?.len();
        let State { folders, since } = &mut *self.state.lock();
        let folder = folders.entry(key.folder.clone()).or_insert_with(|| Folder {
            namespace: key.namespace.clone(),
            name: key.folder.clone(),
            origin: origin.clone(),
            stored: now().max(*since),
            sizes: BTreeMap::new(),
        });
        folder.sizes.insert(key.file.clone(), size);
        self.save(folder)?;
        let place = self.place(folder);
        make_folder(&place)?;
        fs::rename(source, place.join(&key.file))?;
        File::open(place)?.sync_all()
    }

    /// Deletes those files of a folder that `chosen` takes.
    pub fn remove(&self, name: &str, chosen: impl Fn(&str) -> bool) -> io::Result<()> {
        self.remove_from(&mut self.state.lock(), name, chosen)
    }

    fn remove_from(&self, state: &mut State, name: &str, chosen: impl Fn(&str) -> bool) -> io::Result<()> {
        let Some(folder) = state.folders.get_mut(name) else { return Ok(()) };
        let place = self.place(folder);
        for file in folder.sizes.keys().filter(|file| chosen(file)) {
            remove_if_there(&place.join(file))?;
        }
        folder.sizes.retain(|file, _| !chosen(file));
        if !folder.sizes.is_empty() {
            return self.save(folder);
        }
        // A folder with anything else in it stays.
        let _ = place.ancestors().take(2).try_for_each(fs::remove_dir);
        state.folders.remove(name);
        remove_if_there(&self.entry(name))
    }

    /// Deletes the oldest folders, until the rest are within the limits.
    pub fn expire(&self, retention: Retention, now: Timestamp) -> io::Result<()> {
        let state = &mut *self.state.lock();
        let mut oldest: Vec<_> = state
            .folders
            .values()
            .map(|f| ((f.stored, f.sizes.values().sum::<u64>()), f.name.clone()))
            .collect();
        oldest.sort();
        let sizes: Vec<_> = oldest.iter().map(|(size, _)| *size).collect();
        let excess = retention.excess(&sizes, now).max(oldest.len().saturating_sub(MAX_FOLDERS));
        for ((stored, _), name) in &oldest[..excess] {
            // The files first: on a full disk, that makes room for the note.
            self.remove_from(state, name, |_| true)?;
            tracing::info!(folder = name, "expired");
            state.since = state.since.max(just_after(*stored));
            self.save_since(state.since)?;
        }
        Ok(())
    }

    /// Deletes every listed file.
    pub fn purge(self) -> io::Result<()> {
        let names: Vec<_> = self.state.lock().folders.keys().cloned().collect();
        names.iter().try_for_each(|name| self.remove(name, |_| true))
    }

    fn place(&self, folder: &Folder) -> PathBuf {
        self.data.join(&folder.namespace).join(&folder.name)
    }

    fn entry(&self, name: &str) -> PathBuf {
        self.data.join(CATALOG).join(format!("{name}.json"))
    }

    fn save(&self, folder: &Folder) -> io::Result<()> {
        self.data.replace_durably(&self.entry(&folder.name), &serde_json::to_vec(folder)?)
    }

    fn since_file(&self) -> PathBuf {
        self.data.join(CATALOG).join(SINCE_FILE)
    }

    fn save_since(&self, since: Timestamp) -> io::Result<()> {
        self.data.replace_durably(&self.since_file(), since.to_string().as_bytes())
    }
}

/// The time in whole microseconds, as a status has it.
fn now() -> Timestamp {
    Timestamp::from_microsecond(Timestamp::now().as_microsecond()).unwrap_or_default()
}

fn just_after(time: Timestamp) -> Timestamp {
    time + Duration::from_micros(1)
}

/// Works a folder's entry out from its `.info` files, which only an agent writes.
fn rebuild(namespace: &Path, name: &str) -> Option<Folder> {
    let place = namespace.join(name);
    let mut folder = Folder {
        namespace: namespace.file_name()?.to_str().filter(|namespace| is_name(namespace))?.to_owned(),
        name: name.to_owned(),
        origin: Origin::default(),
        stored: now(),
        sizes: BTreeMap::new(),
    };
    let read = |file: PathBuf| {
        let artifact = file.file_name()?.to_str()?.strip_suffix(INFO)?.to_owned();
        let info: TraceInfo = serde_json::from_slice(&fs::read(file).ok()?).ok()?;
        (info.trace.file_name() == artifact).then_some((artifact, info))
    };
    for (artifact, TraceInfo { request, namespace_uid, erase_with_request, .. }) in
        list(&place).filter_map(read)
    {
        folder.origin = Origin { request, namespace_uid, erase_with_request };
        for file in [""].iter().chain(&SIDECARS).map(|suffix| format!("{artifact}{suffix}")) {
            let Ok(found) = place.join(&file).metadata() else { continue };
            let written = found.modified().ok().and_then(|time| Timestamp::try_from(time).ok());
            folder.stored = folder.stored.min(written.unwrap_or(folder.stored));
            folder.sizes.insert(file, found.len());
        }
    }
    (!folder.sizes.is_empty()).then_some(folder)
}

#[cfg(test)]
mod tests {
    use gputrace_protocol::storage::TRACE;

    use super::*;
    use crate::artifacts::data_folder::Place;

    const UID: &str = "0b5c2f52-1111-4222-8333-444455556666";

    fn open(root: &Path) -> Catalog {
        Catalog::open(DataFolder::new(root, Place::Trusted).unwrap())
    }

    fn add(catalog: &Catalog, request: &str) -> FileKey {
        let key = FileKey {
            namespace: "team".into(),
            folder: format!("{request}-{UID}"),
            file: format!("p{TRACE}"),
        };
        catalog.add(&key, &Origin::default(), catalog.data.draft_of(&[0; 100]).unwrap().path()).unwrap();
        key
    }

    #[test]
    fn retention_takes_the_oldest_after_a_restart_and_leaves_what_is_not_ours() {
        let root = tempfile::tempdir().unwrap();
        let first = open(root.path());
        let [z, a, m] = ["z", "a", "m"].map(|name| add(&first, name));
        let times = [&z, &a, &m].map(|key| first.stored(&key.folder).unwrap());
        let foreign = root.path().join(z.beside(TRACE).to_string());
        fs::write(&foreign, "mine").unwrap();
        fs::write(root.path().join(CATALOG).join("damaged.json"), "{").unwrap();

        let (day, exists) =
            (Duration::from_hours(24), |key: &FileKey| root.path().join(key.to_string()).exists());
        open(root.path()).expire(Retention { age: day, bytes: 250 }, now()).unwrap();
        let catalog = open(root.path());
        assert_eq!([&z, &a, &m].map(exists), [false, true, true]);
        assert_eq!(times.map(|time| time >= catalog.keeps_since()), [false, true, true]);

        catalog.expire(Retention { age: day, bytes: 250 }, now() + day * 2).unwrap();
        assert!(!exists(&m) && foreign.exists() && catalog.bytes() == 0);
    }

    #[test]
    fn a_catalog_of_the_first_release_opens_and_serves_only_its_own_namespace() {
        let root = tempfile::tempdir().unwrap();
        let entry = format!(
            r#"{{"namespace": "team", "name": "slow-{UID}", "stored": "2026-01-01T00:00:00Z", "sizes": {{"p{TRACE}": 7}}}}"#
        );
        fs::create_dir(root.path().join(CATALOG)).unwrap();
        fs::write(root.path().join(CATALOG).join("a.json"), entry).unwrap();
        let catalog = open(root.path());
        assert_eq!(catalog.keeps_since().to_string(), "2026-01-01T00:00:00Z");
        let found = |namespace: &str, name: &str| {
            catalog.find(&RequestName { namespace: namespace.into(), name: name.into() }).len()
        };
        assert_eq!([found("team", "slow"), found("team", "slo"), found("other", "slow")], [1, 0, 0]);
        let folder = format!("slow-{UID}");
        assert_eq!([found("team", &folder), found("other", &folder)], [1, 0]);
        let key = |namespace: &str| FileKey {
            namespace: namespace.into(),
            folder: format!("slow-{UID}"),
            file: format!("p{TRACE}"),
        };
        assert!(catalog.has(&key("team")) && !catalog.has(&key("other")));
    }
}
