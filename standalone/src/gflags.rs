//! dynolog's command line, which is gflags'.

use anyhow::Context;
use clap::CommandFactory;

use crate::settings::Settings;

/// Turns it into ours. The flags of dynolog's other monitors are left out, with a note.
pub fn translate(arguments: Vec<String>) -> anyhow::Result<Vec<String>> {
    let (mut ours, mut pending) = (vec!["dynolog".to_owned()], arguments);
    pending.reverse();
    let mut may_read = true;
    while let Some(argument) = pending.pop() {
        let bare = argument.trim_start_matches('-');
        let (name, value) =
            bare.split_once('=').map_or((bare, None), |(name, value)| (name, Some(value.to_owned())));
        let mut value = || value.clone().or_else(|| pending.pop_if(|next| !next.starts_with('-')));
        match name {
            _ if !argument.starts_with('-') => ours.push(argument),
            "flagfile" if std::mem::take(&mut may_read) => {
                let path = value().context("--flagfile takes a file")?;
                let text = std::fs::read_to_string(&path)
                    .with_context(|| format!("cannot read the flag file {path}"))?;
                pending.extend(
                    text.lines().rev().map(str::trim).filter(|line| line.starts_with('-')).map(str::to_owned),
                );
            }
            "port" => ours.push(format!("--port={}", value().unwrap_or_default())),
            "enable_ipc_monitor" | "enable-ipc-monitor" => {}
            _ if is_ours(name) => ours.push(argument),
            _ => {
                value();
                eprintln!("note: gputrace has no use for --{name}, and ignores it");
            }
        }
    }
    Ok(ours)
}

fn is_ours(name: &str) -> bool {
    matches!(name, "h" | "help" | "version")
        || Settings::command().get_arguments().any(|argument| argument.get_long() == Some(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_file_is_read_and_only_what_is_ours_stays() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "# comment\n--use_JSON\n--port=1\n--enable_ipc_monitor=true\n").unwrap();
        let line = format!(
            "--flagfile={} -port 2 --log_dir /var/log --vmodule=a=2 --nologtostderr --enable-ipc-monitor --data-dir /d",
            file.path().display()
        );
        assert_eq!(
            translate(line.split(' ').map(Into::into).collect()).unwrap()[1..],
            ["--port=1", "--port=2", "--data-dir", "/d"]
        );
    }
}
