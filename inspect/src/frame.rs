//! A Python frame, and whose code it is.

use gputrace_analysis::is_known_library;
use gputrace_analysis::render::{clipped, printable};
use serde::{Deserialize, Serialize};

const MAX_FILE: usize = 240;
const MAX_FUNCTION: usize = 120;
const PACKAGE_FOLDERS: [&str; 2] = ["/site-packages/", "/dist-packages/"];

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    /// The path, as the process knows it.
    pub file: String,
    /// With its class, from Python 3.11 on.
    pub function: String,
    pub line: i32,
}

impl Frame {
    /// Takes the job's own text, and makes it short and safe to show. A long path keeps its end.
    pub fn new(file: &str, function: &str, line: i32) -> Self {
        let file = printable(file);
        let start = file.ceil_char_boundary(file.len().saturating_sub(MAX_FILE));
        Self { file: file[start..].to_owned(), function: clipped(&printable(function), MAX_FUNCTION), line }
    }

    /// As `train.py:88 in log_metrics`.
    pub fn location(&self) -> String {
        let parts = if self.file.ends_with("/__init__.py") { 2 } else { 1 };
        let start = self.file.rmatch_indices('/').nth(parts - 1).map_or(0, |(slash, _)| slash + 1);
        format!("{}:{} in {}", &self.file[start..], self.line, self.name())
    }

    /// As `Loader.read (torch/utils/data/x.py:12)`: a library's path begins with its package.
    pub fn label(&self) -> String {
        let in_python = || Some(self.file.split_once("/lib/python3")?.1.split_once('/')?.1);
        let file = self.path_in_packages().or_else(in_python).unwrap_or(&self.file);
        format!("{} ({file}:{})", self.function, self.line)
    }

    /// The function's name without its class.
    pub(crate) fn name(&self) -> &str {
        self.function.rsplit('.').next().unwrap_or_default()
    }

    fn path_in_packages(&self) -> Option<&str> {
        PACKAGE_FOLDERS.iter().find_map(|folder| Some(self.file.rsplit_once(folder)?.1))
    }

    /// Its path below the `torch` package, which may also be a source tree.
    pub(crate) fn path_in_torch(&self) -> Option<&str> {
        match self.path_in_packages() {
            Some(path) => path.strip_prefix("torch/"),
            None => Some(self.file.split_once("/pytorch/torch/")?.1),
        }
    }

    pub(crate) fn is_in_torch(&self, folder: &str) -> bool {
        self.path_in_torch().is_some_and(|path| path.starts_with(folder))
    }

    pub(crate) fn is_standard_library(&self) -> bool {
        let is_with_python = self.file.contains("/lib/python3") || self.file.contains("/lib64/python3");
        self.file.starts_with("<frozen ") || is_with_python && self.path_in_packages().is_none()
    }

    /// Whether it is this function of this module of the standard library.
    pub(crate) fn is_standard(&self, module: &str, function: &str) -> bool {
        self.name() == function && self.file.ends_with(module) && self.is_standard_library()
    }

    /// Whether the user wrote it. An installed package counts unless it is a well-known one, since an image
    /// often has the job's own code installed.
    pub(crate) fn is_users(&self) -> bool {
        if let Some(path) = self.path_in_packages() {
            return !is_known_library(path.split(['/', '.']).next().unwrap_or_default());
        }
        let is_generated = self.file.contains("torchinductor_")
            || self.file.starts_with('<') && !matches!(self.file.as_str(), "<string>" | "<stdin>");
        !is_generated && !self.is_standard_library() && self.path_in_torch().is_none()
    }

    /// A comprehension's frame is at the line of the function around it, which has the better name.
    fn is_comprehension(&self) -> bool {
        matches!(self.name(), "<genexpr>" | "<listcomp>" | "<dictcomp>" | "<setcomp>")
    }
}

/// The index of the deepest frame of the user's own code, in a stack that begins with its root.
pub(crate) fn deepest_users(stack: &[&Frame]) -> Option<usize> {
    // A root in a `bin` folder or in `-c` only starts the program, as torchrun's and multiprocessing's do.
    let is_starter = |index: usize, frame: &Frame| {
        index == 0
            && stack.len() > 1
            && (frame.file.contains("/bin/")
                || frame.file == "<string>" && stack[1].is_standard("spawn.py", "spawn_main"))
    };
    let mut own =
        stack.iter().enumerate().rev().filter(|&(index, frame)| {
            frame.is_users() && !frame.is_comprehension() && !is_starter(index, frame)
        });
    // Beside code that is not installed, an unknown package is most likely a library too.
    own.clone().find(|(_, frame)| frame.path_in_packages().is_none()).or(own.next()).map(|(index, _)| index)
}
