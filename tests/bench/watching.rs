//! How well real PyTorch jobs are watched: their step times, their hangs and slowdowns, false alarms, and the cost.

use std::thread::sleep;
use std::time::{Duration, Instant};

use gputrace_api::progress::{Capture, Cause, ProgressState};
use gputrace_api::run::TrainingRunStatus;
use gputrace_tests::cluster::{ForkedJob, Process, nodes, on_node};
use gputrace_tests::stuck::is_at;
use gputrace_tests::{Sandbox, repository};
use serde_json::{Value, json};

use crate::figures::{mean_and_error, median, spread};

const SHAPES: [&str; 8] = [
    "ddp+log+evaluate",
    "ddp+even+checkpoint",
    "ddp+accumulate+log",
    "ddp+clip",
    "fsdp+log+evaluate",
    "fsdp+even+checkpoint",
    "fsdp+accumulate",
    "fsdp+clip+log",
];
const HANGS: usize = 8;
const SLOWDOWNS: usize = 20;
const SLOW_FOR_SECONDS: u64 = 10;
const HEALTHY: [&str; 3] =
    ["ddp+log+evaluate+checkpoint", "fsdp+evaluate+checkpoint", "ddp+accumulate+evaluate+checkpoint"];
const HEALTHY_TIME: Duration = Duration::from_mins(30);
const COST_ROUNDS: usize = 20;
const COST_ROUND: Duration = Duration::from_secs(10);
/// Agents that were frozen catch up and connect again, which is no part of watching.
const CATCHING_UP: Duration = Duration::from_secs(3);

fn start<'a>(team: &'a Sandbox, case: &str, variables: &[(&str, &str)]) -> ForkedJob<'a> {
    ForkedJob::start(team, "paced.py", case, ForkedJob::with(variables))
}

fn until_baseline(team: &Sandbox) {
    team.run_when("stuck", |status| status.progress.as_ref().is_some_and(|own| own.baseline_us.is_some()));
}

fn status(team: &Sandbox) -> TrainingRunStatus {
    team.run_when("stuck", |_| true)
}

fn add_trigger(team: &Sandbox, when: &Value) {
    team.apply(&Sandbox::trigger("watch", json!({"when": when, "cooldown": "0s"}))).run();
}

/// The length of each step that rank 0 has logged.
fn logged_steps(team: &Sandbox, job: &ForkedJob<'_>) -> Vec<f64> {
    let log = team.exec(&job.pods[0], "cat /tmp/steps.0").run();
    let ends: Vec<f64> = log.lines().filter_map(|line| line.split_once(' ')?.1.parse().ok()).collect();
    ends.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

pub fn steps() {
    for case in SHAPES {
        let team = Sandbox::for_pods();
        let job = start(&team, case, &[("STEP_MS", "400"), ("PAUSE_EVERY", "20")]);
        sleep(Duration::from_secs(30));
        let shown = status(&team).progress.and_then(|progress| u32::try_from(progress.step_us?).ok());
        let mut steps = logged_steps(&team, &job);
        steps.sort_by(f64::total_cmp);
        let (shown, logged) = (f64::from(shown.unwrap_or(0)) / 1e6, median(steps.clone()));
        let [error, low, high] = [shown, steps[steps.len() / 4], steps[steps.len() * 3 / 4]]
            .map(|seconds| (seconds / logged - 1.0) * 100.0);
        println!("{case}: {shown:.4} s in the status, {logged:.4} s in the log: {error:+.1}%");
        println!("  half of the {} logged steps lie from {low:+.1}% to {high:+.1}%", steps.len());
    }
}

pub fn hangs() {
    let (script, mut seconds) = (repository().join("tests/workloads/paced.py"), Vec::new());
    for trial in 0..HANGS {
        let (team, rank) = (Sandbox::for_pods(), trial % 4);
        let job = start(&team, ["ddp", "fsdp"][trial / 4 % 2], &[]);
        add_trigger(&team, &json!({"stalledFor": "10s"}));
        until_baseline(&team);
        let began = Instant::now();
        job.direct(&format!("{rank} hang 1"));
        let found = team.run_when("stuck", |status| !status.verdict.is_empty());
        let (took, capture) = (began.elapsed().as_secs_f64(), &found.captures[0]);
        if capture.rank == rank.try_into().ok()
            && is_at(&capture.location.as_str().into(), &script, "mark: hang")
        {
            seconds.push(took);
        } else {
            println!("  WRONG for rank {rank}: {}", found.verdict);
        }
    }
    println!(
        "the right rank and line in {} of {HANGS} hangs, after: {}",
        seconds.len(),
        spread(seconds, "s")
    );
}

pub fn slowdowns() {
    let (mut seconds, mut named, mut extra) = (Vec::new(), 0, 0);
    // A namespace's budget has room for this many.
    for first in (0..SLOWDOWNS).step_by(10) {
        let team = Sandbox::for_pods();
        let job = start(&team, "ddp+log", &[("STEP_MS", "400")]);
        add_trigger(&team, &json!({"slowerBy": {"percent": 20, "for": format!("{SLOW_FOR_SECONDS}s")}}));
        until_baseline(&team);
        for trial in first..first + 10 {
            let (before, rank, began) = (status(&team).capture_count, trial % 4, Instant::now());
            // The workload's percent is of its sleep, and a step takes a little longer than that.
            let percent = 25.0 * median(logged_steps(&team, &job)[..20].to_vec()) / 0.4;
            job.direct(&format!("{rank} log {percent:.1}"));
            let steps_before = logged_steps(&team, &job).len();
            while status(&team).capture_count == before && began.elapsed().as_secs() < 4 * SLOW_FOR_SECONDS {
                sleep(Duration::from_millis(250));
            }
            if status(&team).capture_count > before {
                seconds.push(began.elapsed().as_secs_f64());
                let found = team.run_when("stuck", |status| status.captures.iter().all(Capture::is_settled));
                named +=
                    usize::from(found.captures.last().is_some_and(|last| {
                        last.cause == Cause::Slowdown && last.rank == rank.try_into().ok()
                    }));
            } else {
                let slowed = median(logged_steps(&team, &job).split_off(steps_before));
                let progress = status(&team).progress;
                println!("  MISSED in trial {trial}, with a step of {slowed:.4} s in the log: {progress:?}");
            }
            job.direct("none log 0");
            let after =
                team.run_when("stuck", |status| status.captures.iter().all(|capture| !capture.ongoing));
            extra += (after.capture_count - before - 1).max(0);
            sleep(Duration::from_secs(5));
        }
    }
    println!(
        "a slowdown of 25% was caught in {} of {SLOWDOWNS}, after: {}",
        seconds.len(),
        spread(seconds, "s")
    );
    println!("  the rank was named in {named}, and there were {extra} second requests");
}

/// The jobs run side by side. The first checkpoint of each is over before the trigger comes.
pub fn healthy() {
    let teams = HEALTHY.map(|_| Sandbox::for_pods());
    for (team, case) in teams.iter().zip(HEALTHY) {
        start(team, case, &[("STEP_MS", "500"), ("PAUSE_EVERY", "120"), ("PAUSE_SECONDS", "15")]);
    }
    for team in &teams {
        team.run_when("stuck", |status| {
            status.progress.as_ref().is_some_and(|own| own.longest_pause.is_some())
        });
        add_trigger(
            team,
            &json!({"stalledFor": "10s", "slowerBy": {"percent": 20, "for": format!("{SLOW_FOR_SECONDS}s")}}),
        );
    }
    let began = jiff::Timestamp::now();
    sleep(HEALTHY_TIME);
    for (team, case) in teams.iter().zip(HEALTHY) {
        let status = status(team);
        let changes = status.progress.iter().flat_map(|progress| &progress.changes);
        let alarms =
            changes.filter(|change| change.time.0 > began && change.state != ProgressState::Moving).count();
        println!(
            "{case}: {} requests, and {alarms} changes to another state than Moving",
            status.capture_count
        );
        status
            .captures
            .iter()
            .for_each(|capture| println!("  {} at {}: {}", capture.cause, capture.time.0, capture.verdict));
    }
}

/// The CPU time of each agent and its followers, and their anonymous memory, in seconds and megabytes.
fn agents_usage() -> (f64, f64) {
    let of_node = |node: &String| {
        let pid = Process::agent(node).pid;
        let script = format!(
            "for pid in {pid} $(cat /proc/{pid}/task/*/children); do cat /proc/$pid/task/*/schedstat; grep RssAnon /proc/$pid/status; done | \
             awk '/RssAnon/ {{ memory += $2 / 1000; next }} {{ cpu += $1 / 1e9 }} END {{ print cpu, memory }}'"
        );
        let printed = on_node(node, &script).run();
        let (cpu, memory) = printed.split_once(' ').unwrap();
        (cpu.parse::<f64>().unwrap(), memory.parse::<f64>().unwrap())
    };
    nodes().iter().map(of_node).fold((0.0, 0.0), |sum, own| (sum.0 + own.0, sum.1 + own.1))
}

fn print_agents_usage(what: &str) {
    let (began, (before, _)) = (Instant::now(), agents_usage());
    sleep(Duration::from_secs(40));
    let (after, megabytes) = agents_usage();
    let percent = (after - before) / began.elapsed().as_secs_f64() * 100.0;
    println!("{what}: both agents with their followers take {percent:.2}% of a core, and {megabytes:.0} MB");
}

/// Rounds with the agents frozen, in which nothing reads the job, alternate with rounds in which they watch.
pub fn cost() {
    let team = Sandbox::for_pods();
    print_agents_usage("no job");
    let job = start(&team, "fsdp+log", &[("RANKS", "4"), ("WORLD_SIZE", "8"), ("STEP_MS", "200")]);
    until_baseline(&team);
    print_agents_usage("8 ranks of FSDP2");
    let round = || {
        let before = logged_steps(&team, &job).len();
        sleep(COST_ROUND);
        median(logged_steps(&team, &job).split_off(before + 1))
    };
    let agents: Vec<_> = nodes().iter().map(|node| Process::agent(node)).collect();
    let slowdown = |_| {
        sleep(CATCHING_UP);
        let (watched, _frozen): (_, Vec<_>) = (round(), agents.iter().map(Process::freeze).collect());
        (watched / round() - 1.0) * 100.0
    };
    let percents: Vec<_> = (0..COST_ROUNDS).map(slowdown).collect();
    let (mean, error) = mean_and_error(&percents);
    println!("  a step is longer while it is watched by: {}", spread(percents, "%"));
    println!("  the mean is {mean:.2}%, with a standard error of {error:.2}");
}
