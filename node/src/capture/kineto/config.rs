//! The config that a process gets for one file.

use gputrace_kineto::{self as kineto, ActivityConfig, Config, Options, Settings, TracePath};
use gputrace_protocol::RecordOptions;

use crate::host::folder::Folder;

/// Makes libkineto write the file `name`, with the options that were asked for over those of the settings.
pub fn build(
    settings: Settings,
    asked: RecordOptions,
    folder: &Folder,
    name: &str,
    window: kineto::Window,
) -> Option<Config> {
    let base = settings.options;
    let options = Options {
        shapes: asked.shapes || base.shapes,
        stacks: asked.stacks || base.stacks,
        memory: asked.memory || base.memory,
        flops: asked.flops || base.flops,
        modules: asked.modules || base.modules,
    };
    let is_probe = matches!(window, kineto::Window::ProbeAt { .. });
    let (options, other) = if is_probe { Default::default() } else { (options, settings.other) };
    let separator = if folder.path.ends_with('/') { "" } else { "/" };
    let file = TracePath::new(&format!("{}{separator}{}", folder.path, name)).ok()?;
    Some(Config::from(&ActivityConfig { file, window, options, other }))
}
