//! Measures the figures in `docs/performance.md`. `scripts/bench.sh` sets each part up.

mod daemon;
mod drops;
mod figures;
mod fleet;
mod latency;
mod scale;
mod share;
mod size;
mod stragglers;
mod trainer;
mod watching;
mod why;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["latency"] => latency::run(),
        ["scale", nodes, ranks, pods] => {
            scale::run(nodes.parse().unwrap(), ranks.parse().unwrap(), pods.parse().unwrap());
        }
        ["fleet", ranks] => fleet::run(ranks.parse().unwrap()),
        ["drops", python] => drops::run(python),
        ["stragglers"] => stragglers::run(),
        ["why-hangs"] => why::hangs(),
        ["why-stragglers"] => why::stragglers(),
        ["why-healthy"] => why::healthy(),
        ["why-cost"] => why::cost(),
        ["watch-steps"] => watching::steps(),
        ["watch-hangs"] => watching::hangs(),
        ["watch-slowdowns"] => watching::slowdowns(),
        ["watch-healthy"] => watching::healthy(),
        ["watch-cost"] => watching::cost(),
        ["daemon"] => daemon::run(),
        ["floor"] => daemon::floor(),
        ["poller", time] => daemon::poll_twice(time.parse().unwrap()),
        ["share"] => share::run(),
        ["size"] => size::run(),
        ["peak", command @ ..] => size::measure(command),
        ["trainer"] => trainer::run(),
        _ => panic!("run this with `make bench`"),
    }
}
