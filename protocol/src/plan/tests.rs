//! Whole plans, against models of jobs.

use std::time::Duration;

use jiff::Timestamp;

use super::*;
use crate::candidate::{Candidate, Limit, Resource};
use crate::headroom::MIB;
use crate::order::RecordOptions;
use crate::reason::{Failure, Reason};
use crate::sample::{Rhythm, Sample};

/// What a job would show in a sample.
#[derive(Clone, Copy)]
struct Job {
    /// In bytes a second. Its file takes a sixth.
    memory_rate: u64,
    step: Duration,
    calls_per_step: u32,
    cpu_percent: u32,
    /// Its use of CPU in a sample, which may fall between two bursts.
    sampled_cpu_percent: u32,
    /// In its first sample, it gets only a tenth of the CPU that it wants.
    is_starved_at_first: bool,
    is_one_graph: bool,
}

const TRAINER: Job = Job {
    memory_rate: 2 * MIB,
    step: Duration::from_millis(50),
    calls_per_step: 1,
    cpu_percent: 100,
    sampled_cpu_percent: 100,
    is_starved_at_first: false,
    is_one_graph: false,
};
const FLAT_OUT: Job = Job { memory_rate: 2160 * MIB, ..TRAINER };

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn wish(length: Length) -> Wish {
    Wish {
        length,
        warmup: None,
        record: RecordOptions::default(),
        ignore_headroom: false,
        is_one_job: true,
        attempt: 1,
        time_left: Duration::from_mins(5),
    }
}

/// A rank with a limit of its own, unless another has the same id.
fn rank(job: Job, id: u64, resource: Resource, free_mib: u64) -> Candidate {
    let limit = Limit { id, resource, free: free_mib * MIB, set_aside: 0, place: "here".into() };
    Candidate {
        limits: vec![limit],
        cpu_percent: job.cpu_percent,
        poll_interval: ms(1000),
        ..Candidate::default()
    }
}

fn in_memory(job: Job, free_mib: u64) -> Vec<Candidate> {
    vec![rank(job, 1, Resource::Memory, free_mib)]
}

impl Job {
    /// Records, and panics if that takes the process past its limit.
    fn record(self, process: &mut Candidate, length: Duration) -> u64 {
        let memory = self.memory_rate * u64::try_from(length.as_millis()).unwrap() / 1000;
        let limit = &mut process.limits[0];
        match limit.resource {
            Resource::Memory => limit.free = limit.free.checked_sub(memory).expect("the job was killed"),
            _ => assert!(memory / 6 < limit.free, "the volume is full"),
        }
        memory
    }

    fn sample(self, process: &mut Candidate, extent: Extent) {
        let length = match extent {
            Extent::Time { duration, .. } => duration,
            Extent::Calls { count, .. } => self.step * count / self.calls_per_step,
            Extent::Steps { .. } => panic!("a sample by steps"),
        };
        let steps = u32::try_from(length.as_millis() / self.step.as_millis()).unwrap();
        let (seen, graph_launches) = if self.is_one_graph { (0, steps) } else { (steps, 0) };
        let waiting_percent = if self.is_starved_at_first && process.samples.is_empty() { 90 } else { 0 };
        let cpu_percent = self.sampled_cpu_percent - waiting_percent;
        let memory_bytes = self.record(process, length) * u64::from(cpu_percent) / 100;
        let sample = Sample {
            length,
            is_by_calls: matches!(extent, Extent::Calls { .. }),
            file_bytes: memory_bytes / 6,
            memory_bytes,
            cpu_percent,
            waiting_percent,
            optimizer_calls: seen * self.calls_per_step,
            has_backward_pass: seen > 0,
            graph_launches,
        };
        let rhythm =
            Rhythm { step: self.step, calls_per_step: self.calls_per_step, step_end: Timestamp::UNIX_EPOCH };
        process.samples.add(sample, Some(rhythm).filter(|_| seen >= 2));
    }

    /// Takes every sample that is planned. Gives the last plan, and the extent and the number of processes of each sample.
    fn follow(self, wish: &Wish, processes: &mut [Candidate]) -> (Plan, Vec<(Extent, usize)>) {
        let mut samples = Vec::new();
        loop {
            let plan = plan(wish, processes);
            let Plan::Sample { processes: sampled, extent, .. } = &plan else { return (plan, samples) };
            for &index in sampled {
                self.sample(&mut processes[index], *extent);
            }
            samples.push((*extent, sampled.len()));
            assert!(samples.len() < 7, "it samples for ever: {samples:?}");
        }
    }
}

#[track_caller]
fn duration(plan: &Plan) -> Duration {
    let Plan::Trace { extent: Extent::Time { duration, .. }, .. } = plan else { panic!("{plan:?}") };
    *duration
}

#[track_caller]
fn refusal(plan: Plan) -> Failure {
    let Plan::Refuse(failure) = plan else { panic!("{plan:?}") };
    failure
}

#[test]
fn a_trace_whose_worst_case_fits_takes_no_sample() {
    let (plan, samples) = TRAINER.follow(&wish(Length::Exactly(ms(5000))), &mut in_memory(TRAINER, 27_000));
    assert_eq!((duration(&plan), samples), (ms(5000), vec![]));
}

#[test]
fn a_light_job_gets_its_long_trace_in_a_small_pod() {
    for (length, rounds) in [(ms(5000), 2), (ms(60_000), 3)] {
        let (plan, samples) = TRAINER.follow(&wish(Length::Exactly(length)), &mut in_memory(TRAINER, 770));
        assert!(duration(&plan) == length && samples.len() <= rounds, "{samples:?}");
    }
}

#[test]
fn no_job_is_taken_past_its_limit_by_its_samples_and_its_trace() {
    let bursty = Job { memory_rate: 600 * MIB, cpu_percent: 50, sampled_cpu_percent: 0, ..TRAINER };
    for job in [
        TRAINER,
        FLAT_OUT,
        Job { is_starved_at_first: true, ..FLAT_OUT },
        bursty,
        Job { memory_rate: 100 * MIB, step: ms(9000), ..TRAINER },
    ] {
        for free in [1, 30, 120, 200, 770, 3000, 20_000] {
            for length in [Length::AtMost(ms(3000)), Length::Exactly(ms(30_000)), Length::Steps(5)] {
                for resource in [Resource::Memory, Resource::Volume] {
                    let processes = &mut [rank(job, 1, resource, free)];
                    match job.follow(&wish(length), processes).0 {
                        Plan::Refuse(_) => 0,
                        Plan::Trace { extent: Extent::Steps { count, .. }, .. } => {
                            job.record(&mut processes[0], job.step * (count + 1))
                        }
                        plan => job.record(&mut processes[0], duration(&plan)),
                    };
                }
            }
        }
    }
}

#[test]
fn a_refusal_says_what_is_free_and_a_length_that_then_passes() {
    let processes = &mut in_memory(FLAT_OUT, 3000);
    let Failure { reason, message } = refusal(FLAT_OUT.follow(&wish(Length::Exactly(ms(5000))), processes).0);
    assert_eq!(reason, Reason::LowMemory);
    assert!(message.contains("and 2174 MiB are free here. A duration of 310ms would fit."), "{message}");
    processes[0].samples = crate::Samples::default();
    assert_eq!(duration(&FLAT_OUT.follow(&wish(Length::Exactly(ms(310))), processes).0), ms(310));
}

#[test]
fn the_tightest_rank_decides_for_all_and_only_a_default_is_shortened() {
    let job = || [rank(FLAT_OUT, 1, Resource::Memory, 100_000), rank(FLAT_OUT, 2, Resource::Memory, 3000)];
    let (plan, _) = FLAT_OUT.follow(&wish(Length::AtMost(ms(3000))), &mut job());
    let Plan::Trace { warning: Some(warning), .. } = &plan else { panic!("{plan:?}") };
    assert!(duration(&plan) < ms(1000) && warning.starts_with("The trace was shortened to "), "{plan:?}");
    refusal(FLAT_OUT.follow(&wish(Length::Exactly(ms(3000))), &mut job()).0);
    let forced = Wish { ignore_headroom: true, ..wish(Length::Exactly(ms(3000))) };
    assert_eq!(duration(&super::plan(&forced, &mut job())), ms(3000));
}

#[test]
fn ranks_that_share_a_limit_count_together_and_a_tmpfs_counts_as_memory() {
    let needs_a_sample = |processes: &mut [Candidate]| {
        matches!(plan(&wish(Length::Exactly(ms(1000))), processes), Plan::Sample { .. })
    };
    let one = |id| rank(TRAINER, id, Resource::Memory, 5500);
    assert!(!needs_a_sample(&mut [one(1), one(2)]) && needs_a_sample(&mut [one(1), one(1)]));
    assert!(needs_a_sample(&mut [Candidate { writes_to_memory: true, ..one(1) }]));
}

#[test]
fn a_gpu_gets_3_s_and_the_time_to_attach_unless_somebody_chose() {
    let fresh = Candidate { uses_gpu: true, attach_time: ms(5200), ..Candidate::default() };
    assert_eq!([default_duration([&fresh]), default_duration([&Candidate::default()])], [ms(3000), ms(500)]);
    let warmup = |process: &Candidate, warmup, attempt| {
        let wish = Wish { warmup, attempt, ..wish(Length::Exactly(ms(10))) };
        let Plan::Trace { extent: Extent::Time { warmup, .. }, .. } = plan(&wish, &mut [process.clone()])
        else {
            panic!()
        };
        warmup.as_secs()
    };
    let (attached, chosen) = (Candidate { attach_time: ms(0), ..fresh.clone() }, Some(ms(2000)));
    assert_eq!([warmup(&fresh, None, 1), warmup(&attached, None, 1)], [6, 1]);
    assert_eq!([warmup(&fresh, chosen, 1), warmup(&fresh, chosen, 2)], [2, 6]);
    assert_eq!(plan(&wish(Length::Steps(1)), &mut [Candidate { is_resting: true, ..fresh }]), Plan::Wait);
}

#[test]
fn one_rank_is_sampled_until_its_step_is_known() {
    for (step, calls_per_step, rounds, align) in
        [(50, 1, 1, 40), (700, 2, 2, 10), (16_000, 1, 3, 1), (16_000, 2, 5, 1)]
    {
        let job = Job { step: ms(step), calls_per_step, ..TRAINER };
        let mut ranks = [1, 2, 3].map(|id| rank(job, id, Resource::Memory, 850_000));
        let (plan, samples) = job.follow(&wish(Length::Steps(6)), &mut ranks);
        assert_eq!(plan, Plan::Trace { extent: Extent::Steps { count: 6, align }, warning: None });
        assert!(samples.len() <= rounds && samples.iter().all(|sample| sample.1 == 1), "{samples:?}");
        assert!(ranks.iter().all(|rank| rank.samples.rhythm.unwrap().calls_per_step == calls_per_step));
    }
}

#[test]
fn steps_are_priced_and_timed_by_their_measured_length() {
    let slow = Job { memory_rate: 100 * MIB, step: ms(1400), ..TRAINER };
    let refused =
        |count, free| refusal(slow.follow(&wish(Length::Steps(count)), &mut in_memory(slow, free)).0);
    assert!(refused(50, 6000).message.contains("iterations: 12 would fit"), "{:?}", refused(50, 6000));
    assert_eq!(refused(300, 500_000).reason, Reason::Timeout);

    let hurried = Wish { time_left: ms(12_000), ..wish(Length::Steps(3)) };
    let (plan, _) = slow.follow(&hurried, &mut in_memory(slow, 500_000));
    assert_eq!(plan, Plan::Trace { extent: Extent::Steps { count: 3, align: 1 }, warning: None });
}

#[test]
fn a_job_inside_a_cuda_graph_is_never_given_a_config_by_calls() {
    let graph = Job { is_one_graph: true, ..TRAINER };
    let (plan, samples) = graph.follow(&wish(Length::Steps(3)), &mut in_memory(graph, 500_000));
    assert!(samples.iter().all(|(extent, _)| matches!(extent, Extent::Time { .. })));
    assert!(refusal(plan).message.contains("CUDA graph"));
}

#[test]
fn a_server_that_cannot_afford_a_long_sample_is_told_that_it_does_not_step() {
    // It was busy with its imports a moment ago, so the samples do not bring its price down.
    let server = Job { step: Duration::from_hours(1), sampled_cpu_percent: 5, ..TRAINER };
    for free_mib in [7904, 12_000, 40_000] {
        let (plan, _) = server.follow(&wish(Length::Steps(2)), &mut in_memory(server, free_mib));
        let Failure { reason, message } = refusal(plan);
        assert_eq!(reason, Reason::NoOptimizerSteps, "{message}");
        assert!(message.contains("Use `duration`") && message.contains("MiB are free"), "{message}");
    }
    let (plan, _) = server.follow(&wish(Length::Steps(2)), &mut in_memory(server, 1000));
    assert_eq!(refusal(plan).reason, Reason::LowMemory, "so short a sample shows nothing");
}

#[test]
fn memory_that_other_traces_may_take_is_worth_a_wait_only_if_it_would_suffice() {
    for length in [Length::Exactly(ms(5000)), Length::AtMost(ms(500)), Length::Steps(3)] {
        let processes = &mut in_memory(TRAINER, 0);
        processes[0].limits[0].set_aside = 9000 * MIB;
        let Plan::Crowded(failure) = plan(&wish(length), processes) else { panic!("{length:?}") };
        assert!(
            failure.message.contains("0 MiB are free here, beside 9000 MiB that other traces"),
            "{failure:?}"
        );
        processes[0].limits[0].set_aside = 50 * MIB;
        assert_eq!(refusal(plan(&wish(length), processes)).reason, Reason::LowMemory);
    }
}

#[test]
fn a_refusal_names_the_limit_that_lasts_and_not_the_memory_of_other_traces() {
    let processes = &mut in_memory(TRAINER, 0);
    processes[0].limits[0].set_aside = 9000 * MIB;
    processes[0].limits.extend(rank(TRAINER, 2, Resource::EphemeralStorage, 10).limits);
    assert_eq!(refusal(plan(&wish(Length::AtMost(ms(500))), processes)).reason, Reason::LowEphemeralStorage);
}

#[test]
fn a_long_sample_of_a_pause_does_not_hide_a_dense_one() {
    let pause = Sample { length: ms(3000), cpu_percent: 100, ..Sample::default() };
    for dense in [Extent::Calls { count: 2, align: 1 }, Extent::Time { duration: ms(300), warmup: ms(0) }] {
        let processes = &mut in_memory(FLAT_OUT, 3000);
        processes[0].samples.add(pause, None);
        FLAT_OUT.sample(&mut processes[0], dense);
        assert_eq!(
            refusal(FLAT_OUT.follow(&wish(Length::Steps(400)), processes).0).reason,
            Reason::LowMemory
        );
    }
}

#[test]
fn calls_that_a_trace_does_not_show_are_ordered_as_they_are() {
    let processes = &mut in_memory(TRAINER, 500_000);
    processes[0].samples.add(Sample { length: ms(100), is_by_calls: true, ..Sample::default() }, None);
    let extent = Extent::Calls { count: 4, align: 1 };
    assert_eq!(plan(&wish(Length::Steps(3)), processes), Plan::Trace { extent, warning: None });
}

#[test]
fn a_rank_that_was_sampled_before_its_job_stepped_is_traced_with_the_others() {
    let mut ranks = [1, 2].map(|id| rank(TRAINER, id, Resource::Memory, 500_000));
    ranks[0].refusal = Some(Reason::NoOptimizerSteps.because("Not yet"));
    let (plan, _) = TRAINER.follow(&wish(Length::Steps(3)), &mut ranks);
    assert!(matches!(plan, Plan::Trace { .. }) && ranks[0].refusal.is_none(), "{plan:?}");
}

#[test]
fn once_any_rank_has_failed_the_rest_are_sampled_together() {
    for failed in 0..3 {
        let mut ranks = [1, 2, 3].map(|id| rank(TRAINER, id, Resource::Memory, 500_000));
        ranks[failed].refusal = Some(Reason::NoOptimizerSteps.because("None"));
        let (_, samples) = TRAINER.follow(&wish(Length::Steps(3)), &mut ranks);
        assert_eq!(samples[0].1, 2, "after rank {failed}");
    }
}

#[test]
fn the_default_holds_six_whole_steps_within_its_bounds() {
    let default = |millis: Option<u64>, uses_gpu| {
        let process = Candidate { step: millis.map(Duration::from_millis), uses_gpu, ..Candidate::default() };
        super::default_duration(&[process, Candidate::default()]).as_millis()
    };
    let steps = [None, Some(55), Some(212), Some(2000), Some(30_000)];
    assert_eq!(steps.map(|step| default(step, false)), [500, 500, 1500, 14_000, 60_000]);
    assert_eq!(steps.map(|step| default(step, true)), [3000, 3000, 3000, 14_000, 60_000]);
}
