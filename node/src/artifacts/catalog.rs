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
    ArtifactKind, Description, FileKey, FolderSummary, INFO, MANIFEST_STATUS, MAX_LISTED, SIDECARS,
    StoredFolder, StoredRequest, TraceInfo, is_automatic, is_name, short, split_folder,
};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::artifacts::data_folder::{CATALOG, DataFolder, list, make_folder, remove_if_there};

/// The file that holds [`Catalog::keeps_since`].
const SINCE_FILE: &str = "since";
/// The same for [`Catalog::keeps_automatic_since`].
const AUTOMATIC_SINCE_FILE: &str = "automatic-since";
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
    automatic_since: Timestamp,
}

/// Whose a folder is, beyond what its path says, and whether it goes with its request. Release 1 noted none of it.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Origin {
    /// The request's whole name.
    pub request: Option<String>,
    pub namespace_uid: Option<String>,
    pub erase_with_request: bool,
    #[serde(flatten)]
    pub description: Description,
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
        let noted = |file| fs::read_to_string(data.join(CATALOG).join(file)).ok()?.parse().ok();
        let automatic_since = noted(AUTOMATIC_SINCE_FILE).unwrap_or_default();
        let since =
            noted(SINCE_FILE).or(folders.values().map(|folder| folder.stored).min()).unwrap_or_else(now);
        Self { data, state: Mutex::new(State { folders, since, automatic_since }) }
    }

    /// Writes the catalog if it is missing, as it is at first and after a wipe. Folders that went with it are forgotten.
    pub fn restore(&self) -> io::Result<()> {
        let State { folders, since, .. } = &mut *self.state.lock();
        if self.data.join(CATALOG).join(SINCE_FILE).exists() {
            return Ok(());
        }
        for (name, lost) in folders.extract_if(.., |_, folder| !self.place(folder).exists()) {
            tracing::warn!(folder = name, "its traces were deleted from the data folder");
            *since = (*since).max(just_after(lost.stored));
        }
        folders.values().try_for_each(|folder| self.save(folder))?;
        self.save_time(SINCE_FILE, *since)
    }

    /// The time since which every stored folder is still here.
    ///
    /// Retention goes oldest first, so this one time says of every request whether it is still here.
    pub fn keeps_since(&self) -> Timestamp {
        self.state.lock().since
    }

    /// The same for the folders that triggers made, which go before people's.
    pub fn keeps_automatic_since(&self) -> Timestamp {
        let state = self.state.lock();
        state.since.max(state.automatic_since)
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
            has_manifest: folder.sizes.contains_key(MANIFEST_STATUS),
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

    /// The newest requests of a namespace that have files here.
    pub fn requests(&self, namespace: &str) -> Vec<StoredRequest> {
        let describe = |folder: &Folder| {
            let kinds: Vec<_> = folder.sizes.keys().filter_map(|file| ArtifactKind::of_file(file)).collect();
            let Origin { request, namespace_uid, description, .. } = folder.origin.clone();
            Some(StoredRequest {
                name: request.or_else(|| Some(split_folder(&folder.name)?.0.to_owned()))?,
                folder: folder.name.clone(),
                namespace_uid,
                stored: folder.stored,
                kind: *kinds.first()?,
                files: kinds.len(),
                is_in_bucket: false,
                description,
            })
        };
        let state = self.state.lock();
        let own = state.folders.values().filter(|folder| folder.namespace == namespace);
        let mut requests: Vec<_> = own.filter_map(describe).collect();
        requests.sort_by_key(|request| std::cmp::Reverse(request.stored));
        requests.truncate(MAX_LISTED);
        requests
    }

    /// Lists a file, and then moves it to its place. So no crash leaves one that retention does not know.
    pub fn add(&self, key: &FileKey, origin: &Origin, source: &Path) -> io::Result<()> {
        let size = source.metadata()?.len();
        let State { folders, since, automatic_since } = &mut *self.state.lock();
        let folder = folders.entry(key.folder.clone()).or_insert_with(|| Folder {
            namespace: key.namespace.clone(),
            name: key.folder.clone(),
            origin: origin.clone(),
            stored: now().max(*since).max(*automatic_since),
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

    /// Deletes the oldest folders, until the rest are within the limits. Those that triggers made go first.
    pub fn expire(&self, retention: Retention, now: Timestamp) -> io::Result<()> {
        let state = &mut *self.state.lock();
        let oldest_first = |of_triggers: bool| -> (Vec<_>, Vec<_>) {
            let own = state.folders.values().filter(|folder| is_automatic(&folder.name) == of_triggers);
            let mut all: Vec<_> =
                own.map(|f| ((f.stored, f.sizes.values().sum::<u64>()), f.name.clone())).collect();
            all.sort();
            all.into_iter().unzip()
        };
        let ((peoples, peoples_names), (automatic, automatic_names)) =
            (oldest_first(false), oldest_first(true));
        let (excess, automatic_excess) = retention.excess_of_both(&peoples, &automatic, now);
        let excess = excess.max(peoples.len().saturating_sub(MAX_FOLDERS));
        let too_many = (automatic.len() + peoples.len() - excess).saturating_sub(MAX_FOLDERS);
        // One time must say of each automatic folder too whether it is here, so none outlives a later one of a person.
        let outlived =
            peoples[..excess].last().map_or(0, |last| automatic.partition_point(|own| own.0 <= last.0));
        let automatic_excess = automatic_excess.max(too_many).max(outlived);

        let expired = automatic.iter().zip(&automatic_names).take(automatic_excess);
        for ((stored, _), name) in expired.chain(peoples.iter().zip(&peoples_names).take(excess)) {
            // The files first: on a full disk, that makes room for the note.
            self.remove_from(state, name, |_| true)?;
            tracing::info!(folder = name, "expired");
            let (since, file) = if is_automatic(name) {
                (&mut state.automatic_since, AUTOMATIC_SINCE_FILE)
            } else {
                (&mut state.since, SINCE_FILE)
            };
            *since = (*since).max(just_after(*stored));
            self.save_time(file, *since)?;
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

    fn save_time(&self, file: &str, time: Timestamp) -> io::Result<()> {
        self.data.replace_durably(&self.data.join(CATALOG).join(file), time.to_string().as_bytes())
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
    for (artifact, TraceInfo { request, namespace_uid, erase_with_request, description, .. }) in
        list(&place).filter_map(read)
    {
        folder.origin = Origin { request, namespace_uid, erase_with_request, description };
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
    fn automatic_folders_go_first_and_leave_the_time_for_peoples_folders_alone() {
        let root = tempfile::tempdir().unwrap();
        let keys = ["mine", "auto--1", "auto--2"].map(|name| add(&open(root.path()), name));
        let times = keys.each_ref().map(|key| open(root.path()).stored(&key.folder).unwrap());
        open(root.path()).expire(Retention { age: Duration::from_hours(1), bytes: 250 }, now()).unwrap();
        let catalog = open(root.path());
        assert_eq!(keys.each_ref().map(|key| catalog.has(key)), [true, false, true]);
        assert!(catalog.keeps_since() <= times[0]);
        assert!((just_after(times[1])..=times[2]).contains(&catalog.keeps_automatic_since()));
        let listed: Vec<_> = catalog.requests("team").into_iter().map(|request| request.name).collect();
        assert_eq!((listed, catalog.requests("other").len()), (vec!["auto--2".into(), "mine".into()], 0));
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
