//! When a silent job is called hung, and when the judgement is left to the user.

use super::fixture::*;
use crate::*;

const ALL: (&str, &[i32]) = ("0", &[0, 1]);
const EVALUATING: &str = "train.py:150 main > metrics.py:8 score";

fn silent(number: i32, seconds: f64) -> Made {
    rank(number).stepped(ALL, 1.0, seconds + 1.0)
}

fn waiting_in(operation: &str, seconds: f64) -> Made {
    silent(1, seconds).issued(ALL, operation, seconds, false).standing(IN_ALL_REDUCE, Wait::Lock)
}

#[test]
fn a_rank_with_a_busy_operator_gpu_or_child_or_with_growing_memory_is_given_five_minutes() {
    let with_child = |made: &mut Inspection| {
        let samples = vec![Sample { wait: Wait::Running, count: 50, ..Sample::default() }];
        made.reading.children = vec![Child { pid: 9, main: Thread { samples, ..Thread::default() } }];
    };
    for (seconds, motion) in [(60.0, Motion::Paused), (400.0, Motion::Hung)] {
        let at = |wait| silent(0, seconds).standing(EVALUATING, wait);
        let in_operator = at(Wait::Running).with(|made| made.reading.threads[0].samples[0].holds_gil = false);
        let growing = |wait| at(wait).with(|made| made.reading.grown_bytes = 5 << 20);
        for busy in [
            in_operator,
            growing(Wait::Running),
            at(Wait::Running).on_gpu(60.0),
            at(Wait::Child).with(with_child),
        ] {
            let report = verdict([busy, waiting_in("barrier", seconds)]);
            assert_eq!(report.motion, motion, "{report:#?}");
            assert!(
                report.verdict.contains("Rank 0 holds it up")
                    && report.details.last().unwrap().contains("Only you know")
            );
        }
        // Another thread can make the memory of a blocked rank grow.
        for stuck in [at(Wait::Running), growing(Wait::FileRead)] {
            assert_eq!(verdict([stuck, waiting_in("barrier", seconds)]).motion, Motion::Hung);
        }
    }
}

/// A small model's frames are torn by most reads, so its evaluation can look like a loop at one line.
#[test]
fn a_running_rank_is_in_an_endless_loop_only_if_enough_samples_show_it_in_plain_python() {
    let motion = |in_operators, in_python| {
        let running = silent(0, 60.0)
            .seen(EVALUATING, Wait::Running, in_operators)
            .with(|made| made.reading.threads[0].samples[0].holds_gil = false)
            .seen(EVALUATING, Wait::Running, in_python);
        verdict([running, waiting_in("barrier", 60.0)]).motion
    };
    assert_eq!(
        [motion(60, 40), motion(1, 7), motion(10, 90)],
        [Motion::Paused, Motion::Paused, Motion::Hung]
    );
}

#[test]
fn gpus_that_replay_graphs_without_a_record_are_hung_only_at_low_power() {
    let at_power =
        |watts| {
            let power = |made: &mut Inspection| {
                let gpu = &mut made.surroundings.gpus[0];
                (gpu.power_watts, gpu.power_limit_watts) = (Some(watts), Some(700.0));
            };
            verdict([0, 1].map(|number| {
                silent(number, 900.0).standing(AT_ITEM, Wait::Running).on_gpu(100.0).with(power)
            }))
            .motion
        };
    assert_eq!([at_power(600.0), at_power(110.0)], [Motion::Paused, Motion::Hung]);
}

#[test]
fn a_rank_that_spins_at_a_sync_inside_a_checkpoint_is_a_victim() {
    let saving = "train.py:140 main > train.py:60 save_checkpoint";
    let victim = silent(1, 60.0).issued(ALL, "all_gather", 60.0, false).standing(saving, Wait::Running);
    let report = verdict([silent(0, 60.0).standing(READING, Wait::Socket), victim]);
    assert_eq!(culprits(&report), [(0, "data.py:41 in read_shard")]);
}

#[test]
fn a_stopped_rank_does_not_hide_a_stuck_one() {
    let others =
        [silent(0, 60.0).standing(READING, Wait::FileRead), silent(2, 60.0).standing(AT_ITEM, Wait::Stopped)];
    let report = verdict(others.into_iter().chain([waiting_in("all_reduce", 60.0)]));
    assert_eq!(culprits(&report), [(0, "data.py:41 in read_shard"), (2, "train.py:120 in main")]);
}

#[test]
fn a_heartbeat_on_another_thread_does_not_make_a_hung_job_move() {
    let beating = |made: Made| {
        let made = made.seen("python/threading.py:1 _bootstrap > beat.py:3 beat", Wait::Sleep, 500);
        made.stepped(("beat", ALL.1), 0.5, 0.1).with(|made| {
            let reading = &mut made.reading;
            let samples = Vec::from_iter(reading.threads[0].samples.pop());
            reading.threads.push(Thread { samples, ..Thread::default() });
            if let Recorder::Read(history) = &mut reading.recorder {
                history.kinds.last_mut().unwrap().thread = Some(1);
            }
        })
    };
    let report = verdict(
        [silent(0, 60.0).standing(READING, Wait::FileRead), waiting_in("all_reduce", 60.0)].map(beating),
    );
    assert_eq!(culprits(&report), [(0, "data.py:41 in read_shard")]);
}

#[test]
fn a_wait_before_a_broadcast_is_a_hang_only_in_a_job_that_trains() {
    let in_script = |script: &str| {
        let line = |number| format!("{script}:{number} main");
        let second = silent(1, 60.0).issued(ALL, "broadcast", 60.0, false).standing(&line(20), Wait::Lock);
        verdict([silent(0, 60.0).standing(&line(9), Wait::Socket), second]).motion
    };
    assert_eq!(
        ["train.py", "server.py", "main.py"].map(in_script),
        [Motion::Hung, Motion::Idle, Motion::Paused]
    );
}

#[test]
fn a_job_that_has_trained_and_now_waits_in_a_servers_loop_is_not_hung() {
    let loops = [
        ("train.py:200 main > python/socket.py:1 accept", Wait::Accept),
        (
            "train.py:200 main > /usr/lib/python3.12/site-packages/ray/_private/worker.py:1 main_loop",
            Wait::Lock,
        ),
    ];
    for (stack, wait) in loops {
        let first = || silent(0, 900.0).standing(stack, wait);
        assert_eq!(verdict([first(), waiting_in("broadcast", 900.0)]).motion, Motion::Paused, "{stack}");
        assert_eq!(verdict([first(), waiting_in("all_reduce", 900.0)]).motion, Motion::Hung, "{stack}");
    }
}

#[test]
fn a_process_that_has_no_rank_yet_holds_up_those_that_wait_for_it_at_the_start() {
    let joining = "train.py:20 main > torch/distributed/distributed_c10d.py:9 init_process_group";
    let unnumbered = |made: &mut Inspection| (made.process.rank, made.reading.rank) = (None, None);
    let with_store = |made: &mut Inspection| {
        made.reading.kernel_threads =
            vec![KernelThread { name: "pt_gloo_runloop".into(), ..KernelThread::default() }];
    };
    let ranks =
        [rank(0).standing(joining, Wait::Poll).with(with_store), rank(1).standing(READING, Wait::FileRead)];
    let report = verdict(ranks.map(|made| made.with(unnumbered)));
    assert_eq!(report.hang.unwrap().culprits[0].location, "data.py:41 in read_shard");
}
