use std::time::Duration;

use gputrace_api::Phase;
use gputrace_api::progress::Capture;
use gputrace_api::progress::Cause::{self, Schedule, Slowdown, Stall};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::budget::Budget;
use super::comparison::compare;
use super::decision::{Decision, close_incidents, decide};
use super::reviewer::{new_capture, trim};
use super::rule::Rule;
use crate::pace::simulation::Doing::{self, Evaluating, Silent, Starting, Stepping, Unreachable};
use crate::pace::simulation::Simulation;
use crate::trigger_limits::TriggerLimits;

struct Watched {
    rule: Rule,
    run: Simulation,
    captures: Vec<Capture>,
}

impl Watched {
    fn by(spec: &Value) -> Self {
        let trigger = serde_json::from_value(json!({"metadata": {"name": "watch"}, "spec": spec})).unwrap();
        Self { rule: Rule::of(&trigger), run: Simulation::default(), captures: Vec::new() }
    }

    /// Gives each firing, with its second counted from the start of the script.
    fn live(&mut self, script: &[(Doing, u32)]) -> Vec<(usize, Cause)> {
        let Self { rule, run, captures } = self;
        let seconds = script.iter().flat_map(|&(doing, seconds)| (0..seconds).map(move |_| doing));
        let fires = |(doing, second): (Doing, usize)| {
            run.second(doing);
            close_incidents(captures, &run.history, |_| Some(rule));
            let Decision::Fire { cause, began } = decide(rule, &run.history, captures, run.now) else {
                return None;
            };
            let capture = new_capture(rule, cause, began, second.to_string(), &run.history, run.now);
            captures.push(Capture { phase: Some(Phase::Succeeded), ..capture });
            trim(captures);
            Some((second, cause))
        };
        seconds.zip(1_usize..).filter_map(fires).collect()
    }
}

#[test]
fn a_hang_fires_once_however_long_it_lasts_and_whoever_restarts() {
    let watched = &mut Watched::by(&json!({"when": {"stalledFor": "10s"}, "cooldown": "0s"}));
    assert_eq!(watched.live(&[(Starting, 600), (Stepping(0.5), 20), (Silent, 4000)]), [(630, Stall)]);
    watched.run.restart_operator();
    assert_eq!(watched.live(&[(Silent, 100)]), []);
    watched.run.restart_attempt();
    assert_eq!(
        watched.live(&[(Silent, 100), (Starting, 100), (Stepping(0.5), 20), (Silent, 20)]),
        [(230, Stall)]
    );
}

#[test]
fn one_old_report_of_a_moving_run_does_not_end_a_stall() {
    let watched = &mut Watched::by(&json!({"when": {"stalledFor": "10s"}, "cooldown": "0s"}));
    assert_eq!(
        watched.live(&[(Stepping(0.5), 20), (Silent, 15), (Doing::Misreported, 1), (Silent, 15)]),
        [(30, Stall)]
    );
}

#[test]
fn a_checkpoint_fires_only_the_first_time_and_an_evaluation_never() {
    let watched = &mut Watched::by(
        &json!({"when": {"stalledFor": "10s", "slowerBy": {"percent": 20}}, "cooldown": "0s"}),
    );
    let epoch = [(Stepping(0.5), 100), (Silent, 30), (Stepping(0.5), 10), (Evaluating, 300)];
    assert_eq!(watched.live(&epoch), [(110, Stall)]);
    watched.run.restart_operator();
    assert_eq!(watched.live(&[[(Unreachable, 60); 4], epoch, epoch].concat()), []);
}

#[test]
fn a_slowdown_fires_once_and_the_next_waits_for_the_cooldown() {
    let watched =
        &mut Watched::by(&json!({"when": {"slowerBy": {"percent": 20, "for": "1m"}}, "cooldown": "10m"}));
    assert_eq!(watched.live(&[(Stepping(1.0), 20), (Stepping(1.15), 200), (Stepping(1.0), 20)]), []);
    assert_eq!(watched.live(&[(Stepping(1.25), 100)]), [(61, Slowdown)]);
    watched.run.restart_operator();
    assert_eq!(
        watched.live(&[(Stepping(1.25), 100), (Stepping(1.0), 61), (Stepping(1.3), 3000)]),
        [(561, Slowdown)]
    );
}

#[test]
fn a_seeded_noisy_run_never_fires() {
    let mut random = fastrand::Rng::with_seed(15);
    let watched =
        &mut Watched::by(&json!({"when": {"stalledFor": "10s", "slowerBy": {"percent": 20, "for": "30s"}}}));
    let stretch = |_| match random.u8(..20) {
        0 => [(Stepping(1.0), 1), (Silent, random.u32(..9))],
        1 => [(Stepping(2.0), random.u32(..12)), (Stepping(1.0), 10)],
        _ => [(Stepping(0.92 + 0.16 * random.f64()), random.u32(..12)), (Evaluating, random.u32(..2))],
    };
    assert_eq!(watched.live(&[(Stepping(1.0), 20)]), []);
    assert_eq!(watched.live(&(0..1000).flat_map(stretch).collect::<Vec<_>>()), []);
}

#[test]
fn a_schedule_begins_after_the_start_up_and_reports_only_a_change_beyond_the_noise() {
    let watched = &mut Watched::by(&json!({"when": {"every": "1h"}}));
    let fired = watched.live(&[
        (Starting, 300),
        (Stepping(1.0), 1000),
        (Stepping(1.03), 3600),
        (Stepping(1.2), 3600),
    ]);
    assert_eq!(fired, [(309, Schedule), (3909, Schedule), (7509, Schedule)]);
    let [same, slower] =
        [0, 1].map(|index| compare(&watched.captures[index], &watched.captures[index + 1], None));
    assert_eq!((same.regression, same.percent, slower.regression), (false, Some(3), true));
    assert_eq!(slower.message, "A step took 1.03s and now takes 1.20s, which is 17% longer.");
    assert_eq!(Watched::by(&json!({"when": {"every": "1h"}})).live(&[(Starting, 700)]), [(600, Schedule)]);
}

#[test]
fn scheduled_captures_do_not_push_a_hangs_verdict_out_of_the_status() {
    let watched = &mut Watched::by(&json!({"when": {"every": "10s", "stalledFor": "10s"}}));
    watched.live(&[(Stepping(1.0), 20), (Silent, 20), (Stepping(1.0), 1000)]);
    assert_eq!((watched.captures.len(), watched.captures[0].cause), (20, Stall));
}

#[test]
fn budgets_hold_for_an_hour_and_schedules_leave_half_to_incidents() {
    let limits =
        TriggerLimits { inspect_stalls_after: None, max_triggered_per_namespace: 4, max_triggered: 6 };
    let (mut budget, start) = (Budget::new(limits, Vec::new()), Timestamp::UNIX_EPOCH);
    let mut granted =
        |namespace, cause, now| (0..9).filter(|_| budget.spend(namespace, cause, now).is_ok()).count();
    assert_eq!(
        [("a", Schedule), ("a", Stall), ("b", Schedule), ("b", Stall)]
            .map(|(name, cause)| granted(name, cause, start)),
        [2, 2, 0, 2]
    );
    assert_eq!(granted("a", Stall, start + Duration::from_hours(1)), 4);
}
