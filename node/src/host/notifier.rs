//! Wakes a thread when a file appears or a process ends.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use inotify::{EventMask, Inotify, WatchDescriptor, WatchMask, Watches};
use parking_lot::Mutex;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};

use crate::supervisor::Supervisor;

/// Tells one thread to look again. A call is remembered until the thread waits.
#[derive(Clone)]
pub struct Wakeup(Arc<OwnedFd>);

impl Wakeup {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)))
    }

    pub fn wake(&self) {
        // It fails only when it has been called 2^64 times.
        let _ = rustix::io::write(&*self.0, &1u64.to_ne_bytes());
    }

    /// Waits to be woken, for the end of the process behind `pidfd`, or for the timeout. True if the process ended.
    pub fn wait(&self, pidfd: &OwnedFd, timeout: Option<Duration>) -> bool {
        let mut fds = [PollFd::new(&*self.0, PollFlags::IN), PollFd::new(pidfd, PollFlags::IN)];
        // An interrupted wait is one more look.
        let _ =
            rustix::event::poll(&mut fds, timeout.and_then(|time| Timespec::try_from(time).ok()).as_ref());
        let _ = rustix::io::read(&*self.0, &mut [0u8; 8]);
        fds[1].revents().contains(PollFlags::IN)
    }
}

/// One inotify instance for all traces: root gets only 128, shared with the node's other daemons.
#[derive(Clone)]
pub struct Notifier(Arc<Mutex<Table>>);

struct Table {
    watches: Watches,
    /// For each folder, the wakeup for each prefix of file names.
    wakeups: HashMap<WatchDescriptor, HashMap<String, Wakeup>>,
    /// How many watches have been removed so far.
    removals: u64,
}

/// Ends when dropped.
pub struct Subscription {
    notifier: Notifier,
    folder: WatchDescriptor,
    prefix: String,
}

impl Notifier {
    pub fn start(supervisor: &Supervisor) -> io::Result<Self> {
        let mut inotify = Inotify::init()?;
        let notifier = Self(Arc::new(Mutex::new(Table {
            watches: inotify.watches(),
            wakeups: HashMap::new(),
            removals: 0,
        })));
        let table = Arc::clone(&notifier.0);
        supervisor.spawn("inotify", move || {
            let mut buffer = [0; 4096];
            loop {
                match inotify.read_events_blocking(&mut buffer) {
                    Ok(events) => events.for_each(|event| table.lock().dispatch(&event)),
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Err(error) => {
                        anyhow::bail!("inotify failed: {error}");
                    }
                }
            }
        })?;
        Ok(notifier)
    }

    /// Wakes a thread when a file whose name begins with `prefix` appears in the folder.
    pub fn subscribe(&self, folder: &Path, prefix: &str, wakeup: Wakeup) -> io::Result<Subscription> {
        loop {
            let (mut watches, removals) = {
                let table = self.0.lock();
                (table.watches.clone(), table.removals)
            };
            // This asks the folder's file system, which may hang, so it is done without the lock.
            let folder = watches.add(folder, WatchMask::CREATE | WatchMask::MOVED_TO)?;
            let mut table = self.0.lock();
            // Otherwise the folder's last subscriber may have taken the watch away meanwhile.
            if table.removals == removals {
                table.wakeups.entry(folder.clone()).or_default().insert(prefix.to_owned(), wakeup);
                return Ok(Subscription { notifier: self.clone(), folder, prefix: prefix.to_owned() });
            }
        }
    }
}

impl Table {
    fn dispatch(&self, event: &inotify::Event<&std::ffi::OsStr>) {
        if event.mask.contains(EventMask::Q_OVERFLOW) {
            self.wakeups.values().flat_map(HashMap::values).for_each(Wakeup::wake);
        }
        let name = event.name.unwrap_or_default().as_encoded_bytes();
        for (prefix, wakeup) in self.wakeups.get(&event.wd).into_iter().flatten() {
            if name.starts_with(prefix.as_bytes()) {
                wakeup.wake();
            }
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut table = self.notifier.0.lock();
        let Some(wakeups) = table.wakeups.get_mut(&self.folder) else { return };
        wakeups.remove(&self.prefix);
        if wakeups.is_empty() {
            table.wakeups.remove(&self.folder);
            table.removals += 1;
            // The kernel has removed it already if the folder is gone.
            let _ = table.watches.remove(self.folder.clone());
        }
    }
}
