//! Analyzes a made-up job, and holds the verdict against what was planted.

use std::fs;

use fastrand::Rng;
use gputrace_analysis::{Context, Digested, Report, analyze, digest};

use super::plan::{Fault, Plan, between};
use super::programs::Run;

/// A report lists no more.
const LISTED_STRAGGLERS: usize = 16;

pub struct Score {
    pub plan: Plan,
    pub report: Report,
    /// The right finding leads, and exactly the right ranks are named.
    pub is_right: bool,
    pub names_a_wrong_rank: bool,
    /// Nothing was planted, and something was found. An even pipeline's bubble is no alarm.
    pub is_false_alarm: bool,
}

/// Raises the planted cause until it costs a tenth of the step, which is measured against the same job without it.
pub fn made_costly(mut plan: Plan) -> Plan {
    let healthy_us = Run::of(&Plan { fault: Fault::None, ..plan.clone() }).end_us;
    while plan.fault != Fault::None && Run::of(&plan).end_us * 0.9 < healthy_us {
        plan.severity *= 1.1;
    }
    plan
}

pub fn score(seed: u64, most_ranks: usize) -> Score {
    let plan = made_costly(Plan::new(seed, most_ranks));
    let digests = digests(&plan);
    let report = analyze(&digests.iter().map(|digested| digested.member("")).collect::<Vec<_>>());
    let (kind, late) = plan.answer();
    let mut found = report.findings.iter().map(|finding| finding.kind).filter(|kind| !kind.is_caveat());
    let names_a_wrong_rank = report.stragglers.iter().any(|straggler| !late.contains(&straggler.trace));
    Score {
        is_right: found.clone().next() == kind
            && !names_a_wrong_rank
            && report.stragglers.len() == late.len().min(LISTED_STRAGGLERS),
        is_false_alarm: plan.fault == Fault::None && found.any(|found| Some(found) != kind),
        names_a_wrong_rank,
        plan,
        report,
    }
}

pub fn digests(plan: &Plan) -> Vec<Digested> {
    let (run, random) = (Run::of(plan), &mut Rng::with_seed(plan.seed.rotate_left(32)));
    let step_us = run.end_us / plan.steps as f64;
    let clocks: Vec<_> = (0..plan.ranks).map(|_| plan.clock_error_us * between(random, -1.0, 1.0)).collect();
    let asked = (step_us * random.f64(), run.end_us - step_us * random.f64());
    let file = tempfile::NamedTempFile::new().unwrap();
    let digested = |rank: usize| {
        let node = rank / plan.ranks_on_a_node;
        // Each process begins a little late, and by its own clock.
        let late = between(random, 0.0, 0.1) * step_us - clocks[node].clamp(-step_us, step_us);
        let window =
            if plan.is_on_demand { (asked.0 + late, asked.1 + late) } else { (0.0, run.end_us + 1.0) };
        fs::write(&file, run.ranks[rank].trace(plan, rank, window, clocks[node])).unwrap();
        let context = Context { node: Some(format!("node{node}")), ..Context::default() };
        Digested { context, digest: Some(digest(file.path()).unwrap()) }
    };
    (0..plan.ranks).map(digested).collect()
}
