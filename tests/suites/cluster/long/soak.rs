//! Many requests, while pods, an agent and the operator are killed.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use gputrace_api::{Phase, TraceState};
use gputrace_tests::cluster::{self, Process, Trainer, nodes, on_node, read_trace};
use gputrace_tests::{Sandbox, kubectl, traces, until};
use serde_json::json;

use super::growth::Samples;
use crate::pod;

const PODS: usize = 10;
/// Requests between two kills.
const ROUND: usize = 20;
/// The rounds after the operator's last kill in which caches and the allocator's arenas still fill.
const WARM_UP_ROUNDS: usize = 5;
/// The pause before the first and the last sample. Under load, the operator's connections to the API
/// server come and go by the dozen, and an idle one closes after 90 s.
const REST: Duration = Duration::from_secs(100);

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn random(key: (usize, &str), below: usize) -> usize {
    let mut hasher = DefaultHasher::new();
    (setting("GPUTRACE_SOAK_SEED", 1), key).hash(&mut hasher);
    usize::try_from(hasher.finish() % below as u64).unwrap()
}

fn trainer(index: usize) -> Trainer {
    Trainer::new(&format!("p{index}"), "trainer.py serve").on(index % 2)
}

/// The pod goes too, so that the kubelet's back-off does not grow.
fn kill(process: &Process, namespace: &str) {
    process.signal("KILL");
    kubectl(&format!("--namespace={namespace} delete pod/{} --grace-period=1", process.pod)).run();
}

#[test]
fn every_request_ends_in_a_true_state_and_nothing_grows() {
    let team = Sandbox::create().with_workloads();
    // The annotation restarts the agents: a running one gets its ConfigMap only within a minute or so.
    cluster::install(
        json!({"storage": {"onDelete": "Delete"}, "agent": {"podAnnotations": {"test": "soak"}, "baseConfig": "ACTIVITIES_DURATION_MSECS=200\nACTIVITIES_WARMUP_PERIOD_SECS=0\nPROFILE_REPORT_INPUT_SHAPES=true"}}),
    );
    team.start((0..PODS).map(trainer));
    // This one is never killed, so it shows what grows.
    let witness = Process::agent(&nodes()[0]);
    let disk = || {
        on_node(&nodes()[0], "du -sk /proc/1/root/var/lib/gputrace | cut -f1").run().parse::<u64>().unwrap()
    };
    let (mut ids, mut ended_by_kill) = (HashSet::new(), 0);
    let (mut of_agent, mut of_operator, mut first_disk) = (Samples::new(ROUND), Samples::new(ROUND), None);

    let (rounds, mut operator) = (setting("GPUTRACE_SOAK_REQUESTS", 1000) / ROUND, None);
    assert!(rounds >= 30, "set GPUTRACE_SOAK_REQUESTS to 600 or more: fewer cannot show a leak");
    let first_sampled = rounds / 4 + WARM_UP_ROUNDS;
    for round in 0..rounds {
        let name = |index: usize| format!("r{round}-{index}");
        team.create_all(
            (0..ROUND)
                .map(|index| Sandbox::manifest(&name(index), pod(&format!("p{}", index % PODS), json!({})))),
        );
        std::thread::sleep(Duration::from_millis(random((round, "time"), 5000) as u64));
        let victim = (round % 3 == 1).then(|| random((round, "pod"), PODS));
        match victim {
            Some(index) => kill(&Process::of_pod(&team.name, &format!("p{index}")), &team.name),
            // The operator lives through the last three quarters, to show what grows in it.
            None if round % 3 == 0 && round < rounds / 4 => kill(&Process::leader(), cluster::NAMESPACE),
            None => kill(&Process::agent(&nodes()[1]), cluster::NAMESPACE),
        }
        if let Some(index) = victim {
            team.start([trainer(index)]);
        }

        for index in 0..ROUND {
            let status = team.finished(&name(index));
            if status.phase == Phase::Succeeded {
                let [trace] = &traces(&status)[..] else { panic!("{status:?}") };
                assert!(
                    trace.state == TraceState::Stored && ids.insert(trace.trace_id.clone()),
                    "{status:?}"
                );
                assert!(
                    read_trace(&status, &trace.path).to_string().contains("Input Dims"),
                    "the base config holds"
                );
            } else {
                let was_killed = victim == Some(index % PODS);
                assert!(was_killed && status.reason.is_some() && status.trace_path.is_empty(), "{status:?}");
                ended_by_kill += 1;
            }
        }
        team.kubectl("delete gtr --all --wait=false").run();
        println!("round {round}: {} verified, {ended_by_kill} ended by a killed pod", ids.len());
        if round == first_sampled || round == rounds - 1 {
            std::thread::sleep(REST);
        }
        if round >= first_sampled {
            first_disk.get_or_insert_with(disk);
            println!("  agent {:?}, {} KiB on disk", of_agent.add(witness.usage()), disk());
            println!(
                "  operator {:?}",
                of_operator.add(operator.get_or_insert_with(Process::leader).usage())
            );
        }
    }

    (0..PODS).for_each(|index| team.assert_unharmed(&format!("p{index}")));
    assert_eq!((of_agent.leak(), of_operator.leak()), (None, None), "of the agent, and of the operator");
    let first_disk = first_disk.unwrap();
    until(&format!("no more than about {first_disk} KiB on disk"), || {
        (disk() <= first_disk + 1000).then_some(())
    });
    cluster::until_rolled_out();
}
