//! Starts the threads that a program cannot do without, and tells it when one of them dies.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::anyhow;

/// Passes the death of a thread on to the program, which should then end.
#[derive(Clone)]
pub struct Supervisor {
    on_death: Arc<dyn Fn(anyhow::Error) + Send + Sync>,
}

impl Supervisor {
    pub fn new(on_death: impl Fn(anyhow::Error) + Send + Sync + 'static) -> Self {
        Self { on_death: Arc::new(on_death) }
    }

    /// Runs `work` on a new thread. An error or a panic counts as its death, and a plain return does not.
    pub fn spawn(
        &self,
        name: &'static str,
        work: impl FnOnce() -> anyhow::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let supervisor = self.clone();
        std::thread::Builder::new().name(name.into()).spawn(move || supervisor.run(name, work)).map(drop)
    }

    /// Does the same on the calling thread.
    pub fn run(&self, name: &str, work: impl FnOnce() -> anyhow::Result<()>) {
        match catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => (self.on_death)(error),
            Err(_) => (self.on_death)(anyhow!("the thread `{name}` panicked")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_or_an_error_is_a_death_and_a_return_is_not() {
        let (died, deaths) = std::sync::mpsc::channel();
        let supervisor = Supervisor::new(move |error| died.send(error.to_string()).unwrap());
        supervisor.spawn("waiter", || Ok(())).unwrap();
        supervisor.spawn("sweep", || panic!("a bug")).unwrap();
        supervisor.spawn("inotify", || Err(anyhow!("inotify failed"))).unwrap();
        drop(supervisor);
        let mut deaths: Vec<_> = deaths.iter().collect();
        deaths.sort();
        assert_eq!(deaths, ["inotify failed", "the thread `sweep` panicked"]);
    }
}
