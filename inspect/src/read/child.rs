//! The life of a reader, which is a copy of the agent's program.

use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::process::ExitCode;

use super::assignment::{Assignment, Depth, READER_ARGUMENT, ReadError};
use super::follower::{self, FOLLOWER_ARGUMENT};
use super::libraries::has_cuda_graphs;
use super::pacing::{Pacer, cpu_time};
use super::sampler::{KernelUnits, Sampler};
use super::sandbox::confine;
use super::target::Target;
use crate::reading::Reading;

/// Does a reader's or a follower's work, if this process was started as one. Call it before any thread starts.
pub fn run_if_asked() -> Option<ExitCode> {
    let is_done = match std::env::args_os().nth(1)?.to_str()? {
        READER_ARGUMENT => {
            let mut output = BufWriter::new(io::stdout().lock());
            serde_json::to_writer(&mut output, &read()).is_ok() && output.flush().is_ok()
        }
        FOLLOWER_ARGUMENT => follower::run().is_ok(),
        _ => return None,
    };
    Some(if is_done { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn read() -> Result<Reading, ReadError> {
    let failed = |error: io::Error| ReadError::Failed(error.to_string());
    // Otherwise `ps` would call it `exe`.
    let _ = rustix::thread::set_name(c"gputrace-reader");
    // Finding these out takes calls that the filter refuses.
    let units = KernelUnits { ticks_per_second: procfs::ticks_per_second(), page_bytes: procfs::page_size() };
    confine().map_err(|error| ReadError::NotConfined(error.to_string()))?;

    let (mut input, mut line) = (BufReader::new(io::stdin()), String::new());
    input.read_line(&mut line).map_err(failed)?;
    let assignment: Assignment = serde_json::from_str(&line).map_err(|error| failed(error.into()))?;
    let target = Target { pid: assignment.pid, start_time: assignment.start_time };
    target.stat().ok_or(ReadError::Gone)?;
    if target.is_forbidden() {
        return Err(ReadError::Denied);
    }
    if assignment.depth == Depth::CudaGraphs {
        return Ok(Reading { has_cuda_graphs: has_cuda_graphs(target), ..Reading::default() });
    }

    let mut sampler = Sampler::attach(&assignment, target).ok_or(ReadError::Gone)?;
    let mut pacer = Pacer::new(input);
    loop {
        sampler.sample();
        let left = sampler.time_left();
        if left.is_zero() || !pacer.pause(left).map_err(failed)? {
            break;
        }
        target.stat().ok_or(ReadError::Gone)?;
    }
    let reading = sampler.finish(units).ok_or(ReadError::Gone)?;
    Ok(Reading { reader_cpu_seconds: cpu_time().as_secs_f64(), ..reading })
}
