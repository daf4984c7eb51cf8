//! `dyno`: dynolog's client, with `--wait` and `ps`.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use gputrace_kineto::Options;
use gputrace_kineto::rpc::{self, Call, OnDemand, Outcome, Reply, Wishes};
use gputrace_protocol::ProcessInfo;
use serde_json::{Value, json};

const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: u64 = 16 << 20;

/// Talks to a standalone gputrace agent, or to dynolog.
#[derive(clap::Parser)]
#[command(name = "dyno", version)]
pub struct Dyno {
    /// The agent's host.
    #[arg(long, default_value = "localhost", global = true)]
    hostname: String,

    /// Its port.
    #[arg(long, default_value_t = rpc::PORT, global = true)]
    port: u16,

    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show that the agent runs.
    Status,
    /// Show its version.
    Version,
    /// Trace PyTorch processes.
    Gputrace(Trace),
    /// List the processes that poll.
    Ps,
    /// Show the GPUs and their latest sample.
    Gpus,
    /// For dynolog only: gputrace uses no DCGM.
    DcgmPause {
        /// For how long.
        #[arg(long, default_value_t = 300)]
        duration_s: i32,
    },
    /// For dynolog only.
    DcgmResume,
}

#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "independent switches")]
struct Trace {
    /// Where each process's trace goes, with its pid before `.json`.
    #[arg(long)]
    log_file: PathBuf,
    /// `SLURM_JOB_ID`, or 0 outside Slurm.
    #[arg(long, default_value_t = 0)]
    job_id: i64,
    /// These processes and their descendants. 0 means all.
    #[arg(long, default_value = "0", value_delimiter = ',')]
    pids: Vec<i32>,
    /// How long to record [default: the base config's, or 500].
    #[arg(long)]
    duration_ms: Option<u64>,
    /// Optimizer steps to record, in place of a duration.
    #[arg(long, default_value_t = -1, allow_negative_numbers = true)]
    iterations: i64,
    /// When to start, in milliseconds from the epoch. 0 means as soon as possible.
    #[arg(long, default_value_t = 0)]
    profile_start_time: u64,
    /// Start at a step whose number is a multiple of this.
    #[arg(long, default_value_t = 1)]
    profile_start_iteration_roundup: u64,
    /// The most processes to trace.
    #[arg(long, default_value_t = 3)]
    process_limit: usize,
    /// Record the shapes of each operator's inputs.
    #[arg(long)]
    record_shapes: bool,
    /// Record allocations. No snapshot is taken: that leaves a thread spinning.
    #[arg(long)]
    profile_memory: bool,
    /// Record Python stacks.
    #[arg(long)]
    with_stacks: bool,
    /// Record estimates of floating-point operations.
    #[arg(long)]
    with_flops: bool,
    /// Record each operator's module.
    #[arg(long)]
    with_modules: bool,
    /// Exit with 1 when no process matches.
    #[arg(long)]
    fail_on_no_process: bool,
    /// Return with verified files, or with the reason why not and the status 1.
    #[arg(long)]
    wait: bool,
    /// Trace even when that may take a process past its memory limit.
    #[arg(long)]
    ignore_headroom: bool,
}

impl Dyno {
    pub fn run(self) -> ExitCode {
        self.talk().map_or_else(
            |error| {
                let _ = writeln!(io::stderr(), "error: {error:#}");
                ExitCode::FAILURE
            },
            |()| ExitCode::SUCCESS,
        )
    }

    fn talk(&self) -> anyhow::Result<()> {
        let (host, port) = (self.hostname.as_str(), self.port);
        let stream = &mut TcpStream::connect((host, port)).with_context(|| {
            format!("nothing answers at {host}:{port}; start `gputrace-standalone` or `gputrace-agent --standalone` there")
        })?;
        stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
        let call = match &self.command {
            Command::Status => json!(Call::GetStatus),
            Command::Version => json!(Call::GetVersion),
            Command::Gpus => json!(Call::GetGpus),
            Command::Ps => return ps(stream),
            Command::DcgmPause { duration_s } => json!({"fn": "dcgmProfPause", "duration_s": duration_s}),
            Command::DcgmResume => json!({"fn": "dcgmProfResume"}),
            Command::Gputrace(trace) => return trace.run(stream),
        };
        // As with dynolog, a call that the daemon does not offer is no error of the client's.
        stream.write_all(&rpc::frame(&call))?;
        say(format!("response = {}", receive(stream)?))
    }
}

fn say(line: impl std::fmt::Display) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}

fn exchange(stream: &mut TcpStream, call: &impl serde::Serialize) -> anyhow::Result<Value> {
    stream.write_all(&rpc::frame(call))?;
    let reply = receive(stream)?;
    if let Some(failure) = reply["status"].as_str().filter(|status| status.starts_with("failed")) {
        bail!("the request {failure}");
    }
    Ok(reply)
}

fn receive(stream: &mut TcpStream) -> anyhow::Result<Value> {
    let mut prefix = [0; 4];
    stream.read_exact(&mut prefix).context("the daemon gave no answer; see its log")?;
    serde_json::from_reader(io::BufReader::new(
        stream.take(u64::from(u32::from_ne_bytes(prefix)).min(MAX_REPLY_BYTES)),
    ))
    .context("cannot read the answer")
}

fn list_files(heading: &str, outcomes: &[Outcome]) -> anyhow::Result<()> {
    let files: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.file.as_deref()).collect();
    if files.is_empty() { Ok(()) } else { say(format!("{heading}\n    {}", files.join("\n    "))) }
}

fn ps(stream: &mut TcpStream) -> anyhow::Result<()> {
    let mut reply = exchange(stream, &Call::GetProcesses)?;
    let processes: Vec<ProcessInfo> = serde_json::from_value(reply["processes"].take())?;
    for warning in reply["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    say("PID       JOB ID      RANK   ROLE       BUSY   NPU")?;
    processes.into_iter().try_for_each(|ProcessInfo { pid, job_id, rank, role, busy, npu, .. }| {
        let rank = rank.map_or_else(|| "-".to_owned(), |rank| rank.to_string());
        say(format!(
            "{pid:<10}{job_id:<12}{rank:7}{role:11}{:7}{}",
            if busy { "yes" } else { "no" },
            npu.as_deref().unwrap_or("-")
        ))
    })
}

impl Trace {
    fn config(&self) -> anyhow::Result<String> {
        let file = std::path::absolute(&self.log_file)?.into_os_string().into_string().ok();
        let file = file.filter(|file| !file.contains(|c: char| c.is_control() || "#=".contains(c)));
        let mut lines = vec![format!(
            "ACTIVITIES_LOG_FILE={}",
            file.context("--log-file may have no #, = or line break in it")?
        )];
        if self.iterations > 0 {
            let (align, count) = (self.profile_start_iteration_roundup, self.iterations);
            lines.push(format!("PROFILE_START_ITERATION=0\nPROFILE_START_ITERATION_ROUNDUP={align}\nACTIVITIES_ITERATIONS={count}"));
        } else {
            lines.push(format!("PROFILE_START_TIME={}", self.profile_start_time));
            lines.extend(self.duration_ms.map(|millis| format!("ACTIVITIES_DURATION_MSECS={millis}")));
        }
        let options = Options {
            shapes: self.record_shapes,
            stacks: self.with_stacks,
            memory: self.profile_memory,
            flops: self.with_flops,
            modules: self.with_modules,
        };
        lines.extend(options.lines());
        Ok(lines.join("\n"))
    }

    fn run(&self, stream: &mut TcpStream) -> anyhow::Result<()> {
        let gputrace = Some(Wishes { wait: self.wait, ignore_headroom: self.ignore_headroom });
        let call = OnDemand {
            config: self.config()?,
            pids: self.pids.clone(),
            job_id: self.job_id,
            process_limit: self.process_limit,
            gputrace,
        };
        let reply: Reply = serde_json::from_value(exchange(stream, &Call::SetKinetOnDemandRequest(call))?)?;
        let (matched, triggered, busy) = (
            reply.processes_matched.len(),
            &reply.activity_profilers_triggered,
            reply.activity_profilers_busy,
        );
        if matched == 0 {
            // Ray looks for these first words.
            say(
                "No processes were matched. Check --job-id and --pids against `dyno ps`, and that the job has KINETO_USE_DAEMON=1.",
            )?;
            ensure!(!self.fail_on_no_process && !self.wait, "there is nothing to trace");
            return Ok(());
        }
        say(format!("Matched {matched} processes: {} triggered, {busy} busy", triggered.len()))?;
        let unwatched = |&pid: &i32| Outcome {
            pid,
            file: Some(rpc::trace_file(&self.log_file.to_string_lossy(), pid)),
            ..Outcome::default()
        };
        let mut outcomes = reply.gputrace.unwrap_or_default();
        let is_listed = |pid: &&i32| outcomes.iter().any(|outcome| outcome.pid == **pid);
        let unverified: Vec<_> = triggered.iter().filter(|pid| !is_listed(pid)).map(unwatched).collect();
        let has_waited = self.wait && unverified.len() < triggered.len();
        if has_waited {
            // The agent ends each trace by its own deadline.
            stream.set_read_timeout(None)?;
            outcomes = serde_json::from_value(receive(stream)?)?;
        }

        let expected = "Trace output files will be written to:";
        list_files(if has_waited { "Verified trace files:" } else { expected }, &outcomes)?;
        list_files(expected, &unverified)?;
        for warning in outcomes.iter().take(1).flat_map(|outcome| &outcome.warnings) {
            writeln!(io::stderr(), "warning: {warning}")?;
        }
        let errors: Vec<_> = outcomes
            .iter()
            .filter_map(|outcome| Some(format!("pid {}: {}", outcome.pid, outcome.error.as_ref()?)))
            .collect();
        ensure!(errors.is_empty(), errors.join("\nerror: "));
        ensure!(
            !triggered.is_empty() || busy > 0,
            "only launchers match, or --process-limit is 0; name a worker's pid from `dyno ps`"
        );
        ensure!(
            !self.wait || busy == 0,
            "ProfilerBusy: {busy} of the processes are being traced already. Try again when that has ended."
        );
        ensure!(
            !self.wait || unverified.is_empty(),
            "the daemon cannot verify these traces: it is dynolog, or may not read another user's processes"
        );
        Ok(())
    }
}
