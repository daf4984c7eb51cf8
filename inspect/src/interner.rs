//! A list in which equal things stand once, and are named by their index.

use std::collections::HashMap;
use std::hash::Hash;

pub struct Interner<T> {
    items: Vec<T>,
    indexes: HashMap<T, usize>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { items: Vec::new(), indexes: HashMap::new() }
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    /// The index of an item, which is added if it is new.
    pub fn index(&mut self, item: T) -> usize {
        *self.indexes.entry(item).or_insert_with_key(|item| {
            self.items.push(item.clone());
            self.items.len() - 1
        })
    }

    pub fn items(&self) -> &[T] {
        &self.items
    }

    pub fn into_items(self) -> Vec<T> {
        self.items
    }
}
