//! Digests of a data-parallel job on GPUs, made up without any trace, so that there can be tens of thousands.
//! They are as large as real ones. The simulated fleet in `tests/` uses them too.
#![allow(
    clippy::cast_possible_truncation,
    clippy::cast_precision_loss,
    clippy::cast_sign_loss,
    reason = "small figures"
)]

use std::collections::BTreeMap;

use fastrand::Rng;
use gputrace_analysis::{
    Account, Calls, Collective, Digest, Exposure, Group, MinorName, MinorNames, Part, Place, Steps, Summary,
    Timeline, Total, Traffic, Window,
};

const ORIGIN_US: f64 = 1.8e15;
const COMPUTE_US: f64 = 400_000.0;
const TRANSFER_US: f64 = 200.0;
/// Those that a digest keeps, and its slices.
const COLLECTIVES: usize = 900;
const SLICES: usize = 384;
/// Where the late ranks lose their time.
pub const LATE_LINE: &str = "train.py:88 in log_metrics";

pub struct Job {
    ranks: usize,
    seed: u64,
    /// The standard deviation of a rank's compute in one step, as a share of it.
    noise: f64,
    /// Each loses a quarter of its compute on the host, in every step.
    late: Vec<usize>,
    /// For each step, when its last rank is ready.
    slowest_us: Vec<f64>,
}

impl Job {
    pub fn new(ranks: usize, steps: usize, noise: f64, late: &[usize], seed: u64) -> Self {
        let mut job = Self { ranks, seed, noise, late: late.to_vec(), slowest_us: vec![0.0; steps] };
        for rank in 0..ranks {
            let ready = job.compute_us(rank).into_iter().map(|compute| compute + job.lost_us(rank));
            job.slowest_us = ready.zip(&job.slowest_us).map(|(own, &slowest)| own.max(slowest)).collect();
        }
        job
    }

    fn lost_us(&self, rank: usize) -> f64 {
        if self.late.contains(&rank) { COMPUTE_US / 4.0 } else { 0.0 }
    }

    /// For each step. Its noise has a normal distribution.
    fn compute_us(&self, rank: usize) -> Vec<f64> {
        let mut random = Rng::with_seed(self.seed << 32 | rank as u64);
        let mut normal =
            || (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
        self.slowest_us.iter().map(|_| COMPUTE_US * (1.0 + self.noise * normal())).collect()
    }

    /// A step computes, waits in its first collective for the slowest rank, and then runs the rest back to back.
    pub fn digest(&self, rank: usize) -> Digest {
        let (compute, steps, lost) = (self.compute_us(rank), self.slowest_us.len(), self.lost_us(rank));
        let (mut collectives, mut exposed, mut edges) = (Vec::new(), Vec::new(), vec![0.0]);
        for (compute, slowest) in compute.iter().zip(&self.slowest_us) {
            let began = edges[edges.len() - 1];
            let (mut start, mut end) = (began + compute + lost, began + slowest);
            for _ in 0..COLLECTIVES / steps {
                end += TRANSFER_US;
                collectives.push(Collective(start as u32, (end - start) as u32, 0));
                start = end;
            }
            exposed.push((began + compute + lost, end));
            edges.push(end);
        }
        let (length, count) = (edges[steps], collectives.len());
        let in_slice = |slice: usize| {
            let [from, to] = [slice, slice + 1].map(|edge| length * edge as f64 / SLICES as f64);
            exposed.iter().map(|(start, end)| (end.min(to) - start.max(from)).max(0.0)).sum::<f64>() as u32
        };
        let window = Window { start_us: ORIGIN_US, duration_us: length };
        let communication = exposed.iter().map(|(start, end)| end - start).sum();
        let on_host = lost * steps as f64;
        let parts = [
            (Part::Compute, compute.iter().sum()),
            (Part::Communication, communication),
            (Part::HostCode, on_host),
        ];
        let place = Place {
            part: Part::HostCode,
            location: Some(LATE_LINE.into()),
            calls: Vec::new(),
            total_us: on_host,
        };
        let minor = || (0..100).map(|name| MinorName(name * 40_000_000, 120, 3000)).collect();
        Digest {
            rank: rank.try_into().ok(),
            world_size: self.ranks.try_into().ok(),
            summary: summary(window, steps),
            groups: vec![Group { key: "0".into(), origin_us: ORIGIN_US, truncated: false, collectives }],
            traffic: vec![Traffic {
                size: self.ranks.try_into().ok(),
                bytes: vec![8 << 20],
                sizes: "0".repeat(count),
                exposed: "9".repeat(count),
            }],
            accounts: vec![Account {
                gpu: Some(0),
                window,
                step_us: Some(length / steps as f64),
                parts: BTreeMap::from(parts),
                places: Vec::from_iter((on_host > 0.0).then_some(place)),
            }],
            exposure: Exposure {
                window,
                slices: (0..SLICES).map(in_slice).collect(),
                step_edges: edges.iter().map(|&edge| edge as u32).collect(),
                collectives: Calls { count: count as u64, total_us: communication },
                ..Exposure::default()
            },
            minor_names: MinorNames { kernels: minor(), operators: minor() },
            ..Digest::default()
        }
    }
}

fn summary(window: Window, steps: usize) -> Summary {
    let step = window.duration_us / steps as f64;
    let totals = |name: &str| {
        let total = |index| Total {
            name: format!("{name}_{index}"),
            count: 600,
            total_us: window.duration_us / 20.0,
        };
        (0..10).map(total).collect()
    };
    Summary {
        kernel_count: 30_000,
        event_count: 150_000,
        gpu_event_count: 31_000,
        span_us: Some(window.duration_us),
        device: Some("NVIDIA H100 80GB HBM3".into()),
        window,
        steps: Some(Steps {
            source: "Optimizer.step".into(),
            count: steps,
            mean_us: step,
            median_us: step,
            min_us: step,
            max_us: step,
            ..Steps::default()
        }),
        top_kernels: totals(
            "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64_warpgroupsize1x1x1_execute",
        ),
        top_operators: totals("aten::operator"),
        kernel_names: 110,
        operator_names: 110,
        timeline: Timeline {
            window,
            compute: "8".repeat(160),
            communication: "1".repeat(160),
            data_loading: "0".repeat(160),
            percents: [85.0, 15.0, 0.0],
        },
        ..Summary::default()
    }
}
