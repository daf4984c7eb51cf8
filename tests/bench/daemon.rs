//! The figures of `gputrace-standalone`, and dynolog's when `DYNOLOG` names it.
//!
//! `GPUTRACE_STANDALONE` names the program, which has a build of its own. With `BURSTS` set to a
//! number, only the burst is measured, that many times for the program and for the floor in turn.

use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use gputrace_kineto::JobId;
use gputrace_kineto::wire::{DAEMON_NAME, Kinds, Message, poll_reply};
use gputrace_tests::host::{Host, built, client_socket, send};
use gputrace_tests::{program, until};
use nix::sys::socket::{setsockopt, sockopt};
use serde_json::json;

use crate::figures::{megabytes, spread, status_field};
use crate::trainer::sleep_until;

const IDLE: Duration = Duration::from_secs(20);
const POLLS: usize = 1000;
const TRACES: u32 = 8;

pub fn run() {
    let host = Host::enter();
    let ours = std::env::var_os("GPUTRACE_STANDALONE").expect("run this with `make bench`");
    for link in ["dynolog", "dyno"].map(|name| host.path(name)) {
        std::fs::remove_file(&link).and_then(|()| std::os::unix::fs::symlink(&ours, &link)).unwrap();
    }
    if let Ok(count) = std::env::var("BURSTS") {
        return compare_bursts(&host, count.parse().expect("BURSTS is a number"));
    }
    let daemons =
        std::env::var_os("DYNOLOG").map(|path| ("dynolog", program(path).args(["--enable_ipc_monitor"])));
    for (name, daemon) in [("gputrace-standalone", host.command("dynolog"))].into_iter().chain(daemons) {
        let daemon = host.serve(daemon, 1778);
        println!("{name}");
        idle("idle", daemon.0.id());
        replies();
        request_to_file(&host, name);
        burst();
    }

    let floor = host.spawn(program("gputrace-bench").args(["floor"]));
    sleep(Duration::from_secs(1));
    println!("the floor: a loop that only receives and replies");
    replies();
    burst();
    drop(floor);

    std::fs::copy(built("libnvml_stand_in.so"), host.path("libnvidia-ml.so.1")).unwrap();
    std::fs::write(host.path("nvml.json"), json!({"gpus": vec![json!({}); 8]}).to_string()).unwrap();
    let agent = host.agent(&format!("--gpu-driver-dir={}", host.path("").display()));
    println!("gputrace with 8 simulated GPUs");
    idle("idle", agent.0.id());
}

fn compare_bursts(host: &Host, count: u32) {
    for _ in 0..count {
        let daemons = [
            ("gputrace", host.command("dynolog")),
            ("the floor", program("gputrace-bench").args(["floor"])),
            (
                "the floor, at the niceness of gputrace's reply thread",
                program("nice").args(["-n-10", "gputrace-bench", "floor"]),
            ),
        ];
        for (name, daemon) in daemons {
            let _daemon = host.spawn(daemon);
            println!("{name}");
            burst();
        }
    }
}

pub fn floor() -> ! {
    let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(DAEMON_NAME).unwrap()).unwrap();
    setsockopt(&socket, sockopt::SndBufForce, &(4 << 20)).unwrap();
    let reply = poll_reply("");
    loop {
        let (_, from) = socket.recv_from(&mut [0; 64]).unwrap();
        let _ = socket.send_to_addr(&reply, &from);
    }
}

/// Context switches and CPU time, over all threads.
fn activity(pid: u32) -> (u32, Duration) {
    let of_thread = |task: std::fs::DirEntry| {
        let switches = ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"]
            .map(|name| status_field(task.path().join("status"), name));
        let schedstat = std::fs::read_to_string(task.path().join("schedstat")).unwrap_or_default();
        (
            switches[0] + switches[1],
            Duration::from_nanos(schedstat.split(' ').next().unwrap().parse().unwrap_or(0)),
        )
    };
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().map(of_thread);
    threads.fold((0, Duration::ZERO), |sum, one| (sum.0 + one.0, sum.1 + one.1))
}

fn idle(label: &str, pid: u32) {
    // So that the start is over.
    sleep(Duration::from_secs(12));
    let before = activity(pid);
    sleep(IDLE);
    let after = activity(pid);
    let wakeups = f64::from(after.0 - before.0) / IDLE.as_secs_f64();
    let cpu = after.1.saturating_sub(before.1).div_duration_f64(IDLE) * 100.0;
    println!(
        "  {label}: {wakeups:.2} wakeups a second, {cpu:.3}% of a core, {:.1} MB resident",
        megabytes(pid, "VmRSS")
    );
}

/// In milliseconds, from before the send until the reply is read. A full queue blocks the send.
fn poll(socket: &UnixDatagram) -> f64 {
    let claimed_pids = vec![std::process::id().cast_signed()];
    socket
        .set_read_timeout(Some(Duration::from_secs(1)))
        .and(socket.set_write_timeout(Some(Duration::from_secs(1))))
        .unwrap();
    let started = Instant::now();
    let answered = send(socket, &Message::Poll { kinds: Kinds::ACTIVITIES, job: JobId(1), claimed_pids })
        .and_then(|_| socket.recv(&mut [0; 64]));
    answered.map_or(f64::INFINITY, |_| started.elapsed().as_secs_f64() * 1e3)
}

fn replies() {
    let socket = client_socket();
    // The gaps are long enough for the daemon to fall asleep, and out of step with any period of its own.
    let mut times: Vec<_> = (0..POLLS as u64)
        .map(|index| (sleep(Duration::from_micros(2000 + index * 7919 % 10_000)), poll(&socket)).1)
        .collect();
    times.sort_by(f64::total_cmp);
    println!(
        "  reply to a poll: median {:.3} ms, p99 {:.3} ms (n={POLLS})",
        times[POLLS / 2],
        times[POLLS * 99 / 100]
    );
}

/// One process of a burst. The daemon knows it only the second time.
pub fn poll_twice(millis: u64) {
    let (socket, start) = (client_socket(), UNIX_EPOCH + Duration::from_millis(millis));
    let times = [0, 3].map(|seconds| (sleep_until(start + Duration::from_secs(seconds)), poll(&socket)).1);
    sleep_until(start + Duration::from_secs(6));
    io::stdout().write_all(format!("{} {}\n", times[0], times[1]).as_bytes()).unwrap();
}

fn burst() {
    let start = (SystemTime::now() + Duration::from_secs(6)).duration_since(UNIX_EPOCH).unwrap().as_millis();
    let (reader, writer) = io::pipe().unwrap();
    let spawn = |_| {
        program("gputrace-bench")
            .args(["poller", &start.to_string()])
            .command
            .stdout(Stdio::from(writer.try_clone().unwrap()))
            .spawn()
            .unwrap()
    };
    let pollers: Vec<_> = (0..POLLS).map(spawn).collect();
    drop(writer);
    let times: Vec<f64> =
        io::read_to_string(reader).unwrap().split_whitespace().map(|time| time.parse().unwrap()).collect();
    for mut poller in pollers {
        poller.wait().unwrap();
    }
    for (round, label) in ["first", "second"].into_iter().enumerate() {
        let times: Vec<_> = times.iter().copied().skip(round).step_by(2).collect();
        let in_time = times.iter().filter(|&&time| time <= 40.0).count();
        println!(
            "  {POLLS} processes at once, {label} poll: {in_time} answered within 40 ms; {}",
            spread(times, "ms")
        );
    }
}

fn request_to_file(host: &Host, name: &str) {
    let trainer = host.spawn(host.pytorch("serve"));
    sleep(Duration::from_secs(10));
    let trace = |index| {
        sleep(Duration::from_secs(1) + Duration::from_secs(1) * index / TRACES);
        let (started, pid) = (Instant::now(), trainer.0.id());
        // The line that dynolog's own client sends by default.
        host.command(&format!("dyno gputrace --pids {pid} --duration-ms 500 --log-file {name}-{index}.json"))
            .run();
        let file = host.path(&format!("{name}-{index}_{pid}.json"));
        until("the file", || {
            (0..1000).find(|_| file.exists() || (sleep(Duration::from_millis(10)), false).1)
        });
        started.elapsed().as_secs_f64()
    };
    println!("  request to file: {}", spread((0..TRACES).map(trace).collect(), "s"));
}
