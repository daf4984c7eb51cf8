"""One PyTorch process, which behaves or misbehaves as its arguments say."""

import glob
import itertools
import os
import resource
import signal
import socket
import sys
import threading
import time

MODES = set(sys.argv[1:])
FOLDER = os.environ.get("KINETO_ONDEMAND_TRACE_DIR", "/tmp")

if "own-daemon" in MODES:
    DAEMON = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    DAEMON.bind(b"\0dynolog\0")
if "set-from-python" in MODES:
    os.environ["KINETO_USE_DAEMON"] = "1"

import torch  # noqa: E402

stepping = "serve" not in MODES
chores = []


def toggle_stepping(*_):
    global stepping
    stepping = not stepping
    print("stepping" if stepping else "evaluating", flush=True)


def fill(path):
    try:
        with open(path, "wb", buffering=0) as file:
            while file.write(bytes(4096)):
                pass
    except OSError:
        pass


def profile_briefly():
    with torch.profiler.profile():
        torch.ones(1)


def on_trace(name, count):
    """Called within 20 ms of the `.tmp` file, which comes 1 to 2 s before the recording."""
    print("traced into", name, flush=True)
    if "exit-in-warmup" in MODES:
        os._exit(0)
    if "fill-disk" in MODES:
        fill(f"{FOLDER}/filler")
    if "plant-link" in MODES:
        os.symlink("/etc/passwd", name.removesuffix(".tmp"))
    if "exit-in-export" in MODES:
        while os.path.getsize(name) == 0:
            time.sleep(0.001)
        os._exit(0)
    time.sleep(2.2)
    if "exit-in-recording" in MODES:
        os._exit(0)
    if "interrupt-once" in MODES and count == 1:
        chores.append(profile_briefly)


def watch_for_traces():
    seen = set()
    while True:
        for name in set(glob.glob(f"{FOLDER}/gputrace-*.tmp")) - seen:
            if ".probe" not in name and ".sample" not in name:
                seen.add(name)
                threading.Thread(target=on_trace, args=(name, len(seen)), daemon=True).start()
        time.sleep(0.02)


def train():
    weight = torch.ones(8, 8, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.001) if stepping else None
    label = os.environ.get("HOSTNAME", "")
    for step in itertools.count():
        while chores:
            chores.pop()()
        if "rank-in-trace" in MODES:
            torch.autograd._add_metadata_json("distributedInfo", '{"rank": 5}')
        with torch.profiler.record_function(f"work of {label}"):
            for _ in range(300 if "heavy" in MODES else 1):
                loss = (weight @ weight).sum()
        if stepping:
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        if step % 20 == 0:
            print("step", step, flush=True)
        time.sleep(0.05)


def main():
    torch.set_num_threads(1)
    signal.signal(signal.SIGUSR1, toggle_stepping)
    threading.Thread(target=watch_for_traces, daemon=True).start()
    if "small-files" in MODES:
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
    if "pretend-gpu" in MODES:
        os.open("/dev/nvidia0", os.O_CREAT | os.O_RDWR)
    if "interrupt-once" in MODES:
        profile_briefly()  # The first one takes seconds to start.
    if "hang" in MODES:
        print("step none", flush=True)
        threading.Event().wait()
    if "profile" in MODES:
        with torch.profiler.profile():
            train()
    train()


main()
