//! What a seed stands for: a job, how it is traced, and what is wrong with it.

use fastrand::Rng;
use gputrace_analysis::FindingKind;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Ddp,
    /// FSDP over groups of so many tensor-parallel ranks.
    Mesh {
        tensor: usize,
    },
    /// 1F1B. Each stage has `ranks / stages` data-parallel copies.
    Pipeline {
        stages: usize,
        microbatches: usize,
    },
    /// Tensor-parallel, with vLLM's marks and its own all-reduce.
    Server,
}

/// Where a rank loses time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    Loader,
    OwnCode,
    Allocator,
    SlowGpu,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    None,
    Stragglers(Vec<usize>, Loss),
    /// A rank, and the steps from one stall to the next.
    Periodic(usize, usize),
    Rotating,
    HeavyStage(usize),
    SlowLink,
    AllRanks(Loss),
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    pub layout: Layout,
    pub ranks: usize,
    pub ranks_on_a_node: usize,
    pub steps: usize,
    pub layers: usize,
    /// One layer's forward pass.
    pub layer_us: f64,
    /// How far a kernel's time strays, as a fraction.
    pub noise: f64,
    /// How far a node's clock is off at most.
    pub clock_error_us: f64,
    /// By duration and with no `ProfilerStep#`, as an agent traces.
    pub is_on_demand: bool,
    pub fault: Fault,
    /// The time that the fault adds, as a fraction of a step's compute.
    pub severity: f64,
}

pub fn between(random: &mut Rng, low: f64, high: f64) -> f64 {
    low + (high - low) * random.f64()
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Plan {
    pub fn new(seed: u64, most_ranks: usize) -> Self {
        let random = &mut Rng::with_seed(seed);
        let ranks = pick(random, &[2, 3, 4, 4, 6, 8, 8, 12, 16, 16, 32, 64]).min(most_ranks);
        Self::of_size(seed, ranks, random)
    }

    pub fn of_size(seed: u64, ranks: usize, random: &mut Rng) -> Self {
        let divisors = |choices: &[usize]| {
            choices.iter().copied().filter(|&size| ranks.is_multiple_of(size)).collect::<Vec<_>>()
        };
        let layout = match random.usize(..4) {
            0 if ranks >= 4 => Layout::Mesh { tensor: pick(random, &divisors(&[2, 4, 8])).min(ranks / 2) },
            1 => {
                let stages = pick(random, &divisors(&[2, 3, 4, 8]));
                Layout::Pipeline { stages, microbatches: stages * random.usize(1..=2) }
            }
            2 if ranks <= 16 => Layout::Server,
            _ => Layout::Ddp,
        };
        let mut plan = Self {
            seed,
            layout,
            ranks,
            ranks_on_a_node: pick(random, &divisors(&[1, 2, 4, 8])),
            steps: random.usize(6..=16),
            layers: random.usize(3..=8),
            layer_us: if layout == Layout::Server {
                between(random, 600.0, 3000.0)
            } else {
                between(random, 2000.0, 20_000.0)
            },
            noise: between(random, 0.005, 0.05),
            clock_error_us: pick(random, &[0.0, 200.0, 3000.0, 20_000.0]),
            is_on_demand: random.bool(),
            fault: Fault::None,
            severity: between(random, 0.13, 1.0),
        };
        plan.fault = plan.any_fault(random);
        if let Fault::Periodic(_, period) = plan.fault {
            plan.steps = plan.steps.max(3 * period + 2);
        }
        plan
    }

    fn any_fault(&self, random: &mut Rng) -> Fault {
        let rank = random.usize(..self.ranks);
        if let Layout::Pipeline { stages, .. } = self.layout {
            return match random.usize(..4) {
                0 => Fault::Stragglers(vec![rank % (self.ranks / stages)], Loss::Loader),
                1 if self.ranks > stages => Fault::Stragglers(vec![rank], Loss::SlowGpu),
                1 | 2 => Fault::HeavyStage(random.usize(..stages)),
                _ => Fault::None,
            };
        }
        let on_host = if self.layout == Layout::Server {
            Loss::OwnCode
        } else {
            pick(random, &[Loss::Loader, Loss::OwnCode])
        };
        let (loss, node) = (pick(random, &[on_host, Loss::SlowGpu]), rank - rank % self.ranks_on_a_node);
        match random.usize(..11) {
            0 | 1 => Fault::Stragglers(vec![rank], loss),
            2 if self.ranks >= 4 => {
                Fault::Stragglers(vec![rank, (rank + random.usize(1..self.ranks)) % self.ranks], loss)
            }
            3 if self.ranks > self.ranks_on_a_node => {
                Fault::Stragglers((node..node + self.ranks_on_a_node).collect(), loss)
            }
            4 => Fault::Periodic(rank, random.usize(3..=6)),
            5 => Fault::Rotating,
            6 if self.layout != Layout::Server => Fault::SlowLink,
            7 => Fault::AllRanks(pick(random, &[on_host, on_host, Loss::Allocator])),
            _ => Fault::None,
        }
    }

    pub fn stage_of(&self, rank: usize) -> usize {
        match self.layout {
            Layout::Pipeline { stages, .. } => rank / (self.ranks / stages),
            _ => 0,
        }
    }

    /// The finding that must lead, and the ranks that must be named.
    pub fn answer(&self) -> (Option<FindingKind>, Vec<usize>) {
        let kind = match self.fault {
            Fault::None => {
                matches!(self.layout, Layout::Pipeline { .. }).then_some(FindingKind::PipelineBubble)
            }
            Fault::Stragglers(..) => Some(FindingKind::Straggler),
            Fault::Periodic(..) => Some(FindingKind::PeriodicStall),
            Fault::Rotating => Some(FindingKind::RotatingStraggler),
            Fault::HeavyStage(_) => Some(FindingKind::PipelineImbalance),
            Fault::SlowLink => Some(FindingKind::SlowTransfer),
            Fault::AllRanks(Loss::Loader) => Some(FindingKind::DataLoader),
            Fault::AllRanks(Loss::Allocator) => Some(FindingKind::AllocatorStalls),
            Fault::AllRanks(_) => Some(FindingKind::HostCode),
        };
        let is_late = |rank: &usize| match &self.fault {
            Fault::Stragglers(ranks, _) => ranks.contains(rank),
            Fault::Periodic(late, _) => late == rank,
            Fault::HeavyStage(stage) => self.stage_of(*rank) == *stage,
            _ => false,
        };
        (kind, (0..self.ranks).filter(is_late).collect())
    }
}
