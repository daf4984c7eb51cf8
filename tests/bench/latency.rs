//! From `kubectl apply` to `Succeeded`, and the start skew, with real PyTorch on `make cluster-up`.

use std::time::{Duration, Instant};

use gputrace_tests::cluster::Trainer;
use gputrace_tests::{Sandbox, Status};
use serde_json::{Value, json};

use crate::figures::spread;

pub fn run() {
    let team = Sandbox::for_pods();
    let slow_poll = Trainer::new("slow-poll", "trainer.py")
        .container(json!({"env": [{"name": "KINETO_CONFIG", "value": "/none"}]}));
    team.start([Trainer::new("a", "trainer.py"), slow_poll]);
    measure(&team, "one pod, default request, 1 s poll", &json!({"target": {"pod": "a"}}), 30, 1);
    measure(&team, "one pod, default request, 5 s poll", &json!({"target": {"pod": "slow-poll"}}), 10, 5);
    drop(team);

    let (default, job) =
        (Sandbox::borrow("default"), json!({"workload": {"kind": "Job", "name": "example-train"}}));
    for (label, spec, runs) in [
        ("by duration", json!({"target": job}), 20),
        ("3 iterations", json!({"target": job, "iterations": 3}), 20),
    ] {
        let statuses = measure(&default, &format!("four ranks on two nodes, {label}"), &spec, runs, 1);
        let skews = statuses
            .iter()
            .map(|status| f64::from(i32::try_from(status.start_skew_microseconds.unwrap()).unwrap()) / 1e3);
        println!("  start skew: {}", spread(skews.collect(), "ms"));
    }
}

fn measure(team: &Sandbox, label: &str, spec: &Value, runs: u32, poll_seconds: u32) -> Vec<Status> {
    team.trace(spec.clone());
    let run = |index| {
        // Spread over the poll interval, since the end of one trace is in step with the polls.
        std::thread::sleep(Duration::from_secs(poll_seconds.into()) * index / runs);
        let started = Instant::now();
        let name = team.request(spec.clone());
        team.kubectl(&format!("wait gtr/{name} --for=condition=Finished --timeout=2m")).run();
        (started.elapsed().as_secs_f64(), team.succeeded(&name))
    };
    let (times, statuses): (Vec<_>, Vec<_>) = (0..runs).map(run).unzip();
    let retried = statuses.iter().filter(|status| status.attempt > 1).count();
    println!("{label}: {}; {retried} needed another attempt", spread(times, "s"));
    statuses
}
