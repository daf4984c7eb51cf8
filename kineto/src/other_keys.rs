//! The keys of a config that we have no field for.

use std::collections::BTreeMap;

/// Lines that are safe to append to a config.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OtherKeys(pub(crate) BTreeMap<String, String>);

impl OtherKeys {
    /// Drops every key but these.
    pub fn retain(&mut self, keys: &[&str]) {
        self.0.retain(|key, _| keys.contains(&key.as_str()));
    }

    pub(crate) fn lines(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(key, value)| format!("{key}={value}"))
    }
}
