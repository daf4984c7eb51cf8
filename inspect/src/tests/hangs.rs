use super::fixture::*;
use crate::*;

const READ: &str = "data.py:41 in read_shard";

fn waiting_on_gpu(number: i32, all: &[i32]) -> Made {
    rank(number)
        .stepped(("0", all), 1.0, 313.0)
        .issued(("0", all), "all_reduce", 312.0, false)
        .standing(AT_ITEM, Wait::Running)
        .on_gpu(100.0)
}

#[test]
fn victims_on_gpus_spin_at_a_sync_and_a_thousand_ranks_read_as_two_groups() {
    let all = world(1024);
    let report = verdict(all.iter().map(|&number| match number {
        17 => rank(17).stepped(("0", &all), 1.0, 313.0).standing(READING, Wait::FileRead).on_gpu(0.0),
        _ => waiting_on_gpu(number, &all),
    }));
    let text = render::text(&report);
    let expected = "The job has not moved for 5m12s. Rank 17 holds it up.
  Rank 17, in llama-2 on gpu-2, is reading a file at data.py:41 in read_shard.
  It has not joined all_reduce #11, in which the other 1023 ranks wait, at train.py:120 in main.\n";
    assert!(text.starts_with(expected), "{text}");
    let groups: Vec<_> = report.groups.iter().map(|group| (group.who.as_str(), group.activity)).collect();
    assert_eq!(groups, [("Rank 17", Activity::FileRead), ("Ranks 0-16, 18-1023", Activity::Device)]);
    assert_eq!((report.ranks, report.nodes), (1024, 128));
}

#[test]
fn without_a_recorder_the_gpus_use_tells_the_victims_from_the_culprit() {
    let off = |made: Made| made.with(|made| made.reading.recorder = Recorder::Off);
    let victims = [0, 1, 3].map(|number| rank(number).standing(AT_ITEM, Wait::Running).on_gpu(100.0));
    let report =
        verdict(victims.into_iter().chain([rank(2).standing(READING, Wait::FileRead).on_gpu(0.0)]).map(off));
    assert_eq!(culprits(&report), [(2, READ)]);
    assert!(report.verdict.contains("in the 5.0 s that it was watched"), "{}", report.verdict);
    assert!(report.findings[1].next_step.contains("TORCH_NCCL_TRACE_BUFFER_SIZE"));
}

#[test]
fn the_waits_are_followed_from_group_to_group_although_the_hosts_have_run_ahead() {
    // Rank 3 holds up its tensor-parallel peer 2. Rank 0 waits for 2, and rank 1 for 3, in their data-parallel groups.
    let report = verdict((0..4).map(|number| {
        let (pair, column) = ([number / 2 * 2, number / 2 * 2 + 1], [number % 2, number % 2 + 2]);
        let (tp, dp) = (("tp", &pair[..]), ("dp", &column[..]));
        let made = rank(number).stepped(dp, 1.0, 61.0).issued(tp, "all_reduce", 60.9, true);
        match number {
            3 => made.standing(READING, Wait::FileRead),
            _ => made
                .issued(tp, "all_reduce", 60.0, number < 2)
                .issued(dp, "all_reduce", 59.9, false)
                .standing(AT_ITEM, Wait::Running),
        }
    }));
    assert_eq!(culprits(&report), [(3, READ)]);
    assert!(
        report.details.contains(
            &"Rank 0 waits for rank 2 in all_reduce #11 of group dp at train.py:120 in main.".to_owned()
        ),
        "{report:#?}"
    );
}

#[test]
fn collectives_in_another_order_are_a_deadlock_although_every_rank_has_issued_both() {
    let all = world(4);
    let report = verdict(all.iter().map(|&number| {
        let order = if number == 1 { ["b", "a"] } else { ["a", "b"] };
        let made = rank(number).stepped(("0", &all), 1.0, 61.0).standing(AT_ITEM, Wait::Running);
        made.issued((order[0], &all), "all_reduce", 60.0, false).issued(
            (order[1], &all),
            "all_reduce",
            59.9,
            false,
        )
    }));
    assert_eq!(culprits(&report), [(1, "train.py:120 in main")]);
}

#[test]
fn in_a_deadlock_with_no_majority_the_rank_that_has_left_its_usual_order_is_named() {
    let all = world(4);
    let report = verdict(all.iter().map(|&number| {
        let (pair, column) = ([number / 2 * 2, number / 2 * 2 + 1], [number % 2, number % 2 + 2]);
        let order = [("tp", &pair[..]), ("dp", &column[..]), ("0", &all[..])];
        let steps = (0..15).zip(order.iter().cycle());
        let made = steps.fold(rank(number), |made, (call, &group)| {
            made.issued(group, "all_reduce", 62.0 - 0.1 * f64::from(call), true)
        });
        let made = match number {
            0 => made.issued(order[0], "all_reduce", 60.0, false),
            1 => made.issued(order[2], "all_reduce", 60.0, false),
            _ => made.issued(order[0], "all_reduce", 60.0, true).issued(order[1], "all_reduce", 59.9, false),
        };
        made.standing(IN_ALL_REDUCE, Wait::Lock)
    }));
    assert_eq!(culprits(&report), [(1, "train.py:130 in main")]);
    assert!(report.verdict.ends_with("out of the order of its earlier steps."), "{}", report.verdict);
}

#[test]
fn a_mismatch_names_both_sides_and_blames_both_when_neither_is_larger() {
    let job = |size| {
        let all = world(size);
        verdict(all.iter().map(|&number| {
            let operation = if number == 1 { "all_gather" } else { "all_reduce" };
            rank(number)
                .stepped(("0", &all), 1.0, 61.0)
                .issued(("0", &all), operation, 60.0, false)
                .standing(IN_ALL_REDUCE, Wait::Lock)
        }))
    };
    let cause = job(4).hang.unwrap().culprits.remove(0).cause;
    assert_eq!(
        cause,
        "It is in all_gather #11, with Python waiting at train.py:130 in main, \
         while ranks 0, 2, 3 are in all_reduce #11, with Python waiting at train.py:130 in main."
    );
    assert_eq!((culprits(&job(4)).len(), culprits(&job(2)).len()), (1, 2));
}

#[test]
fn ranks_that_are_all_in_one_collective_point_to_the_network_or_to_a_gpu_with_a_fault() {
    let all = world(4);
    let report = verdict(all.iter().map(|&number| waiting_on_gpu(number, &all)));
    assert_eq!(culprits(&report), []);
    assert!(
        report.verdict.ends_with("Every rank has joined all_reduce #11, so suspect a device or the network."),
        "{}",
        report.verdict
    );

    let lost = |made: &mut Inspection| {
        made.surroundings.gpus[0].fault =
            (made.process.rank == Some(3)).then(|| "It fell off the bus".into());
    };
    let report = verdict(all.iter().map(|&number| waiting_on_gpu(number, &all).with(lost)));
    assert_eq!(report.hang.unwrap().culprits[0].cause, "Its GPU 5 has a fault: It fell off the bus.");
}

#[test]
fn a_rank_is_gone_only_if_the_request_has_looked_where_it_would_be() {
    let all = world(16);
    let found = |change: fn(&mut Process)| {
        verdict((0..8).map(|number| waiting_on_gpu(number, &all).with(|made| change(&mut made.process))))
    };
    assert_eq!(culprits(&found(|_| {})), (8..16).map(|number| (number, "")).collect::<Vec<_>>());
    let partial: [fn(&mut Process); 2] =
        [|process| process.scope = Scope::Pods, |process| process.processes = 16];
    for report in partial.map(found) {
        assert_eq!(culprits(&report), []);
        assert!(
            report.verdict.ends_with("Every inspected rank waits, perhaps for ranks 8-15."),
            "{}",
            report.verdict
        );
    }
}

#[test]
fn a_fork_of_a_dead_rank_does_not_stand_in_for_it() {
    let all = world(4);
    let fork = rank(3).standing(READING, Wait::Sleep).with(|made| made.reading.is_bare_fork = true);
    let report = verdict((0..3).map(|number| waiting_on_gpu(number, &all)).chain([fork]));
    assert_eq!((culprits(&report), report.ranks), (vec![(3, "")], 3));
}

#[test]
fn the_same_silence_is_a_long_step_or_a_hang_by_the_jobs_own_past() {
    let all = world(4);
    let after = |step: f64, silence: f64| {
        let stuck = |number| {
            rank(number).stepped(("0", &all), step, silence + step).issued(
                ("0", &all),
                "all_reduce",
                silence,
                false,
            )
        };
        verdict(all.iter().map(|&number| stuck(number).standing(AT_ITEM, Wait::Running).on_gpu(100.0))).motion
    };
    assert_eq!(
        [after(9.0, 8.0), after(9.0, 20.0), after(9.0, 30.0), after(0.1, 8.0)],
        [Motion::Moving, Motion::Paused, Motion::Hung, Motion::Hung]
    );
}

#[test]
fn a_rank_that_writes_evaluates_or_sleeps_briefly_pauses_the_job_and_is_still_named() {
    let all = world(4);
    let saving = "train.py:140 main > torch/serialization.py:9 save";
    let idle = || rank(0).stepped(("0", &all), 1.0, 313.0);
    let writing =
        idle().standing(saving, Wait::FileWrite).with(|made| made.reading.threads[0].io_bytes = 1 << 30);
    let evaluating =
        idle().seen(IN_FORWARD, Wait::Running, 300).seen("train.py:150 main", Wait::Running, 200);
    for working in [writing, evaluating] {
        let report = verdict([working].into_iter().chain((1..4).map(|number| waiting_on_gpu(number, &all))));
        assert_eq!((report.motion, &report.hang), (Motion::Paused, &None));
        assert!(
            report.verdict.starts_with("The job has taken no step for 5m12s. Rank 0 holds it up: it is"),
            "{}",
            report.verdict
        );
    }
    let stalled = verdict(
        [idle().standing(saving, Wait::FileWrite)]
            .into_iter()
            .chain((1..4).map(|number| waiting_on_gpu(number, &all))),
    );
    assert_eq!(culprits(&stalled), [(0, "train.py:140 in main")]);
    assert!(stalled.details.last().unwrap().contains("Only you know"));
}

#[test]
fn a_server_with_no_requests_is_idle_also_while_its_other_ranks_wait_in_a_broadcast() {
    let all = world(2);
    let first = rank(0)
        .stepped(("0", &all), 0.1, 600.0)
        .standing("serve.py:9 main > python/queue.py:1 get", Wait::Lock);
    let second = |operation| {
        rank(1)
            .stepped(("0", &all), 0.1, 600.0)
            .issued(("0", &all), operation, 599.0, false)
            .standing("serve.py:20 main", Wait::Running)
    };
    assert_eq!(verdict([first.clone(), second("broadcast")]).motion, Motion::Idle);
    assert_eq!(verdict([first, second("all_reduce")]).motion, Motion::Hung);
}

#[test]
fn of_two_jobs_on_a_node_the_hung_one_has_the_verdict() {
    let all = world(2);
    let healthy = |number| {
        rank(number).stepped(("0", &all), 0.2, 0.1).seen(IN_FORWARD, Wait::Running, 400).seen(
            IN_BACKWARD,
            Wait::Lock,
            100,
        )
    };
    let other = |made: Made| made.with(|made| (made.process.job, made.process.pod) = (7, "other".into()));
    let stuck = rank(1).stepped(("0", &all), 1.0, 313.0).standing(READING, Wait::FileRead);
    let report = verdict([healthy(0), healthy(1), other(waiting_on_gpu(0, &all)), other(stuck)]);
    assert_eq!(culprits(&report), [(1, READ)]);
    assert!(report.findings.last().unwrap().evidence.contains("2 jobs"));
}
