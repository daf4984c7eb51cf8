//! One request for a job of thousands of ranks: the real API server, operator, plugin and browser, with simulated
//! agents and ranks.

use std::time::{Duration, Instant};

use gputrace_api::Phase;
use gputrace_tests::browser::{Browser, dashboard};
use gputrace_tests::fleet::{Fault, Fleet, HUNG_LINE, Job, LATE_LINE, Operator, TRACE_OWN_SECONDS};
use gputrace_tests::{Status, kubectl, until};
use serde_json::{Value, json};

use crate::figures::{cpu_seconds, drawn_after, megabytes, spread, status_writes};

const RUNS: usize = 5;
const RANKS_ON_A_NODE: usize = 8;

struct Bench {
    fleet: Fleet,
    operator: Operator,
    culprit: Option<i32>,
}

pub fn run(ranks: usize) {
    let job = Job::new(ranks, RANKS_ON_A_NODE);
    let (culprit, fleet) = (job.culprit.try_into().ok(), Fleet::start(job));
    let bench = Bench { fleet, operator: Operator::start(&[]), culprit };
    bench.fleet.until_watched();
    println!("{ranks} simulated ranks on {} simulated agents", bench.fleet.agents.len());
    let (pid, idle) = (bench.operator.pid(), Duration::from_secs(20));
    let before = cpu_seconds(pid);
    std::thread::sleep(idle);
    let share = (cpu_seconds(pid) - before) / idle.as_secs_f64() * 100.0;
    println!("  watching the run: {:.0} MB, {share:.0}% of a core", megabytes(pid, "VmRSS"));

    let (inspection, trace) = (json!({"mode": "Inspect"}), json!({"duration": "3s"}));
    let inspected =
        bench.measure("a hang's culprit, from apply, with 5 s of sampling", &inspection, 0.0, RUNS);
    let traced = bench.measure("a trace's verdict, on top of the trace", &trace, TRACE_OWN_SECONDS, RUNS);
    let suspects = json!({"duration": "3s", "keepTraces": "Suspects"});
    bench.measure("the same with keepTraces: Suspects", &suspects, TRACE_OWN_SECONDS, RUNS);
    println!("  operator's peak memory: {:.0} MB", megabytes(pid, "VmHWM"));
    bench.draw_pages(&[("inspection", &inspected), ("trace", &traced)]);
    println!("  operator's peak memory, after those pages: {:.0} MB", megabytes(pid, "VmHWM"));

    for fault in [Fault::Frozen, Fault::Stuck]
        .into_iter()
        .filter(|_| ranks > gputrace_api::limits::MAX_LISTED_PROCESSES)
    {
        bench.fleet.agents[1].set(fault);
        bench.measure(&format!("a hang's culprit, with one node {fault:?}"), &inspection, 0.0, 1);
        bench.measure(&format!("a trace's verdict, with one node {fault:?}"), &trace, TRACE_OWN_SECONDS, 1);
    }
    bench.fleet.agents[1].set(Fault::None);
    println!("  operator's peak memory, after all those requests: {:.0} MB", megabytes(pid, "VmHWM"));
    bench.kill_in_the_middle(trace);
}

impl Bench {
    /// Prints the times beyond `own_seconds`, and gives the name of the last request.
    fn measure(&self, what: &str, spec: &Value, own_seconds: f64, runs: usize) -> String {
        let (mut times, mut cpu, mut simulators, mut writes, mut name) =
            (vec![], vec![], vec![], vec![], String::new());
        for _ in 0..runs {
            let clocks = || [self.operator.pid(), std::process::id()].map(cpu_seconds);
            let (writes_before, before, applied) = (status_writes(), clocks(), Instant::now());
            name = self.fleet.request(spec.clone());
            let status = self.fleet.sandbox.finished(&name);
            times.push(applied.elapsed().as_secs_f64() - own_seconds);
            cpu.push(clocks()[0] - before[0]);
            simulators.push(clocks()[1] - before[1]);
            self.check(&status);
            std::thread::sleep(Duration::from_secs(4));
            writes.push(status_writes() - writes_before);
        }
        println!("  {what}: {}", spread(times, "s"));
        println!("    operator's CPU: {}; simulators' CPU: {}", spread(cpu, "s"), spread(simulators, "s"));
        println!("    status writes: {writes:?}; object: {} kB", self.fleet.size_of(&name) / 1000);
        name
    }

    fn check(&self, status: &Status) {
        let summary = status.summary.clone().unwrap_or_default();
        let culprits = summary
            .hang
            .iter()
            .flat_map(|hang| &hang.culprits)
            .map(|one| (one.rank, one.location == HUNG_LINE));
        let stragglers = summary.stragglers.iter().map(|one| (one.rank, one.location == LATE_LINE));
        assert_eq!(
            culprits.chain(stragglers).collect::<Vec<_>>(),
            [(self.culprit, true)],
            "{}",
            json!(status)
        );
        if status.phase != Phase::Succeeded || !status.warnings.is_empty() {
            println!("    {} {}", status.message, status.warnings.join(" "));
        }
    }

    fn draw_pages(&self, requests: &[(&str, &str)]) {
        let (folder, sandbox) = (tempfile::tempdir().unwrap(), &self.fleet.sandbox);
        let (_server, url) = dashboard(kubectl("gputrace ui"));
        let browser = Browser::start(folder.path());
        let draw = |what: &str, path: String, element: &str| {
            let once = |_| {
                browser.open(&format!("{url}{path}"));
                browser.eval(&drawn_after(element)).as_f64().unwrap()
            };
            println!(
                "  the page of the {what}, from navigation to drawn: {}",
                spread((0..10).map(once).collect(), "ms")
            );
            browser.look(&format!("fleet-{what}"));
        };
        draw("run", format!("runs/{}/{}", sandbox.name, sandbox.run_name("large")), ".heat");
        for (what, name) in requests {
            draw(what, format!("traces/{}/{name}", sandbox.name), ".gputrace-report");
        }
    }

    fn kill_in_the_middle(self, spec: Value) {
        let Self { fleet, operator, culprit } = self;
        let ordered = || fleet.agents.iter().map(|agent| agent.times_ordered()).collect::<Vec<_>>();
        let (before, name) = (ordered(), fleet.request(spec));
        until("the orders", || ordered().iter().zip(&before).all(|(now, before)| now > before).then_some(()));
        drop(operator);
        let (killed, operator) = (Instant::now(), Operator::start(&[]));
        let status = fleet.sandbox.finished(&name);
        assert!(
            ordered().iter().zip(&before).all(|(now, before)| *now == before + 1),
            "a node was traced twice"
        );
        println!(
            "  with the operator killed during the trace: {:?} after {:.1} s; peak memory {:.0} MB",
            status.phase,
            killed.elapsed().as_secs_f64(),
            megabytes(operator.pid(), "VmHWM")
        );
        Self { fleet, operator, culprit }.check(&status);
    }
}
