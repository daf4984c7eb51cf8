//! Large jobs: the analysis from outlines, and thresholds that grow with the ranks. All jobs are made up.

use fastrand::Rng;
use gputrace_analysis::{
    Context, Digested, FindingKind, MAX_DETAILED, NodeClocks, Report, Role, analyze, fold_outline,
    needing_detail, outline_node,
};
use itertools::Itertools;
use rayon::prelude::*;

use crate::generated::plan::Plan;
use crate::generated::score::{digests, made_costly};
use crate::synthetic::{Job, LATE_LINE};

fn report(all: &[Digested]) -> Report {
    analyze(&all.iter().map(|digested| digested.member("")).collect_vec())
}

/// As the operator does it, when the nodes of 8 ranks come in this order. `whole` gives the digest of a rank.
fn from_outlines(nodes: &[usize], whole: impl Fn(usize) -> Digested) -> Report {
    let (mut all, mut clocks) = (vec![Digested::default(); nodes.len() * 8], NodeClocks::default());
    for first in nodes.iter().map(|node| node * 8) {
        let mut node = (first..first + 8).map(&whole).collect_vec();
        outline_node(&mut node);
        for (place, mut outline) in (first..).zip(node) {
            fold_outline(&mut outline, &mut clocks);
            all[place] = outline;
        }
    }
    let clocks = clocks.finish();
    for Digested { context, .. } in &mut all {
        context.clock_ahead_us = context.node.as_ref().and_then(|node| clocks.get(node)).copied();
    }
    let wanted = needing_detail(&all.iter().map(|digested| digested.member("")).collect_vec());
    assert!(wanted.len() <= MAX_DETAILED);
    for place in wanted {
        let clock_ahead_us = all[place].context.clock_ahead_us;
        all[place] = whole(place);
        all[place].context.clock_ahead_us = clock_ahead_us;
    }
    report(&all)
}

fn synthetic(ranks: usize, job: &Job) -> Report {
    from_outlines(&(0..ranks / 8).collect_vec(), |rank| Digested {
        context: Context { node: Some(format!("node{}", rank / 8)), ..Context::default() },
        digest: Some(job.digest(rank)),
    })
}

/// Clocks are measured against the node that came first, so another order moves a delay by some microseconds.
fn is_alike(a: &Report, b: &Report) -> bool {
    let kinds =
        |report: &Report| report.findings.iter().map(|found| (found.kind, found.trace_count)).collect_vec();
    let late = |report: &Report| report.stragglers.iter().map(|late| late.rank).collect_vec();
    let mut pairs = a.stragglers.iter().zip(&b.stragglers);
    (kinds(a), late(a)) == (kinds(b), late(b)) && pairs.all(|(a, b)| (a.delay_us - b.delay_us).abs() <= 10.0)
}

#[test]
fn outlines_and_the_suspects_digests_give_the_verdict_of_all_digests() {
    let jobs = std::env::var("GPUTRACE_TEST_JOBS").map_or(16, |jobs| jobs.parse().unwrap());
    let compare = |seed: u64| {
        let plan = Plan::of_size(seed, 192, &mut Rng::with_seed(seed));
        let plan = made_costly(Plan { layers: 2, ranks_on_a_node: 8, ..plan });
        let all = digests(&plan);
        let mut nodes = (0..all.len() / 8).collect_vec();
        let (whole, reduced) = (report(&all), from_outlines(&nodes, |rank| all[rank].clone()));
        Rng::with_seed(seed).shuffle(&mut nodes);
        let shuffled = from_outlines(&nodes, |rank| all[rank].clone());
        assert!(is_alike(&reduced, &shuffled), "{plan:?}\n{}\n{}", reduced.verdict, shuffled.verdict);
        assert!(reduced.unlisted_traces > 0, "no outline was left: {plan:?}");
        // What all ranks wait, with no one to blame, is an estimate from a sample of their collectives.
        let claims = |report: &Report| {
            let findings =
                report.findings.iter().map(|found| (found.kind, found.trace_count, found.location.clone()));
            let stragglers =
                report.stragglers.iter().map(|late| (late.rank, late.delay_us, late.cause.clone()));
            let is_estimate =
                |letter: char| report.stragglers.is_empty() && (letter.is_ascii_digit() || letter == '.');
            (report.verdict.replace(is_estimate, ""), findings.collect_vec(), stragglers.collect_vec())
        };
        let costs =
            |report: &Report| report.findings.iter().map(|found| found.percent.unwrap_or(0.0)).collect_vec();
        let are_near =
            costs(&whole).iter().zip(costs(&reduced)).all(|(exact, estimate)| (exact - estimate).abs() < 4.0);
        (claims(&whole) != claims(&reduced) || !are_near)
            .then(|| format!("{plan:?}\n{:?}\n{:?}", claims(&whole), claims(&reduced)))
    };
    let differences: Vec<_> = (0..jobs).into_par_iter().filter_map(compare).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
}

#[test]
fn among_16384_noisy_ranks_none_is_a_straggler_by_chance() {
    for (steps, noise) in [(2, 0.08), (4, 0.06), (10, 0.06)] {
        let report = synthetic(16_384, &Job::new(16_384, steps, noise, &[], 1));
        let names_a_rank = |kind| matches!(kind, FindingKind::SingleStall | FindingKind::PeriodicStall);
        assert!(report.stragglers.is_empty(), "{steps} steps: {}", report.verdict);
        assert!(
            !report.findings.iter().any(|found| names_a_rank(found.kind)),
            "{steps} steps: {}",
            report.verdict
        );
    }
}

#[test]
fn one_straggler_among_16384_is_named_with_its_line_and_a_peer_of_another_node() {
    let report = synthetic(16_384, &Job::new(16_384, 6, 0.02, &[9001], 2));
    let named =
        report.stragglers.iter().map(|late| (report.traces[late.trace].rank, late.location.as_deref()));
    assert_eq!(named.collect_vec(), [(Some(9001), Some(LATE_LINE))]);
    assert_eq!((report.jobs[0].traces, report.traces.len() + report.unlisted_traces), (16_384, 16_384));
    let [suspect, peer] = report.highlights[..] else { panic!("{:?}", report.highlights) };
    assert_eq!(
        (suspect.role, report.traces[suspect.trace].rank, peer.role),
        (Role::Suspect, Some(9001), Role::Peer)
    );
    assert_ne!(report.traces[peer.trace].node, report.traces[suspect.trace].node);
}

#[test]
fn a_node_whose_ranks_are_all_late_is_named_also_beside_another() {
    let node = (4000..4008).collect_vec();
    let alone = synthetic(4096, &Job::new(4096, 6, 0.01, &node, 3)).verdict;
    assert!(alone.starts_with("Node node500 is slow, with all 8 of its traced ranks: "), "{alone}");
    let two = synthetic(4096, &Job::new(4096, 6, 0.01, &(4000..4016).collect_vec(), 3)).verdict;
    assert!(two.contains("is slow, with all 8 of its traced ranks, beside 8 other stragglers: "), "{two}");
}
