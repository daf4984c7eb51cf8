//! Whose a stored folder is. Its key has only a namespace's name, which a later namespace can take,
//! and the first 63 characters of a request's name, which other requests can share.

use std::collections::{BTreeMap, HashMap};

use gputrace_protocol::storage::{MAX_NAME, StoredFolder, split_folder};
use jiff::Timestamp;
use kube::core::ObjectMeta;

/// One namespace, as distinct from any other that has had its name.
#[derive(Clone, Debug)]
pub struct NamespaceIdentity {
    pub name: String,
    pub uid: String,
    /// In whole seconds, rounded down.
    pub created: Timestamp,
}

impl NamespaceIdentity {
    pub fn of(namespace: ObjectMeta) -> Option<Self> {
        Some(Self { name: namespace.name?, uid: namespace.uid?, created: namespace.creation_timestamp?.0 })
    }

    /// Whether an object in it was made in it. One of an earlier namespace can linger in a cache, and
    /// also in the API server if that namespace's finalizer was removed by hand.
    pub fn has_made(&self, object: &ObjectMeta) -> bool {
        object.creation_timestamp.as_ref().is_some_and(|created| created.0 >= self.created)
    }

    /// Whether a folder under its name is its own: by the noted uid, or where release 1 noted none, by time.
    pub(super) fn owns(&self, folder: &StoredFolder) -> bool {
        self.has_stored(folder.namespace_uid.as_deref(), folder.stored)
    }

    /// The same, from the uid that a folder notes and the time of its first file.
    pub(super) fn has_stored(&self, namespace_uid: Option<&str>, stored: Timestamp) -> bool {
        namespace_uid.map_or(stored >= self.created, |uid| uid == self.uid)
    }
}

/// What a namespace has stored under a request's name.
#[derive(Debug, PartialEq, Eq)]
pub enum FolderMatch {
    /// The folders that are surely of requests with that name, and an entry for each silent node.
    Sure(Vec<StoredFolder>),
    /// No folder surely is. Those with these names may be.
    Ambiguous(Vec<String>),
}

/// The names of a namespace's own requests that still exist, by uid.
#[derive(Default)]
pub struct LiveNames(HashMap<String, String>);

impl LiveNames {
    pub fn new(namespace: &NamespaceIdentity, requests: Vec<ObjectMeta>) -> Self {
        let own = requests.into_iter().filter(|request| namespace.has_made(request));
        Self(own.filter_map(|request| request.uid.zip(request.name)).collect())
    }

    /// The name of the request that a folder is of.
    pub fn of_folder(&self, folder: &str) -> Option<&str> {
        self.0.get(split_folder(folder)?.1).map(String::as_str)
    }
}

/// How a folder stands to the name that was asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fit {
    Yes,
    No,
    /// Its request's name was cut short, and not noted.
    Maybe,
}

/// Picks the namespace's folders of the requests that had this name. `wanted` may also be a folder's
/// own name. A request that still exists vouches for its folder, whatever a node's clock said.
pub fn match_folders(
    found: &[StoredFolder],
    namespace: &NamespaceIdentity,
    wanted: &str,
    live: &LiveNames,
) -> FolderMatch {
    let fit = |folder: &StoredFolder| {
        let live_name = live.of_folder(&folder.folder);
        let uncut_name =
            split_folder(&folder.folder).map(|(name, _)| name).filter(|name| name.len() < MAX_NAME);
        match live_name.or(folder.request.as_deref()).or(uncut_name) {
            _ if live_name.is_none() && !namespace.owns(folder) => Fit::No,
            name if name == Some(wanted) || folder.folder == wanted => Fit::Yes,
            // A folder's name that was asked for is no request's.
            None if split_folder(wanted).is_none_or(|(name, _)| name.len() != MAX_NAME) => Fit::Maybe,
            Some(_) | None => Fit::No,
        }
    };
    let fits: BTreeMap<_, _> =
        merge_places(found).into_iter().map(|(name, folder)| (name, fit(&folder))).collect();
    let with_fit =
        |wanted: Fit| fits.iter().filter(move |(_, fit)| **fit == wanted).map(|(name, _)| (*name).to_owned());
    if with_fit(Fit::Yes).next().is_none() && with_fit(Fit::Maybe).next().is_some() {
        return FolderMatch::Ambiguous(with_fit(Fit::Maybe).collect());
    }
    let is_shown = |folder: &&StoredFolder| {
        folder.error.is_some() || fits.get(folder.folder.as_str()) == Some(&Fit::Yes)
    };
    FolderMatch::Sure(found.iter().filter(is_shown).cloned().collect())
}

/// Joins what each place knows of a folder. Half-way through an upgrade, only some note its owner.
fn merge_places(found: &[StoredFolder]) -> BTreeMap<&str, StoredFolder> {
    let mut merged = BTreeMap::new();
    for one in found.iter().filter(|one| one.error.is_none()) {
        let known = merged.entry(one.folder.as_str()).or_insert_with(|| one.clone());
        known.stored = known.stored.min(one.stored);
        known.request = known.request.take().or_else(|| one.request.clone());
        known.namespace_uid = known.namespace_uid.take().or_else(|| one.namespace_uid.clone());
    }
    merged
}

#[cfg(test)]
mod tests {
    use gputrace_protocol::storage;
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn namespace() -> NamespaceIdentity {
        NamespaceIdentity { name: "team".into(), uid: "new".into(), created: at(100) }
    }

    fn uid(number: u8) -> String {
        format!("{number:036}")
    }

    /// A folder as release 1 stored it.
    fn unnoted(name: &str, number: u8, second: i64) -> StoredFolder {
        StoredFolder {
            folder: storage::folder(name, &uid(number)),
            stored: at(second),
            ..StoredFolder::default()
        }
    }

    fn noted(name: &str, number: u8, second: i64, namespace_uid: &str) -> StoredFolder {
        StoredFolder {
            request: Some(name.into()),
            namespace_uid: Some(namespace_uid.into()),
            ..unnoted(name, number, second)
        }
    }

    fn live(name: &str, number: u8, second: i64) -> LiveNames {
        let (name, uid, creation_timestamp) = (Some(name.into()), Some(uid(number)), Some(Time(at(second))));
        LiveNames::new(
            &namespace(),
            vec![ObjectMeta { name, uid, creation_timestamp, ..ObjectMeta::default() }],
        )
    }

    #[test]
    fn a_folder_is_a_namespaces_by_its_noted_uid_or_else_by_time_or_by_a_live_request() {
        let nobody = LiveNames::default;
        for (places, live, is_own) in [
            (vec![noted("a", 1, 50, "new")], nobody(), true),
            (vec![noted("a", 1, 150, "old")], nobody(), false),
            (vec![unnoted("a", 1, 100)], nobody(), true),
            (vec![unnoted("a", 1, 99)], nobody(), false),
            (vec![unnoted("a", 1, 150), unnoted("a", 1, 99)], nobody(), false),
            (vec![unnoted("a", 1, 150), noted("a", 1, 150, "old")], nobody(), false),
            (vec![unnoted("a", 1, 99)], live("a", 1, 100), true),
            (vec![unnoted("a", 1, 99)], live("a", 1, 98), false),
            (vec![unnoted("a", 1, 99)], live("a", 2, 100), false),
        ] {
            let expected = if is_own { places.clone() } else { Vec::new() };
            assert_eq!(
                match_folders(&places, &namespace(), "a", &live),
                FolderMatch::Sure(expected),
                "{places:?}"
            );
        }
    }

    #[test]
    fn a_name_that_was_cut_short_is_never_guessed() {
        let stem = "n".repeat(MAX_NAME);
        let [monday, tuesday] = ["monday", "tuesday"].map(|day| format!("{stem}-{day}"));
        let find = |found: &[StoredFolder], name: &str| {
            match_folders(found, &namespace(), name, &LiveNames::default())
        };

        let new = [noted(&monday, 1, 101, "new"), noted(&tuesday, 2, 102, "new"), unnoted(&monday, 1, 101)];
        assert_eq!(find(&new, &monday), FolderMatch::Sure(vec![new[0].clone(), new[2].clone()]));
        assert_eq!(find(&new, &stem), FolderMatch::Sure(Vec::new()));

        let old = [unnoted(&monday, 1, 101), unnoted(&tuesday, 2, 102), unnoted(&monday, 3, 99)];
        let both = || FolderMatch::Ambiguous(vec![old[0].folder.clone(), old[1].folder.clone()]);
        assert_eq!([find(&old, &monday), find(&old, &stem)], [both(), both()]);
        assert_eq!(find(&old, &old[0].folder), FolderMatch::Sure(vec![old[0].clone()]));
        assert_eq!(find(&old, &old[2].folder), FolderMatch::Sure(Vec::new()));
        let beside_tuesday = match_folders(&old, &namespace(), &monday, &live(&tuesday, 2, 100));
        assert_eq!(beside_tuesday, FolderMatch::Ambiguous(vec![old[0].folder.clone()]));
    }
}
