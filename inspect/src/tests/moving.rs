use gputrace_analysis::{CpuThrottling, FindingKind};

use super::fixture::*;
use crate::rhythm::Rhythm;
use crate::*;

const LOGGING: &str = "train.py:160 main > log.py:88 log_metrics";

/// A rank with steps of 0.5 s, which issues each collective this many seconds after the earliest would.
fn stepping(number: i32, all: &[i32], late: f64) -> Made {
    rank(number).stepped(("0", all), 0.5, 0.3 - late)
}

fn named(report: &Report) -> Vec<(i32, &str)> {
    report.stragglers.iter().map(|one| (one.rank.unwrap(), one.location.as_str())).collect()
}

#[test]
fn a_gpus_late_host_is_named_with_its_line_unless_its_gpu_has_work_all_the_time() {
    let all = world(8);
    let job = |use_of_late_gpu| {
        verdict(all.iter().map(|&number| {
            match number {
                5 => stepping(5, &all, 0.1)
                    .seen(IN_FORWARD, Wait::Running, 150)
                    .seen(AT_ITEM, Wait::Running, 250)
                    .seen(LOGGING, Wait::Running, 100)
                    .on_gpu(use_of_late_gpu),
                _ => stepping(number, &all, 0.0)
                    .seen(IN_FORWARD, Wait::Running, 150)
                    .seen(AT_ITEM, Wait::Running, 350)
                    .on_gpu(100.0),
            }
        }))
    };
    let report = job(80.0);
    assert_eq!(
        (named(&report), report.stragglers[0].delay_per_step_us),
        (vec![(5, "log.py:88 in log_metrics")], Some(100_000.0))
    );
    assert_eq!((named(&job(100.0)), job(100.0).needs_trace), (vec![], true));
}

#[test]
fn a_clock_that_is_off_makes_no_straggler() {
    let all = world(16);
    let alike =
        |number| {
            stepping(number, &all, if number < 8 { 0.0 } else { 0.08 })
                .seen(IN_FORWARD, Wait::Running, 400)
                .seen(IN_BACKWARD, Wait::Lock, 100)
        };
    assert_eq!(named(&verdict(all.iter().map(|&number| alike(number)))), []);
}

/// FSDP across tensor parallelism. The first collective of a step waits for the slow rank, and its victims are late at the next.
#[test]
fn in_a_mesh_with_equal_calls_for_each_layer_only_the_rank_that_is_late_by_itself_is_named() {
    let in_mesh = |number: i32, own_line: &str| {
        let (data, tensor) = ([number % 2, number % 2 + 2], [number / 2 * 2, number / 2 * 2 + 1]);
        // For each call of a step: its group, and whether this rank issues it late.
        let step = [
            (("dp", &data[..]), "all_gather", number == 2),
            (("tp", &tensor[..]), "all_reduce", number % 2 == 0),
            (("dp", &data[..]), "all_gather", number % 2 == 0),
            (("tp", &tensor[..]), "all_reduce", true),
            (("dp", &data[..]), "all_gather", true),
            (("dp", &data[..]), "reduce_scatter", true),
        ];
        let calls = (0..10).flat_map(|count| step.iter().zip(0..).map(move |call| (count, call)));
        let made = calls.fold(rank(number), |made, (count, (&(group, operation, is_late), index))| {
            let time = 0.5 * f64::from(count) + 0.001 * f64::from(index) + if is_late { 0.1 } else { 0.0 };
            made.issued(group, operation, 4.9 - time, true)
        });
        let made = made.seen(IN_FORWARD, Wait::Running, 400);
        match number {
            2 => made.seen(own_line, Wait::Running, 100),
            0 => made.seen(IN_FORWARD, Wait::Lock, 100),
            _ => made.seen(AT_ITEM, Wait::Lock, 100),
        }
    };
    for (stack, location) in [(LOGGING, "log.py:88 in log_metrics"), (IN_FORWARD, "model.py:7 in forward")] {
        let report = verdict((0..4).map(|number| in_mesh(number, stack)));
        assert_eq!(named(&report), [(2, location)], "{report:#?}");
        assert!(report.verdict.contains("by 100 ms of each step of 500 ms"), "{}", report.verdict);
    }
}

#[test]
fn chance_makes_no_straggler_among_a_thousand_ranks_and_one_that_is_a_quarter_slower_is_found() {
    for slow in [None, Some(777)] {
        let mut random = fastrand::Rng::with_seed(14);
        let report = verdict((0..1024).map(|number| {
            let share = if Some(number) == slow { 0.95 } else { 0.75 };
            let working = u32::try_from((0..500).filter(|_| random.f64() < share).count()).unwrap();
            rank(number).seen(IN_FORWARD, Wait::Running, working).seen(IN_BACKWARD, Wait::Lock, 500 - working)
        }));
        assert_eq!(named(&report), Vec::from_iter(slow.map(|number| (number, "model.py:7 in forward"))));
    }
}

#[test]
fn a_throttled_straggler_has_its_cpu_limit_as_the_cause() {
    let all = world(4);
    let throttling = CpuThrottling { periods_percent: 90.0, time_percent: 40.0, limit_cores: Some(0.5) };
    let report = verdict(all.iter().map(|&number| {
        match number {
            2 => stepping(2, &all, 0.2)
                .seen(IN_FORWARD, Wait::Running, 480)
                .seen(IN_BACKWARD, Wait::Lock, 20)
                .with(|made| made.surroundings.cpu_throttling = Some(throttling)),
            _ => stepping(number, &all, 0.0).seen(IN_FORWARD, Wait::Running, 280).seen(
                IN_BACKWARD,
                Wait::Lock,
                220,
            ),
        }
    }));
    assert!(
        report.stragglers[0].cause.starts_with("Its container was stopped at its CPU limit of 0.5 cores"),
        "{report:#?}"
    );
}

#[test]
fn ranks_that_are_alike_get_the_place_of_their_time_and_a_finding_only_for_a_known_cost() {
    let all = world(4);
    let loading =
        "train.py:99 main > torch/utils/data/dataloader.py:1 __next__ > python/selectors.py:1 select";
    let job = |stack, change: fn(&mut Inspection)| {
        verdict(all.iter().map(|&number| {
            stepping(number, &all, 0.0)
                .seen(stack, Wait::Poll, 200)
                .seen(IN_FORWARD, Wait::Running, 300)
                .with(change)
        }))
    };
    let kinds = |report: Report| {
        (report.findings.iter().map(|found| found.kind).collect::<Vec<_>>(), report.needs_trace)
    };
    assert_eq!(kinds(job(loading, |_| {})), (vec![FindingKind::DataLoader], false));
    assert_eq!(
        kinds(job(LOGGING, |made| made.reading.threads[0].samples[0].is_collecting = true)),
        (vec![FindingKind::GarbageCollection], false)
    );
    assert_eq!(
        kinds(job(LOGGING, |made| made.surroundings.memory.stalled_percent = Some(30.0))),
        (vec![FindingKind::MemoryPressure], false)
    );
    let healthy = job(LOGGING, |_| {});
    assert!(
        healthy
            .verdict
            .ends_with("The largest share of the time, 60%, is spent running at model.py:7 in forward."),
        "{}",
        healthy.verdict
    );
    assert_eq!(kinds(healthy), (vec![], true));
}

#[test]
fn the_step_is_the_period_of_the_collectives_also_with_many_equal_ones_in_it() {
    let all = world(2);
    for calls_in_a_step in [1, 2, 3, 12] {
        let ages = (0..10).flat_map(|step| {
            (0..calls_in_a_step).map(move |call| 20.0 - 2.0 * f64::from(step) - 0.01 * f64::from(call))
        });
        let made = ages.fold(rank(0), |made, age| made.issued(("0", &all), "all_reduce", age, true));
        let step = Rhythm::of(made.0.reading.recorder.history().unwrap()).unwrap().step_seconds.unwrap();
        assert!((step - 2.0).abs() < 0.001, "{calls_in_a_step} calls: {step}");
    }
}

#[test]
fn steps_of_uneven_length_are_not_taken_in_pairs() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..20 {
        let (all, mut age) = (world(2), 100.0);
        let made = (0..30).fold(rank(0), |made, _| {
            age -= 1.0 + 2.0 * random.f64();
            made.issued(("0", &all), "all_reduce", age, true)
        });
        let step = Rhythm::of(made.0.reading.recorder.history().unwrap()).unwrap().step_seconds.unwrap();
        assert!((1.3..2.7).contains(&step), "{step}");
    }
}
