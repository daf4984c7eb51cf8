use gputrace_api::progress::ProgressState::{self, Moving, Slow, Stalled, Unknown};

use super::simulation::Doing::{self, Evaluating, Silent, Starting, Stepping, Traced, Unreachable};
use super::simulation::Simulation;

/// Gives the number of times that the status changed.
fn live(run: &mut Simulation, script: &[(Doing, u32)]) -> usize {
    let seconds = script.iter().flat_map(|&(doing, seconds)| (0..seconds).map(move |_| doing));
    let changes = |doing: &Doing| {
        let before = run.progress.clone();
        run.second(*doing);
        run.progress != before
    };
    seconds.filter(changes).count()
}

fn states(run: &Simulation) -> Vec<(i64, ProgressState)> {
    let changes = &run.progress.as_ref().unwrap().changes;
    changes.iter().map(|change| (change.time.0.as_second(), change.state)).collect()
}

#[test]
fn a_steady_run_is_written_at_its_start_and_then_never() {
    let run = &mut Simulation::default();
    assert_eq!(live(run, &[(Starting, 600), (Stepping(0.4), 60)]), 3);
    let day: Vec<_> =
        (0..300).flat_map(|_| [(Stepping(0.397), 20), (Evaluating, 60), (Stepping(0.403), 20)]).collect();
    assert_eq!(live(run, &day), 0);
    let progress = run.progress.as_ref().unwrap();
    assert_eq!((progress.step.as_str(), progress.baseline_us), ("400ms", Some(400_000)));
    assert_eq!(states(run), [(1, Unknown), (601, Moving)]);
}

#[test]
fn a_young_runs_slowdown_keeps_its_baseline_for_an_hour_also_across_a_restart() {
    let run = &mut Simulation::default();
    live(run, &[(Stepping(1.0), 12), (Stepping(1.25), 1800)]);
    assert_eq!(states(run), [(1, Moving), (13, Slow)]);
    assert_eq!(run.progress.as_ref().unwrap().message, "A step takes 25% longer than its baseline.");
    run.restart_operator();
    assert_eq!(live(run, &[(Unreachable, 10), (Stepping(1.25), 1700)]), 0);
    live(run, &[(Stepping(1.25), 200)]);
    assert_eq!((states(run)[2].1, run.progress.as_ref().unwrap().baseline_us), (Moving, Some(1_250_000)));
}

#[test]
fn a_brief_slowdown_a_trace_and_a_slow_start_are_no_slowdown() {
    let run = &mut Simulation::default();
    live(run, &[(Stepping(3.0), 15), (Stepping(1.0), 100), (Stepping(2.0), 25), (Stepping(1.0), 60)]);
    live(run, &[(Traced(2.0), 120), (Stepping(2.0), 8), (Stepping(1.0), 60)]);
    assert_eq!(states(run), [(1, Moving)]);
}

#[test]
fn a_stall_dates_from_the_last_collective_and_a_pause_that_was_seen_before_is_none() {
    let run = &mut Simulation::default();
    live(run, &[(Stepping(1.0), 20), (Silent, 40), (Stepping(1.0), 20)]);
    assert_eq!(states(run), [(1, Moving), (20, Stalled), (61, Moving)]);
    run.restart_attempt();
    live(run, &[(Starting, 100), (Stepping(1.0), 20), (Silent, 59)]);
    assert_eq!(states(run)[3..], [(81, Unknown), (181, Moving)]);
    live(run, &[(Silent, 1)]);
    assert_eq!(states(run)[5], (200, Stalled));
}

#[test]
fn a_long_step_is_no_stall_and_silent_agents_are_said_to_be_silent() {
    let run = &mut Simulation::default();
    live(run, &[(Stepping(20.0), 1), (Silent, 59), (Stepping(20.0), 1), (Unreachable, 29)]);
    assert_eq!(states(run), [(1, Moving)]);
    live(run, &[(Unreachable, 2)]);
    assert!(run.progress.as_ref().unwrap().message.starts_with("No agent reports"));
}
