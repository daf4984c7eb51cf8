//! Large jobs, which are analyzed from outlines. Every other test of a job that stands checks those too.

use fastrand::Rng;

use super::fixture::*;
use crate::*;

const RANKS: i32 = 512;
const LOGGING: &str = "train.py:160 main > log.py:88 log_metrics";

/// The data-parallel group of a rank: all ranks, or in a mesh every eighth.
fn group_of(number: i32, is_mesh: bool) -> (&'static str, Vec<i32>) {
    if is_mesh { ("dp", (number % 8..RANKS).step_by(8).collect()) } else { ("0", world(RANKS)) }
}

/// None, one, two, a node, or a quarter of the job.
fn some_ranks(random: &mut Rng) -> Vec<i32> {
    let (one, other) = (random.i32(0..RANKS), random.i32(0..RANKS));
    match random.usize(..5) {
        0 => Vec::new(),
        1 => vec![one],
        2 => vec![one, other],
        3 => (one / 8 * 8..one / 8 * 8 + 8).collect(),
        _ => (one / 128 * 128..one / 128 * 128 + 128).collect(),
    }
}

#[test]
fn outlines_give_the_very_report_of_whole_digests_on_a_job_that_stands() {
    for seed in 0..10 {
        let random = &mut Rng::with_seed(seed);
        let (odd, is_mesh, fault) = (some_ranks(random), random.bool(), random.usize(..3));
        let made = world(RANKS).into_iter().filter_map(|number| {
            let (name, members) = group_of(number, is_mesh);
            let made = rank(number).stepped((name, &members), 1.0, 313.0);
            let waiting_in = |made: Made, call| {
                made.issued((name, &members), call, 312.0, false).standing(IN_ALL_REDUCE, Wait::Lock)
            };
            match (odd.contains(&number), fault) {
                (false, _) => Some(waiting_in(made, "all_reduce")),
                (true, 0) => Some(made.standing(READING, Wait::FileRead)),
                (true, 1) => Some(waiting_in(made, "broadcast")),
                (true, _) => None,
            }
        });
        let digests = digests(made);
        let whole = analyze(&digests);
        assert_eq!(
            Report { profile: whole.profile.clone(), ..from_outlines(&digests) },
            whole,
            "seed {seed}"
        );
        assert!(whole.hang.is_some(), "seed {seed}");
    }
}

fn moving(late: &[i32], is_mesh: bool, random: &mut Rng) -> Vec<Digest> {
    digests(world(RANKS).into_iter().map(|number| {
        let ((name, members), is_late) = (group_of(number, is_mesh), late.contains(&number));
        let (working, lost) = (random.u32(230..270), if is_late { 100 } else { 0 });
        let made = rank(number).stepped((name, &members), 0.5, if is_late { 0.2 } else { 0.3 });
        let made = made.seen(IN_FORWARD, Wait::Running, working).seen(
            IN_ALL_REDUCE,
            Wait::Lock,
            500 - working - lost,
        );
        if is_late { made.seen(LOGGING, Wait::Running, lost) } else { made }
    }))
}

#[test]
fn outlines_and_the_suspects_nodes_name_the_stragglers_that_whole_digests_name() {
    for seed in 0..10 {
        let random = &mut Rng::with_seed(seed);
        let late = some_ranks(random);
        let digests = moving(&late, random.bool(), random);
        let (whole, reduced) = (analyze(&digests), from_outlines(&digests));
        assert_eq!(
            (whole.stragglers.is_empty(), reduced.motion),
            (late.is_empty(), Motion::Moving),
            "seed {seed}"
        );
        let first = |report: &Report| {
            report.findings.first().map(|found| (found.trace_count, found.location.clone()))
        };
        assert_eq!(first(&reduced), first(&whole), "seed {seed}");
        if late.is_empty() {
            // Without every rank's calls, it may say less than the whole digests do.
            assert!(
                reduced.stragglers.is_empty() && reduced.verdict.starts_with("The job moves"),
                "seed {seed}"
            );
        } else {
            assert_eq!(reduced.headline, whole.headline, "seed {seed}");
        }
    }
}

#[test]
fn a_node_whose_ranks_are_all_late_is_named() {
    let report = from_outlines(&moving(&(40..48).collect::<Vec<_>>(), false, &mut Rng::with_seed(0)));
    assert!(
        report.verdict.starts_with("Ranks 40-47, which are all those on gpu-5, slow the job down"),
        "{}",
        report.verdict
    );
    let roles: Vec<_> = report.highlights.iter().take(2).map(|one| (one.rank, one.role)).collect();
    assert_eq!(
        roles,
        [(Some(40), gputrace_analysis::Role::Suspect), (Some(0), gputrace_analysis::Role::Peer)]
    );
}
