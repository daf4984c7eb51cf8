//! Made-up traces, and where the real ones are.

use std::fs;
use std::path::PathBuf;

use gputrace_analysis::{Context, Digest, FindingKind, Member, Report, analyze, analyze_files, digest};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

pub const LOADER: &str = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__";
pub const ALL_REDUCE: &str = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)";

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// The folder that a variable names. Without one the test skips, which CI may not.
pub fn folder(variable: &str) -> Option<PathBuf> {
    let folder = std::env::var_os(variable).map(PathBuf::from);
    if folder.is_none() {
        assert!(std::env::var_os("CI").is_none(), "CI may not skip this test, but {variable} is not set");
        println!("skipped, because {variable} is not set");
    }
    folder
}

pub fn cases() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/cases")
}

pub fn case(name: &str) -> Report {
    analyze_files(&[cases().join(name)], 10)
}

/// Times are microseconds.
#[derive(Clone, Default)]
pub struct Trace {
    pub events: Vec<Value>,
    pub rank: Option<usize>,
    pub base_ns: i64,
}

impl Trace {
    pub fn add(&mut self, category: &str, name: &str, start: i64, length: i64) -> &mut Value {
        let on_gpu = category == "kernel" || category.starts_with("gpu_");
        let (pid, tid) = if on_gpu { (0, 7 + i32::from(name.contains("ccl"))) } else { (100, 100) };
        self.events.push(json!({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": start, "dur": length}));
        self.events.last_mut().unwrap()
    }

    /// Repeats `step`, which gets each step's start.
    pub fn of_steps(count: i64, period: i64, step: impl Fn(&mut Self, i64)) -> Self {
        let mut trace = Self::default();
        (0..count).for_each(|index| step(&mut trace, index * period));
        trace
    }

    /// As an on-demand trace of this time would be.
    pub fn recorded(mut self, from: i64, to: i64) -> Self {
        self.events.retain(|event| {
            let start = event["ts"].as_i64().unwrap();
            from <= start && start + event["dur"].as_i64().unwrap() <= to
        });
        self.add("Trace", "PyTorch Profiler (0)", from, to - from);
        self
    }

    pub fn json(&self) -> Vec<u8> {
        let mut trace = json!({"traceEvents": self.events, "baseTimeNanoseconds": self.base_ns});
        if let Some(rank) = self.rank {
            trace["distributedInfo"] = json!({"rank": rank});
        }
        serde_json::to_vec(&trace).unwrap()
    }

    pub fn digest(&self) -> Digest {
        digest_of(&self.json())
    }
}

pub fn file(content: &[u8]) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    file
}

pub fn digest_of(content: &[u8]) -> Digest {
    digest(file(content).path()).unwrap()
}

pub fn report_with(members: &[(Option<Digest>, Context)]) -> Report {
    let files: Vec<_> = (0..members.len()).map(|index| format!("{index}.json")).collect();
    let members = members.iter().zip(&files).map(|((digest, context), file)| Member {
        file,
        digest: digest.as_ref(),
        context,
    });
    analyze(&members.collect::<Vec<_>>())
}

pub fn report(traces: &[Trace]) -> Report {
    report_with(&traces.iter().map(|trace| (Some(trace.digest()), Context::default())).collect::<Vec<_>>())
}

pub fn has(report: &Report, kind: FindingKind) -> bool {
    report.findings.iter().any(|finding| finding.kind == kind)
}

pub fn named(report: &Report) -> Vec<&str> {
    report.stragglers.iter().map(|straggler| straggler.name.as_str()).collect()
}

/// A data-parallel job. In each step a rank loads, computes, and joins an all-reduce.
pub struct Ddp {
    pub ranks: usize,
    pub steps: i64,
    pub collective: &'static str,
    /// Where a rank's delay goes: a category and a name.
    pub delay_in: (&'static str, &'static str),
}

impl Default for Ddp {
    fn default() -> Self {
        Self { ranks: 4, steps: 10, collective: ALL_REDUCE, delay_in: ("user_annotation", LOADER) }
    }
}

impl Ddp {
    /// `delay` gets a rank and a step. A step takes about 11 ms without it.
    pub fn run(&self, delay: impl Fn(usize, i64) -> i64) -> Vec<Trace> {
        let on_cpu = self.collective.starts_with("gloo");
        let mut traces: Vec<_> =
            (0..self.ranks).map(|rank| Trace { rank: Some(rank), ..Trace::default() }).collect();
        let mut now = 0;
        for step in 0..self.steps {
            let work = 10_000 + step * step * 37 % 900;
            let end = now + work + (0..self.ranks).map(|rank| delay(rank, step)).max().unwrap() + 500;
            for (rank, trace) in traces.iter_mut().enumerate() {
                let start = now + delay(rank, step);
                trace.add(self.delay_in.0, self.delay_in.1, now, start - now);
                trace.add(if on_cpu { "cpu_op" } else { "kernel" }, "gemm", start, work);
                trace.add(
                    if on_cpu { "user_annotation" } else { "kernel" },
                    self.collective,
                    start + work,
                    end - start - work,
                );
                trace.add("user_annotation", "Optimizer.step#SGD.step", end, 100);
            }
            now = end + 100;
        }
        traces.into_iter().map(|trace| trace.recorded(0, now)).collect()
    }

    pub fn slowing(&self, slow: usize) -> Vec<Trace> {
        self.run(|rank, _| if rank == slow { 5000 } else { 0 })
    }
}
