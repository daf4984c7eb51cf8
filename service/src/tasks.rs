//! Tasks that a program cannot do without. If one dies, the program ends, and Kubernetes starts it again.

use std::panic::AssertUnwindSafe;

use anyhow::anyhow;
use futures::FutureExt;
use tokio::task::{AbortHandle, JoinSet};

/// Tasks that should run for as long as this set lives. Dropping it stops them.
#[derive(Default)]
pub struct Tasks(JoinSet<anyhow::Error>);

impl Tasks {
    /// Starts a task. `name` stands in the error if it returns or panics.
    pub fn spawn(&mut self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(AssertUnwindSafe(task).catch_unwind().map(move |outcome| match outcome {
            Ok(()) => anyhow!("{name} ended"),
            Err(_) => anyhow!("{name} panicked"),
        }));
    }

    /// Waits until a task dies, and gives the error with which the program should end.
    pub async fn first_death(&mut self) -> anyhow::Error {
        match self.0.join_next().await {
            Some(joined) => joined.unwrap_or_else(Into::into),
            None => std::future::pending().await,
        }
    }
}

/// Starts a task that may end or be stopped, and ends the process if it panics.
pub fn spawn_or_exit(name: &'static str, task: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
    let task = tokio::spawn(async move {
        if AssertUnwindSafe(task).catch_unwind().await.is_err() {
            eprintln!("error: {name} panicked");
            std::process::exit(1);
        }
    });
    task.abort_handle()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_panics_or_returns_is_named_while_the_others_run() {
        let mut tasks = Tasks::default();
        tasks.spawn("the server", std::future::pending());
        tasks.spawn("retention", async { panic!("a bug") });
        assert_eq!(tasks.first_death().await.to_string(), "retention panicked");
        tasks.spawn("the watch", async {});
        assert_eq!(tasks.first_death().await.to_string(), "the watch ended");
    }
}
