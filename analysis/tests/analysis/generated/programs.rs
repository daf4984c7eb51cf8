//! The steps of each kind of job, with its fault.

use std::collections::{HashMap, VecDeque};

use fastrand::Rng;

use super::plan::{Fault, Layout, Loss, Plan, between};
use super::simulation::{Collective, Rank, meet};

const LOADER: &str = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__";
const GEMM: &str = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n";
/// A healthy link moves so many bytes in a microsecond.
const LINK_SPEED: f64 = 150_000.0;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Pass {
    Forward,
    Backward,
}

pub struct Run<'a> {
    plan: &'a Plan,
    random: Rng,
    /// No two GPUs are quite as fast.
    speeds: Vec<f64>,
    pub ranks: Vec<Rank>,
    /// When the last step ended.
    pub end_us: f64,
}

impl<'a> Run<'a> {
    pub fn of(plan: &'a Plan) -> Self {
        let mut random = Rng::with_seed(!plan.seed);
        let speeds = (0..plan.ranks).map(|_| between(&mut random, 0.99, 1.01)).collect();
        let ranks = (0..plan.ranks).map(|_| Rank::default()).collect();
        let mut run = Self { plan, random, speeds, ranks, end_us: 0.0 };
        let mut turn = run.random.usize(..plan.ranks);
        for step in 0..plan.steps {
            turn = (turn + run.random.usize(1..plan.ranks)) % plan.ranks;
            run.step(step, turn);
        }
        run.end_us = run.ranks.iter().map(|rank| rank.cpu).fold(0.0, f64::max);
        run
    }

    /// A healthy step's compute on one rank.
    fn compute_us(&self) -> f64 {
        let passes = match self.plan.layout {
            Layout::Server => 1.0,
            Layout::Pipeline { microbatches, .. } => 3.0 * microbatches as f64,
            _ => 3.0,
        };
        passes * self.plan.layers as f64 * self.plan.layer_us
    }

    /// `turn` is the rank that a rotating fault strikes.
    fn step(&mut self, step: usize, turn: usize) {
        let lost_us = self.plan.severity * self.compute_us();
        let mut starts = Vec::new();
        for (index, rank) in self.ranks.iter_mut().enumerate() {
            let loss = match &self.plan.fault {
                Fault::Stragglers(late, loss) if late.contains(&index) => Some((*loss, lost_us)),
                Fault::AllRanks(loss) => Some((*loss, lost_us)),
                &Fault::Periodic(late, period) if late == index && step % period == 1 => {
                    Some((Loss::OwnCode, lost_us * period as f64))
                }
                Fault::Rotating if index == turn => Some((Loss::OwnCode, lost_us)),
                _ => None,
            };
            let before = rank.cpu;
            match loss.map(|(loss, time)| (loss, time * between(&mut self.random, 0.9, 1.1))) {
                Some((Loss::Loader, time)) => rank.on_host("user_annotation", LOADER, time),
                Some((Loss::OwnCode, time)) if self.plan.seed.is_multiple_of(2) => {
                    rank.on_host("user_annotation", "prepare", time);
                }
                Some((Loss::OwnCode, time)) => rank.cpu += time,
                Some((Loss::Allocator, time)) => rank.on_host("cuda_runtime", "cudaFree", time),
                _ => {}
            }
            rank.cpu += between(&mut self.random, 0.0, 0.02) * lost_us / self.plan.severity;
            starts.push(if self.plan.layout == Layout::Server { rank.cpu } else { before });
        }
        match self.plan.layout {
            Layout::Ddp => self.ddp(),
            Layout::Mesh { tensor } => self.mesh(tensor),
            Layout::Pipeline { stages, microbatches } => self.pipeline(stages, microbatches),
            Layout::Server => self.server(),
        }
        for (rank, start) in self.ranks.iter_mut().zip(starts) {
            if self.plan.layout == Layout::Server {
                rank.record(
                    "user_annotation",
                    "execute_context_0(0)_generation_8(8)",
                    start,
                    rank.cpu - start,
                );
                rank.synchronize();
                continue;
            }
            rank.await_communication();
            rank.record("user_annotation", "Optimizer.step#AdamW.step", rank.cpu, 15.0);
            rank.compute("aten::_fused_adamw_", "multi_tensor_apply_kernel", self.plan.layer_us / 5.0);
            rank.synchronize();
            if !self.plan.is_on_demand {
                rank.record("user_annotation", &format!("ProfilerStep#{step}"), start, rank.cpu - start);
            }
        }
    }

    fn layer(&mut self, rank: usize, pass: Pass) {
        let is_slow = match &self.plan.fault {
            Fault::Stragglers(late, Loss::SlowGpu) => late.contains(&rank),
            Fault::HeavyStage(stage) => self.plan.stage_of(rank) == *stage,
            _ => false,
        };
        let scale = self.speeds[rank] * if is_slow { 1.0 + self.plan.severity } else { 1.0 };
        let noise = 1.0 + self.plan.noise * between(&mut self.random, -1.0, 1.0);
        let (operator, work) = match pass {
            Pass::Forward => ("aten::mm", 1.0),
            Pass::Backward => ("autograd::engine::evaluate_function: MmBackward0", 2.0),
        };
        let time = work * self.plan.layer_us * scale * noise;
        self.ranks[rank].compute(operator, GEMM, time * 0.8);
        self.ranks[rank].compute(operator, "vectorized_elementwise_kernel", time * 0.2);
    }

    fn layer_on_all(&mut self, pass: Pass) {
        (0..self.plan.ranks).for_each(|rank| self.layer(rank, pass));
    }

    /// On a healthy link, it takes about `share` of a layer's forward pass.
    fn nccl(&mut self, operation: &str, group: &str, members: &[usize], share: f64, blocks: bool) {
        let healthy_us = share * self.plan.layer_us;
        let is_slow = self.plan.fault == Fault::SlowLink && !group.starts_with("tensor");
        let arguments = format!(
            r#","Collective name":"{operation}","In msg nelems":{0:.0},"Out msg nelems":{0:.0},"dtype":"BFloat16","Group size":{1},"Process Group Name":"{group}""#,
            healthy_us * LINK_SPEED / 4.0,
            members.len(),
        );
        let transfer_us = healthy_us * if is_slow { 15.0 + 30.0 * self.plan.severity } else { 1.0 };
        let collective = Collective { kernel: "ncclDevKernel_Generic", arguments, transfer_us, blocks };
        meet(&mut self.ranks, members, &collective, &mut self.random);
    }

    fn ddp(&mut self) {
        let all: Vec<_> = (0..self.plan.ranks).collect();
        (0..self.plan.layers).for_each(|_| self.layer_on_all(Pass::Forward));
        for _ in 0..self.plan.layers {
            self.layer_on_all(Pass::Backward);
            self.nccl("allreduce", "0", &all, 0.2, false);
        }
    }

    fn mesh(&mut self, tensor: usize) {
        let all: Vec<_> = (0..self.plan.ranks).collect();
        for (pass, sharding) in [(Pass::Forward, "_allgather_base"), (Pass::Backward, "_reduce_scatter_base")]
        {
            for _ in 0..self.plan.layers {
                for first in 0..tensor {
                    let members: Vec<_> = (first..self.plan.ranks).step_by(tensor).collect();
                    self.nccl(sharding, &format!("data {first}"), &members, 0.04, true);
                }
                self.layer_on_all(pass);
                for members in all.chunks(tensor) {
                    self.nccl("allreduce", &format!("tensor {}", members[0]), members, 0.03, true);
                }
            }
        }
    }

    fn pipeline(&mut self, stages: usize, microbatches: usize) {
        let copies = self.plan.ranks / stages;
        let schedule = |rank: usize| {
            let ahead = (stages - 1 - rank / copies).min(microbatches);
            let steady = (ahead..microbatches)
                .flat_map(|batch| [(Pass::Forward, batch), (Pass::Backward, batch - ahead)]);
            let draining = (microbatches - ahead..microbatches).map(|batch| (Pass::Backward, batch));
            (0..ahead)
                .map(|batch| (Pass::Forward, batch))
                .chain(steady)
                .chain(draining)
                .collect::<VecDeque<_>>()
        };
        let (mut schedules, mut done) =
            ((0..self.plan.ranks).map(schedule).collect::<Vec<_>>(), HashMap::new());
        while schedules.iter().any(|schedule| !schedule.is_empty()) {
            for (rank, schedule) in schedules.iter_mut().enumerate() {
                let Some(&(pass, batch)) = schedule.front() else { continue };
                let peer = if pass == Pass::Forward { rank.checked_sub(copies) } else { Some(rank + copies) };
                if let Some(peer) = peer.filter(|&peer| peer < self.plan.ranks) {
                    let Some(&sent) = done.get(&(peer, pass, batch)) else { continue };
                    self.ranks[rank].receive(sent);
                }
                (0..self.plan.layers).for_each(|_| self.layer(rank, pass));
                done.insert((rank, pass, batch), self.ranks[rank].gpu);
                schedule.pop_front();
            }
        }
        let all: Vec<_> = (0..self.plan.ranks).collect();
        for members in all.chunks(copies).filter(|_| copies > 1) {
            self.nccl("allreduce", &format!("data {}", members[0]), members, 0.3, true);
        }
        // The gradient's norm.
        self.nccl("allreduce", "0", &all, 0.002, true);
    }

    fn server(&mut self) {
        let all: Vec<_> = (0..self.plan.ranks).collect();
        let kernel = "void vllm::cross_device_reduce_1stage<half, 8>(vllm::RankData*)";
        let all_reduce = Collective { kernel, arguments: String::new(), transfer_us: 15.0, blocks: true };
        for _ in 0..self.plan.layers {
            self.layer_on_all(Pass::Forward);
            meet(&mut self.ranks, &all, &all_reduce, &mut self.random);
        }
        self.nccl("_allgather_base", "0", &all, 0.02, true);
    }
}
