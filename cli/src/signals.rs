//! The signals that ask the plugin to stop.

use std::io;

/// What a shell reports of a program that SIGINT ended.
const INTERRUPTED_STATUS: u8 = 130;

/// Catches SIGINT and SIGTERM from now on. The future waits for one, and gives the exit status for it.
#[cfg(unix)]
pub fn catch_stop() -> io::Result<impl Future<Output = u8> + use<>> {
    use tokio::signal::unix::{SignalKind, signal};
    const TERMINATED_STATUS: u8 = 143;

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => INTERRUPTED_STATUS,
            _ = terminate.recv() => TERMINATED_STATUS,
        }
    })
}

/// Catches Ctrl-C from now on. The future waits for it, and gives the exit status for it.
#[cfg(windows)]
pub fn catch_stop() -> io::Result<impl Future<Output = u8> + use<>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
        INTERRUPTED_STATUS
    })
}
