//! Ranks with a CPU that queues work, a stream that computes, and a stream that communicates. Times are microseconds.

use std::fmt::Write;

use fastrand::Rng;

use super::plan::{Plan, between};

/// Where a trace's times begin.
const ORIGIN_US: f64 = 5e9;
const COMPUTE_STREAM: u32 = 7;
const COMMUNICATION_STREAM: u32 = 20;

struct Event {
    start: f64,
    length: f64,
    /// Its JSON members but for the times.
    members: String,
}

#[derive(Default)]
pub struct Rank {
    pub cpu: f64,
    pub gpu: f64,
    communication: f64,
    launches: u32,
    events: Vec<Event>,
}

pub struct Collective<'a> {
    pub kernel: &'a str,
    /// What PyTorch adds to the kernel's arguments, each with a comma before it.
    pub arguments: String,
    pub transfer_us: f64,
    /// Whether compute waits for it.
    pub blocks: bool,
}

impl Rank {
    pub fn record(&mut self, category: &str, name: &str, start: f64, length: f64) {
        let members = format!(r#""cat":"{category}","name":"{name}","pid":100,"tid":100"#);
        self.events.push(Event { start, length, members });
    }

    pub fn on_host(&mut self, category: &str, name: &str, length: f64) {
        self.record(category, name, self.cpu, length);
        self.cpu += length;
    }

    /// Gives the time from which the kernel could run.
    fn launch(&mut self, operator: &str) -> f64 {
        self.launches += 1;
        let id = self.launches;
        let members = format!(
            r#""cat":"cuda_runtime","name":"cudaLaunchKernel","pid":100,"tid":100,"args":{{"correlation":{id}}}"#
        );
        self.events.push(Event { start: self.cpu + 4.0, length: 6.0, members });
        self.on_host("cpu_op", operator, 12.0);
        self.cpu += 3.0;
        self.gpu.max(self.cpu) + 2.0
    }

    fn ran(&mut self, name: &str, stream: u32, arguments: &str, start: f64, end: f64) {
        let id = self.launches;
        let members = format!(
            r#""cat":"kernel","name":"{name}","pid":0,"tid":{stream},"args":{{"device":0,"correlation":{id}{arguments}}}"#
        );
        self.events.push(Event { start, length: end - start, members });
    }

    pub fn compute(&mut self, operator: &str, kernel: &str, length: f64) {
        let start = self.launch(operator);
        self.gpu = start + length;
        self.ran(kernel, COMPUTE_STREAM, "", start, self.gpu);
    }

    /// Waits in a receive for what a peer has ready at `sent`.
    pub fn receive(&mut self, sent: f64) {
        let start = self.launch("record_param_comms");
        self.gpu = start.max(sent) + 40.0;
        self.ran(
            "ncclDevKernel_SendRecv",
            COMMUNICATION_STREAM + 1,
            r#","Collective name":"recv""#,
            start,
            self.gpu,
        );
    }

    pub fn await_communication(&mut self) {
        self.gpu = self.gpu.max(self.communication);
    }

    pub fn synchronize(&mut self) {
        self.on_host("cuda_runtime", "cudaStreamSynchronize", (self.gpu - self.cpu).max(0.0) + 5.0);
    }

    /// Its trace of the events that lie wholly in `window`, by a clock that is `clock` ahead.
    pub fn trace(&self, plan: &Plan, rank: usize, window: (f64, f64), clock: f64) -> String {
        let mut json = format!(
            r#"{{"deviceProperties":[{{"name":"NVIDIA H100 80GB HBM3"}}],"distributedInfo":{{"rank":{rank},"world_size":{}}},"traceEvents":["#,
            plan.ranks
        );
        let profiler = Event {
            start: window.0,
            length: window.1 - window.0,
            members: r#""cat":"Trace","name":"PyTorch Profiler""#.into(),
        };
        let recorded = self
            .events
            .iter()
            .filter(|event| window.0 <= event.start && event.start + event.length <= window.1);
        for Event { start, length, members } in recorded.chain([&profiler]) {
            write!(
                json,
                r#"{{"ph":"X",{members},"ts":{:.3},"dur":{length:.3}}},"#,
                ORIGIN_US + clock + start
            )
            .unwrap();
        }
        json.pop();
        json + "]}"
    }
}

/// Runs one collective among these ranks.
pub fn meet(ranks: &mut [Rank], members: &[usize], collective: &Collective<'_>, random: &mut Rng) {
    let arrive =
        |&member: &usize| ranks[member].launch("record_param_comms").max(ranks[member].communication);
    let arrivals: Vec<_> = members.iter().map(arrive).collect();
    let done =
        arrivals.iter().copied().fold(0.0, f64::max) + collective.transfer_us * between(random, 0.95, 1.1);
    for (&member, arrival) in members.iter().zip(arrivals) {
        let rank = &mut ranks[member];
        rank.communication = done + between(random, 0.0, 4.0);
        rank.ran(collective.kernel, COMMUNICATION_STREAM, &collective.arguments, arrival, rank.communication);
        if collective.blocks {
            rank.await_communication();
        }
    }
}
