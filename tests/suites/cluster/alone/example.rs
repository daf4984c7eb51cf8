//! The example job, as a user meets it.

use std::collections::BTreeSet;

use gputrace_api::TraceEntry;
use gputrace_api::run::RunState::{Aborted, Errored, Running};
use gputrace_tests::browser::{Browser, dashboard};
use gputrace_tests::cluster::{example_job, nodes, on_node};
use gputrace_tests::plugin::{User, open_trace};
use gputrace_tests::{OnDrop, Sandbox, kubectl, program, traces, until};
use serde_json::json;

/// A busy machine makes stragglers of its own, so this one is far slower than they are, and is traced for
/// many steps.
const SLOW_RANK: &str = "- {name: SLOW_RANK, value: '2'}\n        - {name: SLOW_MS, value: '400'}";
/// The page of a request's progress also shows for this long, in which the browser asks for it three times.
const DURATION: &str = "6s";

#[test]
fn one_command_names_the_slow_rank_and_the_run_follows_a_restart_and_a_deletion() {
    let team = Sandbox::for_pods();
    let user = team.user("edit");
    team.kubectl("apply --filename=-")
        .input(example_job().replace("- name: USER", &format!("{SLOW_RANK}\n        - name: USER")))
        .run();
    team.kubectl("label job/example-train test=job").run();
    team.until_example_logged("step 0");

    let said = user
        .plugin(&format!("run job/example-train --duration {DURATION} --name slow --output-dir out"))
        .run();
    let verdict = said.lines().last().unwrap().to_lowercase();
    assert!(
        verdict.starts_with("verdict:") && verdict.contains("rank 2") && verdict.contains("data"),
        "{said}"
    );
    assert!(team.kubectl("get gtr/slow --output=wide").run().to_lowercase().contains("rank 2"));
    let ranks: Vec<_> =
        user.files("out").iter().map(|file| open_trace(file)["distributedInfo"]["rank"].take()).collect();
    assert_eq!(ranks, [0, 1, 2, 3]);
    let (offline, summary) = (user.plugin("analyze out").json(), team.status("slow").summary.unwrap());
    assert_eq!((&offline["verdict"], &offline["jobs"][0]["worldSize"]), (&json!(summary.verdict), &json!(4)));
    assert!(user.plugin("diff slow out").run().starts_with("No clear change"));
    let straggler = &summary.stragglers[0];
    assert_eq!(straggler.location, "train.py:34 in __iter__", "stacks are sampled beside a trace");
    assert_eq!(
        (&offline["stragglers"][0]["rank"], &offline["stragglers"][0]["node"]),
        (&json!(2), &json!(straggler.node))
    );

    let run = team.run_when("example-train", |run| run.traces == ["slow"]);
    let workers = &run.attempts[0].workers;
    let places: Vec<_> =
        workers.iter().map(|w| [w.rank, w.local_rank, w.node_rank].map(Option::unwrap)).collect();
    assert_eq!((run.state, places), (Running, vec![[0, 0, 0], [1, 1, 0], [2, 0, 1], [3, 1, 1]]));
    assert_eq!(user.plugin("top job/example-train").run().lines().count(), 5);

    in_the_browser(&user);
    only_suspects_are_kept(&team, &user);

    // The pod that hosts torchrun's store must end first. Another pod that is back before that would
    // pass the old store's rendezvous, and its ranks would then wait in vain for the others.
    team.exec(&workers[1].pod, &format!("kill -KILL {}", workers[1].pid)).run();
    let is_back = |run: &gputrace_api::run::TrainingRunStatus| {
        run.attempt_count > 1
            && run.attempts.last().unwrap().workers.iter().filter(|w| w.alive && !w.carried_over).count() == 4
    };
    let run = team.run_when("example-train", is_back);
    assert_eq!((run.state, run.attempt_count, run.attempts[0].state), (Running, 2, Errored), "{run:?}");

    team.kubectl("delete job/example-train").run();
    assert_eq!(team.run_when("example-train", |run| run.state != Running).state, Aborted);
}

fn only_suspects_are_kept(team: &Sandbox, user: &User) {
    let said = user.plugin("run job/example-train --duration 3s --keep-traces suspects --name few").run();
    let status = team.status("few");
    let kept: Vec<_> = traces(&status).into_iter().filter(TraceEntry::is_kept).collect();
    assert_eq!((traces(&status).len(), status.summary.as_ref().unwrap().traces), (4, 4), "{said}");
    assert_eq!((status.highlights[0].rank, status.highlights[0].suspect), (Some(2), true), "{said}");
    assert_eq!([kept.len(), user.files("few").len()], [status.highlights.len(); 2], "{said}");
    let list = format!("find /proc/1/root{} -name '*.json.gz'", status.trace_path);
    let on_nodes: String = nodes().iter().map(|node| on_node(node, &list).run() + "\n").collect();
    let mut left: Vec<_> = on_nodes.lines().filter_map(|path| path.strip_prefix("/proc/1/root")).collect();
    left.sort_unstable();
    assert!(left.iter().eq(kept.iter().map(|trace| &trace.path).collect::<BTreeSet<_>>()), "{left:?}");
}

/// From the list of runs to the answer in three clicks.
fn in_the_browser(user: &User) {
    std::fs::create_dir(user.path("downloads")).unwrap();
    let ((_server, url), browser) = (dashboard(user.plugin("ui")), Browser::start(&user.path("downloads")));
    browser.open(&url);
    browser.until_shown("example-train");
    browser.look("runs");
    browser.click("example-train");
    browser.until_shown("median");
    let scale = |replicas| {
        kubectl(&format!("--namespace=gputrace scale deployment/gputrace-operator --replicas={replicas}"))
    };
    scale(0).run();
    let restart = OnDrop::new(scale(1));
    browser.until_shown("No live figures");
    drop(restart);
    browser.until_shown("Ranks by CPU");
    assert_eq!(browser.eval("document.querySelectorAll('.heat span').length"), 4);
    browser.look("run");

    browser.fill("duration", DURATION);
    browser.click("Trace");
    browser.until_shown("Progress");
    browser.look("progress");
    browser.until_shown("Download all");
    let verdict = browser.eval("document.querySelector('.gputrace-report h1').innerText");
    assert!(verdict.as_str().unwrap().to_lowercase().contains("rank 2"), "{verdict}");
    browser.look("trace");
    browser.click("Download");
    let file = until("the download", || {
        user.files("downloads").into_iter().find(|file| file.extension().is_some_and(|end| end == "gz"))
    });
    assert_eq!(open_trace(&file)["distributedInfo"]["rank"], 0);
    let sizes = "Promise.all([...document.querySelectorAll('.heading [data-open], .heading [download]')].map(async (e) => (await fetch(e.href ?? e.dataset.open)).status))";
    assert_eq!(browser.eval(sizes), json!([200, 200, 200]));
    browser.click("Download all");
    let archive = until("the archive", || {
        user.files("downloads").into_iter().find(|file| file.extension().is_some_and(|end| end == "tar"))
    });
    assert_eq!(
        program("tar").args(["-tf".as_ref(), archive.as_os_str()]).run().matches(".gputrace/").count(),
        4
    );
    browser.click("Compare");
    assert!(browser.until_shown("Compared with slow (").contains(" ago: Rank 2"));
    user.plugin("run pod/none --name failed").fails_with("PodNotFound");
    browser.eval("location.search = '?compare=failed'");
    assert!(browser.until_shown("failed gave no trace").contains("Download all"));
    browser.click("job/example-train");
    browser.until_shown("The dashed line is the baseline");
    let labels = browser
        .eval("[...document.querySelectorAll('#steps svg text')].map((text) => text.textContent.trim())");
    assert!(labels.as_array().unwrap().contains(&json!("T")), "{labels}");
    browser.look("steps");
    browser.click("Why");
    browser.until_shown("Flame graph");
    let verdict = browser.eval("document.querySelector('.gputrace-report h1').innerText");
    assert!(verdict.as_str().unwrap().contains("train.py:34 in __iter__"), "{verdict}");
    assert!(browser.eval("document.querySelectorAll('.flames rect').length").as_u64() > Some(5));
    assert_eq!(browser.eval(sizes), json!([200, 200]));
    browser.look("why");
    browser.click("Traces");
    browser.until_shown("Verdict");
    browser.look("traces");
    assert_eq!(browser.errors(), [serde_json::Value::Null; 0]);
}
