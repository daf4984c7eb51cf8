"""One rank of a four-rank DDP job that hangs, pauses or slows in a chosen way: stuck.py CASE FOLDER

The fault comes at step 8, just after each rank has made the file `ready.RANK` in the folder. The case
`directed` has none, and obeys the file `slow` there, which holds "RANK WHERE PERCENT". A comment marks each
line that a verdict should name.
"""

import fcntl
import functools
import gc
import itertools
import multiprocessing
import os
import queue
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from directions import read_delay
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

CASE, FOLDER = sys.argv[1], Path(sys.argv[2])
RANK = int(os.environ["RANK"])
STEP_SECONDS = float(os.environ.get("STEP_MS", "40")) / 1000
FAULT_STEP = 3 if STEP_SECONDS > 1 else 8
SECRET = "a-local-secret"
delay = functools.partial(read_delay, FOLDER, RANK, STEP_SECONDS)


def read_dead_mount(token=SECRET):
    path = FOLDER / f"mount.{os.getpid()}"
    os.mkfifo(path)
    open(path).read()  # mark: read


class Batches(IterableDataset):
    def __iter__(self):
        while True:
            if delay("stuck-data"):
                read_dead_mount()
            if seconds := delay("data"):
                time.sleep(seconds)  # mark: data
            yield torch.randn(8, 32)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, batch):
        # Sleep stands for a device's work, unless the job is to keep the cores busy.
        if os.environ.get("COMPUTE"):
            for _ in range(int(os.environ["COMPUTE"])):
                torch.mm(SQUARE, SQUARE)
        else:
            time.sleep(STEP_SECONDS + delay("forward"))  # mark: forward
        return self.layers(batch)


SQUARE = torch.ones(256, 256)


def collect(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        gc.collect()  # mark: collector


def wait_for_prefetcher():
    batches = queue.Queue()
    threading.Thread(target=lambda: batches.put(read_dead_mount()), name="prefetcher").start()
    batches.get()  # mark: prefetch


def wait_for_marker():
    while not (FOLDER / "marker").exists():
        time.sleep(0.5)  # mark: poll


def take_file_lock():
    with open(FOLDER / "lock", "w") as first, open(FOLDER / "lock") as second:
        fcntl.flock(first, fcntl.LOCK_EX)
        fcntl.flock(second, fcntl.LOCK_EX)  # mark: flock


def call_silent_service():
    ours, _theirs = socket.socketpair()
    ours.recv(1)  # mark: service


def evaluate(model):
    with torch.no_grad():
        while True:
            model.module.layers(torch.randn(256, 32))


def tokenize():
    """Long work in plain Python, which keeps its results."""
    documents = []
    for number in itertools.count():
        documents.append([hash(word) % 50_000 for word in f"some words of document {number}".split() * 4])
        sum(range(20_000))


def save_checkpoint():
    with open(FOLDER / "checkpoint", "wb", buffering=0) as file:
        while True:
            file.write(bytes(2048))
            time.sleep(0.1)


def run_ahead():
    """As a GPU's host does: it issues calls, and then spins at a line that names none of them."""
    works = [dist.all_reduce(torch.ones(100), async_op=True) for _ in range(1 + RANK)]
    while not works[0].is_completed():
        time.sleep(0.002)


def serve():
    """The first rank takes requests, and hands them to the others."""
    if RANK == 0:
        socket.create_server(("127.0.0.1", 0)).accept()
    dist.broadcast(torch.ones(1), 0)


def fault(model):
    match CASE, RANK:
        case ("mesh", 3) | ("threaded", 1) | ("two-reasons", 0) | ("ahead", 2):
            read_dead_mount()
        case "two-reasons", 3:
            call_silent_service()
        case "ahead", _:
            run_ahead()
        case "subprocess", 1:
            subprocess.run(["sleep", "3600"])  # mark: subprocess
        case "pool", 0:
            multiprocessing.get_context("fork").Pool(2).apply(read_dead_mount)  # mark: pool
        case "prefetch", 3:
            wait_for_prefetcher()
        case "long-sleep", 0:
            time.sleep(3600)  # mark: sleep
        case "polling", 2:
            wait_for_marker()
        case "file-lock", 2:
            take_file_lock()
        case "other-call", 1:
            dist.barrier()  # mark: barrier
        case "backward-hook", 2:
            model.module.layers[0].weight.register_hook(lambda _: read_dead_mount())
        case ("evaluation", _) | ("rank-0-evaluation", 0):
            evaluate(model)
        case "tokenizing", 0:
            tokenize()
        case "checkpoint", 0:
            save_checkpoint()
        case "server", _:
            serve()


def train():
    if CASE == "start":
        # Before there is a process group, only a launcher's variable tells a rank. So start anew with it.
        if b"RANK=%d" % RANK not in Path("/proc/self/environ").read_bytes().split(b"\0"):
            os.execv(sys.executable, [sys.executable, __file__, *sys.argv[1:]])
        time.sleep(1)
        (FOLDER / f"ready.{RANK}").touch()
        if RANK == 2:
            read_dead_mount()
    dist.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(Model())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    mesh = [[0, 1], [2, 3], [0, 2], [1, 3]] if CASE.startswith("mesh") else []
    groups = [group for ranks in mesh for group in [dist.new_group(ranks)] if RANK in ranks]
    batches = iter(DataLoader(Batches(), batch_size=None, num_workers=int(os.environ.get("LOADERS", "0"))))
    log = open(FOLDER / f"steps.{RANK}", "w", buffering=1)
    for step in itertools.count():
        batch = next(batches)  # mark: batch
        if step == FAULT_STEP:
            (FOLDER / f"ready.{RANK}").touch()
            fault(model)
        is_reversed = (CASE, RANK, step) == ("mesh-order", 1, FAULT_STEP)
        for group in [*groups, dist.group.WORLD][:: -1 if is_reversed else 1] if groups else []:
            dist.all_reduce(torch.ones(1), group=group)  # mark: mesh
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        collect(delay("collector"))
        if seconds := delay("log"):
            time.sleep(seconds)  # mark: log
        print(step, time.monotonic(), file=log)


torch.set_num_threads(1)
if CASE == "threaded":
    threading.Thread(target=train).start()
    threading.Event().wait()
else:
    train()
