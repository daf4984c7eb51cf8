//! The names in a trace, each with its role and its time, in bounded memory.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::hash::BuildHasher;

use foldhash::HashMap;

use super::frames::Frame;
use super::kernel_names::KernelKind;
use super::roles::{Role, is_server_step};
use super::spans::{Span, micros};
use crate::digest::minor::MinorName;
use crate::digest::summary::{ActivityKind, Total};
use crate::read::event::Category;
use crate::read::json::unescaped;
use crate::text::{checksum, printable, shortened, starts_with_any};

const MAX_NAMES: usize = 8192;
/// Names with a role, such as the data loader's, still get a place when the table is full.
const RESERVE: usize = 256;
const MAX_KERNEL_NAME: usize = 200;
pub(super) const MAX_NAME: usize = 100;
/// For each name in a top list, so many more are kept by their checksum.
const MINOR_NAMES_EACH: usize = 5;

pub(crate) struct Name {
    pub text: String,
    pub category: Category,
    pub role: Role,
    pub kernel: Option<KernelKind>,
    /// Present for a frame of the user's own code, and for the user's own annotation.
    pub location: Option<String>,
    pub count: u64,
    pub time: i64,
    /// The last call that lay inside no other of this name, and its thread.
    outer_call: (Span, u32),
}

impl Name {
    pub fn kind(&self) -> ActivityKind {
        match (self.role, self.category) {
            (Role::DataLoader, _) => ActivityKind::DataLoader,
            (Role::Sync, _) => ActivityKind::HostSync,
            (_, Category::Runtime) => ActivityKind::Runtime,
            (Role::ProfilerStep | Role::ServerStep | Role::OptimizerStep | Role::Gloo, _) => {
                ActivityKind::Code
            }
            (_, Category::Operator) => ActivityKind::Operator,
            _ => ActivityKind::Code,
        }
    }

    pub fn count_call(&mut self, time: i64) {
        self.count += 1;
        self.time = self.time.saturating_add(time);
    }

    /// Counts the time of an operator that calls itself once, whichever of the two calls is written first.
    pub fn count_nested_call(&mut self, span: Span, thread: u32) {
        let (outer, outer_thread) = self.outer_call;
        let holds = |a: Span, b: Span| thread == outer_thread && a.0 <= b.0 && b.1 <= a.1;
        if holds(outer, span) {
            return self.count_call(0);
        }
        self.count_call(span.1 - span.0 - if holds(span, outer) { outer.1 - outer.0 } else { 0 });
        self.outer_call = (span, thread);
    }
}

#[derive(Default)]
pub(crate) struct Names {
    /// By a 64-bit hash, because a kernel's name can take kilobytes.
    places: HashMap<u64, usize>,
    pub all: Vec<Name>,
}

/// The names that took the longest.
pub(super) struct TopNames {
    pub listed: Vec<Total>,
    pub minor: Vec<MinorName>,
    /// How many names there are in all.
    pub count: usize,
}

impl Names {
    /// The place of a name in `all`.
    pub fn place(&mut self, name: &[u8], category: Category) -> usize {
        let name = match category {
            Category::Python => Cow::Borrowed(without_address(name)),
            Category::Annotation if is_server_step(name) => Cow::Borrowed(&b"step[N]"[..]),
            Category::Annotation => unnumbered(name),
            _ if name.starts_with(b"ProfilerStep#") => unnumbered(name),
            _ => Cow::Borrowed(name),
        };
        let hash = self.places.hasher().hash_one((&*name, category as u8));
        self.places.get(&hash).copied().unwrap_or_else(|| self.insert(&name, category, hash))
    }

    #[cold]
    fn insert(&mut self, name: &[u8], category: Category, hash: u64) -> usize {
        const OTHERS: &[u8] = b"(other names)";
        let mut text = unescaped(name);
        if category == Category::Python && text.starts_with("<built-in") && !text.ends_with('>') {
            text.push('>');
        }
        let role = Role::of(&text, category);
        let kernel = (category == Category::Kernel).then(|| KernelKind::of(&text));
        let is_special = role != Role::Plain || kernel.is_some_and(KernelKind::is_communication);
        if self.all.len() >= MAX_NAMES + if is_special { RESERVE } else { 0 } && name != OTHERS {
            return self.place(OTHERS, category);
        }
        let location = match category {
            Category::Python => Frame::parse(&text).filter(Frame::is_users).map(|frame| frame.location()),
            Category::Annotation if role == Role::Plain && name != OTHERS && !is_frameworks_mark(&text) => {
                Some(text.clone())
            }
            _ => None,
        };
        let limit = if category == Category::Kernel { MAX_KERNEL_NAME } else { MAX_NAME };
        self.all.push(Name {
            text: if category == Category::Python { ending(&text) } else { shortened(&text, limit) },
            category,
            role,
            kernel,
            location: location.as_deref().map(ending),
            count: 0,
            time: 0,
            outer_call: ((0, 0), 0),
        });
        self.places.insert(hash, self.all.len() - 1);
        self.all.len() - 1
    }

    pub(super) fn with_role(&self, role: Role) -> impl Iterator<Item = &Name> {
        self.all.iter().filter(move |name| name.role == role)
    }

    pub(super) fn top(&self, limit: usize, wanted: impl Fn(&Name) -> bool) -> TopNames {
        let mut names: Vec<_> = self.all.iter().filter(|name| name.count > 0 && wanted(name)).collect();
        names.sort_by_key(|name| (Reverse(name.time), &name.text));
        let total =
            |name: &&Name| Total { name: name.text.clone(), count: name.count, total_us: micros(name.time) };
        let minor = |name: &&Name| {
            MinorName(checksum(&name.text), name.count, (name.time.unsigned_abs() + 500) / 1000)
        };
        TopNames {
            listed: names.iter().take(limit).map(total).collect(),
            minor: names.iter().skip(limit).take(limit.saturating_mul(MINOR_NAMES_EACH)).map(minor).collect(),
            count: names.len(),
        }
    }
}

fn is_frameworks_mark(name: &str) -> bool {
    starts_with_any(name, &["nccl:", "## Call CompiledFxGraph", "Torch-Compiled", "[pl]"])
}

/// The last [`MAX_NAME`] bytes, since a path says the most at its end.
fn ending(text: &str) -> String {
    let text = printable(text);
    match text.len().checked_sub(MAX_NAME + 1) {
        Some(excess) => format!("…{}", &text[text.ceil_char_boundary(excess + 4)..]),
        None => text,
    }
}

/// A method's name holds the address of its object: `<built-in method view of Tensor object at 0x7f3c>`.
fn without_address(name: &[u8]) -> &[u8] {
    let Some(inner) = name.strip_suffix(b">") else { return name };
    let digits = inner.iter().rev().take_while(|byte| byte.is_ascii_hexdigit()).count();
    inner[..inner.len() - digits].strip_suffix(b" at 0x").unwrap_or(name)
}

/// `step 41` and `step 42` are the same code: both become `step N`.
fn unnumbered(name: &[u8]) -> Cow<'_, [u8]> {
    let stem = &name[..name.iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |last| last + 1)];
    let is_numbered = stem.len() < name.len() && stem.last().is_some_and(|last| b" #_:=".contains(last));
    if is_numbered { [stem, b"N"].concat().into() } else { name.into() }
}
