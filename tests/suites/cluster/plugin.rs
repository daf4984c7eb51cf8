//! `kubectl gputrace`, with real users' rights.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use gputrace_api::{GpuTraceTicket, Reason, TraceState};
use gputrace_tests::cluster::{Process, Trainer, events, on_node};
use gputrace_tests::plugin::open_trace;
use gputrace_tests::{Sandbox, assert_failed, traces, until};
use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use crate::pod;

#[test]
fn run_brings_verified_traces_and_get_resumes_and_overwrites_nothing() {
    let team = Sandbox::for_pods();
    team.start(
        [0, 1].map(|rank| {
            Trainer::new(&format!("r{rank}"), "trainer.py").on(rank).env("RANK", &rank.to_string())
        }),
    );
    let user = team.user("edit");
    user.plugin("run r0 --output-dir /proc/none").fails_with("choose another --output-dir");
    user.plugin("run r0 --duration 11m").fails_with("write a time from 1ms to 10m");
    assert!(
        user.plugin("run -l test=trainer --name one --output-dir out")
            .run()
            .contains("2 traces verified in out")
    );
    let files = user.files("out");
    assert_eq!(files.len(), 2);
    for (rank, file) in files.iter().enumerate() {
        assert!(file.ends_with(format!("one_rank{rank}_r{rank}_main_pid1.pt.trace.json.gz")));
        assert!(!events(&open_trace(file), &format!("work of r{rank}")).is_empty());
    }
    let listed = user.plugin("ps").json();
    assert_eq!(
        (&listed["processes"][1]["rank"], &listed["processes"][1]["role"]),
        (&json!(1), &json!("worker"))
    );
    assert!(user.plugin("ps pod/r1 -o wide").run().contains("LAST POLL"));
    user.plugin("ps job/none").fails_with("WorkloadNotFound");

    // One part that can be resumed, and one that is wrong.
    let whole: Vec<_> = files.iter().map(|file| fs::read(file).unwrap()).collect();
    for (file, part) in files.iter().zip([&whole[0][..777], b"wrong"]) {
        fs::remove_file(file).unwrap();
        fs::write(file.with_file_name(format!(".{}.part", file.file_name().unwrap().display())), part)
            .unwrap();
    }
    user.plugin("get gtr/one --output-dir out").run();
    assert_eq!(user.files("out").iter().map(|file| fs::read(file).unwrap()).collect::<Vec<_>>(), whole);
    let log = Sandbox::borrow("gputrace").log(&Process::leader().pod);
    assert!(
        log.lines()
            .any(|line| ["ticket=\"cli-", &team.name, "offset=777"].iter().all(|word| line.contains(word)))
    );

    fs::write(&files[0], "mine").unwrap();
    user.plugin("get one --output-dir out").fails_with("is another file");
    assert_eq!(fs::read(&files[0]).unwrap(), b"mine");
    user.plugin("get one --ranks 1,5").fails_with("no trace of the ranks [5]");
    assert_eq!(user.files("one").len(), 1);

    let status = team.status("one");
    on_node(
        &gputrace_tests::cluster::nodes()[0],
        &format!("printf xx | dd bs=1 seek=99 conv=notrunc of=/proc/1/root{}", traces(&status)[0].path),
    )
    .run();
    user.plugin("get one --output-dir damaged").fails_with("checksum");
    assert_eq!(user.files("damaged").len(), 1);

    team.kubectl("delete gtr/one").run();
    user.plugin("get one --ranks 1 --output-dir kept").run();
    assert_eq!(fs::read(&user.files("kept")[0]).unwrap(), whole[1]);
    user.plugin("get never").fails_with("no request never");
    assert_eq!(team.kubectl("get gputracetickets --output=name").run(), "");

    user.plugin("run -l test=trainer --ranks 0,9 --output-dir part").fails_with("NoProcessMatched");
    assert_eq!(user.files("part").len(), 1, "what was traced still arrives");
}

#[test]
fn ctrl_c_says_how_to_go_on_and_cancel_stops_the_request() {
    let team = Sandbox::for_pods();
    team.start([Trainer::new("a", "bulk.py 1 1")]);
    let user = team.user("edit");
    assert!(user.plugin("run a --name first --no-download").run().contains("/var/lib/gputrace/"));
    let mut child =
        user.plugin("run a --name later --start-after 1h").command.stderr(Stdio::piped()).spawn().unwrap();
    let mut errors = BufReader::new(child.stderr.take().unwrap());
    errors
        .by_ref()
        .lines()
        .find(|line| line.as_ref().unwrap().contains("The trace begins after"))
        .unwrap()
        .unwrap();
    kill(nix::unistd::Pid::from_raw(child.id().cast_signed()), Signal::SIGINT).unwrap();
    let said = std::io::read_to_string(errors).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert!(
        said.contains("kubectl gputrace get later") && said.contains("kubectl gputrace cancel later"),
        "{said}"
    );

    let list = user.plugin("list").run();
    assert!(list.lines().nth(1).unwrap().starts_with("later") && list.contains("OnNode"), "{list}");
    user.plugin("cancel later").run();
    assert_failed(&team.status("later"), Reason::Cancelled, "cancelled");
    user.plugin("get later").fails_with("Cancelled");
}

#[test]
fn only_a_live_ticket_of_the_namespace_opens_its_traces() {
    let (team, other) = (Sandbox::for_pods(), Sandbox::create());
    let (editor, viewer, stranger) = (team.user("edit"), team.user("view"), other.user("edit"));
    team.start([Trainer::new("a", "bulk.py 1 1")]);
    let name = team.request(pod("a", json!({})));
    let status = team.until_all(&name, TraceState::Stored);
    editor.plugin(&format!("get {name}")).run();
    assert!(viewer.plugin("list").run().contains(&name));
    for words in [format!("get {name}"), "run a".into(), "ps".into()] {
        viewer.plugin(&words).fails_with("forbidden");
        stranger.plugin(&format!("{words} -n {}", team.name)).fails_with("forbidden");
    }
    editor.plugin("list -A").fails_with("forbidden");

    for (sandbox, name, seconds) in [(&team, "good", 600), (&team, "old", 1), (&other, "theirs", 600)] {
        sandbox.apply(&json!(GpuTraceTicket::issue(name, "token", seconds))).run();
    }
    team.apply(&json!(GpuTraceTicket::issue("good", "token", 601))).fails_with("cannot be edited");
    team.apply(&json!(GpuTraceTicket::issue("long", "token", 3601))).fails_with("from 1 to 3600");
    let (path, node) = (&traces(&status)[0].path, &status.nodes[0].name);
    let file = format!("{}?node={node}", path.split_once(&format!("{}/", team.name)).unwrap().1);
    let call = |host: &str, namespace: &str, file: &str, headers: &str| {
        let proxy = if host == "api" {
            "/api/v1/namespaces/gputrace/services/https:gputrace:https/proxy"
        } else {
            ""
        };
        team.exec("a", &format!("python /workloads/caller.py {host} '{proxy}/v1/namespaces/{namespace}/files/{file}' {headers}")).run()
    };
    let with = |ticket: &str| format!("x-gputrace-ticket={ticket}");
    assert!(call("api", &team.name, &file, &with("good:token")).starts_with(r"200 - b'\x1f\x8b"));
    assert!(call("api", &team.name, &file, &with("good:token range=bytes=5-")).starts_with("206 bytes 5-"));
    until("the ticket to expire", || {
        call("api", &team.name, &file, &with("old:token")).starts_with("403").then_some(())
    });

    let operator = format!("{}:10250", Process::leader().address);
    let (up, encoded) = (format!("../../{}/files/{file}", team.name), format!("..%2F{}%2F{file}", team.name));
    for host in ["api", &operator] {
        for (namespace, file, headers, refusal) in [
            (&team.name, &file, String::new(), "403"),
            (&team.name, &file, with("good:guess"), "403"),
            (&team.name, &file, with("theirs:token"), "403"),
            (&other.name, &file, with("theirs:token"), "410"),
            (&other.name, &up, with("theirs:token"), "40"),
            (&other.name, &encoded, with("theirs:token"), "40"),
            (&team.name, &format!("../.catalog/since?node={node}"), with("good:token"), "40"),
        ] {
            let answer = call(host, namespace, file, &headers);
            assert!(answer.starts_with(refusal), "{host} {namespace} {file} {headers}: {answer}");
        }
    }
}

#[test]
fn doctor_names_the_broken_link_and_its_fix() {
    let team = Sandbox::for_pods();
    let (user, viewer) = (team.user("edit"), team.user("view"));
    let sleeper = |name| Trainer::bare(name, &["sh", "-c", "echo step 0; sleep 1000"]);
    let polling = |name| Trainer::new(name, "swallower.py");
    team.start([
        polling("fine"),
        sleeper("unset"),
        sleeper("elsewhere").env("KINETO_USE_DAEMON", "1").env("KINETO_IPC_SOCKET_DIR", "/tmp"),
        polling("read-only").container(json!({"securityContext": {"readOnlyRootFilesystem": true}})),
        polling("small").container(json!({"resources": {"limits": {"memory": "100Mi"}}})),
        polling("nsight").env("CUDA_INJECTION64_PATH", "/none"),
    ]);
    let is_settled = |said: &String| !said.contains("still starting");
    let healthy = until("a healthy pod", || user.plugin("doctor pod/fine").attempt().ok().filter(is_settled));
    assert_eq!(healthy.lines().filter(|line| line.starts_with("ok")).count(), 13, "{healthy}");

    for (user, target, link, state, fix) in [
        (&viewer, "fine", "rights", "broken", "create rolebinding"),
        (&user, "fin", "target", "broken", "Near it: fine"),
        (&user, "node/none", "agent", "broken", "agent.nodeSelector"),
        (&user, "unset", "variable", "broken", "Set KINETO_USE_DAEMON=1"),
        (&user, "elsewhere", "poll", "broken", "Remove that variable"),
        (&user, "fine --ranks 99", "poll", "broken", "No process matches"),
        (&user, "read-only", "trace folder", "broken", "Mount an emptyDir"),
        (&user, "small", "headroom", "broken", "raise the limit"),
        (&user, "nsight", "CUPTI", "warning", "Nsight"),
        (&user, "fine --gputrace-namespace default", "operator", "broken", "--gputrace-namespace"),
    ] {
        until(&format!("doctor to find {link} {state}"), || {
            let output = user.plugin(&format!("doctor {target} -o json")).command.output().unwrap();
            let checks = serde_json::from_slice::<Value>(&output.stdout).unwrap()["checks"].take();
            let is_bad = |check: &&Value| check["state"] != "ok" && check["state"] != "skipped";
            let [bad] = checks.as_array().unwrap().iter().filter(is_bad).collect::<Vec<_>>()[..] else {
                return None;
            };
            let as_expected =
                bad["link"] == link && bad["state"] == state && bad["notes"].to_string().contains(fix);
            (as_expected && output.status.success() == (state == "warning")).then_some(())
        });
    }
}
