//! Scores the verdicts on made-up jobs, for `make bench`: `score [JOBS [FIRST_SEED]]`.
#![allow(clippy::cast_precision_loss, clippy::unwrap_used, reason = "it shares the tests' code")]

#[path = "../tests/analysis/generated/mod.rs"]
mod generated;

use std::error::Error;

use generated::plan::Fault;
use generated::score::{Score, score};
use rayon::prelude::*;

fn main() -> Result<(), Box<dyn Error>> {
    let argument =
        |place: usize, default: u64| std::env::args().nth(place).map_or(Ok(default), |text| text.parse());
    let (jobs, first) = (argument(1, 1000)?, argument(2, 0)?);
    let scores: Vec<_> = (first..first + jobs).into_par_iter().map(|seed| score(seed, 64)).collect();
    for Score { plan, report, .. } in scores.iter().filter(|score| !score.is_right) {
        eprintln!("wrong: {plan:.2?}\n  {}", report.verdict);
    }
    let healthy = scores.iter().filter(|score| score.plan.fault == Fault::None).count();
    let line = |name: &str, test: fn(&Score) -> bool, among: usize| {
        let count = scores.iter().filter(|score| test(score)).count();
        println!("{name}: {count} of {among} ({:.1}%)", 100.0 * count as f64 / among.max(1) as f64);
    };
    line("Right", |score| score.is_right, scores.len());
    line("Naming a wrong rank", |score| score.names_a_wrong_rank, scores.len());
    line("False alarms among the healthy jobs", |score| score.is_false_alarm, healthy);
    Ok(())
}
