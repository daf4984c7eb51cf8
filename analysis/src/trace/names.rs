//! The names in a trace, each with its role and its time, in bounded memory.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use foldhash::HashMap;

use super::spans::micros;
use crate::digest::{ActivityKind, Total};
use crate::read::event::Category;
use crate::read::json::unescaped;
use crate::render::units::printable;

const MAX_NAMES: usize = 8192;
/// Names with a role, such as the data loader's, still get a place when the table is full.
const RESERVE: usize = 256;
const MAX_KERNEL_NAME: usize = 200;
pub(super) const MAX_NAME: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Plain,
    DataLoader,
    ProfilerStep,
    OptimizerStep,
    /// One node of a backward pass.
    Backward,
    Gloo,
    Sync,
    /// Reads a tensor's value, which blocks only if the tensor is on a GPU.
    Item,
    Launch,
    GraphLaunch,
}

pub(crate) struct Name {
    pub text: String,
    pub category: Category,
    pub role: Role,
    pub count: u64,
    pub time: i64,
}

impl Name {
    pub fn kind(&self) -> ActivityKind {
        match (self.role, self.category) {
            (Role::DataLoader, _) => ActivityKind::DataLoader,
            (Role::Sync, _) => ActivityKind::HostSync,
            (_, Category::Runtime) => ActivityKind::Runtime,
            // Before PyTorch 1.12, annotations have the category of operators.
            (Role::Plain | Role::Item | Role::Backward, Category::Operator) => ActivityKind::Operator,
            _ => ActivityKind::Code,
        }
    }
}

#[derive(Default)]
pub(crate) struct Names {
    /// By a 64-bit hash, because a kernel's name can take kilobytes.
    places: HashMap<u64, usize>,
    pub all: Vec<Name>,
}

impl Names {
    /// Counts an event, and returns the place of its name in `all`.
    pub fn count(&mut self, name: &[u8], category: Category, time: i64) -> usize {
        let is_numbered = matches!(category, Category::Annotation) || name.starts_with(b"ProfilerStep#");
        let place =
            if is_numbered { self.place(&unnumbered(name), category) } else { self.place(name, category) };
        let name = &mut self.all[place];
        name.count += 1;
        name.time = name.time.saturating_add(time);
        place
    }

    fn place(&mut self, name: &[u8], category: Category) -> usize {
        const OTHERS: &[u8] = b"(other names)";
        let hash = self.places.hasher().hash_one((name, category as u8));
        if let Some(&place) = self.places.get(&hash) {
            return place;
        }
        let role = role(name, category);
        if self.all.len() >= MAX_NAMES + if role == Role::Plain { 0 } else { RESERVE } && name != OTHERS {
            return self.place(OTHERS, category);
        }
        let limit = if category == Category::Kernel { MAX_KERNEL_NAME } else { MAX_NAME };
        self.all.push(Name { text: shortened(&unescaped(name), limit), category, role, count: 0, time: 0 });
        self.places.insert(hash, self.all.len() - 1);
        self.all.len() - 1
    }

    /// The names that took the longest, and how many there are in all.
    pub fn top(&self, limit: usize, wanted: impl Fn(&Name) -> bool) -> (Vec<Total>, usize) {
        let mut names: Vec<_> = self.all.iter().filter(|name| wanted(name)).collect();
        names.sort_by_key(|name| (Reverse(name.time), &name.text));
        let total =
            |name: &&Name| Total { name: name.text.clone(), count: name.count, total_us: micros(name.time) };
        (names.iter().take(limit).map(total).collect(), names.len())
    }
}

fn role(name: &[u8], category: Category) -> Role {
    let has = |part: &[u8]| name.windows(part.len()).any(|window| window == part);
    match category {
        Category::Kernel | Category::Python => Role::Plain,
        Category::Runtime if name.ends_with(b"Synchronize") => Role::Sync,
        Category::Runtime if matches!(name, b"cudaMemcpy" | b"hipMemcpy" | b"hipMemcpyWithStream") => {
            Role::Sync
        }
        Category::Runtime if has(b"Launch") && has(b"Kernel") => Role::Launch,
        Category::Runtime if has(b"GraphLaunch") => Role::GraphLaunch,
        Category::Operator if name.starts_with(b"autograd::engine::evaluate_function") => Role::Backward,
        _ if name.starts_with(b"enumerate(DataLoader)") || name.starts_with(b"enumerate(DataPipe)") => {
            Role::DataLoader
        }
        _ if name.starts_with(b"ProfilerStep#") => Role::ProfilerStep,
        _ if name.starts_with(b"Optimizer.step#") => Role::OptimizerStep,
        _ if name.starts_with(b"gloo:") => Role::Gloo,
        _ if name == b"aten::item" => Role::Item,
        _ => Role::Plain,
    }
}

/// `step 41` and `step 42` are the same code: both become `step N`.
fn unnumbered(name: &[u8]) -> Vec<u8> {
    let stem = &name[..name.iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |last| last + 1)];
    let is_numbered = stem.len() < name.len() && stem.last().is_some_and(|last| b" #_:=".contains(last));
    if is_numbered { [stem, b"N"].concat() } else { name.to_vec() }
}

/// At most `limit` bytes. A cut name ends in a checksum, since C++ names often differ only late.
pub(super) fn shortened(name: &str, limit: usize) -> String {
    let name = printable(name);
    if name.len() <= limit {
        return name;
    }
    let mut checksum = flate2::Crc::new();
    checksum.update(name.as_bytes());
    format!("{}…{:08x}", &name[..name.floor_char_boundary(limit - 11)], checksum.sum())
}
