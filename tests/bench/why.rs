//! How often and how quickly `kubectl gputrace why` is right, on real PyTorch with no variable.

use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use gputrace_tests::cluster::{ForkedJob, Process, on_node};
use gputrace_tests::stuck::{self, Case, HANGS, PAUSES, names_exactly};
use gputrace_tests::{Sandbox, kubectl};
use serde_json::{Value, json};

use crate::figures::spread;

const READ: &str = r#"with open(FOLDER / "fifo""#;
const LOADER: &str = "in enumerate(loader)";
const LAST_BARRIER: &str = "    dist.barrier()";
/// The cases of `hangs.py`, which lies beside the public traces.
const SAMPLE_HANGS: [Case; 24] = [
    ("loader", &[(2, LOADER)]),
    ("lock", &[(2, "lock.acquire()")]),
    ("fifo", &[(2, READ)]),
    ("socket", &[(2, "readline()")]),
    ("spin", &[(2, "tries += |while not (FOLDER")]),
    ("gil", &[(2, "re.match")]),
    ("stop", &[(2, "signal.SIGSTOP")]),
    ("stop_in_collective", &[(2, "loss.backward()")]),
    ("checkpoint", &[(0, "torch.save")]),
    ("checkpoint_collective", &[(0, "all_gather_object")]),
    ("skip", &[(2, "")]),
    ("skip_barrier", &[(2, "loss.backward()")]),
    ("skip_backward", &[(2, LAST_BARRIER)]),
    ("skip_same_line", &[(2, LAST_BARRIER)]),
    ("reorder", &[(2, "group=group")]),
    ("uneven", &[(2, LAST_BARRIER)]),
    ("exception", &[(2, "")]),
    ("dead", &[(2, "")]),
    ("dead_with_child", &[(2, "")]),
    ("three", &[(1, READ), (2, READ), (3, READ)]),
    ("all_loaders", &[(0, LOADER), (1, LOADER), (2, LOADER), (3, LOADER)]),
    ("network", &[]),
    ("pipeline", &[(2, READ)]),
    ("item", &[(2, READ)]),
];
/// How long after its fault a job is first inspected.
const FIRST_LOOK: Duration = Duration::from_millis(1500);
const SLOW_TRIALS: usize = 20;
const HEALTHY_TRIALS: usize = 20;
const COST_ROUNDS: usize = 10;

/// What the plugin prints, also when it fails.
fn plugin(team: &Sandbox, words: &str) -> Vec<u8> {
    let mut plugin = kubectl(&format!("gputrace {words} --namespace {}", team.name));
    plugin.command.output().unwrap().stdout
}

/// The report, and the seconds from the command to its end.
fn why(team: &Sandbox) -> (Value, f64) {
    let began = Instant::now();
    let printed = plugin(team, "why job/stuck --output=json");
    (
        serde_json::from_slice::<Value>(&printed).unwrap_or_default()["inspection"].take(),
        began.elapsed().as_secs_f64(),
    )
}

pub fn hangs() {
    let samples = std::env::var_os("GPUTRACE_TEST_TRACES")
        .map(|traces| PathBuf::from(traces).join("../cases/jobs/hangs.py"));
    match samples.filter(|script| script.exists()) {
        Some(script) => score_hangs(&script, &SAMPLE_HANGS),
        None => println!("skipped: hangs.py, because GPUTRACE_TEST_TRACES has no ../cases/jobs"),
    }
    score_hangs(&stuck::script(), &HANGS);
}

fn score_hangs(script: &Path, cases: &[Case]) {
    let (name, mut right, mut fresh, mut long) =
        (script.file_name().unwrap().to_str().unwrap(), 0, Vec::new(), Vec::new());
    for &(case, expected) in cases {
        let team = Sandbox::for_pods();
        let patch = json!({"data": {name: std::fs::read_to_string(script).unwrap()}});
        team.kubectl("patch configmap/workloads --patch").args([patch.to_string()]).run();
        // That case takes its own loopback down, which a pod may not. Here a pod loses its link.
        let job = ForkedJob::start(&team, name, if case == "network" { "healthy" } else { case }, json!({}));
        if case == "network" {
            let pod = Process::of_pod(&team.name, &job.pods[1]);
            on_node(&pod.node, &format!("nsenter -t {} -n ip link set eth0 down", pod.pid)).run();
        }
        sleep(FIRST_LOOK);
        let (report, seconds) = why(&team);
        let is_right =
            report["hang"].is_object() && names_exactly(&report["hang"]["culprits"], script, expected);
        println!(
            "  {case}: {} in {seconds:.1} s. {}",
            if is_right { "right" } else { "WRONG" },
            report["verdict"]
        );
        right += usize::from(is_right);
        fresh.push(seconds);
        if is_right && report["stepUs"].is_number() {
            sleep(FIRST_LOOK);
            long.push(why(&team).1);
        }
    }
    println!("{name}: the right ranks and lines in {right} of {} hangs", cases.len());
    println!("  from the command to the verdict, just after the fault: {}", spread(fresh, "s"));
    println!("  the same, once the recorder shows a long hang: {}", spread(long, "s"));
}

pub fn stragglers() {
    let (team, mut times) = (Sandbox::for_pods(), Vec::new());
    let job = ForkedJob::start(&team, "stuck.py", "directed", ForkedJob::with(&[("STEP_MS", "100")]));
    for percent in [25, 10] {
        let mut is_right = |trial: &usize| {
            let (rank, place) = (i64::try_from(trial % 4).unwrap(), ["data", "forward", "log"][trial % 3]);
            job.direct(&format!("{rank} {place} {percent}"));
            let (report, seconds) = why(&team);
            times.push(seconds);
            let is_right =
                names_exactly(&report["stragglers"], &stuck::script(), &[(rank, &format!("mark: {place}"))]);
            if !is_right {
                println!("  missed rank {rank} in {place}: {}", report["verdict"]);
            }
            is_right
        };
        let right = (0..SLOW_TRIALS).filter(&mut is_right).count();
        println!("one rank {percent}% slow: it alone, and its line, in {right} of {SLOW_TRIALS}");
    }
    println!("  from the command to the verdict: {}", spread(times, "s"));
}

pub fn healthy() {
    let pauses = PAUSES.map(|case| (case, case, Vec::new(), 2));
    let moving = [
        ("steps of 20 ms", "directed", vec![("STEP_MS", "20")], HEALTHY_TRIALS),
        (
            "steps of 400 ms, with loaders",
            "directed",
            vec![("STEP_MS", "400"), ("LOADERS", "1")],
            HEALTHY_TRIALS,
        ),
        ("more compute than there are cores", "directed", vec![("COMPUTE", "60")], HEALTHY_TRIALS),
        ("steps of 9 s", "directed", vec![("STEP_MS", "9000")], 6),
    ];
    for (title, case, variables, trials) in moving.into_iter().chain(pauses) {
        let team = Sandbox::for_pods();
        ForkedJob::start(&team, "stuck.py", case, ForkedJob::with(&variables));
        let reports: Vec<_> = (0..trials).map(|_| why(&team).0).collect();
        let hung = reports.iter().filter(|report| report["hang"].is_object()).count();
        let blamed: Vec<_> = reports.iter().filter(|report| report["stragglers"] != json!([])).collect();
        println!(
            "healthy, {title}: called hung in {hung}, and given a straggler in {}, of {trials}",
            blamed.len()
        );
        println!("  {}", blamed.first().copied().unwrap_or(&reports[trials - 1])["verdict"]);
    }
}

/// Compares a job's own log of its steps, in turns with and without an inspection.
pub fn cost() {
    for (title, variable) in
        [("that waits for a device", ("STEP_MS", "40")), ("that keeps every core busy", ("COMPUTE", "60"))]
    {
        let team = Sandbox::for_pods();
        let job = ForkedJob::start(&team, "stuck.py", "directed", ForkedJob::with(&[variable]));
        let (mut whole_requests, mut sampling_only, mut cores) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..COST_ROUNDS {
            let folder = tempfile::tempdir().unwrap();
            let next_five_seconds = || mean_step(&team, &job.pods[0], || sleep(Duration::from_secs(5)));
            let percent_longer =
                |step: f64, before: f64, after: f64| (step / before.midpoint(after) - 1.0) * 100.0;
            let mut spec =
                json!({"mode": "Inspect", "target": {"workload": {"kind": "Job", "name": "stuck"}}});
            let mut name = String::new();

            let before = next_five_seconds();
            let requested = mean_step(&team, &job.pods[0], || {
                name = team.request(spec.clone());
                team.succeeded(&name);
            });
            let between = next_five_seconds();
            whole_requests.push(percent_longer(requested, before, between));

            // In the middle of a longer request, the API server, the operator and the agents have nothing to do.
            spec["duration"] = json!("8s");
            let longer = team.request(spec);
            sleep(Duration::from_secs(2));
            let sampled = next_five_seconds();
            team.succeeded(&longer);
            sampling_only.push(percent_longer(sampled, between, next_five_seconds()));

            plugin(&team, &format!("get {name} --output-dir {}", folder.path().display()));
            let files = folder
                .path()
                .read_dir()
                .unwrap()
                .map(|entry| gputrace_tests::plugin::open_trace(&entry.unwrap().path()));
            let share = |file: Value| {
                file["reading"]["readerCpuSeconds"].as_f64().unwrap()
                    / file["reading"]["seconds"].as_f64().unwrap()
            };
            cores.push(files.map(share).sum::<f64>() * 100.0);
        }
        println!("a job {title}: how much longer its step is than before and after");
        println!("  while it is sampled: {}", spread(sampling_only, "%"));
        println!("  from the request's creation to its end: {}", spread(whole_requests, "%"));
        println!("  the four readers' CPU: {}", spread(cores, "% of a core"));
    }
}

/// The first rank's mean step while `work` runs. The pods have this machine's clock.
fn mean_step(team: &Sandbox, pod: &str, work: impl FnOnce()) -> f64 {
    let now = || {
        Duration::from(nix::time::clock_gettime(nix::time::ClockId::CLOCK_MONOTONIC).unwrap()).as_secs_f64()
    };
    let began = now();
    work();
    let (window, log) = (began..now(), team.exec(pod, "tail -n 500 /tmp/steps.0").run());
    let ends: Vec<f64> = log
        .lines()
        .filter_map(|line| line.split_once(' ')?.1.parse().ok())
        .filter(|end| window.contains(end))
        .collect();
    (ends[ends.len() - 1] - ends[0]) / f64::from(u32::try_from(ends.len() - 1).unwrap())
}
