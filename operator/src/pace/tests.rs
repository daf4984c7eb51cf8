use gputrace_api::progress::ProgressState::{self, Moving, Slow, Stalled, Unknown};

use gputrace_protocol::pace::Pace;

use super::reading::Reading;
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
fn the_first_steps_do_not_stay_in_the_status() {
    let run = &mut Simulation::default();
    live(run, &[(Stepping(1.06), 10), (Stepping(1.0), 20)]);
    assert_eq!(run.progress.as_ref().unwrap().step, "1.00s");
}

#[test]
fn a_young_runs_slowdown_keeps_its_baseline_for_two_hours_also_across_a_restart() {
    let run = &mut Simulation::default();
    live(run, &[(Stepping(1.0), 12), (Stepping(1.25), 1800)]);
    assert_eq!(states(run), [(1, Moving), (13, Slow)]);
    assert_eq!(run.progress.as_ref().unwrap().message, "The run is 25% slower than usual.");
    run.restart_operator();
    assert_eq!(live(run, &[(Unreachable, 10), (Stepping(1.25), 5300)]), 0);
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
fn one_long_pause_does_not_hide_a_hang_until_the_job_is_killed() {
    let run = &mut Simulation::default();
    live(run, &[(Stepping(1.0), 20), (Silent, 420), (Stepping(1.0), 20), (Silent, 480)]);
    assert_eq!(states(run)[3], (460, Stalled));
}

#[test]
fn workers_that_outlive_a_restart_give_the_new_attempt_no_step() {
    let old = Pace { step_seconds: Some(1.0), silent_seconds: Some(40.0), ..Pace::default() };
    let new = Pace { silent_seconds: Some(1.0), ..Pace::default() };
    let step = |age| Reading::of(&[&old, &new], std::time::Duration::from_secs(age)).step_seconds;
    assert_eq!([30, 50].map(step), [None, Some(1.0)]);
}

#[test]
fn a_long_step_is_no_stall_and_silent_agents_are_said_to_be_silent() {
    let run = &mut Simulation::default();
    live(run, &[(Stepping(20.0), 1), (Silent, 59), (Stepping(20.0), 1), (Unreachable, 29)]);
    assert_eq!(states(run), [(1, Moving)]);
    live(run, &[(Unreachable, 2)]);
    assert!(run.progress.as_ref().unwrap().message.starts_with("No agent reports"));
}
